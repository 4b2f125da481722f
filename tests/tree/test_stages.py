"""After every step of the loop, each stage's result equals that of a naive twin in NumPy."""

import numpy as np
import pytest
import scipy.sparse

from emberboost.binning.binned_rows import bin_of
from emberboost.formulas.language import Array, i64, kernel
from emberboost.tree.cells import bin_sums, cells_of
from emberboost.tree.grower import Grower
from emberboost.tree.state import NO_SLOT, Batch, tree_of
from tree_cases import fit, numeric_table

N_ROWS, N_FEATURES, MAX_BINS, MIN_ROWS, L2 = 1500, 6, 16, 20, 2.0


@kernel
def copy_bins(i: i64, batch: Batch, bins: Array[i64]) -> None:
    bins[i] = bin_of(batch.columns, batch.features, i % N_FEATURES, i // N_FEATURES)


@kernel
def copy_histogram(i: i64, batch: Batch, index: i64, histogram: Array[i64]) -> None:
    tree = tree_of(batch, 0)
    feature = tree.features[i // MAX_BINS]
    if i % MAX_BINS < feature.n_bins:
        sums = bin_sums(cells_of(tree, tree.nodes[index], feature), i % MAX_BINS)
        histogram[3 * i], histogram[3 * i + 1], histogram[3 * i + 2] = sums.gradient, sums.hessian, sums.count


def rows_in(nodes, index, bins):
    if index == 0:
        return np.arange(N_ROWS)
    parent = nodes[nodes["parent"][index]]
    rows = rows_in(nodes, nodes["parent"][index], bins)
    return rows[(bins[rows, parent["feature"]] > parent["threshold"]) == (index != parent["left"])]


def naive_histogram(bins, integers):
    histogram = np.zeros((N_FEATURES, MAX_BINS, 3), np.int64)
    for f in range(N_FEATURES):
        np.add.at(histogram[f], bins[:, f], np.column_stack([integers, np.ones(len(bins), np.int64)]))
    return histogram


def naive_gains(histogram, units):
    """Return gains[feature, threshold]."""
    left, total = histogram.cumsum(axis=1), histogram[0].sum(axis=0)

    def score(sums):
        return (sums[..., 0] * units[0]) ** 2 / (sums[..., 1] * units[1] + L2)

    is_allowed = np.minimum(left[..., 2], total[2] - left[..., 2]) >= MIN_ROWS
    return np.where(is_allowed, score(left) + score(total - left) - score(total), 0)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_each_stage_equals_its_naive_twin(device, form, monkeypatch):
    x, y = numeric_table(4, N_ROWS, N_FEATURES)
    x[np.abs(x) < 1] = 0
    weight, checked = np.random.default_rng(0).uniform(0.5, 2, N_ROWS), []
    params = {"max_bin": MAX_BINS - 1, "min_data_in_leaf": MIN_ROWS, "lambda_l2": L2, "num_leaves": 12}
    grower = grower_of(monkeypatch, form(x), y, data={"weight": weight}, device_type=device, **params)
    backend, batch, on_device = grower.backend, grower._batches[0], grower.backend.zeros(x.size, np.int64)
    backend.map(copy_bins, x.size, batch, on_device)
    bins, gradients = backend.download(on_device).reshape(x.shape), backend.download(batch.gradients).reshape(-1, 2)

    def check_step(*_):
        (state,), nodes = backend.download(batch.tables.states), backend.download(batch.tables.nodes)
        units, row_list = np.array([state["gradient_unit"], state["hessian_unit"]]), backend.download(batch.row_lists)
        integers = np.rint(gradients / units).astype(np.int64)
        assert 2**19 <= np.abs(integers[:, 0]).mean() < 2**21
        for task in backend.download(batch.tasks)[: state["n_tasks"]]:
            node, rows = nodes[task["node"]], rows_in(nodes, task["node"], bins)
            assert [node["gradient_fixed"], node["hessian_fixed"], node["count"]] == [*integers[rows].sum(0), len(rows)]
            if task["is_built"] and task["node"]:
                assert sorted(row_list[task["list_start"] :][: task["n_listed"]]) == rows.tolist()
            if task["slot"] == NO_SLOT or len(rows) < 2 * MIN_ROWS:
                continue
            expected, copy = naive_histogram(bins[rows], integers[rows]), backend.zeros(288, np.int64)
            backend.map(copy_histogram, N_FEATURES * MAX_BINS, batch, int(task["node"]), copy)
            splittable = backend.download(batch.splittable).reshape(-1, N_FEATURES)
            searched = splittable[node["parent"]] != 0 if task["node"] else slice(None)
            np.testing.assert_array_equal(backend.download(copy).reshape(expected.shape)[searched], expected[searched])
            gains = naive_gains(expected, units)
            assert node["gain"] == pytest.approx(gains[searched].max(), rel=1e-9)  # Other order of operations.
            assert node["gain"] == 0 or gains[node["feature"], node["threshold"]] == gains[searched].max()
            checked.append(task["is_built"])

    plan = grower._plan
    if device != "cpu":  # Let a launch of its own adopt the splits, so that they can be seen before the plan.
        monkeypatch.setattr("emberboost.tree.evaluate.gpu.MAX_PLANNED_CANDIDATES", 0)
    monkeypatch.setattr(grower, "_plan", lambda *arguments: (check_step(), plan(*arguments)))
    grower._open(batch)
    while not backend.download(batch.tables.states)["is_done"][0]:
        grower._step(batch)
    assert len(checked) > 12 and set(checked) == {0, 1}


def grower_of(monkeypatch, *arguments, **params):
    """Return the grower of a fit of one round, with that round's gradients."""
    growers, start = [], Grower.start
    monkeypatch.setattr(Grower, "start", lambda self, numbers: growers.append(self) or start(self, numbers))
    fit(*arguments, 1, **params)
    return growers[-1]
