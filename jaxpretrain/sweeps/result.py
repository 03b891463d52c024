"""A finished sweep."""

import dataclasses
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxpretrain.core.checks import check_choice
from jaxpretrain.sweeps import notes
from jaxpretrain.sweeps.columns import risk_name, trial_columns
from jaxpretrain.sweeps.markup import FORMATS
from jaxpretrain.sweeps.savings import labels_saved
from jaxpretrain.sweeps.scaling import ScalingLaw, fit_law

if TYPE_CHECKING:
    import pandas as pd

_FAILED_TRIAL = "because a trial failed. Look at the column status"
_NO_LOGARITHM = "which has no logarithm. Add seeds, or leave that size out"


@dataclasses.dataclass(frozen=True)
class SweepResult:
    """Every trial, and what produced it.

    Wherever a method takes a `metric`, the default is the risk.

    Attributes:
        trials: one row a trial: learner, m, n, seed, excess_risk (for a `Dataset`, risk), status,
            each varied setting, and each metric. A setting that did not reach a learner is empty.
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

    @property
    def risk_name(self) -> str:
        """The column of `trials` that `summary()` averages: "excess_risk", or "risk"."""
        return risk_name(self.settings)

    @property
    def paths(self) -> dict[str, dict[str, str]]:
        """For each learner, the names in `vary` that reached it, and the setting that each was."""
        return self.settings.get("paths") or {name: {} for name in self.settings["learners"]}

    @property
    def notes(self) -> list[str]:
        """What to say beside the figures: what was tuned and on what, failures and caveats."""
        return notes.notes_on(self.settings, self.trials)

    def __str__(self) -> str:
        return self.table()

    def summary(self) -> "pd.DataFrame":
        """Return one row a learner and cell: mean, standard_error, trials, failures and predicted.

        No trial is dropped. One that did not converge counts in the mean with the risk that it
        reached, and one whose risk is not finite makes the mean NaN. Each metric adds its mean as
        NAME, and that mean's standard error as NAME_se.
        """
        table = self.trials.assign(_failed=self.trials["status"] != "converged")
        groups = table.groupby([*self.settings["grid"], "learner"], sort=False, dropna=False)
        summary = groups.agg(
            mean=(self.risk_name, _mean),
            standard_error=(self.risk_name, _error),
            trials=("seed", "size"),
            failures=("_failed", "sum"),
        ).assign(predicted=self.predicted)
        for name in self.settings.get("metrics", ()):
            summary[name], summary[f"{name}_se"] = (
                groups[name].agg(f).to_numpy() for f in (_mean, _error)
            )
        if count := notes.validation_labels(self.settings):
            summary["validation_labels"] = count
        if summary["predicted"].isna().all():
            summary = summary.drop(columns="predicted")
        return self._annotated(summary.reset_index())

    def table(self, form: str = "markdown", metric: str | None = None) -> str:
        """Return each cell's mean and standard error, with a column for each learner, and `notes`.

        Args:
            form: "markdown", or "latex" for a `tabular` that needs no package.
        """
        check_choice("form", form, FORMATS)
        metric = self.checked_metric(metric)
        names = ["mean", "standard_error"] if metric == self.risk_name else [metric, f"{metric}_se"]
        grid, learners, rows = list(self.settings["grid"]), list(self.settings["learners"]), []
        for cell, part in self.summary().groupby(grid, sort=False, dropna=False):
            figures = dict(zip(part["learner"], part[names].to_numpy(float), strict=True))
            reach = {name for learner in figures for name in self.axes_of(learner)}
            labels = (
                value if name in reach else "" for name, value in zip(grid, cell, strict=True)
            )
            rows.append([*labels, *(figures.get(learner, "") for learner in learners)])
        if below := self.notes:
            below = [f"The mean {metric} over seeds, and its standard error.", *below]
        return FORMATS[form]([*grid, *learners], rows, below)

    def best_by(self, metric: str = "validation_risk") -> "SweepResult":
        """Return the result with one setting for each learner, cell and seed: that of least metric.

        Only learners' settings are chosen, and not the problem's. The chosen values stay as columns
        of `trials`. A tie goes to the first value, and NaN counts as worst.
        """
        if metric == self.risk_name:
            raise ValueError(
                f"Choosing by {metric} would tune on the test rows. Choose by 'validation_risk'."
            )
        if metric not in self.settings.get("metrics", ()):
            raise ValueError(f"This sweep did not measure {metric!r}. Add it to metrics=[...].")
        grid, tuned = self.settings["grid"], {name for own in self.paths.values() for name in own}
        among = {name: values for name, values in grid.items() if name in tuned}
        if not among:
            return self
        chosen = {"by": metric, "grid": among, "trials": len(self.trials)}
        kept = {name: values for name, values in grid.items() if name not in tuned}
        settings = self.settings | {"grid": kept, "chosen": chosen}

        def groups(table: "pd.DataFrame", *keys: str) -> Any:
            return table.groupby(list(keys), sort=False, dropna=False)

        cells = groups(self.trials, *grid, "learner").ngroup()
        table = self.trials.assign(
            _value=self.trials[metric].fillna(np.inf), _predicted=np.array(self.predicted)[cells]
        )
        best = table.loc[groups(table, *kept, "learner", "seed")["_value"].idxmin()]
        predicted = groups(best, *kept, "learner")["_predicted"].first().tolist()
        return SweepResult(
            best[trial_columns(settings)].reset_index(drop=True), settings, predicted
        )

    def paired(self, a: str, b: str, metric: str | None = None) -> "pd.DataFrame":
        """Return one row a cell: the mean of a's value less b's on the same seed, and its `se`.

        Learners share each seed's data, so this error is smaller than their own two would suggest.
        """
        metric, grid = self.checked_metric(metric), list(self.settings["grid"])
        groups = self._values(a, metric, b).groupby(grid, sort=False, dropna=False)
        return self._annotated(
            groups[metric].agg(mean=_mean, se=_error, trials="size").reset_index()
        )

    def labels_saved(self, learner: str, over: str, metric: str | None = None) -> "pd.DataFrame":
        """Return one row a cell: how many labels `over` needs to match `learner`, which has n.

        `baseline_needs` is read off the mean curve of `over`, on a log scale of n, and `low` and
        `high` end its 95% bootstrap interval over seeds. `saved`, `saved_low` and `saved_high` are
        those less n. Outside the measured n the estimate is NaN, `more_than` or `fewer_than` bounds
        it, and an end is infinity or 0. Validation labels are not counted.
        """
        import pandas as pd

        metric, grid, parts = self.checked_metric(metric), list(self.settings["grid"]), []
        if len(self.settings["grid"]["n"]) < 2:
            raise ValueError("labels_saved reads a learning curve, so it needs two or more n.")
        others = [name for name in grid if name != "n"]
        for cell, part in self._beside(learner, metric, over).groupby(
            others, sort=False, dropna=False
        ):
            saved = labels_saved(_by_seed(part, ["n"], [metric, "_other"]))
            parts.append(saved.assign(**dict(zip(others, cell, strict=True))))
        table = pd.concat(parts, ignore_index=True)
        return self._annotated(table[[*grid, *table.columns.drop(grid)]])

    def scaling_law(self, learner: str, metric: str | None = None, **at: Any) -> ScalingLaw:
        """Return floor + a m^-alpha + b n^-beta, fitted to the learner's mean in each cell.

        An exponent needs three sizes, over which the risk falls. If it lacks them, this warns.

        Args:
            at: a value for each other setting that varies, such as noise=0.5.
        """
        metric = self.checked_metric(metric)
        own = self._values(learner, metric, None)
        for name, value in at.items():
            check_choice("A setting", name, self.axes_of(learner))
            if value not in (values := self.settings["grid"][name]):
                raise ValueError(f"{name} must be one of {values}, not {value!r}.")
            own = own[own[name].isna() if value is None else own[name] == value]
        for name in self.axes_of(learner):
            if name not in ("m", "n") and own[name].nunique(dropna=False) > 1:
                raise ValueError(
                    f"{name} varies too. Name one value, as in scaling_law({learner!r}, "
                    f"{name}=...), or choose a learner's setting first, with best_by."
                )
        return fit_law(learner, metric, _by_seed(own, ["m", "n"], [metric])[metric], self.notes)

    def slope(
        self,
        along: str = "n",
        learner: str | None = None,
        metric: str | None = None,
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

        metric = self.checked_metric(metric)
        check_choice("along", along, self.settings["grid"])
        sizes = self.settings["grid"][along]
        if len(sizes) < 2 or not all(isinstance(s, int | float) and s > 0 for s in sizes):
            raise ValueError(f"A slope needs two or more positive values of {along}, not {sizes}.")
        names = [learner] if learner else [n for n in self.settings["learners"] if n != over]
        table = pd.concat([self._values(name, metric, over) for name in names])
        table = table[table[along].notna()]  # less any learner that it does not reach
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
        return self._annotated(pd.DataFrame(rows, columns=[*others, "slope", "se"]))

    def axes_of(self, learner: str) -> list[str]:
        """Return the names in the grid that reach this learner."""
        check_choice("A learner", learner, self.settings["learners"])
        missed = {name for own in self.paths.values() for name in own} - self.paths[learner].keys()
        return [name for name in self.settings["grid"] if name not in missed]

    def checked_metric(self, metric: str | None) -> str:
        """Return the column of `trials` that `metric` names."""
        if metric is not None:
            check_choice("metric", metric, [self.risk_name, *self.settings.get("metrics", ())])
        return metric or self.risk_name

    def _values(self, learner: str, metric: str, less: str | None) -> "pd.DataFrame":
        """One learner's trials, with another's `metric` subtracted."""
        check_choice("A learner", learner, self.settings["learners"])
        if less is None:
            return self.trials[self.trials["learner"] == learner]
        both = self._beside(learner, metric, less)
        return both.assign(**{metric: both[metric] - both["_other"]})

    def _beside(self, learner: str, metric: str, other: str) -> "pd.DataFrame":
        """One learner's trials, with the other's `metric` at the same settings as `_other`."""
        ours, theirs = self.axes_of(learner), self.axes_of(other)
        own = self._values(learner, metric, None).drop(columns=list({*theirs} - {*ours}))
        beside = self._values(other, metric, None)[[*theirs, "seed", metric]]
        keys = [*(name for name in ours if name in theirs), "seed"]
        return own.merge(beside.rename(columns={metric: "_other"}), on=keys)

    def _annotated(self, table: "pd.DataFrame") -> "pd.DataFrame":
        from jaxpretrain.sweeps.frames import with_notes  # pandas is slow to import

        return with_notes(table, self.notes)


def _by_seed(trials: "pd.DataFrame", cells: list[str], columns: list[str]) -> "pd.DataFrame":
    """A row for each seed that every cell has, and a column for each of `columns` and cell."""
    if not np.isfinite(trials[columns].to_numpy()).all():
        raise ValueError(f"A value of {columns[0]} is not finite, {_FAILED_TRIAL}.")
    values = trials.pivot(index="seed", columns=cells, values=columns).dropna()
    if len(values) < 2:
        raise ValueError("An interval needs two or more seeds in every cell.")
    return values.reindex(columns=values.columns.sort_values())[columns]


def _mean(values: "pd.Series") -> float:
    return values.mean(skipna=False)


def _error(values: "pd.Series") -> float:
    return values.sem(skipna=False)
