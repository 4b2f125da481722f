"""The round loop, written once for all devices."""

from emberboost.boosting.gbdt import GBDT
from emberboost.boosting.refitting import refit

__all__ = ["GBDT", "refit"]
