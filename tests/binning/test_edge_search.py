"""The search for bin edges gives the same bins however its work is cut up."""

import json

import numpy as np
import pytest

from emberboost.binning import edge_search
from tree_cases import MIXED_CATEGORICAL, fit, mixed_table


@pytest.mark.parametrize("order", "CF")
def test_a_sample_sorted_in_bands_of_columns_gives_the_same_model(device, order, monkeypatch, tmp_path):
    x, y = mixed_table(0)
    path = tmp_path / "forced.json"
    path.write_text(json.dumps([{"feature": column, "bin_upper_bound": [0.1 * column]} for column in (1, 7)]))
    params = {"forcedbins_filename": str(path), "max_bin_by_feature": [9, 30, 255, 5, 255, 20, 255, 12]}
    params |= {"device_type": device, "data": {"categorical_feature": MIXED_CATEGORICAL}}
    expected = fit(x, y, **params).model_to_string()
    monkeypatch.setattr(edge_search, "MIN_BAND_BYTES", 1)
    assert fit(np.asarray(x, order=order), y, **params).model_to_string() == expected
