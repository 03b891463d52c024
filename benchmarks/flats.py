"""A mixture of factor analysers on five clusters of rank 3: 2,000 rows, 200 columns."""

import argparse
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import jaxpretrain as jp
from benchmarks.tools import Row


@jax.jit
def trial(key: jax.Array, problem: jp.problems.FactorMixtureProblem) -> tuple[jax.Array, ...]:
    """The rows, and their clusters: true, by the true parameters, and by the default fit."""
    truth_key, row_key, fit_key = jax.random.split(key, 3)
    truth, model = problem.truth(truth_key).model, jp.FactorMixture(5, 3)
    x, latent = problem.model.sample(row_key, truth, 2000)
    fit = jp.solve(fit_key, model, x).params
    features = latent, problem.model.transform(truth, x), model.transform(fit, x)
    return x, *(jnp.argmax(part[:, :5], axis=1) for part in features)


def run(options: argparse.Namespace) -> Iterator[Row]:
    seeds = 2 if options.quick else 100
    for separation in (6.0, 0.0):
        problem, scores, kmeans = jp.problems.FactorMixtureProblem(separation=separation), [], []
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
