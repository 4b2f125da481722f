"""Limits on the trees, on every device."""

import numpy as np
import pytest

from user_kit import fit, run_child, smooth

pytestmark = pytest.mark.usefixtures("on_each_device")


def test_monotone_constraints_hold_with_missing_values_under_every_method():
    rng = np.random.default_rng(17)
    X = rng.uniform(size=(1500, 4))
    y = X[:, 0] - X[:, 1] + np.sin(9 * X[:, 0] * X[:, 2]) + np.cos(8 * X[:, 1] + 5 * X[:, 3])
    X[rng.random(X.shape) < 0.15] = np.nan
    grid = np.linspace(0, 1, 30)
    worst = {}
    for method in ("basic", "intermediate", "advanced"):
        model = fit(X, y, 20, monotone_constraints=[1, -1, 0, 0], monotone_constraints_method=method)
        assert model.predict(X).std() > 0.2
        for column, sign in ((0, 1), (1, -1)):
            probe = np.repeat(X[:200], grid.size, axis=0)
            probe[:, column] = np.tile(grid, 200)
            steps = sign * np.diff(model.predict(probe).reshape(200, grid.size), axis=1)
            worst[method, column] = steps.min()
    assert {key: step for key, step in worst.items() if step < -1e-12} == {}


def test_max_depth_binds_when_num_leaves_is_generous():
    def depth(node):
        if "left_child" not in node:
            return 0
        return 1 + max(depth(node["left_child"]), depth(node["right_child"]))

    X, y = smooth(18, n=2000)
    model = fit(X, y, max_depth=3, num_leaves=100, min_data_in_leaf=5)
    assert [depth(tree["tree_structure"]) for tree in model.dump_model()["tree_info"]] == [3] * 10


def test_a_feature_with_more_than_256_categories_is_learned(tmp_path):
    error = run_child(
        """
        rng = np.random.default_rng(19)
        code = rng.permutation(np.repeat(np.arange(600), 20))
        y = rng.choice([-1.0, 1.0], 600)[code]
        X = code.reshape(-1, 1).astype(float)
        params = {**BASE, "objective": "regression", "learning_rate": 0.5, "min_data_per_group": 5}
        model = gbdt.train(params, gbdt.Dataset(X, label=y, categorical_feature=[0]), 25)
        print(np.mean(np.sign(model.predict(X)) != y))
        """,
        tmp_path,
    )
    assert float(error) < 0.02
