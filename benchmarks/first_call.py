"""Seconds to import + to fit once in a fresh process, by the state of the compilation cache."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from benchmarks.tools import Row

ROWS = """
import numpy as np, time
rng = np.random.default_rng(0)
x = 2 * rng.normal(size=(10, 50))[np.arange({rows}) % 10] + rng.normal(size=({rows}, 50))
start = time.perf_counter()
from {module} import {name}
imported = time.perf_counter()
{name}(10, random_state=0).fit(x)
print(imported - start, time.perf_counter() - imported)
"""
PEERS = {"FactorAnalysis": "sklearn.decomposition", "GaussianMixture": "sklearn.mixture"}


def python(cache: str, *arguments: str) -> tuple[float, str]:
    settings = {
        "JAX_COMPILATION_CACHE_DIR": cache,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    start = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, *arguments],
        env=os.environ | settings,
        stderr=subprocess.DEVNULL,
        text=True,
    )
    return time.perf_counter() - start, output


def run(options: argparse.Namespace) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        sweep = "-m jaxpretrain sweep factor --n 50 --learners pretrained --seeds 100 --out"
        yield {"job": "--help", "empty cache": python(folder, "-m", "jaxpretrain", "--help")[0]}
        yield {"job": "factor sweep, 100 seeds, by command"} | {
            name: python(folder, *sweep.split(), f"{folder}/{name}")[0]
            for name in ("empty cache", "filled cache")
        }
    for name, peer in PEERS.items():
        for rows in (1000,) if options.quick else (1000, 300_000):
            row: Row = {"job": f"{name}(10), {rows:,} x 50"}
            runs = {"empty cache": "jaxpretrain.sklearn", "filled cache": "jaxpretrain.sklearn"}
            with tempfile.TemporaryDirectory() as cache:
                for label, module in (runs | {"scikit-learn": peer}).items():
                    output = python(cache, "-c", ROWS.format(rows=rows, module=module, name=name))[
                        1
                    ]
                    row[label] = "{:.1f} + {:.1f}".format(*map(float, output.split()))
            yield row
