"""Speed beside the peers on a CPU, in float32 unless a suite says otherwise.

A workload that `jaxpretrain benchmark run` also times is defined there, in workloads.py.
"""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial

import jax
import numpy as np
from sklearn import decomposition, mixture
from sklearn.metrics import adjusted_rand_score

import jaxpretrain as jp
from benchmarks import peers
from benchmarks.tools import (
    OURS,
    Row,
    Timing,
    at_best_threads,
    at_their_best,
    beside,
    installed,
    pytorch,
    timed,
)
from jaxpretrain.sklearn import FactorAnalysis, GaussianMixture
from jaxpretrain.sweeps.throughput import workloads
from jaxpretrain.sweeps.throughput.workloads import (
    FACTOR_SWEEP,
    OPTAX_SWEEP,
    VAE_SWEEP,
    WORKLOADS,
    Sweep,
)

COVARIANCES = ("spherical", "diag", "full")
CONTRASTIVE_COLUMNS = WORKLOADS["contrastive"].sizes["d"]


def our_sweep(sweep: Sweep, seeds: int, answer: Callable[..., jax.Array] | None = None) -> Timing:
    """`jp.sweep` as a user calls it. A trial's result is its excess risk, or its `answer`."""
    grid = {"m": sweep.m, "n": sweep.n, "seeds": seeds, "learners": {"ours": sweep.learner}}
    grid |= {"metrics": {"answer": answer}} if answer else {}
    column = "answer" if answer else "excess_risk"
    return timed(lambda: jp.sweep(sweep.problem, **grid, progress=False).trials[column].to_numpy())


def factor_sweep(options: Namespace) -> Iterator[Row]:
    """A two-phase factor fit over seeds. The answer is the excess risk."""
    few, many, most = (2, 20, 256) if options.quick else (100, 2000, 10_000)
    by_rows = FACTOR_SWEEP._replace(problem=FACTOR_SWEEP.problem.replace(draw="rows"))
    timings = {
        OURS: our_sweep(FACTOR_SWEEP, most),
        f"{OURS}, drawing rows": our_sweep(by_rows, few),
        **at_their_best("scikit-learn", partial(peers.factor_sweep, FACTOR_SWEEP, False), few),
        **at_their_best("NumPy", partial(peers.factor_sweep, FACTOR_SWEEP, True), many),
    }
    yield from beside("factor sweep", timings, "trials")


def em_rows(quick: bool) -> np.ndarray:
    sizes = {"m": 1024, "d": 4} if quick else WORKLOADS["em-diagonal"].sizes
    return workloads.clustered_rows(**sizes)


def per_iteration(fit: Callable[[int], float], extra: int, repeats: int = 1) -> Timing:
    """The difference between a longer fit and a shorter one, so that set-up cancels."""
    short, long = (timed(partial(fit, steps), repeats) for steps in (2, 2 + extra))
    return Timing((long.seconds - short.seconds) / extra, short.first_call_extra, short.result)


def mixture_em(options: Namespace) -> Iterator[Row]:
    """One EM iteration, from the same means. The answer is the log-likelihood at step 2."""
    x = em_rows(options.quick)
    fits = {"scikit-learn": partial(peers.estimator_em, mixture.GaussianMixture)}
    fits |= {"torchgmm": peers.torchgmm_em} if installed("torchgmm") else {}
    for kind in COVARIANCES[: 1 if options.quick else None]:
        extra, ours = 2 if kind == "full" else 6, partial(peers.estimator_em, GaussianMixture)
        timings = {OURS: per_iteration(partial(ours, x, kind), 8 * extra, 3)}
        for name, fit in fits.items():
            timings[name] = at_best_threads(partial(per_iteration, partial(fit, x, kind), extra))
        if kind != "spherical" and installed("gmmx"):  # which has no spherical covariances
            timings["gmmx"] = per_iteration(partial(peers.gmmx_em, x, kind), extra)
        yield from beside(f"EM, {kind}", timings, "iterations")


def factor_rows(quick: bool) -> tuple[np.ndarray, int]:
    """The rows, and their number of factors."""
    rng, (m, d, r) = np.random.default_rng(0), (300, 10, 2) if quick else (100_000, 200, 10)
    x = rng.normal(size=(m, r)) @ rng.normal(size=(r, d))
    return x + rng.normal(size=(m, d)) * rng.uniform(0.5, 2, d), r


def factor_analysis(options: Namespace) -> Iterator[Row]:
    """FactorAnalysis in float64, which scikit-learn always uses. The answer is its score."""
    x, rank = factor_rows(options.quick)
    fits = {
        OURS: timed(lambda: FactorAnalysis(rank).fit(x), 9),
        "scikit-learn": at_best_threads(
            lambda: timed(lambda: decomposition.FactorAnalysis(rank).fit(x), 1)
        ),
    }
    if not options.quick:
        single = x.astype(np.float32)
        fits[f"{OURS}, given float32"] = timed(lambda: FactorAnalysis(rank).fit(single), 9)
    scored = {name: own._replace(result=own.result.score(x)) for name, own in fits.items()}
    yield from beside("factor analysis", scored, "fits")


def our_contrastive(steps: int, seeds: int) -> Timing:
    job = workloads.contrastive(jax.local_devices(), CONTRASTIVE_COLUMNS, seeds, steps)
    return timed(lambda: job.function(*job.arguments).loss)


