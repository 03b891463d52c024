"""Compiling the kernels. The installer runs this file alone, so it imports nothing of ours.

`python -m jaxpretrain.native.build` builds them again, against the installed jaxlib's headers.
"""

import importlib.util
import os
import platform
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FOLDER = Path(__file__).parent
LIBRARY = "kernels.lib.so"  # the second dot keeps Python from taking it for a module

KERNELS = ("pass", "normals", "threefry", "small", "starts", "discrepancy")
# These keep NaN and infinity, and let loops with roots and choices be vectorised.
_ARITHMETIC = ("-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math")
FLAGS = ("-std=c++17", "-O3", "-fPIC", "-fvisibility=hidden", *_ARITHMETIC)
X86_SETS = {"avx2": ("-mavx2", "-mfma"), "avx512": ("-mavx512f", "-mavx512vl", "-mfma")}


_OLDEST_MACOS = "11.0"


def platform_tag() -> str:
    """Where the library runs. Python's own tag on a Mac may claim both kinds of processor."""
    if sys.platform == "darwin":
        return f"macosx_{_OLDEST_MACOS.replace('.', '_')}_{platform.machine()}"
    return sysconfig.get_platform().replace("-", "_").replace(".", "_")


def compile_library(out: Path = FOLDER / LIBRARY) -> None:
    """Build with $CXX. Raises OSError without a compiler, and CalledProcessError if it fails."""
    jaxlib = importlib.util.find_spec("jaxlib")
    if jaxlib is None or jaxlib.origin is None:
        raise OSError("jaxlib's headers are not to be had for this Python")
    headers = Path(jaxlib.origin).with_name("include")
    compiler = [*shlex.split(os.environ.get("CXX", "c++")), *FLAGS]
    if sys.platform == "darwin":
        compiler += ["-arch", platform.machine(), f"-mmacosx-version-min={_OLDEST_MACOS}"]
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


if __name__ == "__main__":
    try:
        compile_library()
    except (OSError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", None) or error
        sys.exit(f"The kernels were not built. CXX names the C++17 compiler to use.\n{cause}")
