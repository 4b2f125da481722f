import errno
import os

import pytest

import emberboost as lgb
from emberboost.base.files import atomic_write


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_whole(rows, tmp_path, monkeypatch, failure):
    data, path = lgb.Dataset(*rows), tmp_path / "old"
    booster = lgb.train({}, data, 1)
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
