"""The default learner beside trees at 300, 1,000 and 10,000 labels: accuracy or R^2, times 100."""

import argparse
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets, ensemble

from benchmarks.suite import OURS, Table, as_table, ours, peers, read_tables
from benchmarks.tools import Row

_ROWS = 14_300


def trees(classify: bool) -> dict[str, Any]:
    kind = "Classifier" if classify else "Regressor"
    names = ("ExtraTrees", "HistGradientBoosting")
    return {name: getattr(ensemble, name + kind)(random_state=0) for name in names}


def simulated() -> Iterator[Table]:
    """Large enough for 10,000 labels. Steps along the axes are what trees do best."""
    yield as_table("Friedman 1", *datasets.make_friedman1(_ROWS, noise=1, random_state=0), False)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(_ROWS, 10))
    steps = (
        2 * (x[:, 0] > 0) * (x[:, 1] > 0.5) + (x[:, 2] > 1) - 1.5 * (x[:, 3] < 0) * (x[:, 4] > 0)
    )
    yield as_table("steps", x, steps + 0.3 * rng.normal(size=_ROWS), False)
    shapes = {"n_informative": 8, "n_classes": 3, "n_clusters_per_class": 4, "random_state": 0}
    yield as_table("clusters", *datasets.make_classification(_ROWS, 16, **shapes), True)


def scores(table: Table, budget: int) -> Row:
    rows = list(ours(table, [budget], 1, [OURS]))
    rows += peers(table, [budget], 1, trees(bool(table.classes)))
    found = {row["learner"]: round(row["score"], 1) for row in rows}
    return {"table": table.name, "labels": budget, **found}


def run(options: argparse.Namespace) -> Iterator[Row]:
    warnings.simplefilter("ignore")
    found = []
    for table in read_tables(options.data):
        for budget in (300, 1000):
            if budget <= table.split:
                task = "classification" if table.classes else "regression"
                found.append((task, scores(table, budget)))
                yield found[-1][1]
    frame = pd.DataFrame([row | {"table": f"mean, {task}"} for task, row in found])
    yield from frame.groupby(["table", "labels"]).mean().round(1).reset_index().to_dict("records")
    if not options.quick:
        yield from (scores(table, 10_000) for table in simulated())
