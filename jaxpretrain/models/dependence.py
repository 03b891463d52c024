"""How the columns depend on each other: a normal law whose covariance is low rank plus a ridge."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Float

from jaxpretrain.core.data import Batch
from jaxpretrain.core.floats import divide
from jaxpretrain.core.types import Key, Row
from jaxpretrain.numerics.principal import principal_axes

_RANK = 128
# Added to every variance, with columns / rows, so that chance dependence is not believed.
_RIDGE = 0.05
_FILL_ROUNDS, _FILL_STEPS = 4, 16


class Dependence(NamedTuple):
    """The precision of a row of scores is proportional to I - axes diag(explained) axes'."""

    axes: Float[Array, "d rank"]
    variances: Float[Array, " rank"]
    explained: Float[Array, " rank"]

    @classmethod
    def of(cls, key: Key, data: Batch) -> tuple[Self, Float[Array, "m d"]]:
        """By iterative PCA imputation of centred rows with NaN cells. Also returns them filled."""
        columns, dtype = data.rows.shape[1], data.rows.dtype
        rank, rows = min(columns, _RANK), jnp.sum(data.weight > 0).astype(dtype)
        share = jnp.sqrt(data.weight / data.count)[:, None]

        def refit(_: int, state: tuple[Self, Array]) -> tuple[Self, Array]:
            root = share * state[1]
            variances, axes = principal_axes(root, state[0].axes)
            varying = jnp.sum(jnp.any(root != 0, axis=0)).astype(dtype)
            rest = divide(jnp.sum(root**2) - jnp.sum(variances), (varying - rank).clip(0)).clip(0)
            ridge = _RIDGE + varying / rows
            fit = cls(axes, variances, (1 - (rest + ridge) / (variances + ridge)).clip(0))
            return fit, jax.vmap(fit.fill)(data.rows)

        blank = jnp.zeros(rank, dtype)
        start = cls(jax.random.normal(key, (columns, rank), dtype), blank, blank)
        rounds = jnp.where(jnp.any(jnp.isnan(share * data.rows) & (share > 0)), _FILL_ROUNDS, 1)
        return lax.fori_loop(0, rounds, refit, (start, jnp.nan_to_num(data.rows)))

    def residuals(self, scores: Row) -> Row:
        """Up to a factor for each column: its score less what the other columns predict of it."""
        return scores - self.axes @ (self.explained * (scores @ self.axes))

    def fill(self, scores: Row) -> Row:
        """Each NaN replaced by its conditional mean, at which its residual is zero."""
        missing = jnp.isnan(scores)
        observed = jnp.nan_to_num(scores)
        # Conjugate gradients. A complete row takes no step.
        means, _ = cg(
            lambda cells: missing * self.residuals(cells),
            -self.residuals(observed) * missing,
            tol=0,
            atol=1e-5,
            maxiter=_FILL_STEPS,
        )
        return jnp.where(missing, means, observed)
