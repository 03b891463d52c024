"""The workloads in scikit-learn, NumPy, torchgmm and gmmx. PyTorch's are in pytorch.py."""

import functools
import logging
from collections.abc import Callable

import jax
import numpy as np
import scipy.linalg
from scipy.spatial.distance import pdist
from scipy.special import softmax
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture

from jaxpretrain.problems import MixtureProblem
from jaxpretrain.sweeps.throughput.workloads import COMPONENTS, Sweep

CLUSTERERS = {
    "GaussianMixture": functools.partial(GaussianMixture, covariance_type="spherical"),
    "KMeans": KMeans,
}
Predict = Callable[[np.ndarray], np.ndarray]

_above_diagonal = functools.cache(lambda d: np.triu_indices(d, 1))


def factor_sweep(sweep: Sweep, by_moments: bool, seeds: range) -> list[float]:
    """Excess risks: by scikit-learn's PCA on rows, or by our algorithm on drawn moments."""
    problem, m, n = sweep.problem, sweep.m, sweep.n
    d, r, signal = problem.dim, problem.rank, problem.signal

    def trial(rng: np.random.Generator) -> float:
        normal = functools.partial(rng.standard_normal, dtype=np.float32)
        basis = np.linalg.qr(normal((d, r)))[0]
        loadings, beta = signal * basis, np.full(r, r**-0.5, np.float32)

        def rows(count: int) -> tuple[np.ndarray, np.ndarray]:
            z = normal((count, r))
            return z @ loadings.T + normal((count, d)), z

        if by_moments:
            root = np.diag(np.sqrt(rng.chisquare(m - np.arange(d))).astype(np.float32))
            root[_above_diagonal(d)] = normal(d * (d - 1) // 2)
            root += ((1 + signal**2) ** 0.5 - 1) * (root @ basis) @ basis.T
            axes = scipy.linalg.eigh(root.T @ root, subset_by_index=[d - r, d - 1])[1]
        else:
            axes = PCA(r, svd_solver="covariance_eigh").fit(rows(m)[0]).components_.T
        x, z = rows(n)
        y = z @ beta + problem.noise * normal(n)
        error = axes @ np.linalg.lstsq(x @ axes, y)[0] - loadings @ beta / (1 + signal**2)
        return float(error @ error + np.sum((error @ loadings) ** 2))

    return [trial(np.random.default_rng(seed)) for seed in seeds]


def _unit_covariances(kind: str, d: int) -> np.ndarray:
    one = {"spherical": 1.0, "diag": np.ones(d), "full": np.eye(d)}[kind]
    return np.array([one] * COMPONENTS, np.float32)


def estimator_em(estimator: type, x: np.ndarray, kind: str, steps: int) -> float:
    """The log-likelihood of scikit-learn's GaussianMixture, or ours, from the first rows."""
    start = {
        "means_init": x[:COMPONENTS],
        "weights_init": np.full(COMPONENTS, 1 / COMPONENTS, x.dtype),
        "precisions_init": _unit_covariances(kind, x.shape[1]),
    }
    settings = {"covariance_type": kind, "reg_covar": 1e-6, "tol": 0, "max_iter": steps}
    return float(estimator(COMPONENTS, **settings, **start).fit(x).lower_bound_)


def torchgmm_em(x: np.ndarray, kind: str, steps: int) -> float:
    """It takes only the means of a start, so its likelihood differs."""
    import torch
    from torchgmm.bayes import GaussianMixture

    logging.disable(logging.INFO)
    model = GaussianMixture(
        COMPONENTS,
        covariance_type=kind,
        init_means=torch.tensor(x[:COMPONENTS]),
        convergence_tolerance=0,
        trainer_params={"max_epochs": steps, "enable_progress_bar": False},
    )
    return -model.fit(torch.from_numpy(x)).nll_


def gmmx_em(x: np.ndarray, kind: str, steps: int) -> float:
    from gmmx import EMFitter, GaussianMixtureModelJax

    weights, unit = np.full(COMPONENTS, 1 / COMPONENTS, x.dtype), _unit_covariances(kind, len(x.T))
    start = GaussianMixtureModelJax.from_squeezed(x[:COMPONENTS], unit, weights, kind)
    return float(EMFitter(steps, -1.0).fit(jax.numpy.asarray(x), start).log_likelihood)


def _draw_clusters(
    rng: np.random.Generator, centres: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    cluster = rng.integers(len(centres), size=count)
    return centres[cluster] + rng.standard_normal((count, centres.shape[1]), np.float32), cluster


def mixture_risk(
    problem: MixtureProblem, seed: int, centres: np.ndarray, classes: np.ndarray, predict: Predict
) -> float:
    x = _draw_clusters(np.random.default_rng([1, seed]), centres, problem.test_rows)[0]
    one = softmax(x @ centres.T - np.sum(centres**2, axis=1) / 2, axis=1) @ classes
    wrong = np.asarray(predict(x)) != (one > 0.5)
    return float((1 - 2 * problem.noise) * np.mean(np.abs(2 * one - 1) * wrong))


def by_vote(
    peer: str, components: int, starts: int, unlabeled: np.ndarray, x: np.ndarray, y: np.ndarray
) -> Predict:
    """Each cluster gets the class of most of its labels."""
    clusters = CLUSTERERS[peer](components, n_init=starts, random_state=0).fit(unlabeled)
    votes = np.bincount(clusters.predict(x), 2.0 * y - 1, components) > 0
    return lambda rows: votes[clusters.predict(rows)]


def mixture_sweep(sweep: Sweep, peer: str, starts: int, seeds: range) -> list[float]:
    problem, k, risks = sweep.problem, sweep.problem.components, []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        centres = rng.standard_normal((k, problem.dim), np.float32)
        centres *= np.float32(problem.separation / pdist(centres).min())
        classes, unlabeled = rng.integers(2, size=k), _draw_clusters(rng, centres, sweep.m)[0]
        x, cluster = _draw_clusters(rng, centres, sweep.n)
        y = classes[cluster] ^ (rng.random(sweep.n) < problem.noise)
        predict = by_vote(peer, k, starts, unlabeled, x, y)
        risks.append(mixture_risk(problem, seed, centres, classes, predict))
    return risks
