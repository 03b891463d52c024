"""Jennrich's gradient projection, for any criterion of a rotation that JAX can differentiate.

The rotated loadings are B T^-T and the factors' correlations T' T. An orthogonal rotation keeps T
orthogonal, and an oblique one keeps its columns of length 1.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxpretrain.core.floats import epsilon, select, take_best
from jaxpretrain.core.types import Value
from jaxpretrain.models.factor.criteria import Criterion, Loadings
from jaxpretrain.numerics import lapack

Turn = Float[Array, "r r"]

_MAX_STEPS = 10_000


class Point(NamedTuple):
    turn: Turn
    value: Value
    gradient: Turn  # along the allowed turns


class Rotations(NamedTuple):
    """The rotations of one kind, and the criterion that ranks them."""

    criterion: Criterion
    oblique: bool

    def matrix(self, turn: Turn) -> Turn:
        return lapack.inverse(turn).T if self.oblique else turn

    def _at(self, loadings: Loadings, turn: Turn) -> Point:
        value, gradient = jax.value_and_grad(lambda t: self.criterion(loadings @ self.matrix(t)))(
            turn
        )
        if self.oblique:
            return Point(turn, value, gradient - turn * jnp.sum(turn * gradient, axis=0))
        return Point(turn, value, (gradient - turn @ gradient.T @ turn) / 2)

    def _nearest(self, turn: Turn) -> Turn:
        if self.oblique:
            return turn / jnp.linalg.norm(turn, axis=0)
        left, _, right = lapack.svd(turn)
        return left @ right

    def descend(self, loadings: Loadings, start: Turn) -> Point:
        """Step against the gradient and project back, halving the step until it gains enough."""
        eps, first = epsilon(start.dtype), self._at(loadings, start)
        scale = jnp.abs(first.value) + jnp.linalg.norm(first.gradient)

        def unfinished(state: tuple[Point, Value, Int[Array, ""]]) -> Array:
            gradient_norm = jnp.linalg.norm(state[0].gradient)
            moving = (gradient_norm > eps**0.75 * scale) & (state[1] * gradient_norm > eps)
            return moving & (state[2] < _MAX_STEPS)

        def advance(state: tuple[Point, Value, Array]) -> tuple[Point, Value, Array]:
            old, length, steps = state
            new = self._at(loadings, self._nearest(old.turn - length * old.gradient))
            gained = old.value - new.value > length * jnp.sum(old.gradient**2) / 4
            # Near the optimum the values differ by rounding alone, and the gradients must decide.
            tied = jnp.abs(old.value - new.value) < 16 * eps * scale
            better = jnp.where(tied, jnp.sum(old.gradient * new.gradient) > 0, gained)
            best = select(better, new, old)
            return best, length * jnp.where(better, 1.5, 0.5).astype(length.dtype), steps + 1

        return lax.while_loop(unfinished, advance, (first, 1 / scale, jnp.array(0)))[0]

    def search(self, loadings: Loadings, first: Turn, starts: int) -> Turn:
        """The best turn from `first` and from others at random, which are the same every time."""
        draws = np.random.default_rng(0).normal(size=(starts - 1, *first.shape))
        turns = jnp.concatenate([first[None], np.linalg.qr(draws)[0].astype(first.dtype)])
        ends = jax.vmap(self.descend, (None, 0))(loadings, turns)
        # The first of equally good turns wins, so that rounding cannot choose between them.
        margin = epsilon(first.dtype) ** 0.6 * jnp.abs(ends.value)
        return take_best(ends.value + margin * (jnp.arange(starts) > 0), ends.turn)

    def settled(self, loadings: Loadings, turn: Turn) -> Turn:
        """`turn`, a stationary point, with its derivative in `loadings` by implicit functions."""
        rank, turn = len(turn), lax.stop_gradient(turn)
        identity = jnp.eye(rank, dtype=turn.dtype)
        free = np.nonzero(~np.eye(rank, dtype=bool)) if self.oblique else np.triu_indices(rank, 1)

        def nearby(angles: Float[Array, " free"]) -> Turn:
            change = jnp.zeros_like(turn).at[free].set(angles)
            if self.oblique:
                return self._nearest(turn @ (identity + change))
            skew = change - change.T
            return turn @ (identity + skew + skew @ skew / 2)

        def solve(system: Criterion, right: Array) -> Array:
            return lapack.inverse(jax.jacfwd(system)(0 * right)) @ right

        gradient = jax.grad(lambda angles: self.criterion(loadings @ self.matrix(nearby(angles))))
        still = jnp.zeros(len(free[0]), turn.dtype)
        return nearby(lax.custom_root(gradient, still, lambda _, angles: angles, solve))
