"""Hard inputs 88 and 89: what a process keeps, and how it stops."""

import gc
import os
import signal
import subprocess
import sys
import threading

import jax
import numpy as np
import pytest
from typer.testing import CliRunner

import jaxpretrain as jp
from jaxpretrain.cli import app
from jaxpretrain.cli.common import start_jax
from jaxpretrain.runtime import kept_programs
from jaxpretrain.runtime.threads import in_threads
from jaxpretrain.sklearn import PretrainedRegressor


@pytest.mark.slow
def test_hard_input_88_ever_new_shapes_keep_no_more_programs(monkeypatch, compilations, request):
    def fit(columns):
        PretrainedRegressor(jp.Raw(), jp.Linear()).fit(np.eye(9, columns), np.arange(9.0))
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    monkeypatch.setattr(kept_programs, "MOST_SMALL", 6)
    monkeypatch.setitem(kept_programs._KEPT, False, type(kept_programs._KEPT[False])())
    gc.freeze()  # or each collection walks all that earlier tests left
    request.addfinalizer(gc.unfreeze)
    live = [fit(columns) for columns in range(3, 11)]
    assert live[0] < live[4] == live[-1]
    compilations.clear()
    fit(10)
    assert not compilations


def test_the_commands_leave_a_gpus_memory_to_be_shared(monkeypatch):
    monkeypatch.setattr("jax.config.update", lambda *_: None)
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE")
    start_jax(cache=False)
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


STUCK = """
import signal, sys, threading
from jaxpretrain import cli

def stuck(**_):
    # As within XLA, the main thread does not act on the signal.
    signal.signal(signal.SIGINT, lambda *_: None)
    print(flush=True)
    threading.Event().wait()

cli.app = stuck
cli.main()
"""


def test_hard_input_89_ctrl_c_ends_a_command_that_python_cannot_interrupt():
    with subprocess.Popen([sys.executable, "-c", STUCK], stdout=subprocess.PIPE) as command:
        try:
            command.stdout.readline()
            command.send_signal(signal.SIGINT)
            assert command.wait(60) == 130
        finally:
            command.kill()


def test_ctrl_c_does_not_wait_for_the_other_threads():
    release, ended = threading.Event(), []

    def work(number):
        if number == 0:
            raise KeyboardInterrupt
        ended.append(release.wait(60))

    with pytest.raises(KeyboardInterrupt):
        list(in_threads(work, range(4), 2))
    assert not ended
    release.set()


FORKED = """
import os, signal, numpy as np, jaxpretrain as jp
from jaxpretrain.sklearn import PretrainedRegressor

fitted = PretrainedRegressor(jp.Raw(), jp.Linear()).fit(np.eye(3), [1.0, 2.0, 3.5])
if os.fork():
    os.wait()
else:
    signal.alarm(60)
    fitted.predict(np.eye(3))
"""


@pytest.mark.slow
def test_hard_input_89_a_forked_child_gets_an_error_and_does_not_hang():
    done = subprocess.run([sys.executable, "-c", FORKED], capture_output=True, text=True)
    assert "RuntimeError: This process was forked after JAX had started" in done.stderr


@pytest.mark.parametrize(
    ("flags", "limit"),
    [("mixture --components 1e6", "4,096"), (f"factor --seeds {10**22}", "50,000,000")],
)
def test_hard_input_89_a_huge_count_is_refused_with_its_limit(flags, limit, tmp_path, monkeypatch):
    monkeypatch.setattr("jax.config.update", lambda *_: None)
    with pytest.raises(ValueError, match=limit):
        CliRunner().invoke(
            app, ["sweep", *flags.split(), "--out", tmp_path], catch_exceptions=False
        )
