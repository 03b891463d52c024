import errno
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxpretrain as jp
from jaxpretrain.problems import FactorProblem
from jaxpretrain.sweeps import chunks, programs, running

PROBLEM = FactorProblem(dim=12, rank=2)
SWEEP = "sweep factor --dim 12 --rank 2 --m 30 --n 20 --learners pretrained --chunk 4"


def sweep(seeds, problem=PROBLEM, **options):
    grid = {"m": 30, "n": 20, "learners": ["pretrained"], "chunk": 4, "progress": False}
    return jp.sweep(problem, seeds=seeds, **grid | options)


def stored_seeds(out):
    return sorted(seed for path in out.glob("chunks/[!.]*.npz") for seed in np.load(path)["seeds"])


def assert_same_trials(trials, seeds):
    expected = sweep(seeds).trials
    assert trials["seed"].tolist() == expected["seed"].tolist()
    np.testing.assert_allclose(trials["excess_risk"], expected["excess_risk"], rtol=1e-3)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    cache, started = tmp_path_factory.mktemp("cache"), []

    def start(arguments, devices):
        settings = {"JAX_COMPILATION_CACHE_DIR": str(cache), "JAX_NUM_CPU_DEVICES": str(devices)}
        words = [sys.executable, *arguments]
        started.append(
            subprocess.Popen(words, env=os.environ | settings | {"JAX_PLATFORMS": "cpu"})
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()


def command(flags):
    return ["-m", "jaxpretrain", *f"{SWEEP} {flags}".split()]


@pytest.mark.slow
def test_a_sweep_killed_at_random_moments_loses_nothing(start, tmp_path, rng):
    done = []
    for count in (2, 1):
        process = start(command(f"--seeds 1000000 --out {tmp_path}"), count)
        while len(stored_seeds(tmp_path)) == len(done):
            assert process.poll() is None
            time.sleep(0.02)
        time.sleep(rng.uniform(0, 0.6))
        process.kill()
        process.wait()
        before, done = done, stored_seeds(tmp_path)
        assert set(before) < set(done)
    assert not (tmp_path / "trials.csv").exists()
    seeds = int(done[-1]) + 10
    assert_same_trials(sweep(seeds, out=tmp_path).trials, seeds)
    assert stored_seeds(tmp_path) == list(range(seeds))


@pytest.mark.slow
def test_two_processes_of_two_devices_give_one_devices_trials(start, tmp_path, capfd):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    flags = f"--seeds 21 --coordinator {address} --processes 2"
    # A folder each, as on hosts that share no disk.
    both = [start(command(f"{flags} --process {i} --out {tmp_path / str(i)}"), 2) for i in (0, 1)]
    assert [process.wait(200) for process in both] == [0, 0]
    assert_same_trials(pd.read_csv(tmp_path / "0/trials.csv"), 21)
    assert stored_seeds(tmp_path / "1") == list(range(1, 21, 2))
    assert "Trials here: 11 of 11\nWaiting for the other hosts" in capfd.readouterr().err


def test_more_seeds_add_only_the_new_ones(tmp_path):
    jp.io.save_sweep(sweep(5, out=tmp_path), tmp_path)
    assert_same_trials(sweep(9, out=tmp_path).trials, 9)
    assert stored_seeds(tmp_path) == list(range(9))
    with pytest.raises(ValueError, match="finished sweep of 5 seeds"):
        sweep(3, out=tmp_path)


def test_other_settings_are_refused_and_change_nothing(tmp_path):
    sweep(5, out=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(ValueError, match=r"noise was 0.5 and is now 1.0"):
        sweep(5, PROBLEM.replace(noise=1), n=25, out=tmp_path)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}


def test_a_full_disk_and_a_damaged_chunk_lose_no_other_chunk(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    sweep(8, out=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match=r"No space left.*safe"):
            sweep(16, out=tmp_path)
    assert stored_seeds(tmp_path) == list(range(8))
    assert not list(tmp_path.glob("chunks/.*"))
    next(tmp_path.glob("chunks/*.npz")).write_bytes(b"PK\x03\x04")
    with pytest.warns(UserWarning, match="damaged"):
        assert_same_trials(sweep(16, out=tmp_path).trials, 16)


def test_chunks_shrink_to_the_memory_and_a_huge_trial_is_refused(monkeypatch, tmp_path):
    with pytest.raises(ValueError, match=r"m=1,000,000,000,000 .* needs about 48,000.00 GB"):
        sweep(1, PROBLEM.replace(draw="rows"), m=[30, 10**12], out=tmp_path)
    assert not list(tmp_path.iterdir())
    made = []

    def program_bytes():
        sweep(128, chunk=64)
        return max(program.bytes(exact=True) for program in made[-1].of_step)

    monkeypatch.setattr(
        running, "Programs", lambda *given: made.append(programs.Programs(*given)) or made[-1]
    )
    memory = program_bytes()
    for module in (programs, running):
        monkeypatch.setattr(module, "device_memory", lambda: memory)
    assert program_bytes() < memory / 2


def test_an_accelerators_chunk_follows_its_memory_and_the_seeds(monkeypatch):
    cell = chunks.Cell(PROBLEM.replace(draw="rows"), None, 250_000, 20)
    monkeypatch.setattr(chunks, "on_cpu", lambda: False)
    monkeypatch.setattr(chunks, "local_devices", lambda: [0, 1])
    monkeypatch.setattr(chunks, "device_memory", lambda: 64 * 12_030_000 * 1000)
    assert [cell.default_chunk(seeds) for seeds in (1, 600, 10**6)] == [64, 512, 1000]


SHARDED = """
import jax, numpy as np, jaxpretrain as jp
rng, key = np.random.default_rng(0), jax.random.key(0)
x = (rng.normal(size=(1001, 3)) + 5 * rng.integers(2, size=(1001, 1))).astype("float32")
start = jp.MixtureParams(jax.numpy.array([[0.0, 0, 1], [4, 4, 4]]))
for model, solver, start in (
    (jp.Mixture(2), jp.EM(), start),
    (jp.Mixture(2), jp.Optax(), start),
    (jp.Factor(1, mean=True), None, None),
    (jp.Factor(1, mean=True), jp.EM(), jp.FactorParams(jax.numpy.ones((3, 1)), x[0])),
):
    fit = jax.jit(lambda data: jp.solve(key, model, data, solver, start=start).params)
    program = fit.lower(rows := jp.shard_rows(x)).compile()
    close = lambda a, b: np.testing.assert_allclose(a, b, atol=2e-3)
    jax.tree.map(close, program(rows), fit(x))
    assert "all-reduce" in program.as_text()
    assert solver is None or "all-gather" not in program.as_text()
fits = [jp.solve(key, jp.Mixture(2, "full"), data, jp.EM()) for data in (rows, x)]
close(fits[0].loss, fits[1].loss)
many = rng.normal(size=(9001, 70)).astype("float32")
close(jax.jit(jp.Batch.variance)(jp.shard_rows(many)), many.var(axis=0))
lanes = jp.over_seeds(lambda a, b: {"sum": a + b.sum()}, chunk=2)(x[:7, 0], x[:7])["sum"]
close(lanes, x[:7, 0] + x[:7].sum(axis=1))
"""


@pytest.mark.slow
def test_a_fit_on_sharded_rows_is_the_fit_on_one_device(start):
    assert start(["-c", SHARDED], 2).wait(200) == 0


def test_a_sweep_stored_in_format_1_carries_on(tmp_path):
    shutil.copytree(
        Path(__file__).parents[1] / "released/ae31a8a" / "version-1.sweep", tmp_path / "out"
    )
    stored = np.load(next(tmp_path.glob("out/chunks/0-*.npz")))["risks"][:, 0]
    trials = sweep(6, out=tmp_path / "out").trials
    assert trials["excess_risk"][:4].tolist() == stored.tolist()
    assert stored_seeds(tmp_path / "out") == list(range(6))
