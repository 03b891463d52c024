"""A blend of tuned ridge fits to named blocks of features: the head that goes with `Ensemble`."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpretrain.core.checks import check_count
from jaxpretrain.core.data import Batch
from jaxpretrain.core.floats import divide, epsilon, precise
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import Array, static
from jaxpretrain.core.target import Solver
from jaxpretrain.core.types import Blocks
from jaxpretrain.heads.base import Head, as_classes, as_targets, one_hot, testable_weight
from jaxpretrain.heads.linear import LinearParams
from jaxpretrain.heads.logistic import cross_validated_path
from jaxpretrain.heads.spectrum import Spectrum
from jaxpretrain.models.ensemble import Ensemble
from jaxpretrain.solvers import Exact

Mix = tuple[float, dict[str, float]]

# Each candidate's prior odds, and the weights that it gives the blocks of these names.
CANDIDATES: dict[str, Mix] = {
    "linear": (2, {"raw": 1}),
    "kernel": (1, {"kernel": 1, "raw": 0.3}),
    "factors": (2, {"factors": 1, "raw": 0.1}),
    "clusters": (1, {"clusters": 1, "raw": 0.01}),
    "clusters and kernel": (1, {"clusters": 1, "kernel": 1}),
    "kernel and clusters": (1, {"clusters": 0.2, "kernel": 1}),
}
_REGRESSION_RIDGES = np.geomspace(5e-9, 5, 28)
_CLASS_RIDGES = np.geomspace(1e-5, 0.3, 9)
_SHARPNESS = (2.0, 4.0, 7.0, 12.0, 20.0)
# Leave-one-out errors on few labels are noisy, so they count for half a likelihood.
_TRUST = 0.5
_BLIND_ODDS = 30
_MOST_LABEL_CELLS = 2**22


class Candidates(NamedTuple):
    """Linear fits on the same features, stacked, with the log of each one's weight."""

    coef: Array
    intercept: Array
    log_weight: Array

    def average(self) -> "Candidates":
        """One candidate: their weighted mean, with their mean weight."""
        shares = jax.nn.softmax(self.log_weight)
        weight = jax.nn.logsumexp(self.log_weight, b=1 / len(shares))
        return Candidates(jnp.tensordot(shares, self.coef, 1), shares @ self.intercept, weight)


