import errno
import os
import resource
import subprocess
import sys
from contextlib import contextmanager

import jax
import numpy as np
import pytest
import safetensors.numpy

from jaxpretrain.storage.checkpoints import Checkpoints, named_arrays
from jaxpretrain.storage.files import atomic, write_text


@contextmanager
def room_for(size):
    """Writes past this many bytes fail halfway, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_failed_write_names_its_file_and_keeps_the_old_one(tmp_path):
    write_text(path := tmp_path / "notes.txt", "old")
    with pytest.raises(OSError, match=r"Cannot write .*notes\.txt: File too large") as caught:  # noqa: SIM117
        with room_for(2**20):
            write_text(path, "x" * 2**21)
    assert caught.value.errno == errno.EFBIG
    with pytest.raises(OSError, match=r"big\.npy: "), room_for(2**20):  # noqa: SIM117
        with atomic(tmp_path / "big.npy") as partial:
            np.save(partial, np.zeros(2**20))
    with pytest.raises(OSError, match=r"notes\.txt: No space.*Make room"), atomic(path):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("notes.txt", "old")]


def test_a_failed_checkpoint_names_its_folder_and_keeps_the_one_before(tmp_path, rng):
    store, old, new = Checkpoints(tmp_path / "run"), *rng.normal(size=(2, 2**18))
    store.save({"params": old}, None, {})
    with (
        pytest.raises(OSError, match=r"Cannot write .*run/checkpoint.safetensors: "),
        room_for(2**20),
    ):
        store.save({"params": new}, None, {})
    np.testing.assert_array_equal(store.resume({"params": new}, None).state["params"], old)


def test_a_checkpoint_serves_a_longer_run_but_not_another_model(tmp_path):
    store, state = Checkpoints(tmp_path), {"params": {"a": np.ones(2), "b": np.ones(1)}}
    assert store.resume(state, None) is None
    store.save(state | {"memory": [np.ones(3)]}, {"curve": np.array([5.0, 4.0])}, {})
    blank = {"curve": np.full(3, np.nan), "least": np.float32(9)}
    restored, notes, _ = store.resume({"params": {"a": np.zeros(2), "b": np.zeros(1)}}, blank)
    np.testing.assert_equal((restored, notes), (state, {"curve": [5, 4, np.nan], "least": 9}))
    for other in ({"a": np.ones(2)}, {"a": np.ones(3), "b": np.ones(1)}):
        with pytest.raises(ValueError, match="from another model"):
            store.resume({"params": other}, None)


def test_a_checkpoint_keeps_bfloat16_and_notices_a_changed_byte(tmp_path):
    store, state = Checkpoints(tmp_path), {"params": jax.numpy.array([1.5, -3e20], "bfloat16")}
    store.save(state, None, {"steps": 1})
    np.testing.assert_array_equal(
        store.resume(state, None).state["params"], state["params"], strict=True
    )
    path = tmp_path / "checkpoint.safetensors"
    path.write_bytes(path.read_bytes()[:-1] + b"0")
    with pytest.raises(ValueError, match="damaged"):
        store.resume(state, None)


def test_named_arrays_survive_safetensors_in_any_order():
    matrix = np.arange(12.0).reshape(3, 4)
    tree = {"turned": matrix.T, "strided": matrix[::2, ::-1], "scalar": np.float32(2)}
    loaded = safetensors.numpy.load(safetensors.numpy.save(named_arrays(tree)))
    for name, array in tree.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)


PROGRAMS = """
import pathlib, sys, jax, numpy as np
from jax.experimental.compilation_cache import compilation_cache
from jaxpretrain.storage import programs

def run(sizes):
    jax.clear_caches()
    compilation_cache.reset_cache()
    programs.keep_programs_in(folder)
    assert [float(jax.jit(jax.numpy.sum)(np.ones(size))) for size in sizes] == list(sizes)
    return {path: path.stat().st_size for path in folder.glob("*-cache")}

folder = pathlib.Path(sys.argv[1])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
((entry, size),) = run([2]).items()
entry.write_bytes(entry.read_bytes()[: size // 2])
assert run([2]) == {entry: size // 2}
next(folder.glob("*-atime")).unlink()  # as after a write that failed
assert run([2])[entry] > 0.9 * size
programs.MOST_BYTES = 4 * size
kept = run(range(3, 11))
assert entry not in kept and 2 * size < sum(kept.values()) <= 4 * size
"""


def test_the_compilation_cache_is_capped_and_outlives_an_entry_cut_short(tmp_path):
    clean = {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name}
    command = [sys.executable, "-c", PROGRAMS, tmp_path / "cache"]
    done = subprocess.run(command, env=clean, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
