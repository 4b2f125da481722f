"""What only the SYCL adapter has: dpnp arrays, users' own contexts, SPIR-V and sub-groups of a chosen width."""

import functools
import os
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import emberboost as lgb
from emberboost.base import log
from emberboost.base.errors import DeviceError
from emberboost.params import Params
from emberboost.runtime import select
from emberboost.runtime.gpu import spirv, sycl
from emberboost.runtime.gpu.backend import GpuBackend
from emberboost.runtime.gpu.runtime import DeviceInfo
from emberboost.selftest import CASES, run_selftest

on_sycl = pytest.mark.parametrize("gpu_device", ["sycl"], indirect=True)

RNG = np.random.default_rng(0)
X = RNG.integers(-99, 99, size=(3001, 7)).astype(np.float32)
Y = X[:, 0] * X[:, 1] / 1000 + np.sin(X[:, 2])
CLASSES = np.digitize(Y, [-1, 1])
PARAMS = {"num_leaves": 8, "max_bin": 31, "num_iterations": 3, "verbosity": -1}
KINDS = [{}, {"pred_leaf": True}, {"pred_contrib": True}, {"pred_interactions": True}]


def trees(booster):
    return booster.model_to_string().partition("end of trees")[0]


@functools.cache
def host_model():
    return lgb.train({**PARAMS, "device_type": "cpu"}, lgb.Dataset(X, Y))


def needs(is_present, what):
    if not is_present:
        (pytest.fail if "sycl" in os.environ.get("EMBERBOOST_REQUIRED_DEVICES", "") else pytest.skip)(f"Needs {what}.")


@pytest.fixture
def sycl_index(gpu_device):
    return select.choose_device(Params(device_type="sycl")).index


@pytest.fixture
def queue(sycl_index):
    import dpctl

    return dpctl.SyclQueue(sycl._all_devices()[sycl_index])


@pytest.fixture
def dpnp(queue):
    try:
        import dpnp
    except ImportError:
        needs(False, "dpnp")
    return dpnp


@pytest.fixture
def traffic(monkeypatch, dpnp):
    """The size in bytes of each copy between the host and a device, by us or by dpnp."""
    sizes = []

    def count(owner, name, size_of):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **kw: sizes.append(size_of(*args)) or original(*args, **kw))

    count(sycl.SyclRuntime, "write", lambda *args: args[-1].size)
    count(sycl.SyclRuntime, "read", lambda *args: args[-1].size)
    count(dpnp.ndarray, "asnumpy", lambda array: array.nbytes)
    return sizes


class UsmInterface:
    def __init__(self, array):
        self.__sycl_usm_array_interface__, self.array = array.__sycl_usm_array_interface__, array


class Dlpack:
    def __init__(self, array):
        self.array = array
        array.sycl_queue.wait()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def own_context(queue):
    import dpctl

    return dpctl.SyclQueue(dpctl.SyclContext(queue.sycl_device), queue.sycl_device)


# Each takes dpnp and a queue, and gives X on the device.
FORMS = {
    "row-major": lambda xp, q: xp.asarray(X, sycl_queue=q),
    "column-major": lambda xp, q: xp.asarray(X, order="F", sycl_queue=q),
    "a view with gaps": lambda xp, q: xp.asarray(np.pad(X, 3).repeat(2, axis=0), sycl_queue=q)[6:-6:2, 3:-3],
    "a reversed view": lambda xp, q: xp.asarray(X[::-1, ::-1].copy(), sycl_queue=q)[::-1, ::-1],
    "integers": lambda xp, q: xp.asarray(X.astype(np.int8), sycl_queue=q),
    "shared USM": lambda xp, q: xp.asarray(X, usm_type="shared", sycl_queue=q),
    "host USM": lambda xp, q: xp.asarray(X, usm_type="host", sycl_queue=q),
    "usm_ndarray": lambda xp, q: xp.asarray(X, sycl_queue=q).get_array(),
    "array interface": lambda xp, q: UsmInterface(xp.asarray(np.pad(X, 1), sycl_queue=q)[1:-1, 1:-1]),
    "DLPack": lambda xp, q: Dlpack(xp.asarray(np.pad(X, 1), sycl_queue=q)[1:-1, 1:-1]),
    "the user's own context": lambda xp, q: xp.asarray(X, sycl_queue=own_context(q)),
}


