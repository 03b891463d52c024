"""Imputing a missing feature from the others, for a learner that was fitted on complete rows."""

import dataclasses
from typing import Self

import numpy as np
from jaxtyping import Float
from sklearn.utils.extmath import randomized_svd

from jaxpretrain.tables.columns.cells import Matrix

_RANK, _ROWS_AT_ONCE = 24, 2048


@dataclasses.dataclass(frozen=True)
class Filler:
    """Conditional-mean imputation under probabilistic PCA (Tipping and Bishop, 1999).

    It gives E[missing | present], where (x - mean) / scale ~ N(0, loadings loadings' + I).
    """

    mean: Float[np.ndarray, " d"]
    scale: Float[np.ndarray, " d"]
    loadings: Float[np.ndarray, "d k"]

    @classmethod
    def fit(cls, rows: Matrix) -> Self:
        """Probabilistic PCA of the standardised rows, in closed form. A few NaN do no harm."""
        present = ~np.isnan(rows)
        mean = np.nansum(rows, axis=0) / np.maximum(present.sum(axis=0), 1)
        centred = np.where(present, rows - mean, 0)
        deviation = np.sqrt(np.mean(centred**2, axis=0))
        varies = deviation > 1e-14 * np.abs(mean)
        deviation, count = np.where(varies, deviation, 1), varies.sum()
        if (rank := min(_RANK, count - 1, len(rows) - 1)) < 1:
            return cls.of_means(mean)
        _, sizes, axes = randomized_svd(varies * centred / deviation, rank, random_state=0)
        variances = sizes**2 / len(rows)
        # The floor is a ridge, which matters where the rows are few.
        noise = max((count - variances.sum()) / (count - rank), min(count / len(rows), 1) / 4)
        loadings = axes.T * np.sqrt(np.maximum(variances / noise - 1, 0))
        return cls(mean, deviation * np.sqrt(noise), loadings)

    @classmethod
    def of_means(cls, mean: Float[np.ndarray, " d"]) -> Self:
        """Mean imputation, which ignores the other columns."""
        return cls(mean, np.ones(len(mean)), np.zeros((len(mean), 1)))

    def fill(self, rows: Matrix) -> None:
        """Replace each NaN, in place."""
        if not len(incomplete := np.flatnonzero(np.isnan(rows).any(axis=1))):
            return
        width, rank = self.loadings.shape
        squares = np.einsum("di,dj->dij", self.loadings, self.loadings).reshape(width, -1)
        for at in np.array_split(incomplete, 1 + len(incomplete) // _ROWS_AT_ONCE):
            present = ~np.isnan(part := rows[at])
            projected = np.where(present, (part - self.mean) / self.scale, 0) @ self.loadings
            precision = np.eye(rank) + (present @ squares).reshape(-1, rank, rank)
            factors = np.linalg.solve(precision, projected[..., None])[..., 0]
            rows[at] = np.where(present, part, self.mean + self.scale * (factors @ self.loadings.T))
