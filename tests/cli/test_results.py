"""predict, explain, report and devices, on models that LightGBM trained."""

import csv
import io
import os
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import emberboost as lgb

lightgbm = pytest.importorskip("lightgbm")


@pytest.fixture(params=["price", "band"])
def theirs(request, run, sales):
    rows = sales[["size", "city", "member"]].astype({"city": "category"})
    is_band = request.param == "band"
    label = sales["band"].astype("category").cat.codes if is_band else sales["price"]
    params = {"verbose": -1} | ({"objective": "multiclass", "num_class": 3} if is_band else {})
    booster = lightgbm.train(params, lightgbm.Dataset(rows, label), 4)
    booster.save_model("m.txt")
    return booster, rows


def numbers(text, first=0):
    return pd.read_csv(io.StringIO(text), engine="pyarrow").iloc[:, first:].to_numpy().squeeze()


def test_predictions_equal_lightgbms(run, theirs):
    booster, rows = theirs
    n_outputs = booster.num_model_per_iteration()
    assert_allclose(numbers(run("predict m.txt sales.csv").out, int(n_outputs > 1)), booster.predict(rows), atol=1e-12)
    for word, option in (("raw_score", "raw_score"), ("leaf_index", "pred_leaf")):
        got = numbers(run(f"predict m.txt sales.csv {word}=true num_iteration_predict=2").out)
        assert_allclose(got, booster.predict(rows, num_iteration=2, **{option: True}), atol=1e-12)
    assert run("predict m.txt sales.csv raw_score=false").out == run("predict m.txt sales.csv").out
    got = numbers(run("explain m.txt sales.csv --output -").out).reshape(600, 4, n_outputs)
    assert_allclose(got.transpose(0, 2, 1).reshape(600, -1), booster.predict(rows, pred_contrib=True), atol=1e-9)


def test_one_rows_explanation_adds_up(run, theirs):
    booster, rows = theirs
    out = run("explain m.txt sales.csv --row 3").out
    assert rows["city"][2] in out
    assert_allclose(float(out.split()[-1]), booster.predict(rows[2:3], raw_score=True).max(), rtol=1e-5)
    assert run("explain m.txt sales.csv").out.splitlines()[1].split()[0] == "size"
    assert "from 1 to 600" in run("explain m.txt sales.csv --row 0", fails=True).err


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data + "\n"


def test_a_report_needs_only_a_model_and_rows(run, theirs):
    run("report m.txt sales.csv")
    page = Page("report.html")
    assert "São Paulo" in page.text and "no target" in page.text and "Learning curve" not in page.text


def test_names_from_data_stay_text(run):
    name, classes = "=<img src=x onerror=a()>\x1b[2J", ["@SUM(1)", "</svg><script>b()</script>"]
    x = np.arange(200)
    ids = ["007", '-2+3,"x"'] * 100
    frame = pd.DataFrame({name: np.array(classes)[x % 2], "id": ids, "</title><b>": np.array(classes)[x % 2]})
    frame.to_csv("t.csv", index=False)
    outcome = run("train t.csv --ignore id --holdout 0.3 num_trees=5 --report r.html --target </title><b>")
    assert "\x1b" not in outcome.out + outcome.err
    page = Page("r.html")
    assert "Learning curve" in page.text and "Model of </title><b>" in page.text and classes[1] in page.text
    assert not {"img", "script", "b", "link"} & set(page.tags) and not {"src", "href", "onerror"} & page.attributes
    rows = list(csv.reader(io.StringIO(run("predict model.txt t.csv --keep id").out)))
    assert [row[:2] for row in rows[1:3]] == [["007", "'@SUM(1)"], ['\'-2+3,"x"', classes[1]]]
    assert run("explain model.txt t.csv -o -").out.startswith("'=<img")


def test_a_report_passes_over_a_damaged_record(run, theirs):
    booster = lgb.Booster(model_file="m.txt")
    booster.attributes["command_line"] = {
        "curves": {"a": {"m": [None, "x", 10**400, 1], "n": []}, "b": 3},
        "left_out": 1,
    }
    booster.save_model("m.txt")
    run("report m.txt sales.csv")
    assert Page("report.html").text.count("Learning curve") == 1


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_one_line(run, sales):
    lightgbm.train({"verbose": -1}, lightgbm.Dataset(sales[["size"]], sales["price"]), 1).save_model("m.txt")
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "emberboost", "predict", "m.txt", "-", "verbosity=-1"]
        done = subprocess.run(command, input=b"size\n1\n", stdout=full, stderr=subprocess.PIPE, check=False)
    assert (done.returncode, done.stderr) == (
        1,
        b"emberboost: error: Cannot write the output: No space left on device.\n",
    )


def test_devices_lists_each_usable_one(run, device):
    assert device in [line.split()[0] for line in run("devices").out.splitlines()]
