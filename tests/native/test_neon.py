"""The NEON kernels, run by an emulator, beside the x86 ones that the other tests hold to JAX."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from jaxpretrain.native import build

CLANG = next(filter(shutil.which, ("clang++-22", "clang++")), "clang++")
# A Mac builds with clang, and an ARM server with g++.
COMPILERS = {"g++": ["aarch64-linux-gnu-g++"], "clang": [CLANG, "--target=aarch64-linux-gnu"]}


def results(folder, compiler, emulator=()):
    sources = [Path(__file__).with_name("values.cc")]
    sources += [build.FOLDER / f"{kernel}.cc" for kernel in build.KERNELS]
    options = [*build.FLAGS, "-static", "-DINSTRUCTIONS=baseline", f"-I{build.FOLDER}"]
    subprocess.run([*compiler, *options, *sources, "-o", folder / "values"], check=True)
    lines = subprocess.check_output([*emulator, folder / "values"], text=True).splitlines()
    return [(name, size, np.array(rest, float)) for name, size, *rest in map(str.split, lines)]


@pytest.fixture(scope="module")
def on_x86(tmp_path_factory):
    needed = "qemu-aarch64", "aarch64-linux-gnu-g++", CLANG
    if platform.machine() != "x86_64" or not all(map(shutil.which, needed)):
        assert not os.environ.get("CI"), "CI must run the NEON kernels"
        pytest.skip(f"needs x86-64, and {', '.join(needed)}")
    return results(tmp_path_factory.mktemp("x86"), ["c++"])


@pytest.mark.slow
@pytest.mark.parametrize("compiler", COMPILERS)
def test_neon_gives_the_results_of_x86(compiler, on_x86, tmp_path):
    on_arm = results(tmp_path, COMPILERS[compiler], ["qemu-aarch64"])
    assert {name for name, _, _ in on_arm} == set(build.KERNELS)
    for (name, size, found), (_, _, expected) in zip(on_arm, on_x86, strict=True):
        rounding = 100 * np.finfo(f"f{size}").eps * np.abs(expected).max()
        np.testing.assert_allclose(found, expected, 0, rounding, equal_nan=False, err_msg=name)
