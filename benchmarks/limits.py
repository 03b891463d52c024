"""The default estimators at their largest sizes, each in a fresh process. Times are in seconds."""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.memory import measure
from benchmarks.tools import Row
from jaxpretrain.sklearn import PretrainedClassifier, PretrainedRegressor

# Rows, columns, labels, classes (0 for regression), and rows to predict.
CASES = {
    "3,000 x 50, 100 labels": (3000, 50, 100, 0, 1_000_000),
    "the same in 3 classes": (3000, 50, 100, 3, 1_000_000),
    "2,000 columns": (3000, 2000, 100, 0, 10_000),
    "200 classes, 1,000 labels": (4000, 50, 1000, 200, 10_000),
    "10,000 labels": (10_000, 50, 10_000, 0, 10_000),
    "10,000 labels in 3 classes": (10_000, 50, 10_000, 3, 10_000),
    "131,072 labels": (2**17, 10, 2**17, 0, 10_000),
}


def timings(rows: int, columns: int, labels: int, classes: int, new: int) -> Row:
    rng, count = np.random.default_rng(0), rows + new
    x = rng.standard_normal((count, columns), np.float32)
    if classes > 3:
        y = np.arange(count) % classes
        x += rng.standard_normal((classes, columns), np.float32)[y]
    else:
        y = x[:, 0] + np.sin(2 * x[:, 1]) + 0.3 * rng.normal(size=count)
        y = np.digitize(y, [-0.5, 0.5]) if classes else y
    shown = np.where(np.arange(rows) < labels, y[:rows], -1 if classes else np.nan)
    estimator = (PretrainedClassifier if classes else PretrainedRegressor)(random_state=0)
    found = {}
    for name in ("first fit", "fit"):
        start = time.perf_counter()
        estimator.fit(x[:rows], shown)
        found[name] = time.perf_counter() - start
    start = time.perf_counter()
    score = estimator.score(x[rows:], y[rows:])
    return found | {"new rows": f"{new:,}", "predict": time.perf_counter() - start, "score": score}


def run(options: argparse.Namespace) -> Iterator[Row]:
    root = str(Path(__file__).parents[1])
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        for name, sizes in ({"quick": (200, 5, 30, 0, 100)} if options.quick else CASES).items():
            whole = measure(name, root, "-m", __name__, str(result), *map(str, sizes))
            yield {"case": name, **json.loads(result.read_text()), "peak GB": whole["peak GB"]}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(timings(*map(int, sys.argv[2:]))))
