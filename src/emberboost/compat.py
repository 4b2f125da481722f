"""LightGBM's public names for optional packages. Importing this imports those that are installed."""

from typing import Any

__all__ = ["PANDAS_INSTALLED", "SKLEARN_INSTALLED", "LGBMNotFittedError", "pd_DataFrame", "pd_Series"]


class _Absent:
    """Stands in for a class of a package that is not installed."""


LGBMNotFittedError: Any
try:
    from sklearn.exceptions import NotFittedError
except ImportError:
    SKLEARN_INSTALLED, LGBMNotFittedError = False, ValueError
else:
    SKLEARN_INSTALLED, LGBMNotFittedError = True, NotFittedError

pd_DataFrame: Any
pd_Series: Any
try:
    import pandas
except ImportError:
    PANDAS_INSTALLED, pd_DataFrame, pd_Series = False, _Absent, _Absent
else:
    PANDAS_INSTALLED, pd_DataFrame, pd_Series = True, pandas.DataFrame, pandas.Series
