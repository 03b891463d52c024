"""What a factor analysis keeps of its rows: their moments, or a matrix made pair by pair."""

import math
import warnings
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxpretrain.core.data import Moments
from jaxpretrain.models import Factor, FactorParams
from jaxpretrain.models.factor.fit_indices import Ratios
from jaxpretrain.models.factor.information import Information, observed_information
from jaxpretrain.models.factor.polychoric import efficiency, polychoric
from jaxpretrain.models.factor.reported import standardised
from jaxpretrain.models.factor.saturated import fit_saturated
from jaxpretrain.solvers.streams.moments import stream_moments
from jaxpretrain.solvers.streams.statistics import column_statistics
from jaxpretrain.solvers.streams.stream import Stream

CORRELATIONS = ("pairwise", "polychoric")
# A fit by EM never forms a d x d matrix, so only a narrow table gets one for its summary.
WIDEST_UNASKED = 256
_PATTERN_NUMBERS = 2**23
_LEAST_EIGENVALUE = 1e-3
# Limits on the work that a fit does for a summary that nobody may ask for.
_SATURATED_OPERATIONS, _OBSERVED_OPERATIONS, _MOST_OBSERVED = 2**28, 1e11, 1000

Square = Float[np.ndarray, "d d"]


class Evidence(NamedTuple):
    """What a summary judges a fit by.

    Attributes:
        source: "rows" if they were complete, or one of `CORRELATIONS`.
        pair_count: the harmonic mean of how many rows answer both of a pair.
        patterns, counts: which cells are seen, and in about how many rows.
        efficiency: of each item, for polychoric correlations.
        ratios, information: of a fit by full-information likelihood. `moments` then hold the
            saturated model's covariance.
    """

    source: str
    moments: Moments
    pair_count: float
    patterns: Bool[np.ndarray, "p d"]
    counts: Float[np.ndarray, " p"]
    efficiency: Float[np.ndarray, " d"] | None = None
    ratios: Ratios | None = None
    information: Information | None = None

    @classmethod
    def of_complete(cls, moments: Moments) -> "Evidence":
        count = float(moments.count)
        return cls("rows", moments, count, np.ones((1, len(moments.mean)), bool), np.array([count]))

    @property
    def covariance(self) -> Square:
        return np.asarray(self.moments.root).T @ np.asarray(self.moments.root)

    @property
    def correlation(self) -> Square:
        """A constant column correlates with nothing."""
        covariance = self.covariance
        unit = np.sqrt(np.where(np.diag(covariance) > 0, np.diag(covariance), np.inf))
        return np.where(np.eye(len(unit)), 1, covariance / unit / unit[:, None])


def gather(stream: Stream, moments: Moments | None, asked: str | None) -> Evidence | None:
    """`moments` are None if there are NaN cells. Unless `asked` for a matrix, it may give None."""
    if moments is not None and asked != "polychoric":
        return Evidence.of_complete(moments)
    if asked is None and len(stream.first_row) > WIDEST_UNASKED:
        return None
    spread, sample, _, _ = jax.device_get(column_statistics(stream, Factor(1).start_rows))
    mean, deviation = spread.mean.astype(float), spread.root[0].astype(float)
    correlation, pairs = _pairwise(stream, mean, deviation)
    if not pairs.all():
        if asked is None:
            return None
        first, second = map(stream.name, np.argwhere(pairs == 0)[0])
        raise ValueError(f"No row answers both {first} and {second}. Drop one of them.")
    efficiencies = None
    if asked == "polychoric":
        correlation, thresholds = polychoric(*_whole(stream), stream.names)
        efficiencies = np.array(list(map(efficiency, thresholds)))
    root = _root(correlation, asked) * deviation
    return Evidence(
        asked or "pairwise",
        Moments(mean, root, float(spread.count)),  # type: ignore[arg-type]
        float(1 / np.mean(1 / pairs)),
        *_patterns(sample.rows, sample.weight * spread.count / sample.weight.sum()),
        efficiencies,
    )


