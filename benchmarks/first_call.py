"""Seconds for a fresh process to import, fit and predict, by the state of the compilation cache."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from benchmarks.tools import Row, headline

SCRIPT = """
import numpy as np
from {module} import {name}
rng = np.random.default_rng(0)
x = 2 * rng.normal(size=(10, 50))[np.arange({rows}) % 10] + rng.normal(size=({rows}, 50))
model = {name}(10, random_state=0).fit(x)
model.{predict}(x)
print({likelihood})
"""
# The peer's module, how to predict, and the fit's own mean log-likelihood.
ESTIMATORS = {
    "FactorAnalysis": ("sklearn.decomposition", "transform", "model.loglike_[-1] / len(x)"),
    "GaussianMixture": ("sklearn.mixture", "predict", "model.lower_bound_"),
}
# What no fit on JAX with scikit-learn's interface can avoid.
FLOOR = "import sklearn.base, jax; jax.jit(lambda x: x + 1)(1.0).block_until_ready()"
TARGETS = {"empty cache": 2, "filled cache": 1.5}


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


def one_round(name: str, rows: int) -> dict[str, tuple[float, str]]:
    peer, predict, likelihood = ESTIMATORS[name]
    modules = dict.fromkeys(TARGETS, "jaxpretrain.sklearn") | {"scikit-learn": peer}
    words = {"name": name, "rows": rows, "predict": predict, "likelihood": likelihood}
    scripts = {label: SCRIPT.format(module=module, **words) for label, module in modules.items()}
    with tempfile.TemporaryDirectory() as cache:
        scripts["imports alone"] = FLOOR
        return {label: python(cache, "-c", script) for label, script in scripts.items()}


def run(options: argparse.Namespace) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        sweep = "-m jaxpretrain sweep factor --n 50 --learners pretrained --seeds 100 --out"
        yield {"job": "--help", "empty cache": python(folder, "-m", "jaxpretrain", "--help")[0]}
        yield {"job": "factor sweep, 100 seeds, by command"} | {
            name: python(folder, *sweep.split(), f"{folder}/{name}")[0] for name in TARGETS
        }
    for name in ESTIMATORS:
        for rows, repeats in ({1000: 1} if options.quick else {1000: 5, 300_000: 1}).items():
            rounds = [one_round(name, rows) for _ in range(repeats)]
            seconds = {key: statistics.median(own[key][0] for own in rounds) for key in rounds[0]}
            yield {"job": f"{name}(10), {rows:,} x 50"} | seconds
            for cache, target in TARGETS.items() if rows == 1000 else ():
                answers = (float(rounds[0][key][1]) for key in (cache, "scikit-learn"))
                yield headline(
                    f"First call, {name}, {cache}",
                    "scikit-learn's process",
                    seconds["scikit-learn"] / seconds[cache],
                    1 / target,
                    "log-likelihood {:.4f}; {:.4f}".format(*answers),
                    f"{seconds['imports alone'] / seconds[cache]:.0%} is the imports alone",
                )
