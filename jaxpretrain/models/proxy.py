"""Side information for phase 1: a cheap guess at each row's label, which new rows need not have."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxpretrain.core.checks import as_matrix
from jaxpretrain.core.data import Batch, Data, rows_at_once
from jaxpretrain.core.floats import precise
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import static
from jaxpretrain.core.types import Blocks, Features, Key, Row, Rows, Value
from jaxpretrain.models.base import Featurizer
from jaxpretrain.models.column_views import ColumnViews, ViewParams
from jaxpretrain.numerics import lapack
from jaxpretrain.numerics.marginals import shuffled

_LANDMARKS = 1024
# The other views only reweigh these, which thousands of guesses can do for themselves.
_READ = ("columns", "ranks", "clusters", "vectors", "neighbours")
_RIDGES = np.geomspace(1e-3, 1e4, 15)
_INVERSE_TEMPERATURES = np.geomspace(1, 32, 11)
_JITTER = 1e-3

Guess = Float[Array, " outputs"]
Guesses = Float[Array, "m outputs"]


class KernelRidge(NamedTuple):
    """k(z) whitening coef, where k is an RBF kernel with the landmarks (Nystrom's method).

    The squared length of k(z) whitening is the row's leverage.
    """

    scales: Row
    landmarks: Float[Array, "landmarks k"]
    whitening: Float[Array, "landmarks landmarks"]
    coef: Float[Array, "landmarks outputs"]
    inverse_temperature: Value  # of the softmax that makes probabilities of several outputs


class ProxyParams(NamedTuple):
    views: ViewParams
    mean: Guess
    ridge: KernelRidge | None  # None where the proxy is observed


class WithProxy(Featurizer):
    """`ColumnViews`, and one more block: the proxy, as kernel ridge predicts it from those views.

    A row that was pretrained on is [columns, 1, proxy], and any other is its columns alone, or
    those and zeros. The first kind gets its leave-one-out prediction. So no row's features know its
    own proxy, and the head trusts the block no further than it deserves on new rows.

    Attributes:
        columns: how many a row has without its proxy.
        block: the new block's name. `GaussianProcess` takes the first entries of "proxy classes"
            for guesses at its own classes.
        observed: the block is the proxy itself, for a job in which every row has one.
    """

    views: ColumnViews
    columns: int = static(default=0)
    block: str = static(default="proxy")
    observed: bool = static(default=False)

    compiles_lightly = True

    @property
    def most_rows(self) -> int:
        return self.views.most_rows

    @property
    def accepts_nan(self) -> bool:
        return True

    def prepare(self, data: Data) -> Batch:
        return self.views.prepare(data)

    def blocks(self, params: ProxyParams) -> Blocks:
        return *self.views.blocks(params.views), (self.block, params.mean.shape[-1])

    def encode(self, params: ProxyParams, x: Row) -> Float[Array, " k"]:
        return self.transform(params, x[None])[0]

    @precise
    def transform(self, params: ProxyParams, x: Rows) -> Features:
        x = as_matrix("x", x)
        (views, mean, ridge), side = params, x[:, self.columns :].astype(jnp.float32)
        z = self.views.transform(views, x[:, : self.columns])
        side = jnp.pad(side, ((0, 0), (0, 1 + len(mean) - side.shape[1])))
        known, own = side[:, :1], side[:, 1:] - mean
        if ridge is None:
            return jnp.concatenate([z, known * own], axis=1)
        basis = _rbf(z[:, self._read(views)] * ridge.scales, ridge.landmarks) @ ridge.whitening
        guess = _left_out(basis @ ridge.coef, own, known * jnp.sum(basis**2, axis=1, keepdims=True))
        if len(mean) > 1:
            guess = jax.nn.softmax(ridge.inverse_temperature * (mean + guess)) - mean
        return jnp.concatenate([z, guess], axis=1)

    def _read(self, views: ViewParams) -> np.ndarray:
        """The features from which the proxy is predicted."""
        names, widths = zip(*self.views.blocks(views), strict=True)
        return np.flatnonzero(np.repeat([name.split()[0] in _READ for name in names], widths))

    def exact(self, key: Key, data: Batch) -> Solution:
        x, known, proxy = jnp.split(data.rows, [self.columns, self.columns + 1], axis=1)
        views = self.views.exact(key, Batch(x, data.weight)).params
        # Every row counts once, whatever its weight, since `transform` must take it out again.
        used = ((known[:, 0] > 0) & (data.weight > 0)).astype(jnp.float32)
        guesses = Batch(proxy.astype(jnp.float32), used)
        ridge = None if self.observed else self._fit_ridge(key, views, x, guesses)
        return Solution.judge(ProxyParams(views, guesses.mean(), ridge))

    def _fit_ridge(self, key: Key, views: ViewParams, x: Features, guesses: Batch) -> KernelRidge:
        read, widths = self._read(views), [width for _, width in self.views.blocks(views)]
        sample = shuffled(key, guesses.weight)[:_LANDMARKS]
        z, used = self.views.transform(views, x[sample])[:, read], guesses.weight[sample]
        # Each block that varies gets an equal share of a total variance of 1/4.
        block = np.repeat(np.arange(len(widths)), widths)[read]
        totals = jax.ops.segment_sum(Batch(z, used).variance(), block, len(widths))
        varies = totals > 1e-6
        scales = jnp.where(varies, lax.rsqrt(4 * totals * jnp.sum(varies)), 0)[block]
        landmarks = z * scales
        gram = _rbf(landmarks, landmarks) * used * used[:, None]
        whitening = (
            used[:, None] * lapack.whitener(gram + _JITTER * jnp.eye(len(z), dtype=z.dtype)).T
        )

        def basis_of(row: Row) -> Row:
            own = self.views.encode(views, row)[None, read] * scales
            return _rbf(own, landmarks)[0] @ whitening

        basis = lax.map(basis_of, x, batch_size=min(len(x), rows_at_once(4096 + 10 * x.shape[1])))
        root, coef, inverse_temperature = _tuned_ridge(guesses.weight[:, None] * basis, guesses)
        return KernelRidge(scales, landmarks, whitening @ root, coef, inverse_temperature)


def _rbf(z: Features, landmarks: Float[Array, "landmarks k"]) -> Float[Array, "n landmarks"]:
    norms = jnp.sum(z**2, axis=1, keepdims=True) + jnp.sum(landmarks**2, axis=1)
    return jnp.exp(jnp.minimum(2 * z @ landmarks.T - norms, 0))


def _left_out(guess: Guesses, own: Guesses, leverage: Float[Array, "m 1"]) -> Guesses:
    return guess + leverage / jnp.maximum(1 - leverage, 1e-3) * (guess - own)


def _tuned_ridge(basis: Float[Array, "m landmarks"], guesses: Batch) -> tuple[Array, Array, Value]:
    """R with R R' = (basis' basis + ridge)^-1, the coefficients of basis R, and a softmax scale.

    The penalty and that scale are those that best predict each row without itself.
    """
    proxy, used, mean = guesses.rows, guesses.weight, guesses.mean()
    centred = used[:, None] * (proxy - mean)
    values, axes = lapack.eigh(basis.T @ basis)
    basis, values = basis @ axes, values.clip(0)
    products = basis.T @ centred

    def left_out(ridge: Value) -> Guesses:
        gain = 1 / (values + ridge)[:, None]
        return _left_out(basis @ (gain * products), centred, basis**2 @ gain)

    ridges = jnp.asarray(_RIDGES, basis.dtype)
    ridge = ridges[jnp.argmin(lax.map(lambda r: jnp.sum((left_out(r) - centred) ** 2), ridges))]
    scores, options = mean + left_out(ridge), jnp.asarray(_INVERSE_TEMPERATURES, basis.dtype)
    fits = lax.map(lambda b: jnp.sum(used @ (proxy * jax.nn.log_softmax(b * scores))), options)
    root = lax.rsqrt(values + ridge)
    return axes * root, root[:, None] * products, options[jnp.argmax(fits)]
