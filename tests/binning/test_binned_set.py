import json
import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest

from emberboost.base.errors import InputError
from emberboost.binning.binned_set import BinnedSet
from emberboost.data import read_training_table
from emberboost.params import resolve_params
from tree_cases import MIXED_CATEGORICAL, fit, mixed_table, trees_text


def binned(x, categorical=(), **params):
    table, schema = read_training_table(x, categorical_feature=list(categorical))
    return BinnedSet.build(table, schema, resolve_params({"device_type": "cpu", **params}))


def awkward_columns(seed, n_rows=2000):
    rng = np.random.default_rng(seed)
    normal = rng.normal(size=n_rows)
    columns = [
        normal,
        np.abs(normal),
        -np.abs(normal),
        np.round(normal * 30),
        np.round(normal),
        rng.zipf(1.3, n_rows),
        np.where(rng.random(n_rows) < 0.5, rng.choice([-1.0, 0.0, 0.3, 2.0], n_rows), normal),
        np.where(rng.random(n_rows) < 0.2, np.nan, normal),
        np.where(rng.random(n_rows) < 0.2, np.nan, 1.0),
        np.where(rng.random(n_rows) < 0.7, 1e-40, normal),
        1 + rng.integers(0, 900, n_rows) * 2.0**-52,  # Neighbouring doubles count as one value.
    ]
    return np.column_stack(columns)


def lightgbm_bins(x, params, tmp_path):
    """Return bins[column] as LightGBM dumps them; None for a column that it cannot split."""
    params = {**params, "feature_pre_filter": False, "verbosity": -1, "enable_bundle": False, "is_enable_sparse": False}
    lightgbm.Dataset(x, np.zeros(len(x)), params=params).construct()._dump_text(tmp_path / "dump.txt")
    rows = [line.split(", ")[:-1] for line in (tmp_path / "dump.txt").read_text().splitlines()[-len(x) :]]
    return [None if column[0] == "NA" else list(map(int, column)) for column in zip(*rows, strict=True)]


def our_bins(result):
    planes, columns = result.to_arrays()["planes"].astype(int), [None] * result.n_features
    for column, first, n_planes in result.bins.features[["column", "first_plane", "n_planes"]].tolist():
        columns[column] = sum(planes[first + byte] << (8 * byte) for byte in range(n_planes)).tolist()
    return columns


@pytest.mark.parametrize("seed", range(10))
def test_bins_are_lightgbms(device, seed, tmp_path):
    x = awkward_columns(seed).astype(np.float32 if seed % 2 else np.float64)
    params = {"max_bin": (255, 2, 3, 16, 600)[seed % 5], "min_data_in_bin": (3, 1, 40)[seed % 3]}
    params |= {"zero_as_missing": seed in (3, 6), "use_missing": seed != 8}
    assert our_bins(binned(x, device_type=device, **params)) == lightgbm_bins(x, params, tmp_path)


@pytest.mark.parametrize("max_bin", [3, 6, 50])
def test_forced_bins_and_limits_by_feature_are_lightgbms(device, max_bin, tmp_path):
    x = awkward_columns(0)
    forced = [{"feature": column, "bin_upper_bound": [0.3, -0.7, 0, 2]} for column in range(8)]
    (tmp_path / "forced.json").write_text(json.dumps(forced))
    params = {
        "forcedbins_filename": str(tmp_path / "forced.json"),
        "max_bin_by_feature": [max_bin + i for i in range(11)],
    }
    assert our_bins(binned(x, device_type=device, **params)) == lightgbm_bins(x, params, tmp_path)


@pytest.mark.parametrize("params", [{}, {"max_bin": 20}, {"min_data_in_bin": 12}], ids=str)
def test_categories_get_lightgbms_bins(device, params, tmp_path):
    x, _ = mixed_table(1)
    x[:50, 6] = -3
    expected = lightgbm_bins(x, {**params, "categorical_column": MIXED_CATEGORICAL}, tmp_path)
    assert our_bins(binned(x, MIXED_CATEGORICAL, device_type=device, **params)) == expected


