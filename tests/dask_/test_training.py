import linecache

import distributed
import numpy as np
import pandas as pd
import pytest

import emberboost as lgb
from cluster_kit import CUTS, N_ROWS, PARAMS, alone_and_on_cluster, dealt, on_cluster, outcome, problem
from emberboost.formulas.language import device_function
from emberboost.formulas.maths import exp

JOBS = {
    "binary": {"objective": "binary", "metric": ["auc", "average_precision"], "bin_construct_sample_cnt": 400},
    "multiclass": {"objective": "multiclass", "num_class": 4, "metric": ["multi_logloss", "auc_mu"]},
    "l1": {"objective": "l1"},
    "lambdarank": {"objective": "lambdarank", "metric": ["ndcg", "map"]},
    "bagging": {"objective": "l2", "bagging_fraction": 0.6, "bagging_freq": 2, "feature_fraction": 0.8},
    "goss": {"objective": "binary", "data_sample_strategy": "goss"},
}
OTHER_JOBS = {
    "xendcg": {"objective": "rank_xendcg", "bagging_by_query": True, "bagging_fraction": 0.7, "bagging_freq": 1},
    "quantised": {"objective": "l2", "use_quantized_grad": True, "quant_train_renew_leaf": True},
    "dart": {"objective": "l2", "boosting": "dart", "skip_drop": 0.0, "drop_rate": 0.5},
    "rf": {"objective": "binary", "boosting": "rf", "feature_fraction": 0.6},
    "linear": {"objective": "l2", "linear_tree": True},
    "stopping": {"objective": "l2", "learning_rate": 2.5, "early_stopping_round": 2},
    "stopping before an overflow": {"objective": "l2", "learning_rate": 1e12, "early_stopping_round": 1},
}
# With the second, the other two workers are idle; with the last, one of them has validation rows only.
LAYOUTS = [(3, CUTS), (1, [0, 700, N_ROWS]), (2, list(range(0, N_ROWS + 1, 250))), (2, [0, N_ROWS])]


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize(("n_workers", "cuts"), LAYOUTS)
def test_workers_grow_the_trees_of_one_process(client, workers, job, n_workers, cuts):
    alone, spread = alone_and_on_cluster(client, workers[:n_workers], JOBS[job], cuts)
    assert spread == alone


@pytest.mark.parametrize("job", OTHER_JOBS)
def test_other_options_give_the_same_trees(client, workers, job):
    alone, spread = alone_and_on_cluster(client, workers, OTHER_JOBS[job])
    assert spread == alone
    assert (0 < alone[1] < 4) == ("stopping" in job)


@pytest.mark.parametrize("force_col_wise", [False, True])
def test_columns_may_be_one_hot_on_some_workers_alone(client, workers, force_col_wise):
    """Each worker then packs its rows in a way of its own."""
    rng, cuts = np.random.default_rng(0), [0, 500, 1000, N_ROWS]
    x = np.eye(40, dtype=np.float32)[rng.integers(40, size=N_ROWS)] * rng.integers(1, 3, size=(N_ROWS, 1))
    x[500:1000] = rng.integers(3, size=(500, 40))
    x[-1, [7, 30]] = 1
    fields = {"label": x @ rng.normal(size=40)}
    params = {"num_leaves": 31, "force_col_wise": force_col_wise}
    spread = on_cluster(client, x, fields, cuts, workers), lgb.Dataset(x[:50], fields["label"][:50])
    alone = lgb.Dataset(x, **fields), lgb.Dataset(x[:50], fields["label"][:50])
    assert outcome(lgb.dask.train, params, *spread) == outcome(lgb.train, params, *alone)


@pytest.mark.parametrize("job", JOBS)
def test_two_workers_share_a_device(client, workers, gpu_device, job, tmp_path):
    def devices_in_use():
        from emberboost.runtime import select

        return {runtime for runtime, _ in select._opened}

    cuts = [0, N_ROWS] if job == "l1" else CUTS
    alone, spread = alone_and_on_cluster(client, workers[:2], JOBS[job], cuts, gpu_device)
    assert spread == alone
    assert all(gpu_device in used for used in client.run(devices_in_use, workers=workers[:2]).values())


def test_rows_stay_on_their_workers(client, workers):
    x, fields = problem("l2")
    data = dealt(client, x, [0, 500, 1000, N_ROWS], workers)
    distributed.wait(distributed.futures_of(data))

    def large_arrays(dask_worker):
        return sorted({id(v) for v in dask_worker.data.values() if getattr(v, "shape", ()) == (500, 5)})

    before, during = client.run(large_arrays), []
    look = lambda env: during.append(client.run(large_arrays))  # noqa: E731
    lgb.dask.train(PARAMS, lgb.Dataset(data, fields["label"]), 1, callbacks=[look])
    assert during == [before]
    assert [len(own) for own in before.values()] == [1, 1, 1]


