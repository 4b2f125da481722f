import numpy as np
import pytest

import emberboost as lgb
from emberboost.metrics import METRICS
from emberboost.objectives.entry import OBJECTIVES
from emberboost.params import choices
from loss_kit import SEVERAL_SCORES_OR_LABELS, labels_for


def test_the_parameters_know_every_entry_by_name():
    assert {*OBJECTIVES, "custom"} == choices.OBJECTIVES.spellings.keys()
    assert choices.METRICS.spellings.keys() <= {*METRICS, "custom"}


@pytest.mark.parametrize("params", SEVERAL_SCORES_OR_LABELS, ids=lambda params: params["objective"])
def test_devices_grow_the_same_trees(gpu_device, params):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 3))
    y, weight = labels_for(params["objective"], rng, x[:, 0]), rng.uniform(0, 2, 500)

    def fit(device):
        data, history = lgb.Dataset(x, y, weight=weight), {}
        settings = params | {"device_type": device, "num_leaves": 5, "verbosity": -1}
        model = lgb.train(settings, data, 3, [data], callbacks=[lgb.record_evaluation(history)])
        return model.model_to_string(), history, model.predict(x, device_type=device).tolist()

    expected = fit("cpu")
    assert "num_leaves=5" in expected[0]
    assert fit(gpu_device) == expected
