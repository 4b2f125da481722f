"""What stands behind LightGBM's import paths. Import from those, not from here."""

import sys

from emberboost.boosting import checkpoints, evaluation, stopping

# The first release's pickles of callbacks and results name these modules as lying here.
for _module in (checkpoints, evaluation, stopping):
    sys.modules[_module.__name__.replace(".boosting.", ".api.")] = _module
