"""Damaged datasets, checkpoints, forced splits, forced bins and parameters are refused cleanly, or else work.

For a long run under a 4 GiB memory cap: python tests/api/test_fuzz.py SECONDS [READER...]
"""

import contextlib
import itertools
import json
import random
import sys
import tempfile
import time
import traceback
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest

import emberboost as lgb
from emberboost.api.dataset_file import _ARCHIVE
from emberboost.boosting.checkpoints import Checkpoint
from emberboost.params import from_saved, resolve_params, to_saved
from emberboost.params.table import SPECS
from emberboost.tree.constraints.forced_file import read_forced_splits

PARAMS = {"device_type": "cpu", "num_leaves": 4, "min_data_in_leaf": 2, "verbosity": -1, "num_threads": 1}
NUMBERS = [-1, 0, 1, 2, 3, 255, 2**31 - 1, 2**31, 2**63, 10**400, 0.5, 1e308, -1e308, float("inf"), float("nan")]
VALUES = [*NUMBERS, None, True, "", "7", "Column_1", "\ud800", "\0", [], [[]], [1], [0.5, 0.5], [""], {}, {"a": 1}]
WORDS = [*map(str, NUMBERS), *',,[]():-+_ "\n\0²', "9" * 5000, "a", "name:", "true", "none", "auc", "dart", "rf", "@"]
X = np.random.default_rng(0).normal(size=(60, 3))
X[:, 2], X[::7, 1] = np.arange(60) % 5, np.nan
Y = X[:, 0] + X[:, 2] % 2


def data(**params):
    return lgb.Dataset(X, Y, weight=np.ones(60), categorical_feature=[2], params=PARAMS | params)


def damage_bytes(content, rng):
    at, source = rng.randrange(len(content) + 1), rng.randrange(len(content) + 1)
    added = rng.choice([b"", rng.randbytes(1), rng.choice(WORDS).encode(), content[source : source + 30]])
    return content[:at] + added + content[at + rng.choice([0, 1, 1, 1, 8, 10**6]) :]


def damage_json(document, rng):
    """A copy with one value, at any depth, replaced or dropped."""
    if not (isinstance(document, dict | list) and document) or rng.random() < 0.1:
        return rng.choice(VALUES)
    copy, key = document.copy(), rng.choice(list(document if isinstance(document, dict) else range(len(document))))
    copy[key] = damage_json(copy[key], rng)
    if rng.random() < 0.05:
        del copy[key]
    return copy


def damage_array(array, rng):
    match rng.randrange(6):
        case 0:
            return array.astype(rng.choice(["u1", "i4", "i8", "f4", "f8", "?"]))
        case 1:
            return rng.choice([array[:0], array[1:], array[None], array.T, np.zeros((), array.dtype)])
    copy = array.copy()
    if copy.size:
        copy.flat[rng.randrange(copy.size)] = np.array(rng.choice([n for n in NUMBERS if n != 10**400])).astype(
            copy.dtype
        )
    return copy


def damage_archive(archive, sound, path, rng):
    """The checksum is mostly made to fit, so that the damage reaches the readers behind it."""
    facts, arrays = archive.read(sound)
    name, choice = rng.choice(list(arrays)), rng.random()
    if choice < 0.25:
        facts = damage_json(facts, rng)
    elif choice < 0.3:
        del arrays[name]
    elif choice < 0.8:
        with np.errstate(all="ignore"):
            arrays[name] = damage_array(arrays[name], rng)
    layout = [[name, array.dtype.str, list(array.shape)] for name, array in arrays.items()]
    header = {"version": archive.version, "facts": facts, "arrays": layout}
    text = json.dumps(damage_json(header, rng) if 0.8 <= choice < 0.9 else header).encode()
    content = archive.magic + len(text).to_bytes(8, "little") + text + b"".join(a.tobytes() for a in arrays.values())
    content = damage_bytes(content, rng) if choice >= 0.9 else content
    path.write_bytes(content + zlib.crc32(content).to_bytes(4, "little"))


def write_damaged_json(document, path, rng):
    as_bytes = rng.random() < 0.4
    text = json.dumps(document if as_bytes else damage_json(document, rng)).encode()
    path.write_bytes(damage_bytes(text, rng) if as_bytes else text)
    return str(path)


def use(booster):
    assert len(lgb.Booster(model_str=booster.model_to_string()).predict(X[:2])) == 2


def dataset(rng, folder):
    if not (folder / "sound.bin").exists():
        data().set_group([20, 40]).set_init_score(Y / 9).save_binary(folder / "sound.bin")
    damage_archive(_ARCHIVE, folder / "sound.bin", folder / "case", rng)
    loaded = lgb.Dataset(folder / "case")
    use(lgb.train(PARAMS, loaded, 2, [loaded.create_valid(X, Y)]))


