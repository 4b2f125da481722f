"""Train small models on a device and on the CPU, and check that they agree bit for bit."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emberboost.base.errors import InputError
from emberboost.basic import Dataset
from emberboost.callback import record_evaluation
from emberboost.data.table import SparseTable
from emberboost.engine import train
from emberboost.params import resolve_params
from emberboost.runtime.backend import Backend
from emberboost.runtime.gpu.backend import GpuBackend
from emberboost.runtime.select import choose_device, device_backend
from emberboost.tree.scale import as_if_large

CATEGORICAL = [4, 5]
MONOTONE = (0, 1, 1, 0, 0, 0)
QUERY_ROWS = 20
EXPLAINED_ROWS = 40


@dataclass(frozen=True)
class Case:
    name: str
    label: str  # A key of `_labels`.
    params: Mapping[str, Any] = field(default_factory=dict)
    weighted: bool = False
    dtype: type = np.float32
    explained: bool = False
    n_features: int = 6
    sparse: bool = False
    flags: bool = False  # The columns of noise hold 0 and 1.
    categorical: tuple[int, ...] = tuple(CATEGORICAL)
    large: bool = False  # Use the kernels for large tables.


@dataclass(frozen=True)
class Outcome:
    name: str
    problem: str  # Empty when the device agrees with the CPU.
    seconds: float


CASES = (
    Case("regression", "real", explained=True),
    Case("binary", "flag", {"objective": "binary", "metric": "auc,binary_logloss"}, weighted=True, dtype=np.float64),
    Case("multiclass", "class", {"objective": "multiclass", "num_class": 3}),
    Case("many bins", "real", {"max_bin": 700, "min_data_in_bin": 1, "zero_as_missing": True}),
    Case("small pool", "real", {"num_leaves": 40, "histogram_pool_size": 0.05, "lambda_l1": 0.1, "path_smooth": 1}),
    Case("many leaves", "real", {"num_leaves": 1000, "min_data_in_leaf": 1}, n_features=20),
    Case("quantile", "real", {"objective": "quantile", "alpha": 0.8}, weighted=True),
    Case("ranking", "class", {"objective": "lambdarank"}),
    Case(
        "sampling",
        "real",
        {"bagging_fraction": 0.7, "bagging_freq": 1, "feature_fraction_bynode": 0.7, "extra_trees": True},
    ),
    Case("depth limit", "real", {"max_depth": 2, "monotone_constraints": MONOTONE}),
    Case("goss and dart", "real", {"boosting": "dart", "data_sample_strategy": "goss", "learning_rate": 0.6}),
    Case("quantised", "flag", {"objective": "binary", "use_quantized_grad": True}),
    Case("linear leaves", "real", {"linear_tree": True}),
    Case("split by split", "real", {"monotone_constraints": MONOTONE, "monotone_constraints_method": "advanced"}),
    Case("as if large", "real", n_features=70, flags=True, large=True),
    Case("few columns of many", "real", {"feature_fraction": 0.1}, n_features=70, categorical=(), large=True),
    Case("sparse", "real", n_features=80, sparse=True),
    Case("paged from the host", "real", {"objective": "quantile", "alpha": 0.8, "device_memory_limit": 0.02}),
)


def run_selftest(
    device_type: str = "gpu", gpu_device_id: int = -1, cases: Iterable[Case] = CASES, n_rows: int = 6000
) -> Iterator[Outcome]:
    """Return each case's outcome as it is reached. Raises at once if there is no such device.

    Paging is left out where the driver does not offer it.
    """
    params = resolve_params({"device_type": device_type, "gpu_device_id": gpu_device_id})
    if params.device_type == "cpu":
        raise InputError("The self-test compares a device with the CPU. Name another device_type, such as 'gpu'.")
    device = choose_device(params)
    on_device = {"device_type": device.device_type, "gpu_device_id": device.index}
    backend = device_backend(device.device_type, device.index)
    offered = (case for case in cases if "device_memory_limit" not in case.params or _can_page(backend))
    return (_check(case, on_device, n_rows) for case in offered)


def _can_page(backend: Backend) -> bool:
    assert isinstance(backend, GpuBackend)
    try:
        backend.runtime.allocate_on_host(256)
    except MemoryError:
        return False
    return True


def _check(case: Case, on_device: Mapping[str, Any], n_rows: int) -> Outcome:
    start = time.perf_counter()
    expected = results_of(case, {"device_type": "cpu"}, n_rows)
    try:
        with as_if_large(case.large):
            found = results_of(case, on_device, n_rows)
    except Exception as error:  # noqa: BLE001 - any driver's failure is a finding, and must not hide the other cases
        problem = f"{type(error).__name__}: {error}"
    else:
        unequal = [part for part in expected if found[part] != expected[part]]
        problem = f"Not equal to the CPU's: {', '.join(unequal)}." if unequal else ""
    return Outcome(case.name, problem, time.perf_counter() - start)


def results_of(case: Case, device: Mapping[str, Any], n_rows: int) -> dict[str, object]:
    rng = np.random.default_rng(0)
    x: np.ndarray = _features(rng, n_rows, case.n_features).astype(case.dtype)
    if case.sparse:
        x[:, 6:] *= rng.random(x[:, 6:].shape) < 0.03
    if case.flags:
        x[:, 6:] = x[:, 6:] > 0
    label = _labels(rng, x)[case.label] + (x[:, 6:].sum(axis=1) if case.sparse else 0)
    weight = rng.uniform(0.2, 2, n_rows) if case.weighted else None

    def features(rows: slice) -> Any:
        return SparseTable.from_dense(x[rows]) if case.sparse else x[rows]

    def dataset(rows: slice, reference: Dataset | None = None) -> Dataset:
        group = None
        if "rank" in case.params.get("objective", ""):
            group = np.bincount(np.arange(len(x[rows])) // QUERY_ROWS)
        weights = None if weight is None else weight[rows]
        return Dataset(features(rows), label[rows], reference, weights, group, categorical_feature=[*case.categorical])

    held_out = slice(0, n_rows // 5)
    training = dataset(slice(held_out.stop, None))
    metrics: dict[str, Any] = {}
    small = {"num_leaves": 12, "min_data_in_leaf": 3, "min_data_per_group": 5, "cat_smooth": 2, "verbosity": -1}
    validation = [dataset(held_out, training)]
    booster = train({**small, **case.params, **device}, training, 3, validation, callbacks=[record_evaluation(metrics)])

    def predict(rows: slice, **kind: Any) -> bytes:
        return np.asarray(booster.predict(features(rows), **kind, **device)).tobytes()

    results: dict[str, object] = {
        "trees": booster.model_to_string().partition("end of trees")[0],
        "metrics": repr(metrics),
        "predictions": predict(slice(None)),
        "leaves": predict(slice(None), pred_leaf=True),
    }
    if case.explained:
        results["SHAP values"] = predict(slice(EXPLAINED_ROWS), pred_contrib=True)
        results["SHAP interactions"] = predict(slice(EXPLAINED_ROWS), pred_interactions=True)
    return results


def _features(rng: np.random.Generator, n_rows: int, n_features: int) -> np.ndarray:
    """Columns: plain, with NaNs, mostly zero, partly float32 denormals, 3 categories, 30 categories, then noise."""
    x = rng.normal(size=(n_rows, n_features))
    x[rng.random(n_rows) < 0.2, 1] = np.nan
    x[rng.random(n_rows) < 0.7, 2] = 0
    x[rng.random(n_rows) < 0.1, 3] *= 1e-40
    x[:, CATEGORICAL] = rng.integers([3, 30], size=(n_rows, 2))
    return x


def _labels(rng: np.random.Generator, x: np.ndarray) -> dict[str, np.ndarray]:
    signal = x[:, 0] * x[:, 3] + np.nan_to_num(x[:, 1], nan=1.5) + x[:, 2] + (x[:, 4] == 1) + np.sin(x[:, 5])
    real = signal + rng.normal(0, 0.3, len(x))
    return {"real": real, "flag": real > 0.5, "class": np.digitize(real, [0, 1.5])}
