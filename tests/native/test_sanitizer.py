import shutil
import subprocess
from pathlib import Path

import pytest

from jaxpretrain.native import build, library


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("c++"), reason="needs a compiler")
def test_the_kernels_are_clean_under_the_address_sanitizer(tmp_path, monkeypatch):
    """Every array ends where its allocation does, over shapes on both sides of each block size."""
    monkeypatch.delenv("LD_PRELOAD", raising=False)  # the sanitizer brings its own allocator
    name, flags = [("baseline", ()), *build.X86_SETS.items()][library.level()]
    sources = [Path(__file__).with_name("shapes.cc")]
    sources += [build.FOLDER / f"{kernel}.cc" for kernel in build.KERNELS]
    options = ["-std=c++17", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover"]
    command = ["c++", *options, *flags, f"-DINSTRUCTIONS={name}", f"-I{build.FOLDER}", *sources]
    subprocess.run([*command, "-o", tmp_path / "shapes"], check=True)
    counts = subprocess.check_output([tmp_path / "shapes"], text=True)
    assert counts == "2160 passes, 28 draws, 213 stacks, 108 starts, 210 discrepancies\n"
