"""How often `compare` says "helps" where nothing can, and whom it credits with a gain."""

import argparse
import collections
from collections.abc import Iterator

import numpy as np
from sklearn.datasets import make_blobs

import jaxpretrain as jp
from benchmarks.tools import Row

# The verdict is against the best baseline, so more of them could only make "helps" rarer.
QUICK = {"budgets": [50], "draws": 6, "baselines": ["linear"], "progress": False}


def shuffled(rng: np.random.Generator) -> jp.Comparison:
    x, y = make_blobs(600, 8, centers=2, random_state=rng.integers(2**31))
    return jp.compare(x, rng.permutation(y), **QUICK)


def subjects(rng: np.random.Generator, grouped: bool = True) -> jp.Comparison:
    """60 subjects of 10 rows, each with a random class."""
    subject = np.repeat(np.arange(60), 10)
    x = rng.normal(size=(60, 8))[subject] + 0.3 * rng.normal(size=(600, 8))
    y = rng.integers(2, size=60)[subject]
    return jp.compare(x, y, groups=subject if grouped else None, **QUICK)


def unstructured(rng: np.random.Generator) -> jp.Comparison:
    """Independent normal columns, of which two set the target."""
    x = rng.normal(size=(600, 16))
    y = np.sin(1.5 * x[:, 0]) + x[:, 1] ** 2 / 2 + 0.1 * rng.normal(size=600)
    return jp.compare(x, y, budgets=[20, 50], progress=False)


def run(options: argparse.Namespace) -> Iterator[Row]:
    cases = {
        "shuffled labels": (shuffled, 40),
        "subjects, with groups": (subjects, 40),
        "subjects, without groups": (lambda rng: subjects(rng, grouped=False), 3),
        "no structure": (unstructured, 2),
    }
    for name, (draw, runs) in cases.items():
        results = [
            draw(np.random.default_rng(seed)) for seed in range(1 if options.quick else runs)
        ]
        verdicts = collections.Counter(result.verdict for result in results)
        yield {
            "table": name,
            "runs": len(results),
            **{verdict: verdicts[verdict] for verdict in ("helps", "hurts")},
            "warned of groups": sum("--group" in "".join(r.warnings) for r in results),
            "from pretraining": np.mean([r.from_pretraining["mean"] for r in results]),
            "from the head": np.mean([r.from_head["mean"] for r in results]),
        }