@on_sycl
@pytest.mark.parametrize("form", FORMS)
def test_arrays_go_in_and_out_without_crossing_to_the_host(dpnp, queue, traffic, form):
    data, expected = FORMS[form](dpnp, queue), host_model()

    booster = lgb.train({**PARAMS, "device_type": "sycl"}, lgb.Dataset(data, Y))
    assert max(traffic) <= len(X) * 4  # The labels, but neither values nor bins.
    traffic.clear()
    results = [booster.predict(data, **kind) for kind in KINDS]
    assert max(traffic) < len(X) * 4  # The trees, but not even one value a row.

    assert trees(booster) == trees(expected)
    for kind, result in zip(KINDS, results, strict=True):
        assert isinstance(result, dpnp.ndarray) and result.sycl_queue == getattr(data, "sycl_queue", result.sycl_queue)
        assert_array_equal(result.asnumpy(), expected.predict(X, **kind, device_type="cpu"))


@on_sycl
def test_work_still_queued_by_the_user_is_waited_for(dpnp, queue):
    tall = dpnp.asarray(np.tile(X, (100, 1)), sycl_queue=queue)
    expected = np.tile(host_model().predict(X), 100)
    host_model().predict(tall)
    for _ in range(20):
        tall = -tall
    assert_array_equal(host_model().predict(tall).asnumpy(), expected)


@on_sycl
def test_blocks_and_chunks_start_inside_the_array(dpnp, queue, monkeypatch):
    data = dpnp.asarray(X, sycl_queue=queue)
    monkeypatch.setattr(select.backend_holding(data), "max_block_bytes", 10_000)
    monkeypatch.setattr("emberboost.predict.gpu.CHUNK_BYTES", 10_000)

    booster = lgb.train({**PARAMS, "device_type": "sycl"}, lgb.Dataset(data, Y))

    assert trees(booster) == trees(host_model())
    assert_array_equal(booster.predict(data).asnumpy(), host_model().predict(X))
    assert booster.predict(data[:0]).shape == (0,)
    padded = np.column_stack([X[:, :2], np.zeros((len(X), 5))])
    assert_array_equal(
        booster.predict(data[:, :2], predict_disable_shape_check=True).asnumpy(), booster.predict(padded)
    )


@on_sycl
@pytest.mark.parametrize("options", [{"device_type": "sycl"}, {"device_type": "cpu", "linear_tree": True}, {}])
def test_labels_weights_and_validation_sets_may_be_dpnp_arrays(dpnp, queue, options):
    def fit(place, settings):
        x, y, weight = (place(values) for values in (X, Y, np.abs(X[:, 3]) + 1))
        training, log = lgb.Dataset(x[500:], y[500:], weight=weight[500:], free_raw_data=False), {}
        validation = training.create_valid(x[:500], y[:500])
        first = lgb.train(settings, training, valid_sets=[validation], callbacks=[lgb.record_evaluation(log)])
        folds = lgb.cv(settings, lgb.Dataset(x, y), nfold=2, stratified=False)
        return trees(lgb.train(settings, training, init_model=first)), log, trees(first.refit(x, y)), folds

    found = fit(lambda values: dpnp.asarray(values, sycl_queue=queue), {**PARAMS, **options})

    assert found == fit(np.asarray, {**PARAMS, **options, "device_type": "cpu"})


@on_sycl
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_classifier_takes_dpnp_arrays(dpnp, queue, n_classes):
    labels = CLASSES % n_classes
    x, y = (dpnp.asarray(values, sycl_queue=queue) for values in (X, labels))
    expected = lgb.LGBMClassifier(n_estimators=2, device_type="cpu", verbosity=-1).fit(X, labels)

    model = lgb.LGBMClassifier(n_estimators=2, device_type="sycl", verbosity=-1).fit(x, y)

    assert_array_equal(model.predict_proba(x).asnumpy(), expected.predict_proba(X))
    assert_array_equal(model.predict(x), expected.predict(X))


