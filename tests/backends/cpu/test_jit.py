"""The shortened compiler: spans, bundles, callees and the notice of a long compile."""

import gc

import numpy as np

from emberboost import log
from emberboost.backends.cpu import jit as compiling
from emberboost.backends.cpu.jit import compiles_slowly, jit
from emberboost.backends.cpu.spans import Bundle
from emberboost.formulas.language import f64, formula


@formula
def halved(value: f64) -> f64:
    return value / 2


def test_a_bundle_has_rows_slices_and_lengths_as_numpy_does():
    @jit
    def halve_tails(bundle, start):
        for row in range(len(bundle.grid)):
            tail = bundle.grid[row][start:100]
            for i in range(len(tail)):
                bundle.sums[row] += halved(tail[i])

    bundle = Bundle(grid=np.arange(15, dtype=np.int32).reshape(3, 5), sums=np.zeros(3))
    halve_tails(bundle, 2)

    assert bundle.sums.tolist() == (bundle.grid[:, 2:] / 2).sum(axis=1).tolist()
    assert gc.isenabled()


def test_a_long_compile_is_announced_once_and_a_cached_one_never(tmp_path, monkeypatch):
    messages = []
    monkeypatch.setenv("EMBERBOOST_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(log, "info", messages.append)

    @compiles_slowly
    def doubled(value):
        return 2 * value

    for _ in range(2):  # As two processes would.
        compiling._announce.cache_clear()
        assert (jit(doubled)(3), jit(doubled)(0.25)) == (6, 0.5)

    assert len(messages) == 1
    assert "Compiling" in messages[0]
