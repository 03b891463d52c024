"""The table of trials."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxpretrain.core.solution import Status
from jaxpretrain.sweeps.chunks import Chunk

if TYPE_CHECKING:
    import pandas as pd

STATUSES = [status.name.lower() for status in Status]
# Of `trials` and of `summary()`, besides the grid's.
COLUMNS = [
    *("learner", "seed", "excess_risk", "status", "mean", "standard_error", "trials", "failures"),
    *("predicted", "validation_labels"),
]


def risk_name(settings: Mapping[str, Any]) -> str:
    return settings.get("risk", "excess_risk")


def setting_values(settings: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The values of m, n and each varied setting, including those that `best_by` chose among."""
    return settings["grid"] | settings.get("chosen", {}).get("grid", {})


def seed_values(settings: Mapping[str, Any]) -> np.ndarray:
    seeds = settings["seeds"]
    return np.arange(seeds) if isinstance(seeds, int) else np.array(seeds)


def trial_columns(settings: Mapping[str, Any]) -> list[str]:
    varied = [name for name in setting_values(settings) if name not in ("m", "n")]
    leading = "learner", "m", "n", "seed", risk_name(settings), "status"
    return [*leading, *varied, *settings.get("metrics", ())]


def tabulate(
    settings: Mapping[str, Any], cells: Sequence[tuple[str, Mapping[str, Any], Chunk]]
) -> "pd.DataFrame":
    """From each cell's learner, the settings that reach it, and its trials."""
    import pandas as pd

    labels = pd.DataFrame(
        {"learner": [learner for learner, _, _ in cells]}
        | {name: [point.get(name) for _, point, _ in cells] for name in setting_values(settings)}
    )
    rows = np.repeat(np.arange(len(cells)), [len(chunk.seeds) for _, _, chunk in cells])
    return with_trials(settings, labels.iloc[rows], Chunk.joined(own for _, _, own in cells))


def with_trials(
    settings: Mapping[str, Any], labels: "pd.DataFrame", trials: Chunk
) -> "pd.DataFrame":
    """From each trial's learner and settings, and what was measured of it."""
    import pandas as pd

    measured = {
        "seed": trials.seeds.astype(np.int64),
        risk_name(settings): trials.risks.astype(float),
        "status": pd.Categorical.from_codes(trials.statuses, STATUSES),
        **dict(zip(settings.get("metrics", ()), trials.metrics.T.astype(float), strict=True)),
    }
    table = pd.concat([labels.reset_index(drop=True), pd.DataFrame(measured)], axis=1)
    return table[trial_columns(settings)]
