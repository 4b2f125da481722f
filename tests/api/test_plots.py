import shutil
from xml.etree import ElementTree

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import emberboost as lgb

matplotlib.use("Agg")
AWKWARD = r'<b>&"$\frac$ \N'


@pytest.fixture
def model(woods):
    frame, y = woods
    frame = frame.replace({"elm": AWKWARD + "elm"}).rename(columns={"size": AWKWARD})
    yield lgb.LGBMRegressor(n_estimators=5, num_leaves=8).fit(frame, y, eval_X=frame, eval_y=y + 0), frame
    plt.close("all")


def test_charts_show_the_models_numbers_and_names_stay_text(model):
    model, _ = model
    bars = lgb.plot_importance(model)
    names = [label.get_text() for label in bars.get_yticklabels()]
    shown = dict(zip(names, (bar.get_width() for bar in bars.patches), strict=True))
    assert shown == dict(zip(model.feature_name_, model.feature_importances_, strict=True))
    histogram = lgb.plot_split_value_histogram(model, AWKWARD, bins=3)
    assert sum(bar.get_height() for bar in histogram.patches) == shown[AWKWARD]
    curves = lgb.plot_metric(model)
    assert_array_equal(curves.lines[0].get_ydata(), model.evals_result_["valid_0"]["l2"])
    for axes in (bars, histogram, curves):
        axes.figure.canvas.draw()  # A name read as a formula would raise here.


def test_the_graph_marks_a_rows_path(model):
    pytest.importorskip("graphviz")
    model, frame = model
    leaf = model.predict(frame[:1], pred_leaf=True)[0, 2]
    body = lgb.create_tree_digraph(model, 2, example_case=frame[:1]).body
    assert [line.split()[0] for line in body if "blue" in line and line.startswith("\tleaf")] == [f"leaf{leaf}"]


@pytest.mark.skipif(not shutil.which("dot"), reason="Needs Graphviz's dot.")
def test_a_drawn_tree_shows_names_and_categories_as_they_are(model):
    pytest.importorskip("graphviz")
    text = "".join(ElementTree.fromstring(lgb.create_tree_digraph(model[0]).pipe(format="svg")).itertext())
    assert text.replace("\xa0", " ").count(AWKWARD) >= 2
    assert AWKWARD + "elm" in text.replace("\xa0", " ")
    assert np.ptp(lgb.plot_tree(model[0]).images[0].get_array()) > 0
