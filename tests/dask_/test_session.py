"""Lost workers, and checkpoints."""

import os
import shutil
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, LocalCluster

import emberboost as lgb
from cluster_kit import CUTS, LOOPBACK, N_ROWS, PARAMS, alone_and_on_cluster, on_cluster, outcome, problem
from emberboost.dask_ import session
from emberboost.dask_.attempt import Attempt
from emberboost.dask_.connections import WorkerLostError
from user_kit import frame_of_text

SAMPLES = Path(__file__).parents[1] / "samples" / "distributed"


def interrupt(env):
    if env.iteration == 4:
        raise KeyboardInterrupt


def killer(client, address, iteration):
    pid = client.run(os.getpid, workers=[address])[address]
    return lambda env: env.iteration == iteration and os.kill(pid, signal.SIGKILL)


def test_a_worker_killed_between_rounds_changes_nothing(client, workers, device, capsys):
    params = {"objective": "binary", "bagging_fraction": 0.6, "bagging_freq": 2, "metric": "auc", "verbosity": 0}
    seen = []
    callbacks = [killer(client, workers[1], 2), lambda env: seen.append(env.iteration)]
    alone, spread = alone_and_on_cluster(client, workers[:2], params, device=device, callbacks=callbacks)
    assert spread == alone
    assert seen == list(range(6))
    assert "Going on after round 3." in capsys.readouterr().out


