"""Losses, as pure functions of arrays."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import ArrayLike, Float, Int, Num, Shaped

from jaxpretrain.core.checks import as_floats, as_matrix, check_positive
from jaxpretrain.core.floats import divide, precise, unit_rows
from jaxpretrain.core.struct import Array
from jaxpretrain.core.types import Value

__all__ = [
    "cmc",
    "cmd",
    "contrastive_level",
    "factor_level",
    "info_nce",
    "truncated_squared",
    "zero_one",
]


def truncated_squared(
    prediction: ArrayLike, y: ArrayLike, level: ArrayLike, *, axis: int | None = None
) -> Float[Array, "..."]:
    """Return min((y - prediction)^2, level), elementwise, or of the squares' sum along `axis`.

    >>> truncated_squared(0.0, jnp.array([1.0, 3.0]), level=4.0).tolist()
    [1.0, 4.0]
    """
    squares = jnp.subtract(y, prediction) ** 2
    return jnp.minimum(squares if axis is None else jnp.sum(squares, axis), level)


def zero_one(prediction: ArrayLike, y: ArrayLike) -> Float[Array, "..."]:
    """Return 1 where prediction != y, else 0, elementwise.

    >>> zero_one(jnp.array([0, 2]), jnp.array([0, 1])).tolist()
    [0.0, 1.0]
    """
    return jnp.not_equal(prediction, y).astype(jnp.float32)


def factor_level(bound: ArrayLike, n: ArrayLike) -> Array:
    """Return Theorem 4.3's truncation level for n labels: L = (D^2 + 1)^3 log n.

    >>> round(float(factor_level(2.0, 50)))
    489
    """
    return (jnp.square(bound) + 1) ** 3 * jnp.log(n)


def contrastive_level(bound: ArrayLike, n: ArrayLike) -> Array:
    """Return Theorem 6.2's truncation level for n labels: L = 36 (D^2 + 1) log n.

    >>> round(float(contrastive_level(2.0, 50)))
    704
    """
    return 36 * (jnp.square(bound) + 1) * jnp.log(n)


@precise
def cmd(
    teacher: Num[ArrayLike, "m k"],
    student: Num[ArrayLike, "m l"],
    temperature: ArrayLike = 0.5,
    *,
    mask: Shaped[ArrayLike, " m"] | None = None,
) -> Value:
    """Return the cross-modality distillation loss, mean_j -sum_i p_a(i | j) log p_b(i | j).

    p_a(i | j) is the softmax over i, j included, of a_i . a_j / temperature, with the rows of the
    teacher a (m, k) and of the student b (m, l) scaled to length 1. Pairs that share a teacher row
    are each other's likeliest neighbours, so they need no marking. The teacher gets no gradient.

    Args:
        mask: (m,). A row marked False takes no part; a weight of k counts as k copies of its row.

    >>> a, b = jnp.array([[1, 0], [0, 1], [0.6, 0.8]]), jnp.array([[0.8, 0.6], [0, 1], [-1, 0]])
    >>> round(float(cmd(a, b, 0.5)), 4)
    1.4293
    """
    a, b, weight = _paired(lax.stop_gradient(as_matrix("teacher", teacher)), student, mask)
    wanted = jax.nn.softmax(_logits(a, a, temperature) + _log(weight))
    logits = _logits(b, b, temperature)
    normaliser = jax.nn.logsumexp(logits + _log(weight), axis=1)
    return _mean(normaliser - jnp.sum(wanted * logits, axis=1), weight)


@precise
def cmc(
    teacher: Num[ArrayLike, "m k"],
    student: Num[ArrayLike, "m k"],
    temperature: ArrayLike = 0.5,
    *,
    mask: Shaped[ArrayLike, " m"] | None = None,
    groups: Int[ArrayLike, " m"] | None = None,
    symmetric: bool = False,
) -> Value:
    """Return the cross-modality contrast, mean_j -log softmax_i(a_i . b_j / temperature) at i = j.

    The rows of the teacher a and of the student b, both (m, k), are scaled to length 1. The teacher
    gets no gradient.

    Args:
        mask: as for `cmd`.
        groups: (m,). Pairs with one group share a source, and are never each other's negatives.
        symmetric: average with the other direction, in which a_j picks among the b_i.

    >>> a, b = jnp.array([[1, 0], [0, 1], [0.6, 0.8]]), jnp.array([[0.8, 0.6], [0, 1], [-1, 0]])
    >>> round(float(cmc(a, b, 0.5)), 4)
    1.0892
    """
    a, b, weight = _paired(lax.stop_gradient(as_matrix("teacher", teacher)), student, mask)
    logits, negatives = _logits(b, a, temperature), _negative_weights(weight, groups)
    directions = (logits, logits.T) if symmetric else (logits,)
    losses = [_cross_entropy(jnp.diag(logits), scores + negatives) for scores in directions]
    return _mean(jnp.mean(jnp.stack(losses), axis=0), weight)


@precise
def info_nce(
    view: Num[ArrayLike, "m k"],
    other: Num[ArrayLike, "m k"],
    temperature: ArrayLike = 0.5,
    *,
    mask: Shaped[ArrayLike, " m"] | None = None,
    groups: Int[ArrayLike, " m"] | None = None,
) -> Value:
    """Return InfoNCE on two views of the same rows: each of the 2m picks its twin from the rest.

    The mean over j of -log softmax_i(z_i . z_j / temperature) at the twin, for i != j and rows
    scaled to length 1. `mask` and `groups` are as for `cmc`.

    >>> float(info_nce(jnp.eye(4), jnp.roll(jnp.eye(4), 1, axis=0), 0.005))
    200.0
    """
    a, b, weight = _paired(as_matrix("view", view), other, mask)
    twins = jnp.tile(jnp.diag(_logits(a, b, temperature)), 2)
    both = jnp.vstack([a, b])
    scores = _logits(both, both, temperature) + jnp.tile(_negative_weights(weight, groups), (2, 2))
    return _mean(_cross_entropy(twins, scores), jnp.tile(weight, 2))


def _paired(a: Array, b: ArrayLike, mask: ArrayLike | None) -> tuple[Array, Array, Array]:
    """Unit rows in float32 or wider, and their weights. What a masked row holds never matters."""
    b = as_matrix("The second embedding", b)
    weight = jnp.ones(len(a), b.dtype) if mask is None else as_floats("mask", mask).astype(b.dtype)
    if len(a) != len(b) or weight.shape != (len(a),):
        raise ValueError(
            f"The embeddings and the mask must have one entry a pair, not shapes {a.shape}, "
            f"{b.shape} and {weight.shape}."
        )
    a, b = (unit_rows(jnp.where(weight[:, None] > 0, rows, 0)) for rows in (a, b))
    return a, b, weight


def _logits(anchors: Array, candidates: Array, temperature: ArrayLike) -> Array:
    check_positive("temperature", temperature)
    if anchors.shape != candidates.shape:
        raise ValueError(
            f"This loss needs embeddings of one width, not {candidates.shape[1]} and "
            f"{anchors.shape[1]}. Project the student to the teacher's width, or use cmd."
        )
    return anchors @ candidates.T / temperature


def _log(weight: Array) -> Array:
    # Finite, so that a batch with every row masked gives zero and not NaN.
    return jnp.where(weight > 0, jnp.log(jnp.where(weight > 0, weight, 1)), -1e30)


def _negative_weights(weight: Array, groups: ArrayLike | None) -> Array:
    """The log of each column's weight as a negative for each row."""
    groups = jnp.arange(len(weight)) if groups is None else jnp.asarray(groups)
    if groups.shape != weight.shape:
        raise ValueError(f"groups must have shape {weight.shape}, not {groups.shape}.")
    return jnp.where(groups[:, None] == groups, -1e30, _log(weight))


def _cross_entropy(positive: Array, negatives: Array) -> Array:
    return jax.nn.softplus(jax.nn.logsumexp(negatives, axis=1) - positive)


def _mean(values: Array, weight: Array) -> Array:
    return divide(weight @ values, jnp.sum(weight))
