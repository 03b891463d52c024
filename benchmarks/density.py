"""The optima that the density estimators reach."""

from argparse import Namespace
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial.distance import cdist, pdist
from sklearn import datasets, decomposition, mixture
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import jaxpretrain as jp
from benchmarks.tools import Row, load_table
from jaxpretrain.sklearn import FactorAnalysis, GaussianMixture

# Columns, components, the least distance, and the largest weight over the smallest.
PROBLEMS = [
    (50, 20, 8, 1),
    (50, 20, 6, 1),
    (10, 30, 6, 1),
    (2, 15, 6, 1),
    (100, 10, 8, 1),
    (20, 12, 8, 10),
]


def optimum(options: Namespace) -> Iterator[Row]:
    """Runs that recover every centre within 1.5, with default starts. m=4,000, unit covariances."""
    runs = 1 if options.quick else 100
    for d, k, distance, imbalance in [(2, 3, 6, 1)] if options.quick else PROBLEMS:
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


VIEWS = [f"mfeat {view}" for view in ("pix", "fou", "fac", "kar", "zer", "mor")]
REAL_TABLES = ["pendigits", *VIEWS, "pbmc", "nirsoil", "tecator", "crime", "gas"]


def likelihood(options: Namespace) -> Iterator[Row]:
    """Factor analysis on real tables: mean log-likelihood, ours less scikit-learn's."""
    tables = {"wine": datasets.load_wine(return_X_y=True)}
    tables |= {name: table for name in REAL_TABLES if (table := load_table(options.data, name))}
    for name, (x, _) in tables.items():
        row: Row = {"table": name}
        for rank in (rank for rank in ((2,) if options.quick else (2, 5, 10)) if rank < x.shape[1]):
            theirs = decomposition.FactorAnalysis(rank).fit(x)
            row[f"rank {rank}"] = FactorAnalysis(rank).fit(x).score(x) - float(theirs.score(x))
        yield row


@jax.jit
def trial(key: jax.Array, problem: jp.problems.FactorMixtureProblem) -> tuple[jax.Array, ...]:
    """The rows, and their clusters: true, by the true parameters, and by the default fit."""
    truth_key, row_key, fit_key = jax.random.split(key, 3)
    truth, model = problem.truth(truth_key).model, jp.FactorMixture(5, 3)
    x, latent = problem.model.sample(row_key, truth, 2000)
    fit = jp.solve(fit_key, model, x).params
    features = latent, problem.model.transform(truth, x), model.transform(fit, x)
    return x, *(jnp.argmax(part[:, :5], axis=1) for part in features)


def flats(options: Namespace) -> Iterator[Row]:
    """A mixture of factor analysers on five clusters of rank 3: 2,000 rows, 200 columns."""
    seeds, dim = (1, 20) if options.quick else (100, 200)
    for separation in (6.0, 0.0):
        problem, scores, kmeans = (
            jp.problems.FactorMixtureProblem(dim, separation=separation),
            [],
            [],
        )
        for seed in range(seeds):
            x, true, *found = jax.device_get(trial(jax.random.key(seed), problem))
            scores.append([adjusted_rand_score(true, clusters) for clusters in found])
            if seed < 5:
                guess = KMeans(5, n_init=10, random_state=0).fit_predict(x)
                kmeans.append(adjusted_rand_score(true, guess))
        oracle, ours = np.transpose(scores)
        yield {
            "separation": separation,
            "seeds with an adjusted Rand index above 0.95": f"{np.sum(ours > 0.95)} of {seeds}",
            "mean index": ours.mean(),
            "at the true parameters": oracle.mean(),
            "k-means, 5 seeds": np.mean(kmeans),
        }
