"""What a user waits for, as whole processes with no compiled program cached."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator

from benchmarks.tools import Row

DIGITS = """
import numpy as np
from sklearn.datasets import load_digits
x, y = load_digits(return_X_y=True)
many = 100_000
"""
TINY = """
import numpy as np
x = np.random.default_rng(0).normal(size=(120, 4))
y, many = (x[:, 0] > 0).astype(int), 120
"""
TREES = """
from sklearn.ensemble import ExtraTreesClassifier
trees = ExtraTreesClassifier().fit(x[:50], y[:50])
trees.predict(x)
"""
DEFAULT = """
from jaxpretrain.sklearn import PretrainedClassifier
ours = PretrainedClassifier(random_state=0).fit(x, np.where(np.arange(len(y)) < 50, y, -1))
ours.predict(x)
"""
PREDICT = """
from benchmarks.tools import timed
rows = np.resize(x, (many, x.shape[1]))
print([timed(lambda: model.predict(rows), 2).seconds for model in (ours, trees)])
"""
COMMANDS = ("compare --example digits", "sweep factor --m 1000,10000 --n 20,50 --seeds 1000")
TINY_COMMAND = "sweep factor --m 10000 --n 50 --seeds 256 --learners pretrained"


def fresh(*arguments: str, **environment: str) -> tuple[float, str]:
    """The seconds that `python ARGUMENTS` takes with an empty cache, and what it prints."""
    with tempfile.TemporaryDirectory() as folder:
        cache = {
            "JAX_COMPILATION_CACHE_DIR": folder,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        start = time.perf_counter()
        output = subprocess.check_output(
            [sys.executable, *arguments], env=os.environ | cache | environment, text=True
        )
        return time.perf_counter() - start, output


def run(options: Namespace) -> Iterator[Row]:
    """Fresh processes. A unit is one that fits and applies ExtraTrees on the digits."""
    table, repeats = (TINY, 1) if options.quick else (DIGITS, 5)

    jobs = {
        "the unit": ["-c", table + TREES],
        "one default fit and prediction": ["-c", table + DEFAULT],
    }
    for command in [TINY_COMMAND] if options.quick else COMMANDS:
        jobs[f"`{command}`"] = ["-m", "jaxpretrain", *command.split(), "--out", "{folder}/out"]

    def seconds_of(words: list[str]) -> float:
        with tempfile.TemporaryDirectory() as folder:
            return fresh(*(word.replace("{folder}", folder) for word in words))[0]

    def row(job: str, seconds: float, unit: float) -> Row:
        return {"job": job, "seconds": seconds, "units": seconds / unit}

    # The jobs take turns, so that a change in the machine's speed reaches them all.
    rounds = [[seconds_of(words) for words in jobs.values()] for _ in range(repeats)]
    medians = [statistics.median(own) for own in zip(*rounds, strict=True)]
    for job, seconds in zip(jobs, medians, strict=True):
        yield row(job, seconds, medians[0])
    ours, trees = json.loads(fresh("-c", table + TREES + DEFAULT + PREDICT)[1])
    yield row("predicting many rows, in units of ExtraTrees' time for them", ours, trees)
