"""`suggest` beside random labels and scikit-activeml; `estimate` beside the labels alone."""

import argparse
import dataclasses
import warnings
from collections.abc import Callable, Iterator

import jax
import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.suite import Table, marks, read_tables
from benchmarks.tools import Row, installed
from jaxpretrain.experiments.labelling.mean import cross_fit
from jaxpretrain.experiments.labelling.powered import powered_mean
from jaxpretrain.experiments.labelling.suggestion import CANDIDATES, choose
from jaxpretrain.experiments.partly_labeled import Features, Trainer, predictions
from jaxpretrain.runtime.threads import one_blas_thread
from jaxpretrain.sources.pieces import padded_size

FIRST, BATCH, BATCHES, DRAWS = 20, 10, 3, 4
LABELS, SAMPLES = 100, 8
# From the labeled rows so far and a seed, to the next batch.
Picker = Callable[[np.ndarray, int], np.ndarray]


def trainer_for(table: Table) -> tuple[Trainer, np.ndarray]:
    """What `suggest` and `estimate_mean` build, kept for all of a table's draws."""
    features = Features.fit(table.x, np.arange(table.split))
    features = dataclasses.replace(features, width=padded_size(features.width, 16))
    learner = features.default_learner(table.classes)
    return Trainer(jax.random.key(0), learner, features.unlabeled), features(
        np.arange(len(table.y))
    )


def pickers(table: Table, trainer: Trainer, x: np.ndarray) -> dict[str, Picker]:
    def candidates(known: np.ndarray, seed: int) -> np.ndarray:
        others = np.setdiff1d(np.arange(table.split), known)
        return np.random.default_rng([seed, len(known)]).permutation(others)[:CANDIDATES]

    def suggested(known: np.ndarray, seed: int) -> np.ndarray:
        among = candidates(known, seed)
        return among[choose(trainer, x[known], table.y[known], x[among], table.classes, BATCH)]

    def by_peer(name: str) -> Picker:
        from skactiveml import pool

        def pick(known: np.ndarray, seed: int) -> np.ndarray:
            rows = np.r_[known, candidates(known, seed)]
            y = np.where(np.arange(len(rows)) < len(known), 0, np.nan)
            strategy = getattr(pool, name)(random_state=seed)
            return rows[strategy.query(scaled[rows], y, batch_size=BATCH)]

        return pick

    scaler = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    scaled = scaler.fit_transform(x[: table.split])
    peers = ("TypiClust", "CoreSet") if installed("skactiveml") else ()
    own = {"random": lambda known, seed: candidates(known, seed)[:BATCH], "suggest": suggested}
    return own | {name: by_peer(name) for name in peers}


def scores(table: Table, trainer: Trainer, x: np.ndarray, pick: Picker, draws: int) -> list[float]:
    found = []
    for draw in range(draws):
        known = table.draw(FIRST, draw)
        for _ in range(BATCHES):
            known = np.r_[known, pick(known, draw)]
        fit = trainer.fit(jax.random.key(draw), x[known], table.y[known])
        guess = predictions(fit, x[table.split :], table.classes)
        found.append(marks(table, guess.argmax(axis=1) if table.classes else guess)["score"])
    return found


def intervals(table: Table, trainer: Trainer, x: np.ndarray, samples: int) -> Row:
    """For the mean over the training rows, from random labels among them."""
    y = table.y[: table.split]
    values = np.eye(table.classes)[y] if table.classes else y[:, None]
    truth, rows = values.mean(axis=0), []
    for seed in range(samples):
        known, others = np.split(np.random.default_rng([1, seed]).permutation(len(y)), [LABELS])
        offsets, variance = cross_fit(
            trainer, x[known], y[known], x[others], table.classes, seed, False
        )
        rest = len(others), len(y), 0.95, bool(table.classes)
        ours, alone = (
            powered_mean(values[known], k * offsets, k * variance, *rest) for k in (1, 0)
        )
        covered = [
            100 * np.mean((found.low <= truth) & (truth <= found.high)) for found in (ours, alone)
        ]
        width = np.mean(ours.high - ours.low) / np.mean(alone.high - alone.low)
        explained = (
            1 - np.var(values[known] - offsets, axis=0).sum() / values[known].var(axis=0).sum()
        )
        rows.append([*covered, width, explained])
    names = "coverage", "coverage, labels alone", "width over labels alone", "cross-fitted R²"
    return dict(zip(names, np.mean(rows, axis=0).tolist(), strict=True))


def run(options: argparse.Namespace) -> Iterator[Row]:
    warnings.simplefilter("ignore")
    rows = []
    for table in read_tables(options.data):
        with one_blas_thread():
            trainer, x = trainer_for(table)
            row: Row = {"table": table.name, "unseen": table.unseen}
            for name, pick in pickers(table, trainer, x).items():
                row[name] = np.mean(scores(table, trainer, x, pick, 1 if options.quick else DRAWS))
            rows.append(row | intervals(table, trainer, x, 1 if options.quick else SAMPLES))
        yield rows[-1]
    frame = pd.DataFrame(rows).drop(columns="table")
    parts = {"all": frame, "seen": frame[~frame["unseen"]], "unseen": frame[frame["unseen"]]}
    for name, part in parts.items():
        yield {"table": f"mean of {name}", **part.drop(columns="unseen").mean()}