def checkpoint(rng, folder):
    def fit(n_rounds, path):
        train, callbacks = data(), [lgb.checkpoint(path), lgb.early_stopping(9, verbose=False)]
        params = PARAMS | {"boosting": boosting, "skip_drop": 0.0, "drop_rate": 0.5}
        return lgb.train(
            params, train, n_rounds, [train.create_valid(X, Y)], callbacks=[*callbacks, lgb.record_evaluation({})]
        )

    boosting = rng.choice(["gbdt", "dart"])
    if not (folder / boosting).exists():
        fit(2, folder / boosting)
    damage_archive(Checkpoint.archive, folder / boosting, folder / "case", rng)
    use(fit(3, folder / "case"))


def forced_splits(rng, folder):
    sound = {"feature": 0, "threshold": 0.1, "left": {"feature": 2, "threshold": 1}, "right": {}}
    bins = data().construct()._built("the bins")[0]
    splits = read_forced_splits(write_damaged_json(sound, folder / "case", rng), bins.binned.bins, bins.schema)
    for feature, b in splits[splits["feature"] >= 0].tolist():
        assert 0 <= b < bins.binned.bins.features["n_bins"][feature]


def forced_bins(rng, folder):
    sound = [{"feature": 0, "bin_upper_bound": [-0.5, 0, 0.7]}, {"feature": 1, "bin_upper_bound": [1, 2]}]
    path = write_damaged_json(sound, folder / "case", rng)
    use(lgb.train(PARAMS, data(forcedbins_filename=path, max_bin=rng.choice([2, 3, 255])), 1))


def parameters(rng, folder):
    def value():
        return rng.choice(VALUES) if rng.random() < 0.3 else "".join(rng.choices(WORDS, k=rng.choice([1, 1, 2, 5])))

    for _ in range(20):
        given = {name: value() for name in rng.sample(sorted(SPECS), rng.choice([1, 1, 2]))}
        from_saved({name: str(text) for name, text in given.items()})
        with contextlib.suppress(lgb.InputError):
            saved = to_saved(resolve_params(given, rng.choice([None, ["a", "b"]])))
            assert len("=".join(saved.values()).encode().splitlines()) == 1
    resolve_params(given)


READERS = [dataset, checkpoint, forced_splits, forced_bins, parameters]


def is_accepted(reader, seed, folder):
    try:
        reader(random.Random(seed), folder)
    except lgb.LightGBMError:
        return False
    return True


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("reader", READERS)
def test_damaged_input_gives_a_result_or_a_clean_error(reader, tmp_path):
    assert {is_accepted(reader, seed, tmp_path) for seed in range(100)} == {True, False}


@pytest.mark.parametrize("bounds", [[10**400], "12", {"1": 2}])
def test_forced_bins_must_be_a_list_of_numbers(tmp_path, bounds):
    (tmp_path / "bins").write_text(json.dumps([{"feature": 0, "bin_upper_bound": bounds}]))
    with pytest.raises(lgb.InputError, match="forcedbins_filename"):
        data(forcedbins_filename=tmp_path / "bins").construct()


@pytest.mark.parametrize(
    "history", [[[[[], "l2", 1.0, False]]], [[["a", "l2", "1", False]]], [[["a", "l2", 1.0, False]], []]]
)
def test_a_checkpoints_history_is_checked(tmp_path, history):
    archive, path = Checkpoint.archive, tmp_path / "fit"
    lgb.train(PARAMS, data(), 2, callbacks=[lgb.checkpoint(path)])
    facts, arrays = archive.read(path)
    archive.write(path, facts | {"history": history}, arrays)
    with pytest.raises(lgb.InputError, match="damaged"):
        lgb.train(PARAMS, data(), 3, callbacks=[lgb.checkpoint(path)])


def test_a_file_name_that_is_not_utf8_can_be_saved():
    assert to_saved(resolve_params({"forcedbins_filename": "caf\udce9"}))["forcedbins_filename"] == "caf_"


def fuzz(seconds, names):
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
    warnings.simplefilter("ignore")
    lgb.register_logger(type("Silent", (), {"info": staticmethod(len), "warning": staticmethod(len)}))
    readers = [reader for reader in READERS if not names or reader.__name__ in names]
    deadline, places = time.monotonic() + seconds, set()
    with tempfile.TemporaryDirectory() as folder:
        for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count()):
            for reader in readers:
                try:
                    is_accepted(reader, seed, Path(folder))
                except Exception as error:  # noqa: BLE001 - any other error is the finding
                    place = tuple(traceback.extract_tb(error.__traceback__)[-1][:2])
                    if place not in places:
                        print(f"{reader.__name__}, seed {seed}: {traceback.format_exc(-3)[-900:]}", flush=True)
                    places.add(place)
    print(f"{seed + 1} cases for each reader, {len(places)} faults")
    return bool(places)


if __name__ == "__main__":
    sys.exit(fuzz(int(sys.argv[1]), sys.argv[2:]))