def contrastive(options: Namespace) -> Iterator[Row]:
    """A contrastive network for each seed, by Adam. The answer is the final loss."""
    seeds, steps = (4, 4) if options.quick else (32, 640)
    timings = {OURS: our_contrastive(steps, seeds)}
    if peer := pytorch():
        pairs = workloads.contrastive_pairs(CONTRASTIVE_COLUMNS)
        timings |= at_their_best("PyTorch", partial(peer.contrastive, pairs, steps), seeds)
    yield from beside("contrastive fit", timings, "seed-steps", steps)


def optax_data(seeds: int) -> list[np.ndarray]:
    """Each of our trials' true loadings, second moments, labeled rows and labels."""
    problem, m, n, _ = OPTAX_SWEEP
    trials = jax.vmap(lambda seed: jp.trial(problem, m=m, n=n, seed=seed))(np.arange(seeds))
    trials = jax.device_get(trials)
    root, mean = trials.x_unlabeled.root, trials.x_unlabeled.mean
    second = root.mT @ root + mean[:, :, None] * mean[:, None]
    return [trials.truth.model.loadings, second, trials.x, trials.y]


def optax_sweep(options: Namespace) -> Iterator[Row]:
    """Both phases by Adam, on the same data from the same starts. The answer is the excess risk."""
    seeds = 8 if options.quick else WORKLOADS["optax-sweep"].sizes["seeds"]
    timings = {OURS: our_sweep(OPTAX_SWEEP, seeds)}
    if peer := pytorch():
        timings |= at_their_best("PyTorch", partial(peer.optax_sweep, optax_data(seeds)), seeds)
    yield from beside("optax sweep", timings, "trials")


def vae_sweep(options: Namespace) -> Iterator[Row]:
    """A VAE for each seed. PyTorch only trains, on our rows. The answer is the negative ELBO."""
    problem, m, n, _ = VAE_SWEEP
    seeds, problem = (2, problem.replace(steps=16)) if options.quick else (32, problem)
    sweep = VAE_SWEEP._replace(problem=problem)
    timings = {OURS: our_sweep(sweep, seeds, lambda trial: trial.fit.pretraining.loss)}
    if peer := pytorch():
        rows = np.stack([jp.trial(problem, m=m, n=n, seed=s).x_unlabeled for s in range(seeds)])
        timings |= at_their_best("PyTorch", partial(peer.vae, problem.pretrained(n), rows), seeds)
    yield from beside("VAE sweep", timings, "seed-steps", int(problem.steps))


def mixture_sweep_of(quick: bool) -> Sweep:
    dim, components, m = (4, 3, 300) if quick else (50, 10, 10_000)
    return Sweep(jp.problems.MixtureProblem(dim, components), m, n=100)


def mixture_sweep(options: Namespace) -> Iterator[Row]:
    """Clusters, then a class for each. The answer is the excess risk, on our trials' own data."""
    sweep = mixture_sweep_of(options.quick)
    (problem, m, n, _), (checked, seeds) = sweep, (2, 2) if options.quick else (60, 12)
    trials = jax.device_get([jp.trial(problem, m=m, n=n, seed=seed) for seed in range(checked)])

    def risks(predictor: Callable[..., peers.Predict]) -> np.ndarray:
        return np.array(
            [
                peers.mixture_risk(problem, seed, t.truth.model.means, t.truth.head, predictor(t))
                for seed, t in enumerate(trials)
            ]
        )

    def their_risks(peer: str, starts: int) -> np.ndarray:
        fit = partial(peers.by_vote, peer, problem.components, starts)
        return risks(lambda trial: fit(trial.x_unlabeled, trial.x, trial.y))

    timings, answers = (
        {OURS: our_sweep(sweep, 2 if options.quick else 96)},
        {OURS: risks(lambda t: t.fit.predict)},
    )
    for peer in peers.CLUSTERERS:
        # The fewest starts whose risk cannot be told from ours.
        for starts in (1,) if options.quick else (1, 2, 3, 5, 10):
            gap = (theirs := their_risks(peer, starts)) - answers[OURS]
            if gap.mean() <= 2 * gap.std(ddof=1) / checked**0.5:
                break
        loop = partial(peers.mixture_sweep, sweep, peer, starts)
        timings |= (own := at_their_best(f"{peer}, n_init={starts}", loop, seeds))
        answers |= dict.fromkeys(own, theirs)
    for row in beside("mixture sweep", timings, "trials"):
        found = answers[row["method"]]
        yield row | {"answer": found.mean(), "standard error": found.std() / checked**0.5}


def wide_mixture(options: Namespace) -> Iterator[Row]:
    """Full covariances on few, wide rows, in float64. The answer is the adjusted Rand index."""
    rng, (m, d) = np.random.default_rng(0), (30, 70) if options.quick else (300, 700)
    cluster = np.arange(m) % 3
    x = rng.normal(size=(3, d))[cluster] + rng.normal(size=(m, d))

    def fit(estimator: type) -> Timing:
        timing = timed(lambda: estimator(3, random_state=0).fit(x), 5)
        # The likelihood is unbounded here, and measures only each library's floor on the variances.
        return timing._replace(result=adjusted_rand_score(cluster, timing.result.predict(x)))

    theirs = at_best_threads(lambda: fit(mixture.GaussianMixture))
    yield from beside("wide mixture", {OURS: fit(GaussianMixture), "scikit-learn": theirs}, "fits")