class Blend(Head):
    """A weighted mean of ridge fits to mixes of the blocks of features that a model names.

    Each mix and penalty is weighed by how well it predicts the labels left out one at a time, in
    closed form. On 20 labels the single best is mostly luck, and the mean is safer. For classes the
    fits are to one-hot labels, scaled into logits, with logistic regression on the raw columns
    beside them. It has no derivative.

    Attributes:
        classes: how many there are, or None for regression on one target or several.
        only: the names of the candidates to use. By default all that the blocks allow; a block
            that no candidate names becomes one of its own.
        blocks: set by `TwoPhase`. Features with none are taken to be `Ensemble`'s.

    >>> z = jax.random.normal(key, (20, 3))
    >>> head = jp.Blend(blocks=(("raw", 2), ("extra", 1)))
    >>> head.names, bool(jp.solve(key, head, (z, z[:, 2])).loss < 1e-3)
    (['linear', 'extra'], True)
    """

    classes: int | None = static(default=None)
    only: tuple[str, ...] | None = static(default=None)
    blocks: Blocks | None = static(default=None)

    compiles_lightly = True
    differentiable = False

    def check_settings(self) -> None:
        if self.classes is not None:
            check_count("classes", self.classes, least=2)

    @property
    def names(self) -> list[str]:
        """Of the entries of `candidates`."""
        wanted = self.only is None or "logistic" in self.only
        logistic = self.classes and wanted and "raw" in self._block_names
        return [*self._mixes] + (["logistic"] if logistic else [])

    @property
    def _block_names(self) -> list[str]:
        return [name for name, _ in self.blocks or Ensemble.layout(1)]

    @property
    def _mixes(self) -> dict[str, Mix]:
        present = self._block_names
        mixes = {name: mix for name, mix in CANDIDATES.items() if mix[1].keys() <= set(present)}
        used = {block for _, weights in mixes.values() for block in weights}
        mixes |= {block: (1, {block: 1}) for block in present if block not in used}
        if not (chosen := {n: mix for n, mix in mixes.items() if n in (self.only or mixes)}):
            raise ValueError(f"only must name one of {', '.join(mixes)}, not {self.only}.")
        return chosen

    def with_blocks(self, blocks: Blocks | None) -> Self:
        return self if blocks is None else self.replace(blocks=blocks)

    def _columns(self, width: int) -> np.ndarray:
        """The name of each column's block."""
        learned = sum(size for _, size in Ensemble.layout(0))
        names, widths = zip(*self.blocks or Ensemble.layout(max(width - learned, 1)), strict=True)
        if sum(widths) != width:
            raise ValueError(
                "Blend takes the features of Ensemble, or of a model whose blocks(params) names "
                f"all {width} of its own. For others use TunedRidge or Logistic."
            )
        return np.repeat(names, widths)

    def default_solver(self) -> Solver:
        return Exact()

    def prepare_labels(self, y: Array) -> Array:
        return as_classes(y, self.classes) if self.classes else as_targets(y)

    def predict(self, params: LinearParams, z: Array) -> Array:
        """Class numbers (n,), or values (n,) or (n, targets)."""
        return jnp.argmax(params(z), axis=1) if self.classes else params(z)

    def predict_proba(self, params: LinearParams, z: Array) -> Array:
        """(n, classes)."""
        if not self.classes:
            raise ValueError("predict_proba needs Blend(classes=...).")
        return jax.nn.softmax(params(z))

    def loss(self, params: LinearParams, data: Batch) -> Array:
        z, y = data.rows
        if self.classes:
            return -jnp.sum(data.average(one_hot(y, self.classes) * jax.nn.log_softmax(params(z))))
        return jnp.sum(data.average((params(z) - y) ** 2))

    def exact(self, key: Array, data: Batch) -> Solution:
        coef, intercept, _ = self.candidates(data).average()
        if not self.classes and data.rows[1].ndim == 1:
            coef, intercept = coef[:, 0], intercept[0]
        params = LinearParams(coef, intercept)
        return Solution.judge(params, self.loss(params, data))

    @precise
    def candidates(self, data: Batch) -> Candidates:
        """One fit for each of `names`, already averaged over its penalties."""
        z, y = data.rows
        columns = self._columns(z.shape[1])
        if len(y) > (most := _MOST_LABEL_CELLS // max(32, self.classes or y[0].size)):
            raise ValueError(
                f"Blend takes at most {most:,} labels here. With so many, pretraining gains "
                "little: use a supervised learner, or keep a sample of the labels."
            )
        odds, mixes = zip(*self._mixes.values(), strict=True)
        scales = np.sqrt([[mix.get(b, 0) / sum(mix.values()) for b in columns] for mix in mixes])
        labels = one_hot(y, self.classes) if self.classes else y.reshape(len(y), -1)
        fits = lax.map(
            lambda scale: self._ridge(z, labels, data.weight, scale), jnp.asarray(scales, z.dtype)
        )
        fits = fits._replace(log_weight=fits.log_weight + np.log(odds).astype(z.dtype))
        if not self.classes:
            return fits
        # With one label a class nothing can be cross-validated, and only the clusters can carry
        # a label far from its row.
        blind = ~jnp.any(testable_weight(labels, data.weight))
        favour = jnp.asarray(
            np.log(_BLIND_ODDS) * np.array(["clusters" in mix for mix in mixes]), z.dtype
        )
        fits = fits._replace(log_weight=fits.log_weight + blind * favour)
        if "logistic" not in self.names:
            return fits
        raw = np.flatnonzero(columns == "raw")
        path = cross_validated_path(Batch((z[:, raw], y), data.weight), self.classes)
        coef, intercept, log_weight = Candidates(*path).average()
        logistic = jnp.zeros_like(fits.coef[0]).at[raw].set(coef), intercept, log_weight
        return Candidates(
            *(jnp.concatenate([a, b[None]]) for a, b in zip(fits, logistic, strict=True))
        )

    def _ridge(self, z: Array, labels: Array, weight: Array, scale: Array) -> Candidates:
        data = Batch((z * scale, labels), weight)
        spectrum = Spectrum.of(data, intercept=True, by_gram=True)
        ridges = jnp.asarray(_CLASS_RIDGES if self.classes else _REGRESSION_RIDGES, z.dtype)
        ridges = jnp.maximum(ridges, 10 * epsilon(z.dtype))
        errors = jax.vmap(spectrum.left_out_errors)(ridges)
        if self.classes:
            left_out = labels - divide(errors, jnp.sqrt(weight / data.count)[:, None])
            sharpness = jnp.array(_SHARPNESS, z.dtype)
            logits = sharpness[:, None, None, None] * left_out.mT
            log_weight = jnp.sum(labels.T * jax.nn.log_softmax(logits, axis=2), axis=2)
            log_weight @= testable_weight(labels, weight)
        else:
            variance = jnp.sum(spectrum.labels**2, axis=0)
            unexplained = divide(jnp.sum(errors**2, axis=1), variance) + epsilon(z.dtype) ** 2
            sharpness = jnp.ones(1, z.dtype)
            log_weight = -_TRUST * data.count / 2 * jnp.mean(jnp.log(unexplained), axis=1)[None]
        # The mean of the fits is one filter on the spectrum, so only one set of weights is formed.
        shares = sharpness @ jax.nn.softmax(log_weight, axis=(0, 1))
        coef = spectrum.filtered(shares @ jax.vmap(spectrum.gain)(ridges))
        intercept = jnp.sum(shares) * spectrum.label_mean - spectrum.feature_mean @ coef
        return Candidates(
            scale[:, None] * coef, intercept, jax.nn.logsumexp(log_weight, b=1 / log_weight.size)
        )
