"""Model files as other systems store them, on every device."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from user_kit import fit, run_child, smooth

pytestmark = pytest.mark.usefixtures("on_each_device")


def test_a_model_file_with_windows_line_endings_loads(tmp_path):
    X, y = smooth(23)
    model = fit(X, y)
    (tmp_path / "m.txt").write_bytes(model.model_to_string().replace("\n", "\r\n").encode())
    np.save(tmp_path / "X.npy", X)
    run_child(
        """
        np.save("got.npy", gbdt.Booster(model_file="m.txt").predict(np.load("X.npy")))
        print("loaded")
        """,
        tmp_path,
    )
    assert_allclose(np.load(tmp_path / "got.npy"), model.predict(X), atol=1e-12)
