"""Compiling the kernels. The installer runs this file alone, so it imports nothing of ours."""

import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FOLDER = Path(__file__).parent
LIBRARY = "kernels.lib.so"  # with a second dot, or Python would take it for a module

KERNELS = ("pass", "normals", "small", "starts", "misfit")
# These keep NaN and infinity, and let loops with roots and choices be vectorised.
_ARITHMETIC = ("-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math")
_FLAGS = ("-std=c++17", "-O3", "-fPIC", "-fvisibility=hidden", *_ARITHMETIC)
X86_SETS = {"avx2": ("-mavx2", "-mfma"), "avx512": ("-mavx512f", "-mavx512vl", "-mfma")}


def compile_library(headers: Path, out: Path, flags: Sequence[str] = ()) -> None:
    """Build with $CXX. Raises OSError without a compiler, and CalledProcessError if it fails."""
    compiler = [*shlex.split(os.environ.get("CXX", "c++")), *_FLAGS, *flags]
    sets = {"baseline": ()} | (X86_SETS if platform.machine() == "x86_64" else {})
    units = {"handler": ["-isystem", str(headers), str(FOLDER / "handler.cc")]} | {
        f"{kernel}-{name}": [*extra, f"-DINSTRUCTIONS={name}", str(FOLDER / f"{kernel}.cc")]
        for kernel in KERNELS
        for name, extra in sets.items()
    }

    def run(*words: str) -> None:
        subprocess.run([*compiler, *words], check=True, capture_output=True, text=True)

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        objects = {name: str(Path(folder, f"{name}.o")) for name in units}
        list(pool.map(lambda name: run("-c", *units[name], "-o", objects[name]), units))
        # Renamed into place: a running program may have the old file mapped.
        run("-shared", "-pthread", *objects.values(), "-o", partial := f"{out}.partial")
        Path(partial).replace(out)
