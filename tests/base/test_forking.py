"""A forked child works or raises. It never hangs."""

import os
import signal
import threading
from contextlib import contextmanager

import numpy as np
import pytest

import emberboost as lgb
from emberboost.base.errors import LightGBMError
from emberboost.base.forking import Lock, cached_property
from emberboost.params import Params
from emberboost.runtime import select_backend

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]
X = np.random.default_rng(0).normal(size=(600, 3))
ON_CPU = {"device_type": "cpu", "verbose": -1}


def in_child(work):
    """Return "works", "advises spawn", or what went wrong."""
    if (child := os.fork()) == 0:
        status = 2
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        try:
            work()
            status = 0
        except LightGBMError as error:
            status = 1 if "spawn" in str(error) else 2
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return {0: "works", 1: "advises spawn", 2: "fails"}.get(status, "hangs or crashes")


@contextmanager
def paused_thread(start):
    """Run `start(pause)` on a thread, which waits inside `pause` during the block. Other processes do not wait."""
    parent, has_paused, may_go_on = os.getpid(), threading.Event(), threading.Event()

    def pause():
        if os.getpid() == parent:
            has_paused.set()
            may_go_on.wait(60)

    thread = threading.Thread(target=start, args=(pause,))
    thread.start()
    assert has_paused.wait(60)
    try:
        yield
    finally:
        may_go_on.set()
        thread.join()


def test_what_lies_on_the_parents_device_is_refused(gpu_device):
    dataset, params = lgb.Dataset(X, X[:, 0]), ON_CPU | {"device_type": gpu_device}
    booster = lgb.train(params, dataset, 1, keep_training_booster=True)
    booster.predict(X, device_type=gpu_device)

    assert in_child(lambda: select_backend(Params(device_type=gpu_device))) == "advises spawn"
    assert in_child(lambda: lgb.train(ON_CPU, dataset, 1)) == "advises spawn"
    assert in_child(lambda: dataset.subset([1, 2]).construct()) == "advises spawn"
    assert in_child(booster.update) == "advises spawn"
    assert in_child(lambda: booster.predict(np.tile(X, (1000, 1)))) == "works"
    assert in_child(lambda: lgb.train({"verbose": -1}, lgb.Dataset(X, X[:, 0]), 1)) == "works"
    assert not booster.update()


def test_a_dataset_under_construction_is_refused():
    datasets = []

    def construct(pause):
        class Rows(lgb.Sequence):
            def __len__(self):
                return len(X)

            def __getitem__(self, index):
                pause()
                return X[index]

        datasets.append(lgb.Dataset(Rows(), X[:, 0]))
        datasets[0].construct()

    with paused_thread(construct):
        assert in_child(lambda: lgb.train(ON_CPU, datasets[0], 1)) == "advises spawn"
    assert in_child(lambda: lgb.train(ON_CPU, datasets[0], 1)) == "works"


def test_a_lock_that_the_forking_thread_holds_stays_usable():
    with (lock := Lock("it")):
        assert in_child(lock.__enter__) == "works"


def test_a_property_that_another_thread_is_computing_is_computed_again():
    class Slow:
        @cached_property
        def answer(self):
            return self.pause()

    def compute(pause):
        slow.pause = pause
        return slow.answer

    slow = Slow()
    with paused_thread(compute):
        assert in_child(lambda: slow.answer) == "works"