def test_traffic_does_not_grow_with_rows(client, workers, capsys):
    sent = []
    for n_rows in (6000, 60_000):
        x, fields = problem("l1", n_rows=n_rows)
        data = on_cluster(client, x, fields, [0, n_rows // 3, n_rows], workers)
        lgb.dask.train(PARAMS | {"objective": "l1", "verbosity": 2, "max_bin": 63}, data, 3, [data])
        sent.append(int(capsys.readouterr().out.partition("The workers sent ")[2].split()[0]))
    assert 0 < sent[0] == sent[1]


def test_callbacks_run_in_the_client_and_steer_the_workers(client, workers):
    (x, fields), sizes = problem("l2"), []
    callbacks = [
        lgb.reset_parameter(learning_rate=lambda i: 0.5 / (i + 1), num_leaves=[3, 3, 9, 9, 4, 4]),
        lambda env: sizes.append((env.model.num_trees(), env.model.predict(x[:1])[0])),
    ]
    valid = lgb.Dataset(x[:99].tolist(), fields["label"][:99])  # It may be in the client's memory.
    spread = outcome(lgb.dask.train, {}, on_cluster(client, x, fields, CUTS, workers), valid, callbacks=callbacks)
    assert spread == outcome(lgb.train, {}, lgb.Dataset(x, **fields), valid, callbacks=callbacks)
    assert sizes[:6] == sizes[6:]


def test_a_fit_goes_on_from_a_model_with_start_scores(client, workers):
    x, fields = problem("multiclass")
    params = JOBS["multiclass"]
    first = lgb.train(PARAMS | params, lgb.Dataset(x[::2], fields["label"][::2]), 2)
    fields["init_score"] = x[:, [0, 2, 3, 0]] / 4
    valid = x[:50], fields["label"][:50]
    spread = on_cluster(client, x, fields, CUTS, workers), lgb.Dataset(*valid)
    alone = lgb.Dataset(x, **fields), lgb.Dataset(*valid)
    assert outcome(lgb.dask.train, params, *spread, init_model=first) == outcome(
        lgb.train, params, *alone, init_model=first
    )


def test_sparse_partitions(client, workers):
    sparse = pytest.importorskip("scipy.sparse")
    x, fields = problem("binary")
    x = sparse.csr_matrix(np.hstack([np.where(np.abs(x) > 1, x, 0), np.eye(30, dtype="f4")[np.arange(N_ROWS) // 50]]))
    valid = x[:50], fields["label"][:50]
    spread = outcome(lgb.dask.train, JOBS["binary"], on_cluster(client, x, fields, CUTS, workers), lgb.Dataset(*valid))
    assert spread == outcome(lgb.train, JOBS["binary"], lgb.Dataset(x, **fields), lgb.Dataset(*valid))


def test_python_objectives_and_metrics_run_on_each_workers_rows(client, workers):
    def objective(scores, data):
        return (scores - data.get_label()) * data.get_weight(), data.get_weight() + 0 * scores.max()

    def mean_error(scores, data):
        return "mean_error", np.average(np.abs(scores - data.get_label()), weights=data.get_weight()), False

    params = {"objective": objective, "metric": "l1"}
    for cuts in (CUTS, [0, N_ROWS]):
        alone, spread = alone_and_on_cluster(client, workers, params, cuts, feval=mean_error)
        assert spread[0] == alone[0]
        for curves in spread[2].values():
            np.testing.assert_allclose(curves["mean_error"], curves["l1"], rtol=1e-6)  # NumPy sums in float32.


def test_a_loss_formula_from_a_notebook_travels_with_its_source(client, workers, monkeypatch):
    cell = """
@device_function
def damping(x: float) -> float:
    return exp(-x)

@lgb.loss(start_score=0.5)
def own(score, label):
    return score - label, 1.0 + damping(k)
"""
    names = {"lgb": lgb, "exp": exp, "device_function": device_function, "k": 3.0, "__name__": "__main__"}
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(cell), None, cell.splitlines(True), "<cell 1>"))
    exec(compile(cell, "<cell 1>", "exec"), names)
    x, fields = problem("l2")
    params = PARAMS | {"objective": names["own"]}
    alone = lgb.train(params, lgb.Dataset(x, **fields), 2)
    spread = lgb.dask.train(params, on_cluster(client, x, fields, CUTS, workers), 2)
    assert spread.model_to_string() == alone.model_to_string()


def test_one_workers_error_reaches_the_user(client, workers):
    def objective(scores, data):
        if len(scores) == 700:
            raise ZeroDivisionError("only here")
        return scores - data.get_label(), np.ones(len(scores))

    x, fields = problem("l2")
    with pytest.raises(ZeroDivisionError, match="only here"):
        lgb.dask.train(PARAMS | {"objective": objective}, on_cluster(client, x, fields, [0, 700, N_ROWS], workers))
    handlers = client.run(lambda dask_worker: [name for name in dask_worker.handlers if "emberboost" in name])
    assert not any(handlers.values())


@pytest.mark.parametrize(
    ("params", "change", "words"),
    [
        ({"objective": "binary"}, ("label", [1300, 700], 7), "row 700 has 7"),
        ({}, ("weight", [610], -1), "from row 600.*row 10 has -1"),
        ({}, ("weight", slice(None), 0), "sum of weights is zero"),
        ({"machines": "127.0.0.1:1"}, None, "opens no port"),
        ({"num_gpu": 2}, None, "device_type='cpu'"),
    ],
)
def test_bad_input_is_named(client, workers, params, change, words):
    x, fields = problem("binary")
    if change:
        fields[change[0]][change[1]] = change[2]
    with pytest.raises(lgb.InputError, match=words):
        lgb.dask.train(PARAMS | params, on_cluster(client, x, fields, CUTS, workers), 1)


def test_data_that_cannot_be_used_is_refused(client, workers):
    x, fields = problem("l2")
    data = dealt(client, x, CUTS, workers)
    with pytest.raises(TypeError, match="Dask Array or DataFrame"):
        lgb.dask.train(PARAMS, lgb.Dataset(x, fields["label"]))
    with pytest.raises(lgb.InputError, match=r"label \(1499\)"):
        lgb.dask.train(PARAMS, lgb.Dataset(data, fields["label"][1:]))
    with pytest.raises(lgb.InputError, match="Remove its reference"):
        lgb.dask.train(PARAMS, lgb.Dataset(data, fields["label"], reference=lgb.Dataset(x)))
    with pytest.raises(lgb.InputError, match="no rows"):
        lgb.dask.train(PARAMS, lgb.Dataset(data[:0], fields["label"][:0]))
    with pytest.raises(KeyError, match="absent"):
        lgb.dask.train(PARAMS, lgb.Dataset(data.map_blocks(lambda _: {}["absent"], meta=x[:0]), fields["label"]))


@pytest.mark.parametrize("n_columns", [2, 5])  # With two, one worker finds no column's edges.
def test_settings_by_column_reach_the_worker_that_bins_it(client, workers, tmp_path, n_columns):
    (path := tmp_path / "forced.json").write_text(f'[{{"feature": {n_columns - 1}, "bin_upper_bound": [0.25, 1.5]}}]')
    params = PARAMS | {"forcedbins_filename": str(path), "max_bin_by_feature": [9, 5, 30, 4, 6][:n_columns]}
    x, fields = problem("l2")
    x = x[:, :n_columns]
    spread = lgb.dask.train(params, on_cluster(client, x, fields, CUTS, workers), 3)
    assert spread.model_to_string() == lgb.train(params, lgb.Dataset(x, **fields), 3).model_to_string()


def test_fields_may_name_columns(client, workers):
    x, fields = problem("lambdarank")
    frame = pd.DataFrame(x, columns=list("abcde"))
    frame = frame.assign(y=fields["label"], w=fields["weight"], query=[f"q{row // 12}" for row in range(N_ROWS)])
    named, params = {"label": "y", "weight": "w", "group": "query"}, JOBS["lambdarank"]
    sets = lgb.Dataset(dealt(client, frame, CUTS, workers), **named), lgb.Dataset(frame[:240])
    alone = outcome(lgb.train, params, lgb.Dataset(frame, **named), lgb.Dataset(frame[:240]))
    assert outcome(lgb.dask.train, params, *sets) == alone
    frame.loc[700, "query"] = "q1"
    with pytest.raises(lgb.InputError, match="row 700 returns"):
        lgb.dask.train(params, lgb.Dataset(dealt(client, frame, CUTS, workers), **named))
    with pytest.raises(lgb.InputError, match="Did you mean 'query'"):
        lgb.dask.train(params, lgb.Dataset(sets[0].data, "y", group="querry"))


def test_large_partitions_are_binned_one_by_one(client, workers):
    x, fields = problem("l2", n_rows=60_000)
    data = on_cluster(client, x, fields, [0, 14_000, 30_000, 45_001, 60_000], workers[:2])
    alone = lgb.train(PARAMS, lgb.Dataset(x, **fields), 2)
    assert lgb.dask.train(PARAMS, data, 2).model_to_string() == alone.model_to_string()
