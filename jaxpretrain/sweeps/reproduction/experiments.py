"""The simulations. Each takes the share of its usual seeds to run, and yields claims."""

import math
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxpretrain import theory
from jaxpretrain.core.checks import check_choice, check_positive
from jaxpretrain.core.struct import Array, PyTree, Scalar
from jaxpretrain.problems import ContrastiveProblem, FactorProblem, LatentRegression, MixtureProblem
from jaxpretrain.problems.base import Truth
from jaxpretrain.runtime.progress import progress_bar
from jaxpretrain.sweeps.reproduction.claims import (
    Claim,
    Curve,
    mean_and_error,
    rate,
    seed_count,
    sweep_risks,
)
from jaxpretrain.sweeps.reproduction.distillation import distill
from jaxpretrain.sweeps.reproduction.study import Study, run_study

FACTOR = FactorProblem(dim=20, rank=2, draw="rows")
_DRAWS = 4000
_DELTA = 0.05


def _distance_and_kappa(
    key: Array, problem: FactorProblem | MixtureProblem, params: PyTree, truth: Truth
) -> tuple[Array, Array]:
    arguments = key, problem.model, params, truth.model
    distance = theory.total_variation(*arguments, draws=_DRAWS)
    return distance.value, theory.kappa(*arguments, draws=_DRAWS).value


def _contrastive_distance_and_kappa(
    key: Array, problem: ContrastiveProblem, params: PyTree, truth: Truth
) -> tuple[Array, Array]:
    def sample(key: Array, params: PyTree, count: int) -> PyTree:
        return problem.unlabeled(key, truth._replace(model=params), count)

    model, x = problem.model, jax.random.normal(key, (_DRAWS, problem.dim))
    distance = theory.total_variation(key, model, params, truth.model, draws=_DRAWS, sample=sample)
    kappa = theory.contrastive_kappa(model, params, truth.model, x, truth.head, problem.noise)
    return distance.value, kappa.value


def _rates(name: str, study: Study, exponent: float, note: str = "") -> Iterator[Claim]:
    note += f" {study.failures} fits did not converge, and are counted." if study.failures else ""
    yield rate(f"{name}-rate-in-m", study.risk_in_m(), "at most", exponent, note.strip())
    yield rate(f"{name}-rate-in-n", study.risk_in_n(), "at most", exponent, note.strip())


def _distances(model: str, study: Study, log_bracketing: Scalar | None = None) -> Iterator[Claim]:
    curve = Curve(study.m, study.distance, "m", "total variation")
    yield rate(f"theorem-3.3-rate-{model}", curve, "at most", -0.5)
    if log_bracketing is None:
        return
    bound = float(theory.total_variation_bound(study.m[-1], log_bracketing, _DELTA))
    distances = study.distance[:, -1]
    resampled = np.random.default_rng(0).choice(distances, (400, len(distances)))
    measured = float(np.quantile(distances, 1 - _DELTA))
    error = float(np.quantile(resampled, 1 - _DELTA, axis=1).std())
    quantity = f"95th percentile of total variation at m={study.m[-1]}"
    yield Claim(f"theorem-3.3-bound-{model}", quantity, "at most", bound, measured, error)


def _kappa(name: str, study: Study, formula: Scalar) -> Claim:
    # The lemmas' constants are unnamed. What can be tested is that the ratio does not grow as the
    # estimate closes in on the truth.
    measured = study.kappa[:, -1].mean()
    note = f"Measured kappa {measured:.3g}; the formula with constant 1 gives {float(formula):.3g}."
    return rate(name, Curve(study.m, study.kappa, "m", "kappa"), "at most", 0.0, note)


def factor(effort: float, problem: FactorProblem = FACTOR) -> Iterator[Claim]:
    sizes = (250, 1000, 4000, 16_000), (40, 80, 160, 320, 4000)
    study = run_study(problem, _distance_and_kappa, *sizes, seed_count(600, effort))
    yield from _rates("theorem-4.3", study, -0.5)
    yield from _rates("theorem-B.9", study, -1.0)
    m, n = int(study.m[1]), int(study.n[1])
    predicted = problem.predicted_risk("pretrained", m, n)
    if math.isfinite(predicted):  # a problem that changes the model has no formula
        yield Claim(
            "factor-risk-with-constants",
            f"excess risk at m={m}, n={n}",
            "equals",
            predicted,
            *mean_and_error(study.risk[:, 1, 1]),
            0.05 * predicted,
            note="Not in the paper.",
        )
    bound = float(np.max(problem.signal))
    brackets = theory.factor_log_bracketing(problem.dim, problem.rank, bound, study.m[-1])
    yield from _distances("factor", study, brackets)
    yield _kappa("lemma-4.2", study, theory.factor_kappa_bound(problem.signal, constant=1))


