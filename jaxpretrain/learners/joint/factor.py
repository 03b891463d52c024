"""EM for a factor model with a response (Yu et al., 2006): y = beta' z + noise of its own."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxpretrain.core.data import Batch, Data, Moments
from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import Scalar
from jaxpretrain.core.target import Solver
from jaxpretrain.core.types import Key, Value
from jaxpretrain.heads import Head, Linear, LinearParams
from jaxpretrain.learners.joint.likelihood import JointTarget
from jaxpretrain.models import Factor, FactorParams, Model
from jaxpretrain.models.factor import incomplete
from jaxpretrain.models.factor.density import infer
from jaxpretrain.models.floors import column_scales
from jaxpretrain.numerics import lapack
from jaxpretrain.solvers import EM

# The least variance of y given z, as a share of y's own.
_LEAST_NOISE = 1e-4


class Params(NamedTuple):
    model: FactorParams
    head: LinearParams
    log_noise: Float[Array, " targets"]


class _Regression(NamedTuple):
    """Rows whose products are the expected moments of some columns and of the design (z, 1)."""

    columns: Float[Array, "rows k"]
    design: Float[Array, "rows r+1"]

    @classmethod
    def expected(cls, params: FactorParams, moments: Moments) -> "_Regression":
        """The E-step. The last rows carry the posterior covariance of z."""
        root = infer(params, params.centre).root
        offsets = jnp.vstack([moments.root, moments.mean - params.centre])
        z = offsets @ (params.loadings / params.noise_variance[:, None]) @ root @ root.T
        design = jnp.pad(jnp.vstack([z, root.T]), ((0, 0), (0, 1))).at[len(z) - 1, -1].set(1)
        return cls(
            jnp.pad(jnp.vstack([moments.root, moments.mean]), ((0, len(root)), (0, 0))), design
        )

    def fitted(self, intercept: bool, ridge: Scalar = 0.0) -> tuple[Array, Array | None, Array]:
        """The M-step: slopes (r, k), intercepts (k,) and residual variances (k,)."""
        rank = self.design.shape[1] - 1
        design = self.design[:, : rank + intercept]
        penalty = ridge * jnp.diag(jnp.arange(rank + intercept) < rank).astype(design.dtype)
        coef = lapack.inverse(design.T @ design + penalty) @ (design.T @ self.columns)
        squares = jnp.sum((self.columns - design @ coef) ** 2, 0) + ridge * jnp.sum(
            coef[:rank] ** 2, 0
        )
        return coef[:rank], coef[rank] if intercept else None, squares


class FactorWithResponse(JointTarget):
    """Both kinds of row enter through their moments alone."""

    model: Factor
    head: Linear

    @staticmethod
    def suits(model: Model, head: Head) -> bool:
        if type(model) is not Factor or type(head) is not Linear:
            return False
        return not model.missing and model.bound is None and head.bound is None

    def prepare(self, data: Data) -> Moments:
        return data.moments()

    def default_solver(self) -> Solver:
        return EM()

    @property
    def _labeled_moments(self) -> Moments:
        return Batch(jnp.column_stack(self.labeled.rows), self.labeled.weight).moments()

    def _with_response(self, params: Params) -> FactorParams:
        """The factor model of the rows (x, y)."""
        x, head, targets = params.model, params.head, len(params.log_noise)
        intercept = jnp.zeros_like(params.log_noise) if head.intercept is None else head.intercept
        return FactorParams(
            jnp.vstack([x.loadings, head.coef.reshape(self.model.rank, targets).T]),
            jnp.append(x.centre, intercept),
            jnp.append(jnp.log(x.noise_variance), params.log_noise),
        )

    @precise
    def init(self, key: Key, data: Moments) -> Params:
        x = self.model.exact(key, self.pooled(data)).params
        # EM can never revive a factor whose loadings are zero.
        nudge = self.model.init(key, self.pooled(data)).loadings
        x = x.replace(loadings=x.loadings + 0.02 * nudge)
        features = Batch(
            (self.model.transform(x, self.labeled.rows[0]), self.labeled.rows[1]),
            self.labeled.weight,
        )
        head = self.head.replace(ridge=self.head.ridge + 1e-2).closed_form(features)
        return Params(x, head, jnp.log(self._label_variance / 2))

    @property
    def _label_variance(self) -> Float[Array, " targets"]:
        return column_scales(self._labeled_moments.variance()[self.labeled.rows[0].shape[1] :])

    def loss(self, params: Params, data: Moments) -> Value:
        both = Factor(self.model.rank, "diagonal", mean=True)
        squares = jnp.sum(params.head.coef.reshape(self.model.rank, -1) ** 2, axis=0)
        penalty = self.head.ridge * squares @ jnp.exp(-params.log_noise) / 2
        labeled = both.loss(self._with_response(params), self._labeled_moments) + penalty
        return self.share * self.model.loss(params.model, data) + (1 - self.share) * labeled

    @precise
    def em_step(self, params: Params, data: Moments) -> tuple[Params, Value]:  # type: ignore[override]
        d, old = len(data.mean), self._with_response(params)
        unlabeled = _Regression.expected(params.model, data)
        labeled = _Regression.expected(old, self._labeled_moments)
        of_x = _Regression(
            *(
                jnp.vstack([self.share**0.5 * first, (1 - self.share) ** 0.5 * second])
                for first, second in zip(
                    unlabeled, (labeled.columns[:, :d], labeled.design), strict=True
                )
            )
        )
        loadings, mean, noise = of_x.fitted(self.model.mean)
        noise = noise if self.model.noise == "diagonal" else jnp.mean(noise, keepdims=True)
        log_noise = jnp.log(jnp.maximum(noise, self.model.floors(self.pooled(data))))
        x = FactorParams(loadings.T, mean, None if self.model.noise == "unit" else log_noise)

        of_y = labeled._replace(columns=labeled.columns[:, d:])
        coef, intercept, noise = of_y.fitted(self.head.intercept, self.head.ridge)
        shape = params.head.coef.shape
        head = LinearParams(
            coef.reshape(shape), None if intercept is None else intercept.reshape(shape[1:])
        )
        new = Params(x, head, jnp.log(jnp.maximum(noise, _LEAST_NOISE * self._label_variance)))
        return new, incomplete.distance(old, self._with_response(new))
