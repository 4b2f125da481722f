"""The exceptions that the library raises on purpose."""


class LightGBMError(Exception):
    """The base of every Emberboost error, under the name that code written for LightGBM catches."""


class InputError(LightGBMError, ValueError):
    """Data, a file or a parameter that cannot be used as it is."""


class DeviceError(LightGBMError):
    """A device is absent, unusable or out of memory."""


class LGBMDeprecationWarning(FutureWarning):
    """An argument that LightGBM has deprecated."""