@on_sycl
def test_a_device_that_cannot_be_used_says_why(dpnp, queue, sycl_index, monkeypatch):
    data, warnings = dpnp.asarray(X, sycl_queue=queue), []
    monkeypatch.setattr(select, "_devices", lambda kind: [DeviceInfo(kind, sycl_index, "Arc", problem="No ocloc.")])
    monkeypatch.setattr(log, "warning", warnings.append)

    assert trees(lgb.train(PARAMS, lgb.Dataset(data, Y))) == trees(host_model())
    assert warnings == ["The data goes through the host to cpu. No ocloc."]
    with pytest.raises(DeviceError, match=r"No ocloc.*copy the data to the CPU"):
        host_model().predict(data)


def assert_equal_models(runtime, index, names, monkeypatch):
    monkeypatch.setattr(select, "_opened", {("sycl", index): GpuBackend(runtime)})
    outcomes = run_selftest("sycl", index, [case for case in CASES if case.name in names])
    assert {outcome.name: outcome.problem for outcome in outcomes} == dict.fromkeys(names, "")


@on_sycl
def test_kernels_built_through_spirv_give_equal_models(sycl_index, monkeypatch):
    needs(spirv.has_compiler(), "ocloc")
    runtime = sycl.open_device(sycl_index)
    runtime.takes_source = False  # As on Level Zero.
    assert_equal_models(runtime, sycl_index, ["regression"], monkeypatch)
    with pytest.raises(DeviceError, match=r"(?s)ocloc said.*nonsense"):
        runtime.compile("nonsense x;")


@on_sycl
@pytest.mark.parametrize("width", [16, 64])
def test_models_do_not_depend_on_the_width_of_sub_groups(queue, sycl_index, width, monkeypatch):
    if width not in queue.sycl_device.sub_group_sizes:
        pytest.skip(f"This device has no sub-groups of {width}.")
    runtime, keyword = sycl.open_device(sycl_index), "#define KERNEL __kernel"
    build, kernels = runtime._build, []

    def build_for_width(source):
        assert keyword in source
        program = build(source.replace(keyword, f"{keyword} __attribute__((intel_reqd_sub_group_size({width})))"))
        return SimpleNamespace(
            get_sycl_kernel=lambda name: kernels.append(program.get_sycl_kernel(name)) or kernels[-1]
        )

    runtime._build = build_for_width
    assert_equal_models(runtime, sycl_index, ["regression"], monkeypatch)
    assert {kernel.compile_sub_group_size for kernel in kernels} == {width}


@pytest.mark.parametrize("has_compiler", [True, False])
def test_a_level_zero_device_needs_ocloc(monkeypatch, has_compiler):
    aspects = {f"has_aspect_{aspect}": True for aspect in ("fp64", "atomic64", "usm_device_allocations")}
    sizes = dict.fromkeys(["max_work_group_size", "local_mem_size", "global_mem_size", "max_mem_alloc_size"], 1 << 16)
    gpu = {"name": "Arc ", "is_gpu": True, "max_compute_units": 160, **aspects, **sizes}
    both = [SimpleNamespace(backend=SimpleNamespace(name=name), **gpu) for name in ("opencl", "level_zero")]
    monkeypatch.setattr(sycl, "_all_devices", lambda: both)
    monkeypatch.setattr(spirv, "has_compiler", lambda: has_compiler)

    through_opencl, through_level_zero = sycl.find_devices()

    assert (through_opencl.name, through_opencl.problem) == ("Arc", "")
    assert (through_level_zero.name, through_level_zero.index) == ("Arc (Level Zero)", 1)
    assert ("intel-ocloc" in through_level_zero.problem) == (through_level_zero.problem != "") != has_compiler
