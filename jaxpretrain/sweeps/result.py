"""A finished sweep."""

import dataclasses
import itertools
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxpretrain.core.checks import check_choice
from jaxpretrain.core.solution import Status
from jaxpretrain.sweeps.chunks import Chunk
from jaxpretrain.sweeps.markup import FORMATS

if TYPE_CHECKING:
    import pandas as pd

STATUSES = [status.name.lower() for status in Status]
# Of `trials` and of `summary()`, besides the grid's.
COLUMNS = [
    "learner",
    "seed",
    "excess_risk",
    "status",
    "mean",
    "standard_error",
    "trials",
    "failures",
    "predicted",
]
_FAILED_TRIAL = "because a trial failed. Look at the column status"
_NO_LOGARITHM = "which has no logarithm. Add seeds, or leave that size out"


@dataclasses.dataclass(frozen=True)
class SweepResult:
    """Every trial, and what produced it.

    Attributes:
        trials: one row a trial: learner, m, n, seed, excess_risk, status, each varied setting, and
            each metric.
        settings: the problem, the grid, the learners, the seeds and the package versions.
        predicted: the theory's risk for each row of `summary()`, or NaN.

    >>> problem, learners = jp.problems.FactorProblem(dim=12, rank=2), ["pretrained", "oracle"]
    >>> result = jp.sweep(problem, m=30, n=[10, 40], seeds=50, learners=learners, progress=False)
    >>> (result.paired("pretrained", "oracle")["mean"] > 0).tolist()
    [True, True]
    >>> result.slope("n")["slope"].round().tolist()[1]
    -1.0
    """

    trials: "pd.DataFrame"
    settings: dict[str, Any]
    predicted: list[float]

    def summary(self) -> "pd.DataFrame":
        """Return one row a learner and cell: mean, standard_error, trials, failures and predicted.

        No trial is dropped. One that did not converge counts in the mean with the risk that it
        reached, and one whose risk is not finite makes the mean NaN. Each metric adds its mean as
        NAME, and that mean's standard error as NAME_se.
        """
        table = self.trials.assign(_failed=self.trials["status"] != "converged")
        groups = table.groupby([*self.settings["grid"], "learner"], sort=False, dropna=False)
        summary = groups.agg(
            mean=("excess_risk", _mean),
            standard_error=("excess_risk", _error),
            trials=("seed", "size"),
            failures=("_failed", "sum"),
        ).assign(predicted=self.predicted)
        for name in self.settings.get("metrics", ()):
            summary[name], summary[f"{name}_se"] = (
                groups[name].agg(f).to_numpy() for f in (_mean, _error)
            )
        summary = summary.reset_index()
        return summary if summary["predicted"].notna().any() else summary.drop(columns="predicted")

    def table(self, form: str = "markdown", metric: str = "excess_risk") -> str:
        """Return each cell's mean and standard error, with a column for each learner.

        Args:
            form: "markdown", or "latex" for a `tabular` that needs no package.
        """
        check_choice("form", form, FORMATS)
        check_choice("metric", metric, ["excess_risk", *self.settings.get("metrics", ())])
        names = ["mean", "standard_error"] if metric == "excess_risk" else [metric, f"{metric}_se"]
        grid, learners = list(self.settings["grid"]), list(self.settings["learners"])
        rows = [
            [*cell, *part.set_index("learner").reindex(learners)[names].to_numpy(float)]
            for cell, part in self.summary().groupby(grid, sort=False, dropna=False)
        ]
        return FORMATS[form]([*grid, *learners], rows)

    def paired(self, a: str, b: str, metric: str = "excess_risk") -> "pd.DataFrame":
        """Return one row a cell: the mean of a's value less b's on the same seed, and its `se`.

        Learners share each seed's data, so this error is smaller than their own two would suggest.
        """
        groups = self._values(a, metric, b).groupby(
            list(self.settings["grid"]), sort=False, dropna=False
        )
        return groups[metric].agg(mean=_mean, se=_error, trials="size").reset_index()

    def slope(
        self,
        along: str = "n",
        learner: str | None = None,
        metric: str = "excess_risk",
        *,
        over: str | None = None,
    ) -> "pd.DataFrame":
        """Return the least-squares `slope` of log mean on log `along`, and its Monte Carlo `se`.

        There is a row for each learner and each combination of the other settings. The error
        allows for the seeds that sizes share. A mean that is not positive gives NaN, and a warning.

        Args:
            learner: by default all of them.
            over: a learner whose value is first subtracted. "oracle" leaves the term in m.
        """
        import pandas as pd

        check_choice("along", along, self.settings["grid"])
        sizes = self.settings["grid"][along]
        if len(sizes) < 2 or not all(isinstance(s, int | float) and s > 0 for s in sizes):
            raise ValueError(f"A slope needs two or more positive values of {along}, not {sizes}.")
        names = [learner] if learner else [n for n in self.settings["learners"] if n != over]
        table = pd.concat([self._values(name, metric, over) for name in names])
        others = [*(name for name in self.settings["grid"] if name != along), "learner"]
        rows = []
        for cell, part in table.groupby(others, sort=False, dropna=False):
            values = part.pivot(index="seed", columns=along, values=metric)
            logs, means = np.log(values.columns.to_numpy(float)), values.to_numpy().mean(axis=0)
            weights = (logs - logs.mean()) / (np.sum((logs - logs.mean()) ** 2) or np.nan)
            if not (means > 0).all():
                at, where = np.argmin(means > 0), dict(zip(others, cell, strict=True))
                cause = _FAILED_TRIAL if np.isnan(means[at]) else _NO_LOGARITHM
                warnings.warn(
                    f"No slope for {where}: at {along}={values.columns[at]} the mean is "
                    f"{means[at]:.3g}, {cause}.",
                    stacklevel=2,
                )
            means = np.where(means > 0, means, np.nan)
            # Each seed's influence on the slope, by the delta method.
            influence = pd.Series(values.to_numpy() @ (weights / means))
            rows.append((*cell, weights @ np.log(means), _error(influence)))
        return pd.DataFrame(rows, columns=[*others, "slope", "se"])

    def _values(self, learner: str, metric: str, less: str | None) -> "pd.DataFrame":
        """One learner's trials, with another's `metric` subtracted."""
        check_choice("metric", metric, ["excess_risk", *self.settings.get("metrics", ())])
        for name in (learner,) if less is None else (learner, less):
            check_choice("A learner", name, self.settings["learners"])
        own = self.trials[self.trials["learner"] == learner]
        if less is None:
            return own
        keys = [*self.settings["grid"], "seed"]
        other = self.trials.loc[self.trials["learner"] == less, [*keys, metric]]
        both = own.merge(other.rename(columns={metric: "_other"}), on=keys)
        return both.assign(**{metric: both[metric] - both["_other"]})


def _mean(values: "pd.Series") -> float:
    return values.mean(skipna=False)


def _error(values: "pd.Series") -> float:
    return values.sem(skipna=False)


def tabulate(settings: dict[str, Any], cells: Sequence[Chunk]) -> "pd.DataFrame":
    """The table of trials, from each cell's."""
    import pandas as pd

    grid, tables = settings["grid"], []
    for point, cell in zip(itertools.product(*grid.values()), cells, strict=True):
        at = dict(zip(grid, point, strict=True))
        for index, name in enumerate(settings["learners"]):
            columns = {
                "learner": name,
                "m": at["m"],
                "n": at["n"],
                "seed": cell.seeds.astype(np.int64),
                "excess_risk": cell.risks[:, index],
                "status": pd.Categorical.from_codes(cell.statuses[:, index], STATUSES),
            }
            metrics = zip(settings.get("metrics", ()), cell.metrics[:, index].T, strict=True)
            tables.append(pd.DataFrame(columns | at | dict(metrics)))
    return pd.concat([table for table in tables if len(table)], ignore_index=True)
