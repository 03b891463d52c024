import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpretrain as jp
from jaxpretrain.core import devices
from jaxpretrain.native import library
from jaxpretrain.runtime import cluster, lanes, memory, versions

V1, V2 = "memory.limit_in_bytes", "memory.max"


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/", {V2: 4096}),
        ("0::/job/step", {f"job/step/{V2}": "max", f"job/{V2}": 4096, f"other/{V2}": 2}),
        ("5:cpu:/\n4:memory:/docker/a:b\n0::/", {f"memory/{V1}": 4096}),
        ("4:memory:/job", {f"memory/job/{V1}": 4096, f"memory/{V1}": 2**63 - 4096}),
    ],
)
def test_the_memory_limit_is_read_from_either_version_of_cgroups(tmp_path, monkeypatch, own, files):
    for name, content in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    with jax.default_device("cpu"):
        assert memory.device_memory() == 4096 // len(devices.local_devices())
        (tmp_path / "own").unlink()
        assert memory.device_memory() > 2**28


@pytest.mark.parametrize(("platform", "dtype"), [("cpu", "f8"), ("gpu", "f8"), ("tpu", "f4")])
def test_float64_is_asked_for_only_where_the_device_has_it(monkeypatch, platform, dtype):
    monkeypatch.setattr(devices, "_platform", lambda: platform)
    with devices.widest_floats():
        assert jnp.asarray(np.ones(1)).dtype == dtype


def test_one_raw_key_is_not_taken_for_two_seeds():
    with pytest.raises(ValueError, match="looks like one PRNG key"):
        lanes.over_seeds(jax.random.normal)(jax.random.PRNGKey(0))
    assert lanes.over_seeds(lambda seed: seed + 1)(np.uint32([3, 4])).tolist() == [4, 5]


def test_rows_are_sharded_where_jax_has_no_cpu_backend(monkeypatch):
    present = jax.local_devices()

    def no_cpu(*, backend):
        raise RuntimeError(f"Unknown backend {backend}")

    monkeypatch.setattr(jax, "local_devices", no_cpu)
    assert jp.shard_rows(np.ones((5, 2)), devices=present).count == 5
    with warnings.catch_warnings(action="error"):
        assert library.level.__wrapped__() is None


def test_a_checkout_that_is_not_installed_has_an_environment(monkeypatch):
    monkeypatch.setattr(versions, "_PACKAGES", ("jax", "no-such-package"))
    found = versions.environment()
    assert (found["jax"], found["no-such-package"]) == (jax.__version__, "not installed")


@pytest.mark.parametrize(
    ("variables", "tasks", "shares"),
    [
        ({}, 4, [[0], [1], [2], [3]]),
        ({}, 1, [[0, 1, 2, 3]]),
        ({"CUDA_VISIBLE_DEVICES": "2,3"}, 2, [[0], [1]]),
        ({"CUDA_VISIBLE_DEVICES": "0,1"}, 3, [[0], [1], [0]]),
        ({"ROCR_VISIBLE_DEVICES": "0,1,2"}, 2, [[0, 2], [1]]),
        ({"CUDA_VISIBLE_DEVICES": "0", "SLURM_GPUS_PER_TASK": "1"}, 2, [[0], [0]]),
        ({"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_GPUS_PER_TASK": "a100:2"}, 2, [[0, 1], [0, 1]]),
        ({"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_GPUS_PER_TASK": "1"}, 2, [[0], [1]]),
        ({"JAX_LOCAL_DEVICE_IDS": "3"}, 1, [[]]),
    ],
)
def test_the_tasks_of_a_host_divide_its_gpus(tmp_path, monkeypatch, variables, tasks, shares):
    for name in ("nvidia0", "nvidia1", "nvidia2", "nvidia3", "nvidiactl", "nvidia-uvm"):
        (tmp_path / name).touch()
    monkeypatch.setattr(cluster, "_DEVICE_FILES", tmp_path)
    assert [cluster.own_gpus(variables, rank, tasks) for rank in range(tasks)] == shares


@pytest.mark.parametrize("generator", ["threefry2x32", "rbg"])
def test_over_seeds_is_blamed_for_reusing_a_key_only_if_the_function_does(generator):
    keys = jax.random.split(jax.random.key(0, impl=generator), 4)
    with jax.debug_key_reuse(True):
        assert jp.over_seeds(jax.random.normal)(jax.random.clone(keys)).shape == (4,)
        with pytest.raises(jax.errors.KeyReuseError):
            jp.over_seeds(lambda key: jax.random.normal(key) + jax.random.uniform(key))(keys)
