"""One problem at several sizes. Weights of zero make the smaller ones, so it compiles once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import Array
from jaxpretrain.problems import Problem
from jaxpretrain.runtime.lanes import lanes_for, over_devices
from jaxpretrain.runtime.threads import one_blas_thread
from jaxpretrain.solvers import solve
from jaxpretrain.sweeps.reproduction.claims import Curve
from jaxpretrain.sweeps.trials import Purpose, draw, key_for

# From a key, the problem, fitted parameters and the truth, to a distance and a kappa.
Diagnostics = Callable[[Array, Any, Any, Any], tuple[Array, Array]]


class Study(NamedTuple):
    m: np.ndarray
    n: np.ndarray
    risk: np.ndarray  # (seeds, m, n)
    oracle_risk: np.ndarray  # (seeds, n)
    distance: np.ndarray  # (seeds, m)
    kappa: np.ndarray  # (seeds, m)
    failures: int

    def risk_in_m(self) -> Curve:
        """What pretraining adds to the oracle's risk, at the largest n."""
        return Curve(
            self.m, self.risk[..., -1] - self.oracle_risk[:, -1:], "m", "risk over the oracle's"
        )

    def risk_in_n(self) -> Curve:
        """At the largest m. The largest n is left out: there the m term is no longer small."""
        return Curve(self.n[:-1], self.risk[:, -1, :-1], "n", "excess risk")


def run_study(
    problem: Problem, diagnostics: Diagnostics, m: tuple[int, ...], n: tuple[int, ...], seeds: int
) -> Study:
    lanes = np.arange(lanes_for(seeds), dtype=np.uint32)
    with one_blas_thread():
        *values, failed = (
            np.asarray(part, float)[:seeds] for part in _run(problem, lanes, diagnostics, m, n)
        )
    risk, oracle_risk, distance, kappa = values
    return Study(np.array(m), np.array(n), risk, oracle_risk, distance, kappa, int(failed.sum()))


@jax.jit(static_argnums=(2, 3, 4))
@precise
def _run(
    problem: Problem, seeds: Array, diagnostics: Diagnostics, m: tuple[int, ...], n: tuple[int, ...]
) -> Any:
    def one_seed(problem: Problem, seed: Array) -> tuple[Array, ...]:
        truth, unlabeled, x, y = draw(problem, m[-1], n[-1], seed)
        learner = problem.pretrained(n[-1])
        fit_key, test_key = key_for(seed, Purpose.FIT), key_for(seed, Purpose.TEST)

        def pretrain(rows: Array) -> Any:
            return solve(
                fit_key, learner.model, unlabeled, learner.solver, weight=jnp.arange(m[-1]) < rows
            )

        def risks(solution: Any) -> Array:
            def at(rows: Array) -> Array:
                fit = learner.fit_head(fit_key, solution, x, y, weight=jnp.arange(n[-1]) < rows)
                return problem.excess_risk(test_key, truth, fit)

            return jax.vmap(at)(jnp.array(n))

        fits = jax.lax.map(pretrain, jnp.array(m))
        distance, kappa = jax.lax.map(
            lambda p: diagnostics(test_key, problem, p, truth), fits.params
        )
        # The oracle is appended as a pretraining at the true parameters, to share their program.
        oracle = jax.tree.map(lambda leaf: leaf[-1], fits).replace(params=truth.model)
        risk = jax.lax.map(
            risks, jax.tree.map(lambda a, b: jnp.concatenate([a, b[None]]), fits, oracle)
        )
        return risk[:-1], risk[-1], distance, kappa, jnp.sum(~fits.converged)

    return over_devices(lambda problem, seeds: jax.lax.map(lambda s: one_seed(problem, s), seeds))(
        problem, seeds
    )
