"""Metrics that a device works out ahead of the question are those that the CPU gives when asked."""

import numpy as np

import emberboost as lgb
from emberboost.boosting.watch import Watch


def history(device):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 3))
    y = x[:, 0] + rng.normal(size=400) > 0
    params = {"objective": "binary", "metric": ["auc", "binary_logloss"], "num_leaves": 4, "verbose": -1}
    data = lgb.Dataset(x[:300], y[:300])
    booster = lgb.Booster(params | {"device_type": device}, data).add_valid(data.create_valid(x[300:], y[300:]), "v")
    changes = {
        3: booster.rollback_one_iter,
        7: lambda: booster.set_leaf_output(0, 1, 2.0),
        11: lambda: booster.reset_parameter({"learning_rate": 0.3}),
        12: lambda: booster.reset_parameter({"lambda_l2": 2.0}),
    }
    results = []
    for step in range(16):
        booster.update()
        changes.get(step, lambda: None)()
        results.append((booster.eval_valid(), booster.eval_valid(), booster.eval_train() if step % 2 else None))
    return results


def test_results_are_fresh_whatever_comes_between_a_round_and_its_question(gpu_device, monkeypatch):
    expected, answers, results = history("cpu"), [], Watch.results
    monkeypatch.setattr(Watch, "results", lambda *given: answers.append(results(*given)) or answers[-1])
    assert history(gpu_device) == expected
    assert sum(map(bool, answers)) >= 10
