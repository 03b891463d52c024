"""What each part of the default learner is worth on the suite: the score with it, less without."""

import argparse
import math
import warnings
from collections.abc import Iterator

import pandas as pd

import jaxpretrain as jp
from benchmarks.suite import BUDGETS, OURS, Table, ours, pretrained_on, read_tables
from benchmarks.tools import Row
from jaxpretrain.tables.pipeline import Pretrained

DRAWS = 1
# The prior of a logarithm that is pinned far below zero. Priors are traced, so nothing recompiles.
OFF = -30.0, 0.0


def priors(classes: int | None) -> dict[str, jp.KernelPrior]:
    """The default prior, and the same with each part dropped in turn."""
    whole = jp.KernelPrior.default(classes)

    def without(linear: str = "", rbf: str = "") -> jp.KernelPrior:
        return whole.replace(
            linear={name: OFF if name == linear else pair for name, pair in whole.linear.items()},
            rbf={name: OFF if name == rbf else pair for name, pair in whole.rbf.items()},
        )

    dropped = {f"linear kernel on {name}": without(linear=name) for name in whole.linear}
    dropped |= {f"RBF kernel on {name}": without(rbf=name) for name in whole.rbf}
    dropped |= {f"block {name}": without(name, name) for name in whole.rbf if name != "columns"}
    dropped["ARD"] = whole.replace(ard_spread=OFF, dependence=(0.0, 0.0))
    dropped["dependence in the ARD prior"] = whole.replace(dependence=(0.0, 0.0))
    if classes is None:
        dropped["warping"] = whole.replace(warp=0.0)
        dropped["outlier rule"] = whole.replace(outlier_threshold=math.inf)
    return {"": whole} | dropped


def trials(table: Table, pretrained: Pretrained, prior: jp.KernelPrior, draws: int) -> list[Row]:
    learner = pretrained.learner.replace(head=pretrained.learner.head.replace(prior=prior))
    return list(ours(table, BUDGETS, draws, [OURS], pretrained.replace(learner=learner)))


def run(options: argparse.Namespace) -> Iterator[Row]:
    warnings.simplefilter("ignore")
    rows = []
    for table in (table for table in read_tables(options.data) if not table.unseen):
        print(f"{table.name}...", flush=True)
        pretrained, task = pretrained_on(table), "classification" if table.classes else "regression"
        parts = list(priors(table.classes).items())[: 2 if options.quick else None]
        for part, prior in parts:
            found = trials(table, pretrained, prior, DRAWS)
            rows.append((task, table.name, part, pd.DataFrame(found)["score"].mean()))
    scores = pd.DataFrame(rows).pivot_table(3, [0, 1], 2, sort=False)
    worth = scores.rsub(scores.pop(""), axis=0).groupby(level=0).mean().T.round(2)
    yield from worth.rename_axis("part").reset_index().to_dict("records")