def mixture(effort: float) -> Iterator[Claim]:
    problem = MixtureProblem(dim=10, components=4, separation=4.0, test_rows=8000)
    sizes = (125, 500, 2000, 8000), (4, 8, 16, 32, 400)
    study = run_study(problem, _distance_and_kappa, *sizes, seed_count(400, effort))
    note = f"At separation {problem.separation:g}: at the paper's the m term is not measurable."
    yield from _rates("theorem-5.3", study, -0.5, note)
    unit = math.sqrt(problem.dim * math.log(problem.components))
    far = problem.replace(separation=100.1 * unit)
    centres, far_centres = (p.truth(jax.random.key(0)).model.means for p in (problem, far))
    bound = float(jnp.linalg.norm(centres, axis=1).max()) / unit
    brackets = theory.mixture_log_bracketing(problem.dim, problem.components, bound, study.m[-1])
    yield from _distances("mixture", study, brackets)
    study = run_study(far, _distance_and_kappa, *sizes, seed_count(60, effort))
    yield _kappa("lemma-5.2", study, theory.mixture_kappa_bound(far_centres, constant=1))


def contrastive(effort: float) -> Iterator[Claim]:
    problem = ContrastiveProblem(dim=6, penalty=1e-6)
    sizes = (4000, 16_000, 64_000), (20, 40, 80, 160, 8000)
    study = run_study(problem, _contrastive_distance_and_kappa, *sizes, seed_count(120, effort))
    yield from _rates("theorem-6.2", study, -0.5)
    yield from _distances("contrastive", study)
    x = jax.random.normal(jax.random.key(1), (_DRAWS, problem.dim))
    features = problem.model.transform(problem.truth(jax.random.key(0)).model, x)
    yield _kappa("lemma-6.1", study, theory.contrastive_kappa_bound(features, constant=1))


def advantage(effort: float) -> Iterator[Claim]:
    dims, seeds = np.array([10, 40, 160]), seed_count(400, effort)
    grid = {"m": 100_000, "n": 50, "dim": dims.tolist()}
    pretrained, supervised = (
        sweep_risks(FactorProblem(rank=2), name, seeds, "dim", **grid)
        for name in ("pretrained", "supervised")
    )
    curve = Curve(dims, pretrained, "d", "pretrained risk")
    yield rate("pretrained-risk-free-of-d", curve, "equals", 0.0, "m=100,000 and n=50.")
    ratios = supervised / pretrained.mean(axis=0)
    note = f"At d={dims[-1]} the ratio to a tuned supervised learner is {ratios[:, -1].mean():.1f}."
    curve = Curve(dims, ratios, "d", "supervised over pretrained risk")
    yield rate("advantage-grows-with-d", curve, "above", 0.0, note)


def negative(effort: float) -> Iterator[Claim]:
    problem = LatentRegression(theory.Uninformative(2), jnp.eye(2, 20), jnp.ones(2))
    sizes = [10, 10_000]
    risks = sweep_risks(problem, "pretrained", seed_count(200, effort), "m", m=sizes, n=50)
    curve = Curve(np.array(sizes), risks, "m", "excess risk")
    yield rate("proposition-3.1", curve, "equals", 0.0, "More unlabeled rows change nothing.")

    keys = jax.random.split(jax.random.key(0), seed_count(20_000, effort))
    distances = jax.lax.map(
        lambda key: theory.two_phase_mle_counterexample(key, 1024, 1024), keys, batch_size=100
    )
    floor = (1 - 1 / math.e) / math.e / 2
    quantity = "probability that two-phase MLE is off by 1/8 in total variation, m=n=1024"
    yield Claim(
        "theorem-E.1", quantity, "at least", floor, *mean_and_error(np.asarray(distances) >= 1 / 8)
    )


EXPERIMENTS: dict[str, Callable[[float], Iterator[Claim]]] = {
    "factor": factor,
    "mixture": mixture,
    "contrastive": contrastive,
    "advantage": advantage,
    "negative": negative,
    "distill": distill,
}


def reproduce(
    experiments: Sequence[str] = tuple(EXPERIMENTS), *, effort: float = 1.0, progress: bool = True
) -> dict[str, list[Claim]]:
    """Run the named experiments, with `effort` times their usual seeds, and return their claims.

    >>> claims = jp.reproduce(["negative"], effort=0.02, progress=False)["negative"]
    >>> [claim.claim for claim in claims]
    ['proposition-3.1', 'theorem-E.1']
    """
    check_positive("effort", effort)
    for name in experiments:
        check_choice("An experiment", name, EXPERIMENTS)
    results = {}
    with progress_bar("Experiments", len(experiments), progress) as advance:
        for name in experiments:
            results[name] = list(EXPERIMENTS[name](effort))
            advance(1)
    return results
