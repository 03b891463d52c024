"""Runs that recover every centre within 1.5, with default starts. m=4,000, unit covariances."""

import argparse
from collections.abc import Iterator

import jax
import numpy as np
from scipy.spatial.distance import cdist, pdist
from sklearn import mixture

import jaxpretrain as jp
from benchmarks.tools import Row
from jaxpretrain.sklearn import GaussianMixture

# Columns, components, the least distance, and the largest weight over the smallest.
PROBLEMS = [
    (50, 20, 8, 1),
    (50, 20, 6, 1),
    (10, 30, 6, 1),
    (2, 15, 6, 1),
    (100, 10, 8, 1),
    (20, 12, 8, 10),
]


def run(options: argparse.Namespace) -> Iterator[Row]:
    runs = 1 if options.quick else 100
    for d, k, distance, imbalance in PROBLEMS[: 1 if options.quick else None]:
        found: dict[str, int] = {}
        for seed in range(runs):
            rng = np.random.default_rng(seed)
            centres = rng.normal(size=(k, d))
            centres *= distance / pdist(centres).min()
            weights = np.geomspace(1, imbalance, k)
            x = centres[rng.choice(k, 4000, p=weights / weights.sum())] + rng.normal(size=(4000, d))
            settings = {"covariance_type": "spherical", "random_state": seed}
            fits = {
                "scikit-learn": mixture.GaussianMixture(k, **settings).fit(x).means_,
                "GaussianMixture": GaussianMixture(k, **settings).fit(x).means_,
                "jp.Mixture": jp.solve(jax.random.key(seed), jp.Mixture(k), x).params.means,
            }
            if (d, distance) == (50, 8):
                fits["GaussianMixture, full"] = GaussianMixture(k, random_state=seed).fit(x).means_
            for name, means in fits.items():
                found[name] = found.get(name, 0) + int(
                    cdist(centres, means).min(axis=1).max() < 1.5
                )
        yield {"d": d, "K": k, "distance": distance, "imbalance": imbalance, "runs": runs, **found}
