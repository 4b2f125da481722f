import pytest

from emberboost.base import log
from emberboost.binning import dense
from emberboost.data.files import batches


@pytest.fixture
def small_batches(monkeypatch):
    """A hundred rows or so to a batch, blocks that end in the middle of batches, and two bands."""
    monkeypatch.setattr(batches, "BATCH_BYTES", 10_000)
    monkeypatch.setattr(dense, "COPIED_BLOCK_BYTES", 108_000)
    monkeypatch.setattr(batches, "BAND_COLUMNS", 6)
    monkeypatch.setattr(log, "_registered", None)
    monkeypatch.setattr(log, "_verbosity", 0)
