"""How often 1.96 standard errors about a loading cover the truth: 500 rows of 9 items."""

import argparse
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from benchmarks.tools import Row
from jaxpretrain import Moments
from jaxpretrain.sklearn import FactorAnalysis
from jaxpretrain.sklearn.correlations import stand_ins

PATTERN = np.kron(np.eye(3), [[0.8], [0.7], [0.6]]) + np.roll(
    np.kron(np.eye(3), [[0], [0], [0.2]]), 1, 1
)
COMMON = PATTERN @ (0.7 * np.eye(3) + 0.3) @ PATTERN.T
ROOT = np.linalg.cholesky(COMMON + np.diag(1 - np.diag(COMMON))).T


def coverage(rotation: str, missing: float, seeds: int) -> Row:
    estimator = FactorAnalysis(3, rotation=rotation)
    rows, weight = stand_ins(Moments(np.zeros(9), ROOT, 1e6))
    truth = estimator.fit(rows, sample_weight=weight).summary().loadings.sort_index().to_numpy()
    covered = []
    for rng in map(np.random.default_rng, range(seeds)):
        x = rng.normal(size=(500, 9)) @ ROOT
        summary = estimator.fit(np.where(rng.random(x.shape) < missing, np.nan, x)).summary()
        found, errors = (
            pd.DataFrame.sort_index(t).to_numpy()
            for t in (summary.loadings, summary.standard_errors)
        )
        order = linear_sum_assignment(np.abs(truth.T @ found), maximize=True)[1]
        found = found[:, order] * np.sign(np.sum(found[:, order] * truth, axis=0))
        # A seed without errors counts as a miss.
        covered.append(np.abs(found - truth) <= 1.96 * errors[:, order])
    shares = 100 * np.mean(covered, axis=0)
    case = {"rotation": rotation, "missing": missing, "seeds": seeds}
    return case | {"covered, %": shares.mean(), "least": shares.min(), "most": shares.max()}


def run(options: argparse.Namespace) -> Iterator[Row]:
    for rotation, missing in (("oblimin", 0), ("geomin", 0), ("oblimin", 0.1)):
        yield coverage(rotation, missing, 10 if options.quick else 1000)
