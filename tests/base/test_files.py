import errno
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

import emberboost as lgb
from emberboost.base.files import atomic_write, write_text_file


@pytest.fixture
def data():
    X = np.random.default_rng(0).normal(size=(200, 2))
    return lgb.Dataset(X, X[:, 0])


@pytest.fixture
def booster(data):
    return lgb.train({"verbose": -1}, data, 3)


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_whole(data, booster, tmp_path, monkeypatch, failure):
    path = tmp_path / "old"
    path.write_text("old")

    def fail(_):
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    for save in (booster.save_model, data.save_binary):
        with pytest.raises(type(failure)):
            save(path)
        assert os.listdir(tmp_path) == ["old"]
        assert path.read_text() == "old"


def test_links_and_permissions_survive(tmp_path):
    target, link = tmp_path / "model", tmp_path / "latest"
    target.touch(0o600)
    link.symlink_to(target)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o600)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(lgb.LightGBMError, match=r"absent.*No such file"), atomic_write(tmp_path / "absent" / "model"):
        pass


@pytest.mark.parametrize("earlier", [b"", b"an earlier model"])
def test_a_model_saved_to_an_open_temporary_file_can_be_read_from_it(booster, earlier):
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(earlier)
        file.seek(0)
        booster.save_model(file.name)
        assert file.read().decode() == booster.model_to_string()


def test_a_file_without_a_name_is_written_through_its_handle():
    with tempfile.TemporaryFile() as file:
        write_text_file(f"/dev/fd/{file.fileno()}", "new", "the text")
        assert file.read() == b"new"


def test_a_reader_keeps_the_whole_old_file(tmp_path):
    path = tmp_path / "model"
    path.write_text("old")
    with open(path) as reader:
        write_text_file(path, "new", "the text")
        assert (reader.read(), path.read_text()) == ("old", "new")


def refusing(code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    return refuse


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(("call", "code"), [("replace", errno.EBUSY), ("chmod", errno.EPERM), ("fsync", errno.EINVAL)])
def test_saving_works_where_a_call_is_refused(booster, tmp_path, monkeypatch, exists, call, code):
    path = tmp_path / "model"
    if exists:
        path.write_text("old" * 100_000)
    monkeypatch.setattr(os, call, refusing(code))
    booster.save_model(path)
    assert os.listdir(tmp_path) == ["model"]
    assert path.read_text() == booster.model_to_string()


def test_a_file_is_saved_in_a_folder_that_takes_no_new_ones(tmp_path, monkeypatch):
    path, os_open = tmp_path / "model", os.open
    path.write_text("old")
    monkeypatch.setattr(
        os, "open", lambda name, *rest: (refusing(errno.EROFS) if str(tmp_path) in name else os_open)(name, *rest)
    )
    write_text_file(path, "new", "the text")
    assert path.read_text() == "new"


def test_a_copy_that_fails_halfway_keeps_the_draft(tmp_path, monkeypatch):
    path = tmp_path / "model"
    path.write_text("old")
    monkeypatch.setattr(os, "replace", refusing(errno.EBUSY))
    monkeypatch.setattr(shutil, "copyfileobj", refusing(errno.ENOSPC))
    with pytest.raises(OSError, match="kept as") as failure:
        write_text_file(path, "new", "the text")
    assert Path(str(failure.value).partition("kept as ")[2]).read_text() == "new"


@pytest.mark.parametrize("name", ["m.pkl", "m.PMML", "m.txt.gz", "m.cbm", "m.csv"])
def test_a_suffix_that_names_a_format_which_we_do_not_write_is_refused(booster, tmp_path, name):
    folds = lgb.CVBooster()
    folds.boosters = [booster]
    for model in (booster, folds):
        with pytest.raises(ValueError, match=r"stands for .* \.txt"):
            model.save_model(tmp_path / name)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("name", ["m", "m.lgb", "m.bin", "m.model", "m.json.3"])
def test_any_other_suffix_gets_lightgbms_text(booster, tmp_path, name):
    booster.save_model(tmp_path / name, 1, 1)
    assert (tmp_path / name).read_text() == booster.model_to_string(1, 1)
