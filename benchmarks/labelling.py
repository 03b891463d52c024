"""`suggest` beside random labels and scikit-activeml; `estimate` beside the labels alone."""

import argparse
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.suite import Table, pretrained_on, read_tables, scores_of
from benchmarks.tools import Row, installed
from jaxpretrain.runtime.threads import one_blas_thread
from jaxpretrain.tables.labelling.active_learning import CANDIDATES, choose
from jaxpretrain.tables.labelling.cross_fitting import cross_fit_heads
from jaxpretrain.tables.labelling.design import Design
from jaxpretrain.tables.labelling.mean import summarise
from jaxpretrain.tables.labels import PartlyLabeled
from jaxpretrain.tables.pipeline import Pretrained, phase_keys

KEY = phase_keys(0)[1]
FIRST, BATCH, BATCHES, DRAWS = 20, 10, 3, 4
LABELS, SAMPLES = 100, 8
# From the labeled rows so far and a seed, to the next batch.
Picker = Callable[[np.ndarray, int], np.ndarray]


def pickers(table: Table, pretrained: Pretrained) -> dict[str, Picker]:
    def candidates(known: np.ndarray, seed: int) -> np.ndarray:
        others = np.setdiff1d(np.arange(table.split), known)
        return np.random.default_rng([seed, len(known)]).permutation(others)[:CANDIDATES]

    def suggested(known: np.ndarray, seed: int) -> np.ndarray:
        among = candidates(known, seed)
        return choose(KEY, pretrained, known, table.y[known], among, BATCH)

    def by_peer(name: str) -> Picker:
        from skactiveml import pool

        def pick(known: np.ndarray, seed: int) -> np.ndarray:
            rows = np.r_[known, candidates(known, seed)]
            y = np.where(np.arange(len(rows)) < len(known), 0, np.nan)
            strategy = getattr(pool, name)(random_state=seed)
            return rows[strategy.query(scaled[rows], y, batch_size=BATCH)]

        return pick

    scaler = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    scaled = scaler.fit_transform(pretrained.encoded.x)
    peers = ("TypiClust", "CoreSet") if installed("skactiveml") else ()
    own = {"random": lambda known, seed: candidates(known, seed)[:BATCH], "suggest": suggested}
    return own | {name: by_peer(name) for name in peers}


def scores(table: Table, pretrained: Pretrained, pick: Picker, draws: int) -> list[float]:
    found, test = [], pretrained.encoded.features(np.arange(table.split, len(table.y)))
    for draw in range(draws):
        known = table.draw(FIRST, draw)
        for _ in range(BATCHES):
            known = np.r_[known, pick(known, draw)]
        fit = pretrained.fit_head(KEY, known, table.y[known])
        found.append(scores_of(table, fit, test)["score"])
    return found


def intervals(table: Table, pretrained: Pretrained, samples: int) -> Row:
    """For the mean over the training rows, from random labels among them."""
    y = table.y[: table.split]
    truth = np.eye(table.classes)[y].mean(axis=0) if table.classes else y.mean()
    classes, rows = np.arange(table.classes) if table.classes else None, []
    for seed in range(samples):
        labeled = np.random.default_rng([1, seed]).permutation(len(y)) < LABELS
        design = Design.read(
            PartlyLabeled(table.x[: len(y)], y * labeled, labeled, classes), *[None] * 3
        )
        found = summarise(cross_fit_heads(pretrained, KEY, design, seed, False), 0.95)
        ends = (found.low, found.high), found.labels_only[1:]
        ours, alone = (np.mean(high - low) for low, high in ends)
        covered = [100 * np.mean((low <= truth) & (truth <= high)) for low, high in ends]
        rows.append([*covered, ours / alone])
    names = "coverage", "coverage, labels alone", "width over labels alone"
    return dict(zip(names, np.mean(rows, axis=0).tolist(), strict=True))


def run(options: argparse.Namespace) -> Iterator[Row]:
    warnings.simplefilter("ignore")
    rows = []
    for table in read_tables(options.data):
        with one_blas_thread():
            pretrained = pretrained_on(table)
            row: Row = {"table": table.name, "unseen": table.unseen}
            for name, pick in pickers(table, pretrained).items():
                row[name] = np.mean(scores(table, pretrained, pick, 1 if options.quick else DRAWS))
            rows.append(row | intervals(table, pretrained, 1 if options.quick else SAMPLES))
        yield rows[-1]
    frame = pd.DataFrame(rows).drop(columns="table")
    parts = {"all": frame, "seen": frame[~frame["unseen"]], "unseen": frame[frame["unseen"]]}
    for name, part in parts.items():
        yield {"table": f"mean of {name}", **part.drop(columns="unseen").mean()}
