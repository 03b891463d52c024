"""Maximum likelihood with one noise variance a column, by Fisher scoring.

For fixed noise the best loadings come from the top singular vectors of the covariance's root,
scaled by the noise. That leaves a function of the d noise variances alone. Scoring minimises it
in tens of steps and lands on a floor exactly, where EM needs thousands and only creeps towards it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxpretrain.core.floats import divide, epsilon, select, take_best
from jaxpretrain.core.struct import Array, Scalar
from jaxpretrain.models.floors import column_scales
from jaxpretrain.numerics import lapack
from jaxpretrain.numerics.linalg import fix_signs, fixed_block, top_singular

_LONGEST_LOG_STEP = 3.0
_EM_STEPS = 200
_EM_LEAST_GAIN = 1e-3


class Profile(NamedTuple):
    """The loss, up to a constant, at `log_noise` and the best loadings for it."""

    log_noise: Array
    loss: Array
    gradient: Array
    values: Array
    vectors: Array

    def loadings(self) -> Array:
        strength = jnp.sqrt(jnp.maximum(self.values**2 - 1, 0))
        return jnp.exp(self.log_noise / 2)[:, None] * fix_signs(self.vectors) * strength


class Search(NamedTuple):
    best: Profile
    step: Array
    remaining: Array  # the root of twice the gain that a full step promises
    length: Array
    evaluations: Array
    by_em: Array


def profile(root: Array, log_noise: Array, rank: int, start: Array | None = None) -> Profile:
    scaled = root * jnp.exp(-log_noise / 2)
    values, vectors = top_singular(scaled, rank, start)
    used = vectors * (values > 1)
    unexplained = jnp.sum((scaled - (scaled @ used) @ used.T) ** 2, axis=0)
    explained = jnp.where(values > 1, 2 * jnp.log(values) + 1, 0)
    loss = (jnp.sum(log_noise + unexplained) + jnp.sum(explained)) / 2
    gradient = (1 - jnp.sum(used**2, axis=1) - unexplained) / 2
    return Profile(log_noise, loss, gradient, values, vectors)


def best_of_starts(
    root: Array, noise: Array | None, floors: Array, rank: int, tol: Scalar, max_steps: Scalar
) -> Search:
    """Descend from the variances `noise` (d,), or if that is None from several starts."""
    starts = _starts(root, rank) if noise is None else jnp.log(noise)[None]
    searches = lax.map(
        lambda start: _descend(root, start, jnp.log(floors), rank, tol, max_steps), starts
    )
    # The first of equally good fits wins, so that rounding cannot choose between them.
    return take_best(searches.best.loss + tol**2 * jnp.arange(len(starts)), searches)


def _starts(root: Array, rank: int) -> Array:
    """Logs of the noise variances to start from, (3, d). Each finds maxima that the others miss.

    They are half of each column's variance, the part of it that the other columns cannot predict,
    and unit noise, from which scikit-learn starts.
    """
    variance = column_scales(jnp.sum(root**2, axis=0))
    scaled, width = root / jnp.sqrt(variance), len(variance)
    if len(root) < width:
        unique = 1 - jnp.sum(profile(scaled, 0 * variance, rank).loadings() ** 2, axis=1)
    else:
        jitter = 10 * width * epsilon(root.dtype) * jnp.eye(width, dtype=root.dtype)
        unique = 1 / jnp.abs(jnp.diag(lapack.inverse(scaled.T @ scaled + jitter)))
    fractions = jnp.stack(
        [jnp.full_like(unique, 0.5), unique * (1 - rank / width / 2), 1 / variance]
    )
    return jnp.log(jnp.maximum(fractions, epsilon(root.dtype) ** 2) * variance)


def _scoring_step(point: Profile, log_floor: Array) -> tuple[Array, Array]:
    """The step in log noise, and how much gain it promises."""
    vectors = point.vectors * (point.values > 1)
    leverage = jnp.sum(vectors**2, axis=1)
    diagonal = (1 - leverage) ** 2 + 16 * epsilon(leverage.dtype)
    room = -jnp.expm1(log_floor - point.log_noise)
    # A variance that would cross its floor by its own gradient alone goes there, outside the solve.
    pinned = 2 * point.gradient > diagonal * room
    free = ~pinned

    def information(change: Array) -> Array:
        # Twice the Fisher information, (I - V V') squared elementwise, without forming it.
        change = free * change
        coupled = jnp.sum((vectors @ ((vectors.T * change) @ vectors)) * vectors, axis=1)
        return free * (1.001 * diagonal * change + coupled - leverage**2 * change)

    relative, _ = jax.scipy.sparse.linalg.cg(
        information, -2 * free * point.gradient, M=lambda v: v / diagonal, tol=1e-3, maxiter=30
    )
    relative = jnp.where(pinned, -room, relative)
    remaining = jnp.sqrt(jnp.abs(point.gradient @ relative))
    return relative, remaining


def _descend(
    root: Array, log_noise: Array, log_floor: Array, rank: int, tol: Scalar, max_steps: Scalar
) -> Search:
    """Descend from `log_noise` (d,), given a root (k, d) of the covariance.

    The likelihood has many maxima, and scoring's long steps can leap from a good basin into a poor
    one. EM's short steps come first, for as long as they pay. One loop takes both kinds, so that
    `profile` is compiled once.
    """

    def advance(search: Search) -> Search:
        old = search.best
        factor = jnp.where(
            search.by_em,
            jnp.maximum(1 - 2 * old.gradient, epsilon(root.dtype)),
            jnp.maximum(1 + search.length * search.step, jnp.exp(-_LONGEST_LOG_STEP)),
        )
        log_noise = jnp.maximum(old.log_noise + jnp.log(factor), log_floor)
        new = profile(root, log_noise, rank, old.vectors)
        moved = log_noise - old.log_noise
        before, after = old.gradient @ moved, new.gradient @ moved
        # Near the optimum the losses differ by rounding alone, and the gradients must decide.
        rounding = 4 * epsilon(root.dtype) * (jnp.sum(jnp.abs(log_noise) + 1) + new.values[0])
        tied = jnp.abs(new.loss - old.loss) <= rounding
        better = search.by_em | jnp.where(tied, before + after <= 0, new.loss < old.loss)
        secant = jnp.where(after > before, divide(before, before - after), 2)
        length = search.length * jnp.clip(secant, 0.25, jnp.where(better, 2, 0.5))
        length = jnp.where(search.by_em, 1, jnp.minimum(length, 4))
        best = select(better, new, old)
        evaluations = search.evaluations + 1
        by_em = search.by_em & (old.loss - new.loss > _EM_LEAST_GAIN)
        by_em &= evaluations < jnp.minimum(_EM_STEPS, max_steps)
        step, remaining = lax.cond(
            by_em, lambda: (search.step, search.remaining), lambda: _scoring_step(best, log_floor)
        )
        return Search(best, step, remaining, length, evaluations, by_em)

    # With no gradient, the first step only evaluates the start.
    still, endless = jnp.zeros_like(log_noise), jnp.array(jnp.inf, root.dtype)
    vectors = fixed_block(len(still), rank, root.dtype)
    start = Profile(log_noise, endless, still, jnp.zeros(rank, root.dtype), vectors)
    return lax.while_loop(
        lambda search: (
            (search.remaining > tol) & (search.evaluations < max_steps) & (search.length > 1e-6)
        ),
        advance,
        Search(start, still, endless, jnp.ones((), root.dtype), jnp.array(-1), jnp.array(True)),
    )
