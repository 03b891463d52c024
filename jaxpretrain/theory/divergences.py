"""Distances between two sets of one model's parameters."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxpretrain.core.checks import check_count
from jaxpretrain.core.floats import divide, precise
from jaxpretrain.core.struct import Array, PyTree
from jaxpretrain.core.types import Key
from jaxpretrain.models import Model
from jaxpretrain.numerics import lapack

Sampler = Callable[[Array, PyTree, int], PyTree]


class Measured(NamedTuple):
    """A value and its Monte Carlo standard error, which is zero for a closed form.

    >>> float(Measured.mean_of(jnp.array([1.0, 3.0])).value)
    2.0
    """

    value: Array
    standard_error: Array

    @classmethod
    def mean_of(cls, draws: Array) -> Self:
        return cls(jnp.mean(draws), jnp.std(draws, ddof=1) / len(draws) ** 0.5)

    def root(self) -> "Measured":
        value = jnp.sqrt(self.value)
        return Measured(value, divide(self.standard_error, 2 * value))

    def over(self, other: "Measured") -> "Measured":
        """The ratio, taking the two errors to be independent."""
        ratio = self.value / other.value
        return Measured(
            ratio, jnp.hypot(self.standard_error, ratio * other.standard_error) / other.value
        )


def log_ratios(
    key: Key,
    log_probs: Callable[[PyTree, PyTree], Array],
    sample: Sampler,
    params: tuple[PyTree, PyTree],
    draws: int,
) -> Array:
    """log p / q at draws from p and from q: (2, draws / 2).

    Under that even mixture both distances are means of bounded terms, however far apart p and q
    are.
    """
    check_count("draws", draws, least=4)

    def at_draws_from(key: Key, source: PyTree) -> Array:
        rows = sample(key, source, draws // 2)
        return log_probs(params[0], rows) - log_probs(params[1], rows)

    both = jax.tree.map(lambda *leaves: jnp.stack(leaves), *params)
    return jax.vmap(at_draws_from)(jax.random.split(key), both)


def variation_of(ratios: Array) -> Measured:
    return Measured.mean_of(jnp.mean(jnp.abs(jnp.tanh(ratios / 2)), axis=0))


def shift_variation(distance: Array) -> Array:
    """The total variation between two Gaussians that lie `distance` standard deviations apart."""
    return jax.scipy.special.erf(distance / 8**0.5)


def _ratios(
    key: Key, model: Model, params: tuple[PyTree, PyTree], draws: int, sample: Sampler | None
) -> Array:
    sample = sample or (lambda key, source, count: model.sample(key, source, count)[0])
    return log_ratios(key, model.log_probs, sample, params, draws)


@precise
def total_variation(
    key: Key,
    model: Model,
    params: PyTree,
    other: PyTree,
    *,
    draws: int = 20_000,
    sample: Sampler | None = None,
) -> Measured:
    """Return TV = integral |p - q| / 2: exact for Gaussians of one covariance, else Monte Carlo.

    Args:
        sample: `(key, params, count) -> rows`, in place of `model.sample`. A contrastive model
            needs it, since it does not model x.

    >>> model, truth = jp.Factor(1), jp.FactorParams(jnp.ones((3, 1)))
    >>> other = jp.FactorParams(1.5 * truth.loadings)
    >>> round(float(total_variation(key, model, other, truth).value), 1)
    0.2
    """
    measured = variation_of(_ratios(key, model, (params, other), draws, sample))
    first, second = model.gaussian(params), model.gaussian(other)
    if first is None or second is None:
        return measured
    gap = first[0] - second[0]
    exact = shift_variation(jnp.sqrt(gap @ lapack.inverse(first[1]) @ gap))
    same = jnp.all(first[1] == second[1])
    return Measured(
        jnp.where(same, exact, measured.value), jnp.where(same, 0, measured.standard_error)
    )


@precise
def hellinger(
    key: Key,
    model: Model,
    params: PyTree,
    other: PyTree,
    *,
    draws: int = 20_000,
    sample: Sampler | None = None,
) -> Measured:
    """Return H, with H^2 = 1 - integral sqrt(p q): in closed form for Gaussians, else Monte Carlo.

    Then H^2 <= TV <= sqrt(2) H. `sample` is as for `total_variation`.

    >>> model, truth = jp.Factor(1), jp.FactorParams(jnp.ones((3, 1)))
    >>> other = jp.FactorParams(1.5 * truth.loadings)
    >>> round(float(hellinger(key, model, other, truth).value), 3)
    0.163
    """
    first, second = model.gaussian(params), model.gaussian(other)
    if first is None or second is None:
        half = jnp.tanh(_ratios(key, model, (params, other), draws, sample) / 4) ** 2
        # 1 - sech(ratio / 2), in a form that keeps its digits near zero.
        return Measured.mean_of(jnp.mean(2 * half / (1 + half), axis=0)).root()
    whiten = lapack.inverse(lapack.cholesky((first[1] + second[1]) / 2))
    spread = lapack.eigh(whiten @ ((first[1] - second[1]) / 2) @ whiten.T)[0]
    gap = whiten @ (first[0] - second[0])
    value = jnp.sqrt(-jnp.expm1(jnp.sum(jnp.log1p(-jnp.minimum(spread**2, 1))) / 4 - gap @ gap / 8))
    return Measured(value, jnp.zeros_like(value))
