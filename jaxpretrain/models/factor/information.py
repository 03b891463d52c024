"""The factor model's Fisher information in (B, log Psi), for standard errors. In NumPy."""

import numpy as np
from jaxtyping import Bool, Float

# Of the d (r + 1) loadings and noise variances.
Information = Float[np.ndarray, "parameters parameters"]
Loadings = Float[np.ndarray, "d r"]
Noise = Float[np.ndarray, " d"]

_BLOCK_NUMBERS = 2**22


def _precisions(
    loadings: Loadings, noise: Noise, patterns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each pattern, the precision P of the seen cells, zero at the others; and P B."""
    weighted = patterns[:, :, None] * loadings / noise[:, None]
    gains = weighted @ np.linalg.inv(np.eye(loadings.shape[1]) + loadings.T @ weighted)
    return patterns[:, :, None] * np.diag(1 / noise) - gains @ weighted.mT, gains


def expected_information(
    loadings: Loadings,
    noise: Noise,
    patterns: Bool[np.ndarray, "p d"],
    counts: Float[np.ndarray, " p"],
) -> Information:
    """The sum over rows of tr(P dSigma P dSigma) / 2. `counts` rows see each pattern of cells."""
    size, width = loadings.size, len(loadings)
    precisions, gains = _precisions(loadings, noise, patterns)

    def total(subscripts: str, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.einsum(subscripts, counts[:, None, None] * left, right, optimize=True)

    own = total("pij,pab->iajb", precisions, loadings.T @ gains)
    own += total("pib,pja->iajb", gains, gains)
    cross = (total("pij,pja->iaj", precisions, gains) * noise).reshape(size, width)
    noises = total("pij,pij->ij", precisions, precisions) * np.outer(noise, noise) / 2
    return np.block([[own.reshape(size, size), cross], [cross.T, noises]])


def observed_information(
    loadings: Loadings, noise: Noise, offsets: Float[np.ndarray, "n d"], weight: np.ndarray
) -> Information:
    """Minus the log-likelihood's Hessian, with the mean profiled out. `offsets` are x - mean.

    Unlike the expected information, it holds when being missing depends on the other answers
    (Kenward and Molenberghs, 1998).
    """
    (width, rank), size = loadings.shape, loadings.size + len(noise)
    total, identity = np.zeros((size + width, size + width)), np.eye(width)
    step = max(1, _BLOCK_NUMBERS // (width * len(total)))
    for start in range(0, len(offsets), step):
        x, own = offsets[start : start + step], weight[start : start + step]
        precisions = _precisions(loadings, noise, ~np.isnan(x))[0]
        u = np.einsum("nij,nj->ni", precisions, np.nan_to_num(x))
        # dSigma u for each loading and each log noise, and then the change in the mean.
        by_loading = identity[:, :, None] * (u @ loadings)[:, None, None]
        by_loading = by_loading + loadings[:, None] * u[:, None, :, None]
        by_mean = np.broadcast_to(identity, precisions.shape)
        moves = np.concatenate(
            [by_loading.reshape(len(x), width, -1), by_mean * (noise * u)[:, None], by_mean], 2
        )
        total += np.tensordot(own[:, None, None] * moves, precisions @ moves, ([0, 1], [0, 1]))
        total[:size, :size] -= expected_information(loadings, noise, ~np.isnan(x), own)
        residual = np.tensordot(own, precisions, 1) - (u.T * own) @ u
        total[: loadings.size, : loadings.size] += np.kron(residual, np.eye(rank))
        total[loadings.size : size, loadings.size : size] += np.diag(noise * np.diag(residual) / 2)
    cross = total[:size, size:]
    return total[:size, :size] - cross @ np.linalg.solve(total[size:, size:], cross.T)
