"""Peak memory and time of whole runs, each in a fresh process. Mapped files are not counted."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.tools import Row

STREAM = (
    "import numpy as np; from jaxpretrain.sklearn import *; {}.fit(np.load('x.npy', mmap_mode='r'))"
)
SHAPES = """
import numpy as np; from jaxpretrain.sklearn import *
for shape in range({}):
    x = np.random.default_rng(shape).normal(size=(200 + 150 * shape, 5 + shape))
    FactorAnalysis(2).fit(x).transform(x)
    GaussianMixture(3, random_state=0).fit(x).predict(x)
    y = np.where(np.arange(len(x)) < 40, x[:, 0] > 0, np.nan)
    PretrainedClassifier(random_state=0).fit(x, y).predict(x)
"""


def measure(name: str, folder: str, *arguments: str) -> Row:
    start, peak = time.perf_counter(), 0
    cold = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    process = psutil.Popen(
        [sys.executable, *arguments], cwd=folder, env=cold, stdout=subprocess.DEVNULL
    )
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            memory = process.memory_info()
            peak = max(peak, memory.rss - getattr(memory, "shared", 0))
        time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"{name} failed.")
    return {"run": name, "seconds": time.perf_counter() - start, "peak GB": peak / 1e9}


def clusters(rng: np.random.Generator, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    cluster = rng.integers(8, size=rows)
    centres = np.random.default_rng(0).normal(size=(8, columns))
    return centres[cluster] + rng.standard_normal((rows, columns), np.float32), cluster


def run(options: argparse.Namespace) -> Iterator[Row]:
    rng, scale = np.random.default_rng(0), 1 if options.quick else 100
    with tempfile.TemporaryDirectory() as folder:
        for seeds in (100 * scale, 1000 * scale):
            command = (
                f"-m jaxpretrain sweep factor --n 50 --learners pretrained --seeds {seeds} --out s"
            )
            yield measure(f"factor sweep, {seeds:,} seeds", folder, *command.split())

        for count in () if options.quick else (1, 30):
            yield measure(f"three estimators, {count} shapes", folder, "-c", SHAPES.format(count))

        mapped = np.lib.format.open_memmap(
            Path(folder, "x.npy"), "w+", np.float32, (100_000 * scale, 32)
        )
        for part in np.split(mapped, scale):
            part[:] = clusters(rng, *part.shape)[0]
        mapped.flush()
        for model in ("FactorAnalysis(5)", "GaussianMixture(8, random_state=0)"):
            yield measure(f"{model} on {len(mapped):,} x 32", folder, "-c", STREAM.format(model))

        for rows in (100 * scale, 1000 * scale):
            x, y = clusters(rng, rows, 100)
            table = (
                pd.DataFrame(x).add_prefix("x").assign(y=np.where(np.arange(rows) % 20, None, y))
            )
            table.to_csv(Path(folder, "t.csv"), index=False, float_format="%.4f")
            if rows >= 1000:
                command = "-m jaxpretrain compare t.csv --target y --out c"
                yield measure(f"compare, {rows:,} x 100, 5% labeled", folder, *command.split())