def test_infinities_get_bins_of_their_own(device):
    x = np.repeat([-np.inf, -1e308, 0, 1.7e308, np.inf, np.nan], 5).reshape(-1, 1)
    assert our_bins(binned(x, device_type=device)) == [np.repeat(range(6), 5).tolist()]


def test_the_sample_and_the_blocks_do_not_depend_on_device_or_layout(backend, monkeypatch):
    x = awkward_columns(2, 30_000)
    expected = binned(x, bin_construct_sample_cnt=9000)
    assert expected.mappers != binned(x, bin_construct_sample_cnt=9000, data_random_seed=5).mappers
    for layout in (x, np.asfortranarray(x), np.repeat(x, 2, axis=1)[:, ::2]):
        result = binned(layout, bin_construct_sample_cnt=9000, device_type=backend.device_type)
        assert result.mappers == expected.mappers
        assert our_bins(result) == our_bins(expected)
        monkeypatch.setattr("emberboost.binning.dense.COPIED_BLOCK_BYTES", 100_000)


def cut_small(monkeypatch):
    """Make a small table take many tiles, and pieces that end inside its rows and columns."""
    monkeypatch.setattr("emberboost.binning.dense.COPIED_BLOCK_BYTES", 9_000)
    monkeypatch.setattr("emberboost.binning.dense.THREAD_TILE_CELLS", (1_100, 1_100))
    monkeypatch.setattr("emberboost.runtime.cpu.PIECE_ITEMS", 701)
    for module in ("runtime", "cupy_runtime", "staging"):
        monkeypatch.setattr(f"emberboost.runtime.gpu.{module}.STAGE_BYTES", 8 * 301)


@pytest.mark.parametrize("dtype", ["?", "i1", ">i2", "u8", "f2"])
def test_numbers_of_any_type_and_layout_get_the_bins_of_their_floats(device, dtype, monkeypatch):
    x = np.random.default_rng(0).integers(-100, 100, (1500, 7)).clip([-100, 0, 0, -3, 0, 5, -100], 70).astype(dtype)
    expected = binned(x.astype(np.float64), [2], bin_construct_sample_cnt=900)
    for _ in range(2):
        for layout in (x, np.asfortranarray(x), np.repeat(x, 2, axis=1)[:, ::2], np.asfortranarray([*x, *x])[:1500]):
            result = binned(layout, [2], bin_construct_sample_cnt=900, device_type=device)
            assert result.feature_infos == expected.feature_infos
            assert our_bins(result) == our_bins(expected)
        cut_small(monkeypatch)


@pytest.mark.parametrize("use_missing", [True, False])
def test_a_frame_gets_the_bins_of_its_values_and_stays_as_it_was(device, use_missing, monkeypatch):
    x, rng = awkward_columns(1)[:, :8], np.random.default_rng(0)
    codes = rng.integers(-1, 9, len(x))
    frame = pd.DataFrame(x, copy=False).astype({1: np.float32, 3: np.int16, 5: np.int64})
    frame[8], frame[9] = (pd.Categorical.from_codes(codes, list("abcdefghi"), ordered) for ordered in (False, True))
    floats = np.column_stack([frame.iloc[:, :8].to_numpy(np.float64), *[np.where(codes < 0, np.nan, codes)] * 2])
    params, before = {"bin_construct_sample_cnt": 1024, "use_missing": use_missing}, frame.copy()
    for _ in range(2):
        assert our_bins(binned(frame, [8], device_type=device, **params)) == our_bins(binned(floats, [8], **params))
        cut_small(monkeypatch)
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize("n_sampled", [1, 333, 1000, 1999])
def test_a_table_whose_sample_travels_first_gets_the_same_bins(gpu_device, n_sampled, monkeypatch):
    x = awkward_columns(3)
    expected = binned(x, bin_construct_sample_cnt=n_sampled)
    cut_small(monkeypatch)
    for name in ("LONG_ROW_BYTES", "LONG_SEARCH_CELLS"):
        monkeypatch.setattr(f"emberboost.binning.dense.{name}", 0)
    monkeypatch.setattr("emberboost.binning.dense.place", lambda *_: pytest.fail("placed in the rows' order"))
    result = binned(x, bin_construct_sample_cnt=n_sampled, device_type=gpu_device)
    assert result.mappers == expected.mappers
    assert our_bins(result) == our_bins(expected)


