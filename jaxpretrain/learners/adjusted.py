"""Learners that see their data through a setting, which `tune` can then move."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxpretrain.core.checks import as_array, as_floats, as_matrix, check_positive, concrete
from jaxpretrain.core.struct import Struct
from jaxpretrain.core.types import (
    Key,
    Labels,
    OtherRows,
    OtherWeights,
    Predictions,
    Rows,
    Unlabeled,
    Weights,
)
from jaxpretrain.learners.base import check_learner, takes


class Reweighted(Struct):
    """`learner`, with each unlabeled row weighted by its source.

    Attributes:
        sources: each unlabeled row's source, numbered from 0.
        weights: each source's. By default all are 1.

    >>> x = jnp.array([[9.0, 0.0], [0.0, 2.0], [0.0, -2.0]])
    >>> learner = jp.Reweighted(jp.TwoPhase(jp.Factor(1), jp.Linear()), [0, 1, 1], [0.0, 1.0])
    >>> round(learner.fit(key, x, x, x[:, 1]).pretraining.params.loadings[1].item() ** 2, 3)
    3.0
    """

    learner: Any
    sources: Int[ArrayLike, " m"]
    weights: Float[ArrayLike, " sources"] | None = None

    def check_settings(self) -> None:
        check_learner(self.learner)
        if not takes(self.learner, "unlabeled_weight"):
            raise TypeError(f"{type(self.learner).__name__}.fit takes no unlabeled_weight.")
        sources, weights = self.sources, self.weights
        sources = np.asarray(sources) if concrete(sources) else jnp.asarray(sources)
        if sources.ndim != 1 or sources.dtype.kind not in "iu":
            raise ValueError("sources must hold a whole number for each unlabeled row.")
        if weights is None and not concrete(sources):
            raise ValueError("With traced sources, pass weights: one for each source.")
        weights = as_floats("weights", np.ones(sources.max() + 1) if weights is None else weights)
        check_positive("weights", weights, or_zero=True)
        if weights.ndim != 1 or (
            concrete(sources) and not 0 <= sources.min() <= sources.max() < len(weights)
        ):
            raise ValueError(
                "sources must count from 0, and weights must hold one number for each."
            )
        vars(self).update(sources=sources, weights=weights)

    def fit(
        self, key: Key, x_unlabeled: Unlabeled, x: Rows, y: Labels, *, weight: Weights | None = None
    ) -> Any:
        """Return the fit of `learner`."""
        row_weights = jnp.asarray(self.weights).at[self.sources].get(mode="fill")
        given = {} if weight is None else {"weight": weight}
        return self.learner.fit(key, x_unlabeled, x, y, unlabeled_weight=row_weights, **given)


class ScaledFit(Struct):
    """A fit to scaled columns, which takes rows as they come."""

    fit: Any
    scales: Float[Array, " d"]

    @property
    def status(self) -> Int[Array, ""]:
        return self.fit.status

    @property
    def affine(self) -> bool:
        return getattr(self.fit, "affine", False)

    def predict(self, x: Rows) -> Predictions:
        return self.fit.predict(_scaled("x", x, self.scales))

    def predict_proba(self, x: Rows) -> Float[Array, "n classes"]:
        return self.fit.predict_proba(_scaled("x", x, self.scales))


class Scaled(Struct):
    """`learner`, with each column of every row multiplied by its entry of `scales`.

    >>> x = jax.random.normal(key, (20, 2))
    >>> learner = jp.Scaled(jp.TwoPhase(jp.Raw(), jp.Linear()), jnp.array([1.0, 0.5]))
    >>> round(learner.fit(key, x, x, x.sum(axis=1)).fit.downstream.params.coef[1].item(), 3)
    2.0
    """

    learner: Any
    scales: Float[ArrayLike, " d"]

    def check_settings(self) -> None:
        check_learner(self.learner)
        vars(self).update(scales=as_array("scales", self.scales))

    def fit(
        self,
        key: Key,
        x_unlabeled: OtherRows,
        x: Rows,
        y: Labels,
        *,
        unlabeled_weight: OtherWeights | None = None,
        weight: Weights | None = None,
    ) -> ScaledFit:
        """Return the fit of `learner`, as `.fit` of one that scales new rows too."""
        scales = jnp.asarray(self.scales)
        rows = _scaled("x_unlabeled", x_unlabeled, scales), _scaled("x", x, scales)
        weights = {"unlabeled_weight": unlabeled_weight, "weight": weight}
        given = {name: value for name, value in weights.items() if value is not None}
        return ScaledFit(self.learner.fit(key, *rows, y, **given), scales)


def _scaled(name: str, rows: Rows, scales: Float[Array, " d"]) -> Float[Array, "n d"]:
    rows = as_matrix(name, rows)
    if scales.shape != rows.shape[1:]:
        raise ValueError(
            f"scales has shape {scales.shape}, and {name} has {rows.shape[1]} columns."
        )
    return rows * scales
