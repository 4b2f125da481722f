import io
import queue
import threading
import time
from contextlib import redirect_stderr
from types import SimpleNamespace

import pytest

from emberboost.base import log
from emberboost.binning.kernels import sample_row
from emberboost.compiler import notice as compile_notice
from emberboost.compiler.jit import jit
from emberboost.compiler.notice import compiling
from emberboost.runtime.gpu import backend as gpu
from emberboost.runtime.gpu.program import Program


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    monkeypatch.setattr(compile_notice, "_waited", 0.0)
    monkeypatch.setattr(compile_notice, "_spoken", threading.Lock())
    monkeypatch.setattr(log, "_verbosity", 1)
    monkeypatch.setattr(log, "_registered", None)


@pytest.fixture
def compile_for(monkeypatch):
    """Pretend to compile, on a clock of our own. No timer ever fires, as under a compiler that holds the GIL."""
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(compile_notice, "time", clock)
    monkeypatch.setattr(compile_notice, "PATIENCE", 1000)

    def pretend(seconds, cached_seconds=0):
        with compiling("a device", cached_seconds):
            clock.now += seconds

    return pretend


@pytest.fixture
def heard(monkeypatch):
    """The messages to a user with no patience."""
    messages = queue.SimpleQueue()
    monkeypatch.setattr(compile_notice, "PATIENCE", 0)
    monkeypatch.setattr(gpu, "CACHED_SECONDS", 0)
    log.register_logger(SimpleNamespace(info=messages.put, warning=print))
    return messages


def test_the_notice_comes_while_the_compiler_runs(monkeypatch):
    written = queue.SimpleQueue()
    monkeypatch.setattr(compile_notice, "PATIENCE", 0)
    monkeypatch.setattr(log, "progress", written.put)
    with compiling("a device"):
        assert "Compiling for a device" in written.get(timeout=60)
    assert written.empty()


def test_a_users_logger_is_called_on_the_compiling_thread(monkeypatch):
    callers = []
    monkeypatch.setattr(compile_notice, "PATIENCE", 0)
    log.register_logger(SimpleNamespace(info=lambda text: callers.append(threading.current_thread()), warning=print))
    with compiling("a device"):
        time.sleep(0.05)  # Room for a timer to fire.
    assert callers == [threading.current_thread()]


@pytest.mark.parametrize("is_absent", [True, False])
def test_the_notice_is_dropped_without_standard_error(compile_for, capsys, is_absent):
    closed = io.StringIO()
    closed.close()
    with redirect_stderr(None if is_absent else closed):
        compile_for(2000)
    assert capsys.readouterr() == ("", "")


def test_short_compiles_add_up_to_one_notice_on_standard_error(compile_for, capsys):
    counts = []
    for _ in range(4):
        compile_for(400)
        out, err = capsys.readouterr()
        counts.append((out, err.count("Compiling")))
    assert counts == [("", 0), ("", 0), ("", 1), ("", 0)]


def test_programs_from_a_drivers_cache_never_add_up(compile_for, capsys):
    for _ in range(20):
        compile_for(200, cached_seconds=300)
    assert capsys.readouterr().err == ""


def test_a_quiet_fit_leaves_the_notice_to_a_later_one(compile_for, capsys):
    log.set_verbosity(0)
    compile_for(2000)
    assert capsys.readouterr().err == ""
    log.set_verbosity(1)
    compile_for(2000)
    assert "Compiling" in capsys.readouterr().err


def test_a_workers_notice_reaches_the_client(compile_for, capsys):
    with log.captured() as messages:
        compile_for(2000)
    assert capsys.readouterr().err == ""
    log.replay(messages)
    assert "Compiling" in capsys.readouterr().err


def doubled(value):
    return 2 * value


def test_the_cpu_announces_new_code_but_not_cached_code(heard, tmp_path, monkeypatch):
    monkeypatch.setenv("EMBERBOOST_CACHE_DIR", str(tmp_path))
    assert jit(doubled)(3) == 6
    assert "Compiling for this processor" in heard.get(timeout=60)
    monkeypatch.setattr(compile_notice, "_spoken", threading.Lock())
    assert jit(doubled)(3) == 6
    assert heard.empty()


def test_a_device_announces_a_new_program(gpu_backend, heard):
    gpu.GpuBackend(gpu_backend.runtime).kernel(Program(mapped=sample_row), "map_sample_row")
    assert f"Compiling for the {gpu_backend.device_type} device" in heard.get(timeout=60)
