"""Rotations that make loadings easier to read. They leave the likelihood unchanged."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from jaxpretrain.core.checks import as_matrix, check_choice, check_count
from jaxpretrain.core.floats import divide, epsilon, precise
from jaxpretrain.models.factor import criteria
from jaxpretrain.models.factor.criteria import Criterion, Loadings
from jaxpretrain.models.factor.projection import Rotations, Turn
from jaxpretrain.numerics import lapack
from jaxpretrain.runtime.kept_programs import bounded_jit

_NAMED = {
    "varimax": Rotations(criteria.varimax, False),
    "quartimax": Rotations(criteria.quartimax, False),
    "promax": Rotations(criteria.varimax, False),
    "oblimin": Rotations(criteria.oblimin, True),
    "geomin": Rotations(criteria.geomin, True),
}
ROTATIONS = tuple(_NAMED)
# These keep the order and the signs that they reach from the unrotated factors.
CLASSICAL = ("varimax", "quartimax", "promax")
_MAX_SWEEPS = 2000


class Rotation(NamedTuple):
    """`loadings` = B `matrix`, so that B B' = loadings `correlation` loadings'."""

    loadings: Loadings
    matrix: Turn
    correlation: Turn


def check_rotation(name: str, method: str | Criterion, oblique: bool | None) -> None:
    if callable(method):
        return
    check_choice(name, method, ROTATIONS)
    if method in CLASSICAL and oblique not in (None, method == "promax"):
        raise ValueError(f"{method} cannot have oblique={oblique}. Leave that out, or use geomin.")


def rotate(
    loadings: Float[ArrayLike, "d r"],
    method: str | Criterion = "varimax",
    *,
    normalise: bool = False,
    oblique: bool | None = None,
    starts: int = 16,
) -> Rotation:
    """Return the `Rotation` of loadings (d, r) after which each column loads on few factors.

    Works under jit and vmap, and has a first derivative.

    Args:
        method: "varimax", which maximises sum_j Var_i(L_ij^2), or "quartimax", sum_ij L_ij^4; both
            orthogonal. "promax" regresses the varimax loadings onto their signed fourth powers.
            "oblimin" minimises sum_i sum_{j<k} L_ij^2 L_ik^2, and "geomin" the sum of each row's
            geometric mean of L_ij^2 + 0.01, for standardised loadings. Or a function of L to
            minimise.
        normalise: whether each row has length 1 while the rotation is found (Kaiser's rule).
        oblique: whether the factors may correlate. By default they may, but for the first two.
        starts: for gradient projection, which finds all but varimax and promax.

    Oblimin's and geomin's factors come in order of variance, with loadings that sum above zero.

    >>> mixed = jnp.array([[0.6, 0.6], [0.5, 0.5], [0.4, -0.4], [0.3, -0.3]])
    >>> (jp.rotate(mixed, "oblimin").loadings > 0.01).tolist()
    [[True, False], [True, False], [False, True], [False, True]]
    """
    check_rotation("method", method, oblique)
    check_count("starts", starts)
    return _rotate(as_matrix("loadings", loadings), method, normalise, oblique, starts)


@bounded_jit(static_argnums=(1, 2, 3, 4))
@precise
def _rotate(
    loadings: Loadings, method: str | Criterion, normalise: bool, oblique: bool | None, starts: int
) -> Rotation:
    kind = Rotations(method, True) if callable(method) else _NAMED[method]
    kind = kind if oblique is None or method in CLASSICAL else kind._replace(oblique=oblique)
    lengths = jnp.linalg.norm(loadings, axis=1, keepdims=True)
    # The size of the loadings matters to geomin, and may to a user's criterion.
    unit = jnp.max(lengths) if method in (*CLASSICAL, "oblimin") else jnp.ones((), lengths.dtype)
    scaled = divide(loadings, lengths if normalise else unit)
    turn = identity = jnp.eye(loadings.shape[1], dtype=loadings.dtype)
    if len(turn) > 1:
        fixed = lax.stop_gradient(scaled)
        turn = _orthomax(fixed, 0.0 if method == "quartimax" else 1.0)
        if method not in ("varimax", "promax"):
            turn = kind.search(fixed, turn, starts)
        turn = kind.settled(scaled, turn)
    if method == "promax":
        return _promax(loadings, turn, jnp.max(lengths))
    if method in ("oblimin", "geomin"):
        rotated = loadings @ kind.matrix(turn)
        order = jnp.argsort(-explained(rotated, turn.T @ turn))
        turn = (turn * jnp.where(jnp.sum(rotated, axis=0) < 0, -1, 1))[:, order]
    matrix = kind.matrix(turn)
    return Rotation(loadings @ matrix, matrix, turn.T @ turn if kind.oblique else identity)


def explained(loadings: Loadings, correlation: Turn) -> Float[Array, " r"]:
    """Each factor's part of the common variance, diag(Phi L' L)."""
    return (loadings @ correlation * loadings).sum(axis=0)


def _promax(loadings: Loadings, matrix: Turn, unit: Array) -> Rotation:
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    simple = divide(loadings @ matrix, unit)
    # A factor without loadings has nothing to regress, and stays as it is.
    empty = jnp.linalg.norm(simple, axis=0) < epsilon(simple.dtype) ** 0.5
    gram = simple.T @ simple + identity * jnp.where(empty, 1, epsilon(simple.dtype))
    oblique = lapack.inverse(gram) @ simple.T @ (simple * jnp.abs(simple) ** 3)
    oblique = jnp.where(empty, identity, oblique)
    oblique *= jnp.linalg.norm(lapack.inverse(oblique), axis=1)
    inverse = lapack.inverse(oblique)
    return Rotation(loadings @ matrix @ oblique, matrix @ oblique, inverse @ inverse.T)


def _orthomax(loadings: Loadings, balance: float) -> Turn:
    def sweep(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rotated = loadings @ state[0]
        gradient = rotated**3 - balance * rotated * jnp.mean(rotated**2, axis=0)
        left, _, right = lapack.svd(loadings.T @ gradient)
        return left @ right, jnp.max(jnp.abs(loadings @ left @ right - rotated)), state[2] + 1

    start = jnp.eye(loadings.shape[1], dtype=loadings.dtype)
    return lax.while_loop(
        lambda state: (state[1] > epsilon(start.dtype) ** 0.75) & (state[2] < _MAX_SWEEPS),
        sweep,
        (start, jnp.ones((), start.dtype), jnp.array(0)),
    )[0]
