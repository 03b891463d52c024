"""Horn's parallel analysis: how many eigenvalues of a correlation matrix stand above chance."""

import jax
import numpy as np
from jaxtyping import Float

from jaxpretrain.core.types import Key
from jaxpretrain.runtime.threads import one_blas_thread

_DRAWS, _LEAST_DRAWS, _OPERATIONS = 500, 20, 1e10
_QUANTILE = 0.95


def chance_eigenvalues(
    key: Key, width: int, rows: float, efficiency: Float[np.ndarray, " width"] | None = None
) -> Float[np.ndarray, " width"]:
    """The 95th percentile of each eigenvalue of the correlations of independent normal columns.

    Each draw is a Wishart matrix by Bartlett's rule, so its cost does not grow with the rows.

    Args:
        efficiency: of each ordinal item. Polychoric correlations are that much noisier.
    """
    if rows < 3:
        raise ValueError(
            f"Parallel analysis needs at least 3 rows, not {rows:g}. Weights count as rows: scale "
            "them to sum to the number of respondents."
        )
    freedom = round(rows) - 1
    rng, depth = np.random.default_rng(np.asarray(jax.random.key_data(key))), min(width, freedom)

    def draw() -> Float[np.ndarray, " depth"]:
        root = np.triu(rng.normal(size=(depth, width)))
        np.fill_diagonal(root, np.sqrt(rng.chisquare(freedom - np.arange(depth))))
        root /= np.linalg.norm(root, axis=0)
        if efficiency is None:
            return np.linalg.eigvalsh(root @ root.T)[::-1]
        noise = (root.T @ root - np.eye(width)) / np.sqrt(np.outer(efficiency, efficiency))
        return 1 + np.linalg.eigvalsh(noise)[::-1][:depth]

    # The eigenvalues of a large matrix vary little, so fewer draws do.
    draws = int(np.clip(_OPERATIONS / (width * depth**2), _LEAST_DRAWS, _DRAWS))
    with one_blas_thread():
        chance = np.quantile([draw() for _ in range(draws)], _QUANTILE, axis=0)
    return np.pad(chance, (0, width - depth))
