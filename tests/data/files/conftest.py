import pytest

from emberboost import log
from emberboost.boosting import binned_set
from emberboost.data.files import batches


@pytest.fixture
def small_batches(monkeypatch):
    """A hundred rows or so to a batch, and blocks that end in the middle of batches."""
    monkeypatch.setattr(batches, "BATCH_BYTES", 10_000)
    monkeypatch.setattr(binned_set, "COPIED_BLOCK_BYTES", 27_000)
    monkeypatch.setattr(log, "_registered", None)
    monkeypatch.setattr(log, "_verbosity", 0)