def with_full_information(
    evidence: Evidence, stream: Stream, params: FactorParams, log_likelihood: float
) -> Evidence:
    """Add what the test of fit and the errors need of incomplete rows, unless they are many."""
    count, (width, rank) = (
        column_statistics(stream, Factor(1).start_rows).rows,
        params.loadings.shape,
    )
    if count * width**2 > _SATURATED_OPERATIONS:
        return evidence
    (rows, weight), (loadings, noise, unit) = _whole(stream), standardised(params)
    size = width * (rank + 2)
    if rank and size <= _MOST_OBSERVED and count * width * size**2 <= _OBSERVED_OPERATIONS:
        observed = observed_information(loadings, noise, (rows - params.mean) / unit, weight)
        evidence = evidence._replace(information=observed)
    if (saturated := fit_saturated(rows, weight)) is None:
        return evidence
    others = log_likelihood, saturated.independence
    return evidence._replace(
        moments=evidence.moments.replace(root=np.linalg.cholesky(saturated.covariance).T),
        ratios=Ratios(
            *(2 * (saturated.log_likelihood - own) / float(weight.sum()) for own in others)
        ),
    )


def _whole(stream: Stream) -> tuple[Float[np.ndarray, "n d"], Float[np.ndarray, " n"]]:
    pieces = [(rows[weight > 0], weight[weight > 0]) for rows, weight in stream.pieces()]
    rows, weight = map(np.concatenate, zip(*pieces, strict=True))
    return rows, weight


def _pairwise(stream: Stream, mean: np.ndarray, deviation: np.ndarray) -> tuple[Square, Square]:
    """Each pair's correlation over the rows that answer both, and the weight of those rows."""
    pairs, sums, squares, products = np.zeros((4, len(mean), len(mean)))
    for rows, weight in stream.pieces():
        seen = (~np.isnan(rows)).astype(float)
        x = np.nan_to_num((rows - mean) / np.where(deviation > 0, deviation, 1))
        weighted = x.T * weight
        pairs += (seen.T * weight) @ seen
        sums += weighted @ seen
        squares += (weighted * x.T) @ seen
        products += weighted @ x
    means = sums / np.where(pairs > 0, pairs, 1)
    spreads = np.maximum(squares - sums * means, 0)
    unit = np.sqrt(spreads * spreads.T)
    correlation = (products - sums * means.T) / np.where(unit > 0, unit, np.inf)
    return np.where(np.eye(len(mean)), 1, correlation), pairs


def _root(correlation: Square, asked: str | None) -> Square:
    """Correlations from different rows need not fit together. Those that do not are smoothed."""
    values, vectors = np.linalg.eigh(correlation)
    if values[0] <= 0:
        if asked:
            warnings.warn(
                f"The {asked} correlations are not positive definite (least eigenvalue "
                f"{values[0]:.2g}), and were smoothed. Look for rare answers or redundant columns.",
                stacklevel=5,
            )
        values = np.maximum(values, _LEAST_EIGENVALUE)
    root = np.sqrt(values)[:, None] * vectors.T
    return root / np.linalg.norm(root, axis=0)


def _patterns(rows: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct patterns of seen cells with their weights, thinned evenly if they are many."""
    patterns, group = np.unique(~np.isnan(rows), axis=0, return_inverse=True)
    counts, most = np.bincount(group, weight), max(16, _PATTERN_NUMBERS // rows.shape[1] ** 2)
    if len(counts) <= most:
        return patterns, counts
    places = np.searchsorted(np.cumsum(counts), (np.arange(most) + 0.5) / most * counts.sum())
    return patterns[places], np.full(most, counts.sum() / most)


def complete_moments(stream: Stream) -> Moments | None:
    """The rows' moments in float64, or None if they hold NaN."""
    moments = jax.tree.map(lambda leaf: np.asarray(leaf, float), stream_moments(stream))
    if not moments.count:
        raise ValueError("Every weight is zero. At least one must be positive.")
    if np.isfinite(moments.root).all():
        return moments
    for rows, _ in stream.pieces():
        stream.refuse_infinity(rows)
    return None


def stand_ins(moments: Moments) -> tuple[np.ndarray, np.ndarray]:
    """Weighted rows with exactly these moments."""
    offsets = math.sqrt(len(moments.root)) * np.vstack([moments.root, -moments.root])
    return np.asarray(moments.mean) + offsets, np.full(len(offsets), moments.count / len(offsets))