@pytest.mark.parametrize("max_bin", [255, 256, 257, 258, 1500])
def test_a_gpu_bins_many_columns_of_close_values_as_the_cpu_does(gpu_device, max_bin):
    x = np.hstack([awkward_columns(seed) for seed in range(3)])
    x[:, ::4] = x[:, ::4] * 1e-7 - 3  # Their leading bits are equal.
    params = {"max_bin": max_bin, "min_data_in_bin": 1, "bin_construct_sample_cnt": 1700}
    assert our_bins(binned(x, device_type=gpu_device, **params)) == our_bins(binned(x, **params))


def test_stored_bins_come_back_whole_or_are_refused():
    original = binned(mixed_table(3)[0], MIXED_CATEGORICAL, max_bin=100)
    assert our_bins(pickle.loads(pickle.dumps(original))) == our_bins(original)
    for name, place, value in [
        ("planes", (0, 5), 255),
        ("kinds", (0, 0), 10**9),
        ("edges", 3, np.nan),
        ("edges", -150, -4),
    ]:
        arrays = original.to_arrays()
        arrays[name][place] = value
        with pytest.raises(InputError, match="damaged"):
            BinnedSet.from_arrays(arrays)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_values", [1, 5, 3840, 7681, 10_000, 70_000])
def test_columns_sort_as_numpy_sorts_them(backend, n_values, dtype, monkeypatch):
    monkeypatch.setattr("emberboost.runtime.gpu.backend.SORT_SPARE_BYTES", 200_000)
    rng = np.random.default_rng(n_values)
    columns = np.round(rng.normal(size=(3, n_values)), 3).astype(dtype)
    is_odd = rng.random(columns.shape) < 0.1
    columns[is_odd] = rng.choice([np.nan, -np.nan, np.inf, -np.inf, -0.0, 1e-42], is_odd.sum())
    columns[2].sort()
    values = backend.empty(columns.size, dtype)
    backend.write(values, columns)

    backend.sort_columns(values, columns.shape[1])

    np.testing.assert_array_equal(backend.download(values), np.sort(columns).ravel())


@pytest.mark.parametrize("library", ["cupy", "torch"])
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_an_array_on_the_gpu_trains_there_without_a_copy(device, library, monkeypatch):
    module = pytest.importorskip(library)
    x, y = mixed_table(4)
    data = {"categorical_feature": MIXED_CATEGORICAL}
    expected = trees_text(fit(x, y, data=data))
    on_gpu = module.asarray(x) if library == "cupy" else module.asarray(x, device="cuda")
    monkeypatch.setattr("emberboost.runtime.gpu.backend.host_matrix", lambda _: pytest.fail("copied to the host"))

    for device_type in ("cuda", "auto"):
        assert trees_text(fit(on_gpu, y, data=data, device_type=device_type)) == expected
    assert trees_text(fit(on_gpu[::2], y[::2], data=data, device_type="cuda")) == trees_text(
        fit(x[::2], y[::2], data=data)
    )
    assert trees_text(fit(on_gpu, y, data=data, device_type="cpu")) == expected


@pytest.mark.parametrize(("step", "warns"), [(1, False), (10**8, True)])
def test_category_codes_that_would_swell_the_model_get_a_warning(monkeypatch, step, warns):
    messages = []
    monkeypatch.setattr("emberboost.base.log.warning", messages.append)
    binned((np.arange(100.0) % 5 * step)[:, None], categorical=[0])
    assert any("Number the categories from 0" in message for message in messages) == warns
