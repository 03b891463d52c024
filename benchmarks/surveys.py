"""Coverage and error rates of the summaries of surveys."""

from argparse import Namespace
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from benchmarks.tools import Row
from jaxpretrain import Moments
from jaxpretrain.sklearn import FactorAnalysis, LatentClass
from jaxpretrain.sklearn.correlations import stand_ins

PATTERN = np.kron(np.eye(3), [[0.8], [0.7], [0.6]]) + np.roll(
    np.kron(np.eye(3), [[0], [0], [0.2]]), 1, 1
)
COMMON = PATTERN @ (0.7 * np.eye(3) + 0.3) @ PATTERN.T
ROOT = np.linalg.cholesky(COMMON + np.diag(1 - np.diag(COMMON))).T


def coverage(seeds: int) -> Row:
    """Of each oblimin loading, on 500 rows of 9 items."""
    estimator = FactorAnalysis(3, rotation="oblimin")
    rows, weight = stand_ins(Moments(np.zeros(9), ROOT, 1e6))
    truth = estimator.fit(rows, sample_weight=weight).summary().loadings.sort_index().to_numpy()
    covered = []
    for rng in map(np.random.default_rng, range(seeds)):
        summary = estimator.fit(rng.normal(size=(500, 9)) @ ROOT).summary()
        found, errors = (
            pd.DataFrame.sort_index(t).to_numpy()
            for t in (summary.loadings, summary.standard_errors)
        )
        order = linear_sum_assignment(np.abs(truth.T @ found), maximize=True)[1]
        found = found[:, order] * np.sign(np.sum(found[:, order] * truth, axis=0))
        # A seed without errors counts as a miss.
        covered.append(np.abs(found - truth) <= 1.96 * errors[:, order])
    shares = 100 * np.mean(covered, axis=0)
    return {
        "seeds": seeds,
        "covered, %": shares.mean(),
        "least": shares.min(),
        "most": shares.max(),
    }


def rejections(missing: float, seeds: int) -> Row:
    """Of a true model of two factors, by the 5% test, on 300 rows of 10 items."""
    loadings, rejected = np.kron(np.eye(2), np.full(5, 0.7)), []
    for rng in map(np.random.default_rng, range(seeds)):
        x = rng.normal(size=(300, 2)) @ loadings + 0.7 * rng.normal(size=(300, 10))
        fit = FactorAnalysis(2).fit(np.where(rng.random(x.shape) < missing, np.nan, x))
        # A sample without a test counts as rejected.
        rejected.append(not fit.summary().fit["p_value"] >= 0.05)
    return {"missing": missing, "seeds": seeds, "rejected, %": 100 * np.mean(rejected)}


def outcome_coverage(seeds: int) -> Row:
    """Of each class's mean outcome and share, on 500 rows of 6 yes-or-no items."""
    outcomes, shares = [], []
    for rng in map(np.random.default_rng, range(seeds)):
        second = rng.random(500) < 0.35
        items = rng.random((500, 6)) < np.where(second, 0.75, 0.25)[:, None]
        fit = LatentClass(2, n_init=1, random_state=0).fit(items.astype(int))
        order = np.argsort(fit.profiles().xs("1", level="quantity").mean().to_numpy())
        means = (
            fit.outcome(items.astype(int), second + rng.normal(size=500)).loc["mean"].iloc[order]
        )
        outcomes.append((means["low"] <= [0, 1]) & (means["high"] >= [0, 1]))
        share, error, _ = fit.summary().sizes.iloc[order[1]]
        shares.append(abs(share - 0.35) <= 1.96 * error)
    covered = {
        "outcome by class, %": 100 * np.mean(outcomes),
        "class size, %": 100 * np.mean(shares),
    }
    return {"seeds": seeds} | covered


def run(options: Namespace) -> Iterator[Row]:
    """Over simulated surveys: the intervals' coverage, and how often a true model is rejected."""
    seeds = 2 if options.quick else 1000
    yield from (rejections(missing, seeds) for missing in (0.1, 0.25))
    yield outcome_coverage(seeds)
    yield coverage(seeds)
