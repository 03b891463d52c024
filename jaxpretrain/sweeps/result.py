"""A finished sweep."""

import dataclasses
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True)
class SweepResult:
    """Every trial, and what produced it.

    Attributes:
        trials: one row a trial: learner, m, n, seed, excess_risk, status, and each varied field.
        settings: the problem, the grid, the learners, the seeds and the package versions.
    """

    trials: "pd.DataFrame"
    settings: dict[str, Any]

    def summary(self) -> "pd.DataFrame":
        """One row a learner and cell: mean, standard_error, trials and failures.

        No trial is dropped. One that did not converge counts in the mean with the risk that it
        reached, and one whose risk is not finite makes the mean NaN.
        """
        table = self.trials.assign(failed=self.trials["status"] != "converged")
        groups = table.groupby([*self.settings["grid"], "learner"], sort=False, dropna=False)
        summary = groups.agg(
            mean=("excess_risk", lambda risks: risks.mean(skipna=False)),
            standard_error=("excess_risk", lambda risks: risks.sem(skipna=False)),
            trials=("seed", "size"),
            failures=("failed", "sum"),
        )
        return summary.reset_index()
