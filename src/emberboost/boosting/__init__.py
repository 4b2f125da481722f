"""The round loop, written once for all devices."""

from emberboost.boosting.binned_set import BINNING_PARAMS, BinnedSet
from emberboost.boosting.refitting import refit
from emberboost.boosting.trainer import Trainer

__all__ = ["BINNING_PARAMS", "BinnedSet", "Trainer", "refit"]
