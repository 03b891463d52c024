"""Correlations between ordinal items, each read as a normal variable cut at thresholds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Num
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from jaxpretrain.solvers.streams.pieces import check_weights

MOST_LEVELS = 12
_FAR = 12.0  # stands for an infinite threshold
_NODES, _HALVINGS, _PAIRS_AT_ONCE, _ROWS_AT_ONCE = 32, 30, 256, 4096
_ROUNDING = 1e-14

CrossTabulations = Float[np.ndarray, "pairs L L"]
Cuts = Float[np.ndarray, "pairs L+1"]


class Polychoric(NamedTuple):
    """The correlations (d, d), and each column's thresholds, one fewer than its levels."""

    correlation: Float[np.ndarray, "d d"]
    thresholds: list[Float[np.ndarray, " _"]]


def polychoric(
    x: ArrayLike, weight: ArrayLike | None = None, names: Sequence[str] | None = None
) -> Polychoric:
    """Return the `Polychoric` correlations of ordinal columns (n, d), in NumPy. Not under jit.

    Thresholds come from each column's margin. Each correlation then maximises the likelihood of
    its pair's table, over the rows where neither is NaN. If a table's empty cells would put the
    correlation at 1 or -1, each gets half a row, as in psych and lavaan.

    >>> counts = [3, 1, 1, 3]
    >>> found = jp.polychoric([[0, 0], [0, 1], [1, 0], [1, 1]], weight=counts)
    >>> round(float(found.correlation[0, 1]), 4)  # sin(pi / 4)
    0.7071
    """
    names = getattr(x, "columns", None) if names is None else names
    if hasattr(x, "iloc"):
        from jaxpretrain.models.factor.ordinal import answer_orders, as_ranks  # it imports pandas

        x = as_ranks(x, answer_orders(x)).to_numpy(float, na_value=np.nan)  # type: ignore[arg-type,union-attr]
    rows = np.asarray(x, float)
    if rows.ndim != 2 or not rows.size or np.isinf(rows).any():
        raise ValueError("x must have shape (rows, columns), and hold finite numbers or NaN.")
    labels = list(range(rows.shape[1]) if names is None else names)
    weights = check_weights(weight, len(rows))
    tables, sizes = _cross_tables(rows[weights > 0], weights[weights > 0], labels)
    margins = np.einsum("iiaa->ia", tables).cumsum(axis=1)
    cuts = np.clip(ndtri(np.pad(margins / margins[:, -1:], ((0, 0), (1, 0)))), -_FAR, _FAR)
    correlation, (left, right) = np.eye(len(cuts)), np.triu_indices(len(cuts), 1)
    for start in range(0, len(left), _PAIRS_AT_ONCE):
        i, j = left[start : start + _PAIRS_AT_ONCE], right[start : start + _PAIRS_AT_ONCE]
        if not (shared := tables[i, j].any(axis=(1, 2))).all():
            pair = labels[i[shared.argmin()]], labels[j[shared.argmin()]]
            raise ValueError(f"No row answers both of the columns {pair}. Drop one of them.")
        corrected = _continuity_corrected(tables[i, j], min(1, weights[weights > 0].min()))
        correlation[i, j] = correlation[j, i] = _maximise(corrected, cuts[i], cuts[j])
    return Polychoric(correlation, [own[1:size] for own, size in zip(cuts, sizes, strict=True)])


def efficiency(thresholds: Float[np.ndarray, " _"]) -> float:
    """The share of a normal variable's variance that its cut version keeps.

    Between independent items, a polychoric correlation has the variance 1 / (rows e_1 e_2).
    """
    cuts = np.r_[-_FAR, thresholds, _FAR]
    return float(np.sum(np.diff(np.exp(-(cuts**2) / 2)) ** 2 / np.diff(ndtr(cuts))) / (2 * np.pi))


def _continuity_corrected(tables: CrossTabulations, row_weight: float) -> CrossTabulations:
    """Fill the empty cells of tables with no concordant pair of rows, or no discordant one."""

    def concordant(tables: CrossTabulations) -> np.ndarray:
        return np.sum(tables[:, 1:, 1:] * tables.cumsum(1).cumsum(2)[:, :-1, :-1], axis=(1, 2))

    monotone = (concordant(tables) == 0) | (concordant(tables[:, ::-1]) == 0)
    possible = tables.any(axis=2, keepdims=True) & tables.any(axis=1, keepdims=True)
    return np.where(monotone[:, None, None] & possible & (tables == 0), row_weight / 2, tables)


def _cross_tables(
    rows: Float[np.ndarray, "n d"], weights: Num[np.ndarray, " n"], labels: Sequence[object]
) -> tuple[Float[np.ndarray, "d d L L"], list[int]]:
    found = [np.unique(column[~np.isnan(column)]) for column in rows.T]
    for label, own in zip(labels, found, strict=True):
        if not 2 <= len(own) <= MOST_LEVELS:
            raise ValueError(
                f"Column {label!r} has {len(own)} distinct values, and a polychoric correlation "
                f"needs 2 to {MOST_LEVELS}. Drop it, or cut it into ranges."
            )
    width, most = len(found), max(map(len, found))
    levels = np.array([np.pad(own, (0, most - len(own)), constant_values=np.nan) for own in found])
    total = np.zeros((width * most, width * most))
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        chosen = (rows[part, :, None] == levels).reshape(-1, width * most).astype(float)
        total += (chosen.T * weights[part]) @ chosen
    return total.reshape(width, most, width, most).swapaxes(1, 2), list(map(len, found))


def _maximise(tables: CrossTabulations, first: Cuts, second: Cuts) -> Float[np.ndarray, " pairs"]:
    """Bisection on the likelihood's derivative in the angle t = arcsin(correlation).

    The joint distribution function is Phi(h) Phi(k) + the integral from 0 to t of `density`.
    """
    h, k = first[:, 1:-1, None, None], second[:, None, 1:-1, None]
    independent = np.diff(ndtr(first))[:, :, None] * np.diff(ndtr(second))[:, None]
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)

    def density(angles: Float[np.ndarray, "pairs nodes"]) -> Float[np.ndarray, "pairs h k nodes"]:
        sine, cosine = np.sin(angles)[:, None, None], np.cos(angles)[:, None, None]
        return np.exp((h * k * sine - (h * h + k * k) / 2) / cosine**2) / (2 * np.pi)

    def cells(corners: Float[np.ndarray, "pairs h k"]) -> CrossTabulations:
        return np.diff(np.diff(np.pad(corners, ((0, 0), (1, 1), (1, 1))), axis=1), axis=2)

    angle = np.zeros((len(tables), 1))
    for halving in range(2, 2 + _HALVINGS):
        chances = independent + cells(
            density(angle * (nodes + 1) / 2) @ weights * angle[..., None] / 2
        )
        derivative = np.sum(
            tables * cells(density(angle)[..., 0]) / np.maximum(chances, _ROUNDING), (1, 2)
        )
        # An answer that has become impossible says that the angle went too far.
        too_far = np.any((tables > 0) & (chances < _ROUNDING), axis=(1, 2))
        angle[:, 0] += np.sign(np.where(too_far, -angle[:, 0], derivative)) * np.pi / 2**halving
    return np.sin(angle[:, 0])
