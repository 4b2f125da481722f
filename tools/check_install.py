"""Run the main job through the installed package and its command, in the current folder, with no optional package."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import emberboost as lgb

COMMAND = Path(sys.executable).with_name("emberboost")


def main() -> None:
    assert Path(lgb.__file__).is_relative_to(sys.prefix), f"{lgb.__file__} is not the installed package"
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 4))
    y = (x[:, 0] * x[:, 1] + x[:, 2] > 0).astype(float)
    train, test = slice(0, 3000), slice(3000, None)

    booster = lgb.train({"objective": "binary", "verbosity": -1}, lgb.Dataset(x[train], y[train]), 50)
    expected = booster.predict(x[test])
    accuracy = np.mean((expected > 0.5) == y[test])
    assert accuracy > 0.9, accuracy
    booster.save_model("python.txt")
    np.testing.assert_array_equal(lgb.Booster(model_file="python.txt").predict(x[test]), expected)

    for name, rows in (("train.csv", train), ("test.csv", test)):
        np.savetxt(name, np.column_stack([x, y])[rows], delimiter=",", header="a,b,c,d,y", comments="")
    for arguments in (
        "devices",
        "train train.csv --target y --model command.txt objective=binary num_iterations=50",
        "predict command.txt test.csv --output predictions.csv",
        "train train.csv --target y --model automatic.txt --auto --effort fast",
    ):
        subprocess.run([COMMAND, *arguments.split()], check=True)
    with open("predictions.csv", newline="") as file:
        predicted = [float(row[-1]) for row in list(csv.reader(file))[1:]]
    np.testing.assert_array_equal(predicted, expected)
    scores = json.loads(subprocess.check_output([COMMAND, "evaluate", "command.txt", "test.csv", "--json"]))
    np.testing.assert_allclose(scores["metrics"]["accuracy"]["value"], accuracy)
    for arguments, extra in (("report command.txt test.csv", "[report]"), ("export command.txt m.onnx", "[onnx]")):
        assert extra in subprocess.run([COMMAND, *arguments.split()], capture_output=True, text=True).stderr
    print(f"The installed package trains and predicts: accuracy {accuracy:.3f}.")


if __name__ == "__main__":
    main()
