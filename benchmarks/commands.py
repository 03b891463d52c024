"""What a user waits for, as whole processes with no compiled program cached.

A unit is a process that fits and applies ExtraTrees on the digits.
"""

import argparse
import json
import statistics
import tempfile
from collections.abc import Iterator

from benchmarks.first_call import python
from benchmarks.tools import Row

DIGITS = """
import numpy as np
from sklearn.datasets import load_digits
x, y = load_digits(return_X_y=True)
"""
TREES = """
from sklearn.ensemble import ExtraTreesClassifier
trees = ExtraTreesClassifier().fit(x[:50], y[:50])
trees.predict(x)
"""
OURS = """
from jaxpretrain.sklearn import PretrainedClassifier
def fitted(labels):
    return PretrainedClassifier(random_state=0).fit(x, np.where(np.arange(len(y)) < labels, y, -1))
ours = fitted(50)
ours.predict(x)
"""
LATER = """
import jax, json
from benchmarks.tools import timed
programs = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: programs.append(event))
fitted(100).predict(x)
compiled = sum(event.endswith("backend_compile_duration") for event in programs)
many = np.resize(x, (100_000, 64))
seconds = [timed(lambda: model.predict(many), 2).seconds for model in (ours, trees)]
print(json.dumps([compiled, *seconds]))
"""
SWEEP = "sweep factor --m 1000,10000 --n 20,50 --seeds 1000"


def fresh(*arguments: str) -> tuple[float, str]:
    with tempfile.TemporaryDirectory() as folder:
        return python(f"{folder}/cache", *(word.replace("OUT", folder) for word in arguments))


def run(options: argparse.Namespace) -> Iterator[Row]:
    def median(repeats: int, *arguments: str) -> float:
        repeats = 1 if options.quick else repeats
        return statistics.median(fresh(*arguments)[0] for _ in range(repeats))

    def row(job: str, seconds: float, aim: float, unit: float) -> Row:
        return {
            "job": job,
            "seconds": round(seconds, 1),
            "units": round(seconds / unit, 1),
            "aim": aim,
        }

    unit = median(3, "-c", DIGITS + TREES)
    yield row("the unit", unit, 1, unit)
    yield row("one default fit and prediction", median(3, "-c", DIGITS + OURS), 4, unit)
    for command, aim in (("compare --example digits", 18), (SWEEP, 8))[options.quick :]:
        seconds = median(1, "-m", "jaxpretrain", *command.split(), "--out", "OUT/results")
        yield row(f"`{command}`", seconds, aim, unit)
    compiled, ours, trees = json.loads(fresh("-c", DIGITS + TREES + OURS + LATER)[1])
    yield row("predicting 100,000 rows, in units of ExtraTrees' time for them", ours, 4, trees)
    yield {
        "job": "programs compiled by a refit with 100 labels, after 50",
        "units": compiled,
        "aim": 0,
    }
