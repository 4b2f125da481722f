"""What a feature or a split counts as missing, numbered as in LightGBM's model text."""

MISSING_NONE, MISSING_ZERO, MISSING_NAN = 0, 1, 2
ZERO_BAND = 1.0000000180025095e-35  # float32(1e-35): LightGBM reads a value of at most this size as 0.
