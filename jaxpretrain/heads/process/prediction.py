"""What a fitted Gaussian process holds, and its answers at new rows."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxpretrain.core.struct import Scalar
from jaxpretrain.core.types import Blocks, Features, Row
from jaxpretrain.heads.process.features import Reader, layout
from jaxpretrain.heads.process.fitting import Process
from jaxpretrain.heads.process.kernel import Gram, Kernel, Terms, split
from jaxpretrain.heads.process.posterior import Posterior
from jaxpretrain.numerics.floats import precise

_CHUNK_ROWS = 512


class ProcessParams(NamedTuple):
    reader: Reader
    anchors: Features
    processes: Process  # with a first axis over the targets that have their own
    relevance: Row
    left_out: Float[Array, "n ..."]
    outliers: Bool[Array, " n"]


@jax.jit(static_argnums=(0, 1))
@precise
def ask(
    answer: Callable[..., Array],
    blocks: Blocks | None,
    params: ProcessParams,
    z: Features,
    *rest: Scalar,
) -> Float[Array, "n ..."]:
    """`answer(likelihood, beliefs, novelty, *rest)` for each row, in chunks that fit the cache."""
    terms = Terms(layout(blocks, z.shape[1]))

    def of_chunk(z: Features) -> Array:
        z = params.reader(z).astype(params.anchors.dtype)
        excess = split(terms.blocks, z).get("excess", jnp.zeros((len(z), terms.columns), z.dtype))
        # From 0 within the data's range to 1 far outside it, in the columns that matter.
        novelty = -jnp.expm1(-(excess**2) @ params.relevance / 2)

        def of_process(process: Process) -> Array:
            beliefs = process.beliefs(terms, z, params.anchors)
            return answer(process.likelihood, beliefs, novelty, *rest)

        return side_by_side(lax.map(of_process, params.processes))

    size = min(len(z), _CHUNK_ROWS)
    chunks = jnp.pad(z, ((0, -len(z) % size), (0, 0))).reshape(-1, size, z.shape[1])
    answers = jnp.concatenate(lax.map(of_chunk, chunks))[: len(z)]
    return answers[:, 0] if params.left_out.ndim == 1 else answers


@jax.jit(static_argnums=0)
@precise
def covariance(blocks: Blocks | None, params: ProcessParams, z: Features, other: Features) -> Gram:
    """The latent function's posterior covariance, averaged over samples and processes."""
    terms, anchors = Terms(layout(blocks, z.shape[1])), params.anchors
    z, other = (params.reader(rows).astype(anchors.dtype) for rows in (z, other))
    across, left, right = (terms.between(*p) for p in ((z, other), (z, anchors), (other, anchors)))

    def add(total: Gram, sample: tuple[Kernel, Posterior]) -> tuple[Gram, None]:
        kernel, (_, root) = sample
        return total + across(kernel) - (left(kernel) @ root.T) @ (root @ right(kernel).T), None

    samples = jax.tree.map(jnp.concatenate, (params.processes.kernels, params.processes.posteriors))
    total, _ = lax.scan(add, jnp.zeros((len(z), len(other)), z.dtype), samples)
    return total / len(samples[0].noise)


def side_by_side(answers: Float[Array, "processes n outputs ..."]) -> Float[Array, "n all ..."]:
    return jnp.moveaxis(answers, 0, 1).reshape(answers.shape[1], -1, *answers.shape[3:])
