"""The labels that one learner of a sweep saves over another."""

from typing import TYPE_CHECKING

import numpy as np

from jaxpretrain.inference.curves import labels_needed, mean_replicates

if TYPE_CHECKING:
    import pandas as pd


def labels_saved(risks: "pd.DataFrame") -> "pd.DataFrame":
    """`risks` has a row for each seed, and columns for each n: the learner's, then the other's."""
    import pandas as pd

    ours, theirs = np.split(mean_replicates(risks.to_numpy()), 2, axis=1)
    n = risks.columns.get_level_values("n").unique().to_numpy()
    needs, low, high = labels_needed(n, -theirs, -ours)
    inside = np.where((needs > 0) & (needs < np.inf), needs, np.nan)
    columns = {
        "n": n,
        "baseline_needs": inside,
        "low": low,
        "high": high,
        "saved": inside - n,
        "saved_low": low - n,
        "saved_high": high - n,
        "more_than": np.where(needs == np.inf, n[-1], np.nan),
        "fewer_than": np.where(needs == 0, n[0], np.nan),
    }
    return pd.DataFrame(columns).round()
