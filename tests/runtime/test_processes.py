"""Threads, forks and interrupts, on every device."""

import os

import pytest
from numpy.testing import assert_array_equal

from user_kit import fit, run_child, smooth

pytestmark = pytest.mark.usefixtures("on_each_device")


def test_the_thread_count_does_not_change_a_deterministic_model():
    X, y = smooth(24, n=6000, k=8)
    params = {"bagging_fraction": 0.6, "bagging_freq": 1, "feature_fraction": 0.7, "num_leaves": 7}
    params.update(deterministic=True, force_col_wise=True)
    one, two = (fit(X, y, 2, num_threads=n, **params).predict(X, num_threads=1) for n in (1, 2))
    assert one.std() > 0.1
    assert_array_equal(one, two)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_can_load_and_predict_after_the_parent_trained(tmp_path):
    outcome = run_child(
        """
        import multiprocessing
        X = np.random.default_rng(25).normal(size=(2000, 4))
        params = {**BASE, "objective": "regression", "num_threads": 2, "num_leaves": 4}
        model = gbdt.train(params, gbdt.Dataset(X, label=X[:, 0]), 3)
        model.save_model("m.txt")
        expected = model.predict(X, num_threads=2)

        def work(pipe):
            got = gbdt.Booster(model_file="m.txt").predict(X, num_threads=2)
            pipe.send("same" if np.allclose(got, expected, rtol=0, atol=1e-12) else "different")

        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        worker = context.Process(target=work, args=(theirs,))
        worker.start()
        outcome = ours.recv() if ours.poll(5) else "no answer from the worker"
        worker.kill()
        worker.join()
        print(outcome)
        """,
        tmp_path,
    )
    assert outcome == "same"


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_ctrl_c_stops_training_and_the_library_stays_usable(tmp_path):
    outcome = run_child(
        """
        import os, signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        rng = np.random.default_rng(26)
        X, y = rng.normal(size=(20000, 5)), rng.normal(size=20000)
        params = {**BASE, "objective": "regression", "learning_rate": 0.001}
        before = gbdt.train(params, gbdt.Dataset(X, label=y), 2).predict(X[:50])
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        started = time.monotonic()
        try:
            gbdt.train(params, gbdt.Dataset(X, label=y), 200_000)
        except KeyboardInterrupt:
            prompt = time.monotonic() - started < 3
            after = gbdt.train(params, gbdt.Dataset(X, label=y), 2).predict(X[:50])
            print(f"prompt={prompt} usable={np.allclose(before, after, rtol=0, atol=1e-9)}")
        else:
            print("never interrupted")
        """,
        tmp_path,
    )
    assert outcome == "prompt=True usable=True"
