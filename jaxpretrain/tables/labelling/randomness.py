"""Two-sample tests of whether the labeled rows are a random sample of the table."""

import numpy as np
from jaxtyping import Float
from scipy import stats
from sklearn.ensemble import RandomForestClassifier

_MOST_ROWS = 2000


def two_sample_p_value(
    labeled: Float[np.ndarray, "n d"], unlabeled: Float[np.ndarray, "m d"]
) -> float:
    """A p-value: from each feature's ranks and their spread, and from a forest on all of them."""
    rng = np.random.default_rng(0)
    first, second = (rng.permutation(rows)[:_MOST_ROWS] for rows in (labeled, unlabeled))
    x = stats.rankdata(np.nan_to_num(np.r_[first, second], nan=np.inf), axis=0)
    own = np.arange(len(x)) < len(first)
    # A rare category's indicator is too far from normal for this test.
    ranks = x[:, np.mean(x != np.median(x, axis=0), axis=0) * own.sum() >= 10]
    views = np.c_[ranks, np.abs(ranks - ranks.mean(axis=0))]
    views = views[:, np.ptp(views, axis=0) > 0]
    singly = 2 * stats.norm.sf(np.abs(_z_score(views, own))) * views.shape[1]
    if min(len(first), len(second)) < 10:
        return float(2 * singly.min(initial=0.5))
    # Fitted to one half and tested on the other, so that the scores are independent of `own`.
    half = np.arange(len(x)) % 2 == 0
    forest = RandomForestClassifier(50, min_samples_leaf=3, max_features="sqrt", random_state=0)
    scores = stats.rankdata(forest.fit(x[half], own[half]).predict_proba(x[~half])[:, 1])
    together = stats.norm.sf(_z_score(scores, own[~half])) if np.ptp(scores) else 0.5
    return float(2 * singly.min(initial=min(together, 0.5)))


def _z_score(values: np.ndarray, own: np.ndarray) -> np.ndarray:
    """How far the mean of these rows lies from that of all, in a random sample's errors."""
    error = values.std(axis=0, ddof=1) * np.sqrt((1 - own.mean()) / own.sum())
    return (values[own].mean(axis=0) - values.mean(axis=0)) / error
