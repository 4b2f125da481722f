import logging

import lightgbm
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emberboost as lgb

PARAMS = {"objective": "regression", "num_leaves": 7, "learning_rate": 0.3, "verbosity": -1}
CLOSE = {"rtol": 1e-4, "atol": 1e-4}  # Gradients are rounded to 20 bits here, and to float32 in LightGBM.


def squared_error(scores, data):
    return scores - data.get_label(), np.ones_like(scores)


def worst_error(predictions, data):
    return "worst", float(abs(predictions - data.get_label()).max()), False


def run(library, rows, extra, callbacks, **arguments):
    X, y = rows
    train_set, history = library.Dataset(X[:600], y[:600]), {}
    booster = library.train(
        PARAMS | extra,
        train_set,
        30,
        [train_set, library.Dataset(X[600:], y[600:])],
        callbacks=[library.record_evaluation(history), *callbacks(library)],
        **arguments,
    )
    return booster, history


@pytest.mark.parametrize(
    ("extra", "callbacks", "arguments"),
    [
        ({}, lambda _: [], {"valid_names": ["seen", "unseen"]}),
        ({"n_estimators": 12}, lambda _: [], {"feval": [worst_error]}),
        ({"early_stopping_rounds": 2}, lambda _: [], {}),
        ({"n_iter_no_change": 2, "early_stopping_min_delta": 0.1}, lambda _: [], {"keep_training_booster": True}),
        ({}, lambda library: [library.early_stopping(2, verbose=False)], {"feval": worst_error}),
        ({}, lambda library: [library.early_stopping(2, True, False)], {"feval": worst_error}),
        ({}, lambda library: [library.early_stopping(99, verbose=False)], {}),
        ({}, lambda library: [library.reset_parameter(learning_rate=lambda i: 0.5 * 0.8**i)], {}),
        ({}, lambda library: [library.reset_parameter(lambda_l2=[0.0, 50.0] * 15)], {}),
        ({"objective": squared_error, "metric": "l2"}, lambda _: [], {}),
    ],
)
def test_a_fit_goes_as_in_lightgbm(rows, extra, callbacks, arguments):
    ours, our_history = run(lgb, rows, extra, callbacks, **arguments)
    theirs, their_history = run(lightgbm, rows, extra, callbacks, **arguments)
    assert (ours.best_iteration, ours.num_trees()) == (theirs.best_iteration, theirs.num_trees())
    assert list(our_history) == list(their_history)
    for name, curves in their_history.items():
        assert list(our_history[name]) == list(curves)
        assert_allclose(list(our_history[name].values()), list(curves.values()), **CLOSE)
        assert ours.best_score[name] == pytest.approx(theirs.best_score[name], rel=1e-4)
    assert_allclose(ours.predict(rows[0]), theirs.predict(rows[0]), **CLOSE)


def test_callbacks_log_what_lightgbms_log(rows, capsys):
    def callbacks(library):
        return [library.log_evaluation(5), library.early_stopping(3)]

    outputs = []
    for library in (lgb, lightgbm):
        run(library, rows, {"metric": "None"}, callbacks, feval=lambda p, d: ("m", round(float(p.std()), 1), True))
        outputs.append(capsys.readouterr().out)
    assert "Early stopping" in outputs[0]
    assert outputs[0] == outputs[1]


def test_functions_give_the_same_model_on_every_device(rows, device):
    def fit(objective, device_type):
        params = PARAMS | {"objective": objective, "device_type": device_type}
        return lgb.train(params, lgb.Dataset(*rows), 4).model_to_string()

    def in_place(scores, data):
        return scores - data.get_label(), scores * 0 + 1

    assert fit(lgb.on_device(in_place), device) == fit(squared_error, device) == fit(squared_error, "cpu")


@pytest.mark.parametrize("returned", [None, (np.ones(3), np.ones(3)), (np.ones((900, 2)), np.ones(900))])
def test_gradients_of_the_wrong_shape_are_refused(rows, returned):
    with pytest.raises(lgb.InputError, match="gradient"):
        lgb.train({"objective": lambda *_: returned}, lgb.Dataset(*rows), 1)


def test_continued_training_equals_one_run_and_changes_neither_input(rows, device, tmp_path):
    params, data = PARAMS | {"device_type": device}, lgb.Dataset(*rows, free_raw_data=False)
    first = lgb.train(params, data, 3).save_model(tmp_path / "first.txt")
    whole = lgb.train(params, data, 6).predict(rows[0])
    for init_model in (first, tmp_path / "first.txt"):
        assert_array_equal(lgb.train(params, data, 3, init_model=init_model).predict(rows[0]), whole)
    assert first.num_trees() == 3
    assert data.get_init_score() is None


