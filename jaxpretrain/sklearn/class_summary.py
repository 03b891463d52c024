"""The tables of `LatentClass.summary` and `LatentClass.outcome`."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import special, stats

from jaxpretrain.models.mixed import MixedMixture, MixedParams, information
from jaxpretrain.sklearn.column_laws import Levels
from jaxpretrain.tables.columns.cells import Name

# Rows times squared parameters, up to which a fit works out its standard errors.
_MOST_OPERATIONS, _MOST_PARAMETERS = 1e11, 1000
_UNIDENTIFIED = (
    "There are no standard errors: the information is singular, so these classes are not "
    "identified, or the fit is no maximum. Try fewer classes."
)
_TOO_LARGE = "There are no standard errors for a table or a model this large. Fit a sample."


@dataclasses.dataclass(frozen=True, repr=False)
class ClassSummary:
    """A latent class analysis. Printing it gives all the tables.

    Attributes:
        sizes: each class's "share" of the rows, its "standard_error", and its expected "rows".
        profiles, standard_errors: as `LatentClass.profiles`. A probability of 0 or 1 has error 0.
        fit: rows, parameters, log_likelihood, aic, bic, sabic (Sclove's sample-size adjusted BIC)
            and relative_entropy. Complete categorical items also get g_square, df and p_value.
        notes: what a reader of these figures must know.
    """

    sizes: pd.DataFrame
    profiles: pd.DataFrame
    standard_errors: pd.DataFrame
    fit: pd.Series
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        errors = self.standard_errors.map(lambda error: f" ({error:.3f})" if error >= 0 else "")
        profiles = self.profiles.map("{:z.3f}".format) + errors
        lines = (
            "{rows:,.0f} rows, {parameters:.0f} parameters. Log-likelihood {log_likelihood:.2f}\n"
            "AIC {aic:.1f}, BIC {bic:.1f}, adjusted BIC {sabic:.1f}, relative entropy "
            "{relative_entropy:.3f}"
        ) + "\nG-square {g_square:.2f} on {df:.0f} df, p = {p_value:.2g}" * ("df" in self.fit)
        tables = {"Class sizes": self.sizes.round(3), "Profiles (standard errors)": profiles}
        parts = [f"{name}\n{table.to_string()}" for name, table in tables.items()]
        return "\n\n".join([*parts, lines.format(**self.fit), *self.notes])


class ClassEvidence(NamedTuple):
    """What a fit keeps of its rows. `saturated` is the table's own mean log-likelihood, or NaN."""

    rows: float
    relative_entropy: float
    saturated: float
    covariance: information.Square | None

    @classmethod
    def of(
        cls,
        model: MixedMixture,
        params: MixedParams,
        rows: Float[np.ndarray, "n d"],
        weight: Float[np.ndarray, " n"],
        posterior: Float[np.ndarray, "n K"],
    ) -> Self:
        layout, count, saturated, covariance = model.layout, float(weight.sum()), math.nan, None
        if len(layout.items) == rows.shape[1] and not model.missing:
            cells = pd.Series(weight).groupby(list(rows.T)).sum()
            saturated = -float(special.entr(cells / count).sum())
        free = information.free_parameters(layout, params, count).ravel()
        if len(rows) * free.size**2 <= _MOST_OPERATIONS and free.size <= _MOST_PARAMETERS:
            observed = information.observed_information(layout, params, rows, weight, posterior)
            covariance = information.inverted(observed, free)
        return cls(count, relative_entropy(posterior, weight), saturated, covariance)

    @property
    def lack(self) -> str | None:
        """Why there are no standard errors, if there are none."""
        if self.covariance is None:
            return _TOO_LARGE
        return _UNIDENTIFIED if np.isnan(self.covariance).any() else None


def relative_entropy(posterior: Float[np.ndarray, "n K"], weight: Float[np.ndarray, " n"]) -> float:
    mean = np.average(special.entr(posterior).sum(axis=1), weights=weight)
    return float(1 - mean / math.log(posterior.shape[1])) if posterior.shape[1] > 1 else 1.0


def by_column(
    values: Float[np.ndarray, "K quantities"],
    names: Sequence[Name],
    kinds: Sequence[str],
    levels: Sequence[Levels],
) -> pd.DataFrame:
    """`natural_values` or their errors, less the weights, with a row for each column's quantity."""
    g, c, rows = kinds.count("gaussian"), kinds.count("count"), dict[tuple, np.ndarray]()
    _, means, deviations, rates, chances = map(iter, np.split(values.T, np.cumsum([1, g, g, c])))
    for name, kind, own in zip(names, kinds, levels, strict=True):
        if own is not None:
            rows |= {(name, level): next(chances) for level in own}
        elif kind == "count":
            rows[name, "rate"] = next(rates)
        else:
            rows[name, "mean"], rows[name, "sd"] = next(means), next(deviations)
    index = pd.MultiIndex.from_tuples(rows, names=["column", "quantity"])
    return pd.DataFrame(list(rows.values()), index).rename_axis(columns="class")


def summarise(
    model: MixedMixture,
    params: MixedParams,
    evidence: ClassEvidence,
    mean_log_likelihood: float,
    *columns: Sequence,
) -> ClassSummary:
    """`columns` are the names, the kinds and the levels."""
    values, rows = information.natural_values(model.layout, params), evidence.rows
    errors, notes = np.full_like(values, np.nan), [evidence.lack] if evidence.lack else []
    if evidence.covariance is not None:
        errors = information.standard_errors(model.layout, params, evidence.covariance)
    count, total = model.parameter_count(params), rows * mean_log_likelihood
    prices = {"aic": 2, "bic": math.log(rows), "sabic": math.log((rows + 2) / 24)}
    fit = {"rows": rows, "parameters": count, "log_likelihood": total}
    fit |= {name: count * price - 2 * total for name, price in prices.items()}
    fit["relative_entropy"] = evidence.relative_entropy
    cells = math.prod(model.layout.sizes.tolist())
    if not math.isnan(evidence.saturated) and count + 1 < cells < 2**53:
        g_square, freedom = 2 * (rows * evidence.saturated - total), cells - 1 - count
        fit |= {"g_square": g_square, "df": freedom, "p_value": stats.chi2.sf(g_square, freedom)}
        if rows < 5 * cells:
            notes.append("With under 5 rows a cell, G-square's p-value is unreliable.")
    sizes = {"share": values[:, 0], "standard_error": errors[:, 0], "rows": rows * values[:, 0]}
    return ClassSummary(
        pd.DataFrame(sizes).rename_axis("class"),
        by_column(values, *columns),
        by_column(errors, *columns),
        pd.Series(fit, dtype=float),
        tuple(notes),
    )


def outcome_table(
    values: pd.DataFrame, errors: pd.DataFrame, kind: str, level: float
) -> pd.DataFrame:
    """From an outcome's profile. Intervals are normal on the log or the logit scale."""
    table = pd.DataFrame({"estimate": values.stack(), "standard_error": errors.stack()})
    estimate, half = table["estimate"], stats.norm.ppf((1 + level) / 2) * table["standard_error"]
    for name, signed in (("low", -half), ("high", half)):
        if kind in ("binary", "categorical"):
            step = signed / (estimate * (1 - estimate)).clip(1e-300)
            table[name] = special.expit(special.logit(estimate) + step)
        else:
            table[name] = estimate + signed
            positive = table.index.get_level_values("quantity") != "mean"
            table.loc[positive, name] = estimate[positive] * np.exp((signed / estimate)[positive])
    return table