def test_a_worker_that_dies_while_the_others_wait_for_it_changes_nothing(client, workers, tmp_path):
    victim, calls = client.run(os.getpid)[workers[2]], []

    def metric(scores, data):
        calls.extend([None] * (os.getpid() == victim))
        if len(calls) == 11:
            (tmp_path / "died").touch()
            os.kill(victim, signal.SIGKILL)
        return "constant", 1.0, False

    alone, spread = alone_and_on_cluster(client, workers, {"objective": "l1"}, rounds=14, feval=metric)
    assert spread == alone
    assert (tmp_path / "died").exists()


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "l2", "learning_rate": 0.8, "min_gain_to_split": 600, "feature_fraction": 0.2},  # Idle rounds.
        {"objective": "l2", "boosting": "dart", "skip_drop": 0.0, "drop_rate": 0.5},
        {"objective": "binary", "boosting": "rf", "feature_fraction": 0.6},
        {"objective": "l2", "linear_tree": True},
        {"objective": "lambdarank"},
        {"objective": "multiclass", "num_class": 4, "data_sample_strategy": "goss"},
    ],
    ids=["idle", "dart", "rf", "linear", "positions", "goss"],
)
def test_a_checkpoint_resumes_on_other_workers_and_partitions(client, workers, tmp_path, params):
    x, fields = problem(params["objective"])
    if "group" in fields:
        fields["position"] = np.arange(N_ROWS) % 5
    valid = {name: values[: 120 if name != "group" else 10] for name, values in fields.items()}
    if params["objective"] == "l2":
        valid["init_score"] = x[:120, 0] / 3

    def fit(train, data, *callbacks):
        schedule = lgb.reset_parameter(lambda_l2=lambda i: 10.0 * (i // 2))
        return outcome(train, params, data, lgb.Dataset(x[:120], **valid), 8, [schedule, *callbacks])

    with pytest.raises(KeyboardInterrupt):
        fit(lgb.dask.train, on_cluster(client, x, fields, CUTS, workers), lgb.checkpoint(tmp_path / "a", 4), interrupt)
    data, seen = on_cluster(client, x, fields, [0, 77, N_ROWS], workers[:2]), []
    resumed = fit(lgb.dask.train, data, lgb.checkpoint(tmp_path / "a", 4), lambda env: seen.append(env.iteration))
    assert resumed == fit(lgb.train, lgb.Dataset(x, **fields))
    assert seen == [4, 5, 6, 7]


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_checkpoint_resumes_and_other_data_is_refused(client, tmp_path, version):
    path, x = shutil.copy(SAMPLES / f"checkpoint-v{version}.bin", tmp_path), np.arange(60.0)[:, None] // 10
    y, params, seen = np.where(x[:, 0] < 3, 1.0, 5.0), PARAMS | {"learning_rate": 0.5}, []
    for other in ((x, y[::-1]), (x[::-1], y)):
        with pytest.raises(lgb.InputError, match="its data differed"):
            lgb.dask.train(params, lgb.Dataset(da.from_array(other[0], 25), other[1]), callbacks=[lgb.checkpoint(path)])
    callbacks = [lgb.checkpoint(path), lambda env: seen.append(env.iteration)]
    model = lgb.dask.train(params, lgb.Dataset(da.from_array(x, 25), y), 3, callbacks=callbacks)
    assert seen == [2]
    np.testing.assert_allclose(model.predict(x), y - (y - 3) / 8, atol=1e-5)


def test_rows_that_cannot_come_back_end_the_fit(client, workers):
    x, fields = problem("l2")
    halves = [client.scatter(half, workers=[address]) for half, address in zip(np.split(x, 2), workers, strict=False)]
    data = lgb.Dataset(da.concatenate([da.from_delayed(f, (750, 5), x.dtype) for f in halves]), fields["label"])
    with pytest.raises(lgb.LightGBMError, match="cannot compute it again"):
        lgb.dask.train(PARAMS, data, callbacks=[killer(client, workers[1], 1)])


def test_rows_that_come_back_changed_end_the_fit(client, workers):
    def noise():
        return np.random.default_rng().normal(size=(750, 5))

    halves = [client.submit(noise, workers=[w], allow_other_workers=True, pure=False) for w in workers[:2]]
    data = lgb.Dataset(da.concatenate([da.from_delayed(f, (750, 5), float) for f in halves]), np.arange(N_ROWS))
    with pytest.raises(lgb.LightGBMError, match="held other rows"):
        lgb.dask.train(PARAMS, data, callbacks=[killer(client, workers[1], 1)])


def test_losing_every_worker_ends_the_fit():
    x, fields = problem("l2")
    with (
        LocalCluster(n_workers=1, processes=False, silence_logs=60, **LOOPBACK) as cluster,
        Client(cluster),
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        pytest.raises(lgb.LightGBMError, match="no worker could compute"),
    ):
        callbacks = [lambda env: cluster.sync(cluster.workers[0].close)]
        lgb.dask.train(PARAMS, lgb.Dataset(da.from_array(x, (500, 5)), fields["label"]), callbacks=callbacks)


def test_attempts_that_all_lose_a_worker_end_the_fit(client, workers, monkeypatch):
    def lose(*arguments):
        raise WorkerLostError("Gone.")

    monkeypatch.setattr(Attempt, "call", lose)
    with pytest.raises(lgb.LightGBMError, match=f"{session.MOST_FRUITLESS_ATTEMPTS} attempts in a row"):
        lgb.dask.train(PARAMS, on_cluster(client, *problem("l2"), CUTS, workers))


def test_a_silent_worker_times_out(client, workers, tmp_path, monkeypatch):
    def objective(scores, data):
        while len(scores) == 700 and not (tmp_path / "over").exists():
            time.sleep(0.05)
        return scores - data.get_label(), np.ones(len(scores))

    def shorten(dask_worker):
        from emberboost.dask_.worker import _parts

        for part in _parts.values():
            part.timeout.seconds = 0.5

    def before(env):
        client.run(shorten)

    before.before_iteration = True
    data = on_cluster(client, *problem("l2"), [0, 700, N_ROWS], workers)
    with pytest.raises(lgb.LightGBMError, match=r"sent nothing .* time_out"):
        lgb.dask.train(PARAMS | {"objective": objective, "time_out": 5}, data, callbacks=[before])
    (tmp_path / "over").touch()


def test_a_worker_killed_before_the_first_round_changes_nothing(client, workers, monkeypatch):
    call, kills = Attempt.call, [killer(client, workers[0], 0)]

    def kill_then_call(self, step, *arguments):
        if step == "connect" and kills:
            kills.pop()(SimpleNamespace(iteration=0))
        return call(self, step, *arguments)

    monkeypatch.setattr(Attempt, "call", kill_then_call)
    alone, spread = alone_and_on_cluster(client, workers, {"objective": "l2"})
    assert (spread, kills) == (alone, [])


def test_the_scheduler_sees_work_on_every_worker_until_the_fit_ends(client, workers):
    def idleness(dask_scheduler):
        dask_scheduler.check_idle()  # The first look after a task only notes it.
        return dask_scheduler.check_idle(), dask_scheduler.workers_to_close(target=0)

    def wait_for(is_wanted):
        deadline = time.monotonic() + 30
        while not is_wanted(seen := client.run_on_scheduler(idleness)) and time.monotonic() < deadline:
            time.sleep(0.05)
        return seen

    during = []
    x, fields = problem("l2")
    callbacks = [lambda env: during.append(wait_for(lambda seen: seen == (None, [])))]
    lgb.dask.train(PARAMS, on_cluster(client, x, fields, CUTS, workers), 2, callbacks=callbacks)
    assert during == [(None, [])] * 2
    idle_since, retirable = wait_for(lambda seen: seen[0] and len(seen[1]) == 3)
    assert idle_since and sorted(retirable) == workers


def test_a_stored_checkpoint_with_dates_as_labels_resumes(client, tmp_path):
    (frame, label), seen = frame_of_text(), []
    callbacks = [lgb.checkpoint(shutil.copy(SAMPLES / "checkpoint-text-v1.bin", tmp_path)), lambda env: seen.append(1)]
    data = lgb.Dataset(dd.from_pandas(frame, 2), label)
    model = lgb.dask.train(PARAMS | {"learning_rate": 0.5}, data, 3, callbacks=callbacks)
    assert seen == [1]
    np.testing.assert_allclose(model.predict(frame), label - (label - label.mean()) / 8, atol=1e-5)