def test_continued_training_keeps_the_old_columns_and_category_codes(woods):
    frame, y = woods
    first = lgb.train(PARAMS, lgb.Dataset(frame, y), 20)
    later = frame.replace({"ash": "acacia", "birch": "alder"})[["wood", "size"]]
    both = lgb.train(PARAMS, lgb.Dataset(later, y), 20, [lgb.Dataset(later, y)], init_model=first)
    assert_array_equal(both.predict(frame, num_iteration=20), first.predict(frame))
    assert both.best_score["valid_0"]["l2"] == pytest.approx(np.mean((both.predict(later) - y) ** 2), rel=1e-5)
    assert both.best_score["valid_0"]["l2"] < 0.1


def test_a_dataset_without_labels_is_refused(rows):
    with pytest.raises(lgb.InputError, match="no label"):
        lgb.train(PARAMS, lgb.Dataset(rows[0]))


def test_a_parameter_of_the_command_line_says_what_to_use_instead(rows):
    with pytest.warns(UserWarning, match="init_model"):
        lgb.train(PARAMS | {"model_in": "old.txt"}, lgb.Dataset(*rows), 1)


def test_an_id_column_that_takes_the_splits_is_named(capsys):
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"x": rng.normal(size=9000), "customer": pd.Categorical(rng.integers(400, size=9000))})
    y = 0.3 * frame["x"] + rng.normal(size=9000)
    lgb.train({"verbosity": 0}, lgb.Dataset(frame.assign(customer=frame["customer"].cat.codes % 5), y), 5)
    assert capsys.readouterr().out == ""
    lgb.train({"verbosity": 0}, lgb.Dataset(frame, y), 5)
    assert "'customer'" in capsys.readouterr().out


def test_progress_is_a_bar_on_a_terminal_and_a_line_elsewhere(rows, capsys, monkeypatch):
    lgb.train({"verbosity": 1}, lgb.Dataset(*rows), 4, callbacks=[lgb.callback.progress()])
    assert "Round 1 of 4" in capsys.readouterr().out
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    lgb.train({"verbosity": 1}, lgb.Dataset(*rows), 4, callbacks=[lgb.callback.progress()])
    assert "4/4" in capsys.readouterr().err


def test_messages_go_to_a_registered_logger(rows, caplog):
    lgb.register_logger(logging.getLogger("fit"))
    lgb.train({"verbosity": 0, "max_dept": 3}, lgb.Dataset(*rows), 1)
    assert [(record.levelname, "max_depth" in record.message) for record in caplog.records] == [("WARNING", True)]


@pytest.mark.parametrize("keep", [False, True])
def test_the_best_model_has_the_best_score_after_rounds_without_a_split(rows, keep):
    X, y = rows
    train_set = lgb.Dataset(X, y)
    pause = lgb.reset_parameter(min_gain_to_split=[0, 1e9, 1e9] + [0] * 17)
    booster = lgb.train(
        PARAMS | {"early_stopping_round": 4},
        train_set,
        20,
        valid_sets=[train_set.create_valid(X, y * 0.7)],
        callbacks=[pause],
        keep_training_booster=keep,
    )
    assert booster.best_iteration > 1
    for model in (booster, lgb.Booster(model_str=booster.model_to_string())):
        assert_allclose(np.mean((model.predict(X) - y * 0.7) ** 2), booster.best_score["valid_0"]["l2"], rtol=1e-6)


def test_each_fold_stops_at_its_best_round_after_rounds_without_a_split(rows):
    X, y = rows
    fitted, held = np.arange(600), np.arange(600, 900)
    y = np.concatenate([y[fitted], y[held] * 0.7])
    pause = lgb.reset_parameter(min_gain_to_split=[0, 1e9, 1e9] + [0] * 17)
    params = PARAMS | {"early_stopping_round": 4}
    result = lgb.cv(params, lgb.Dataset(X, y), 20, [(fitted, held)], callbacks=[pause], return_cvbooster=True)
    (predictions,) = result["cvbooster"].predict(X[held])
    assert_allclose(np.mean((predictions - y[held]) ** 2), result["valid l2-mean"][-1], rtol=1e-6)
