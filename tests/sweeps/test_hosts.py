"""Sweeps shared by two hosts: network namespaces that a wire joins, and that reach nothing else."""

import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

from tests.sweeps.test_scale import assert_same_trials, command, stored_seeds

ADDRESSES = "192.0.2.1", "192.0.2.2"


@pytest.fixture(scope="module")
def hosts():
    """For each host, the words that run a program on it."""
    if not all(map(shutil.which, ("ip", "unshare", "nsenter"))):
        pytest.skip("needs iproute2 and util-linux")
    if subprocess.run(["unshare", "--net", "true"], check=False).returncode:
        pytest.skip("needs the right to make network namespaces")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    holding = ["unshare", "--net", "sh", "-c", "echo; cat"]
    with subprocess.Popen(holding, **pipes) as first, subprocess.Popen(holding, **pipes) as second:
        assert first.stdout.readline() == second.stdout.readline() == b"\n"
        entries = [["nsenter", "--net", "--target", str(own.pid)] for own in (first, second)]
        wire = f"ip link add name wire type veth peer name wire netns {second.pid}"
        if subprocess.run([*entries[0], *wire.split()], check=False).returncode:
            pytest.skip("needs virtual network cables")
        for entry, address in zip(entries, ADDRESSES, strict=True):
            setup = f"ip addr add {address}/24 dev wire && ip link set wire up && ip link set lo up"
            subprocess.run([*entry, "sh", "-c", setup], check=True)
        yield entries


@pytest.fixture(scope="module")
def start(hosts, tmp_path_factory):
    cache, started = tmp_path_factory.mktemp("cache"), []
    usual = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    usual |= {"JAX_COMPILATION_CACHE_DIR": str(cache), "JAX_PLATFORMS": "cpu"}

    def start(host, arguments, settings=None, **options):
        words = [*hosts[host], sys.executable, *arguments]
        started.append(subprocess.Popen(words, env=usual | (settings or {}), **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()


@pytest.mark.slow
def test_a_host_killed_midway_stops_the_other_and_loses_nothing(start, tmp_path):
    folders = [tmp_path / "0", tmp_path / "1"]  # the hosts share no disk

    def both(seeds):
        flags = f"--seeds {seeds} --coordinator {ADDRESSES[0]}:7777 --processes 2"
        return [start(i, command(f"{flags} --process {i} --out {folders[i]}")) for i in (0, 1)]

    killed, other = both(1_000_000)
    while not all(map(stored_seeds, folders)):
        assert killed.poll() is None
        assert other.poll() is None
        time.sleep(0.02)
    killed.kill()
    assert other.wait(200) != 0
    before = [stored_seeds(folder) for folder in folders]
    seeds = int(max(map(max, before))) + 20
    assert [process.wait(200) for process in both(seeds)] == [0, 0]
    assert_same_trials(pd.read_csv(folders[0] / "trials.csv"), seeds)
    after = [stored_seeds(folder) for folder in folders]
    assert all(set(old) <= set(new) for old, new in zip(before, after, strict=True))
    np.testing.assert_array_equal(sorted(after[0] + after[1]), range(seeds))


@pytest.mark.slow
def test_cluster_finds_the_hosts_from_slurms_variables(start, tmp_path):
    job = {"SLURM_JOB_ID": "7", "SLURM_STEP_NODELIST": ",".join(ADDRESSES), "SLURM_NTASKS": "2"}
    both = [
        start(
            i,
            command(f"--seeds 21 --cluster --out {tmp_path / str(i)}"),
            job | {"SLURM_PROCID": str(i), "SLURM_LOCALID": "0", "SLURM_STEP_NUM_NODES": "2"},
        )
        for i in (0, 1)
    ]
    assert [process.wait(200) for process in both] == [0, 0]
    assert_same_trials(pd.read_csv(tmp_path / "0/trials.csv"), 21)
    assert stored_seeds(tmp_path / "1") == list(range(1, 21, 2))


def test_a_coordinator_at_another_hosts_address_is_named(start, tmp_path):
    flags = f"--coordinator {ADDRESSES[1]}:7777 --processes 2 --process 0 --out {tmp_path}"
    process = start(0, command(flags), stderr=subprocess.PIPE, text=True)
    message = process.communicate(timeout=200)[1]
    assert "Process 0 cannot listen at" in message
    assert "Traceback" not in message
