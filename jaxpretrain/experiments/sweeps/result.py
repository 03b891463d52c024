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
        predicted: the theory's risk for each row of `summary()`, or NaN.
    """

    trials: "pd.DataFrame"
    settings: dict[str, Any]
    predicted: list[float]

    def summary(self) -> "pd.DataFrame":
        """One row a learner and cell: mean, standard_error, trials, failures and predicted.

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
        summary = summary.reset_index().assign(predicted=self.predicted)
        return summary if summary["predicted"].notna().any() else summary.drop(columns="predicted")
