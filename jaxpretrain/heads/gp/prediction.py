"""What a fitted Gaussian process holds, and its results at new rows."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxpretrain.core.data import rows_at_once
from jaxpretrain.core.floats import divide, precise
from jaxpretrain.core.struct import Scalar
from jaxpretrain.core.types import Blocks, Features, Row
from jaxpretrain.heads.gp.conditioning import Process
from jaxpretrain.heads.gp.inputs import Reader, layout
from jaxpretrain.heads.gp.kernel import Gram, Kernel, Terms, split
from jaxpretrain.heads.gp.posterior import Posterior
from jaxpretrain.heads.gp.prior import ROUNDING
from jaxpretrain.heads.gp.warped import WarpedGaussian


class ProcessParams(NamedTuple):
    """A fitted `GaussianProcess`."""

    reader: Reader
    inducing_points: Features
    processes: Process  # with a first axis over the targets that have their own
    relevance: Row
    left_out: Float[Array, "n ..."]
    outliers: Bool[Array, " n"]
    hyperparameters: Float[Array, "*draws processes hyperparameters"] | None  # if they were kept


@jax.jit(static_argnums=(0, 1))
@precise
def predict_rows(
    summary: Callable[..., Array],
    blocks: Blocks | None,
    params: ProcessParams,
    z: Features,
    *rest: Scalar,
) -> Float[Array, "n ..."]:
    """`summary(likelihood, marginals, novelty, *rest)` for each row, a chunk of rows at a time."""
    terms = Terms(layout(blocks, z.shape[1]))

    def of_chunk(z: Features) -> Array:
        z = params.reader(z).astype(params.inducing_points.dtype)
        parts = split(terms.blocks, z)
        excess = parts.get("excess", jnp.zeros_like(parts["columns"]))
        # From 0 within the data's range to 1 far outside it, in the columns that matter.
        novelty = -jnp.expm1(-(excess**2) @ params.relevance / 2)
        beyond = _beyond_labels(parts["columns"], params) ** 2 @ params.relevance

        def of_process(process: Process) -> Array:
            likelihood, total = process.likelihood, novelty
            if isinstance(likelihood, WarpedGaussian):
                total += likelihood.widens_beyond_labels * beyond
            marginals = process.marginals(terms, z, params.inducing_points)
            return summary(likelihood, marginals, total, *rest)

        return side_by_side(lax.map(of_process, params.processes))

    size = min(len(z), rows_at_once(z.shape[1] + len(params.inducing_points)))
    chunks = jnp.pad(z, ((0, -len(z) % size), (0, 0))).reshape(-1, size, z.shape[1])
    results = jnp.concatenate(lax.map(of_chunk, chunks))[: len(z)]
    return results[:, 0] if params.left_out.ndim == 1 else results


def _beyond_labels(columns: Features, params: ProcessParams) -> Features:
    """How far each cell lies outside the labeled rows' range, in their deviations.

    No label tells the function's slope out there, so intervals allow for a standard normal one.
    """
    labeled = params.inducing_points[:, : columns.shape[1]]
    low, high = jnp.min(labeled, axis=0), jnp.max(labeled, axis=0)
    # A uniform distribution's range is the square root of 12 deviations.
    span = jnp.where(high - low > ROUNDING, high - low, 0)
    return divide(12**0.5 * (columns - jnp.clip(columns, low, high)), span).clip(-30, 30)


@jax.jit(static_argnums=0)
@precise
def covariance(blocks: Blocks | None, params: ProcessParams, z: Features, other: Features) -> Gram:
    """The latent function's posterior covariance, averaged over draws and processes."""
    terms, inducing_points = Terms(layout(blocks, z.shape[1])), params.inducing_points
    z, other = (params.reader(rows).astype(inducing_points.dtype) for rows in (z, other))
    across, left, right = (
        terms.between(*p) for p in ((z, other), (z, inducing_points), (other, inducing_points))
    )

    def add(total: Gram, draw: tuple[Kernel, Posterior]) -> tuple[Gram, None]:
        kernel, (_, root) = draw
        return total + across(kernel) - (left(kernel) @ root.T) @ (root @ right(kernel).T), None

    draws = jax.tree.map(jnp.concatenate, (params.processes.kernels, params.processes.posteriors))
    total, _ = lax.scan(add, jnp.zeros((len(z), len(other)), z.dtype), draws)
    return total / len(draws[0].noise)


def side_by_side(results: Float[Array, "processes n outputs ..."]) -> Float[Array, "n all ..."]:
    return jnp.moveaxis(results, 0, 1).reshape(results.shape[1], -1, *results.shape[3:])
