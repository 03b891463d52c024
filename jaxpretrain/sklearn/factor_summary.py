"""The tables of `FactorAnalysis.summary`."""

import dataclasses

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Shaped

from jaxpretrain.core.types import Key
from jaxpretrain.models.factor.fit_indices import Ratios, fit_indices
from jaxpretrain.models.factor.information import expected_information
from jaxpretrain.models.factor.parallel import chance_eigenvalues
from jaxpretrain.models.factor.reported import (
    RotationSettings,
    rotated,
    standard_errors,
    standardised,
)
from jaxpretrain.models.factor.rotation import explained
from jaxpretrain.sklearn.correlations import WIDEST_UNASKED, Evidence
from jaxpretrain.solvers.streaming import StreamFit

_MOST_PARAMETERS = 3000
_NO_EVIDENCE = (
    f"With missing cells they need one call of fit, on at most {WIDEST_UNASKED} columns, each pair "
    "of which some row answers."
)


@dataclasses.dataclass(frozen=True, repr=False)
class FactorSummary:
    """A factor analysis in standard units. Printing it gives all the tables.

    Factor "F1" is row 0 of `components_`, signed so that its loadings sum above zero. The factors
    are sorted by the variance that they explain, and the columns by their main factor and then by
    their loading on it.

    Attributes:
        loadings, standard_errors: (d, r). The errors are NaN where `notes` say why.
        communalities: the share of each column's variance that the factors explain.
        variance: each factor's sum of squared loadings, its share of all variance, and the running
            total.
        factor_correlation: (r, r).
        fit: rows, df, chi_square, p_value, rmsea with its 90% interval from rmsea_low to
            rmsea_high, tli, cfi, srmr, and rmsr, which leaves out the diagonal.
        notes: what a reader of these figures must know.
    """

    loadings: pd.DataFrame
    standard_errors: pd.DataFrame
    communalities: pd.Series
    variance: pd.DataFrame
    factor_correlation: pd.DataFrame
    fit: pd.Series
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        figure, fit = "{:z.2f}".format, self.fit
        errors = self.standard_errors.map(lambda error: f" ({error:.3f})" if error >= 0 else "")
        loadings = (self.loadings.map(figure) + errors).assign(communality=self.communalities)
        tables = {"Standardised loadings (standard errors)": loadings}
        if self.loadings.shape[1]:
            tables |= {"Variance": self.variance, "Factor correlations": self.factor_correlation}
        parts = [
            f"{name}\n{table.to_string(float_format=figure)}" for name, table in tables.items()
        ]
        if len(fit):
            parts.append(
                "{rows:,.0f} rows. Chi-square {chi_square:.2f} on {df:.0f} df, p = {p_value:.2g}\n"
                "RMSEA {rmsea:.3f} (90%: {rmsea_low:.3f} to {rmsea_high:.3f}), TLI {tli:.3f}, "
                "CFI {cfi:.3f}, SRMR {srmr:.3f}".format(**fit)
            )
        return "\n\n".join([*parts, *self.notes])


def evidence_of(state: StreamFit, kept: Evidence | None) -> Evidence | None:
    """A fit to complete rows holds their moments as its spread, and no statistics of EM."""
    complete = state.statistics is None and not state.model.accepts_nan
    return kept or (Evidence.of_complete(state.spread) if complete else None)  # type: ignore[arg-type]


def eigenvalues(key: Key, evidence: Evidence | None) -> pd.DataFrame:
    if evidence is None:
        raise ValueError(f"This fit kept no correlations. {_NO_EVIDENCE}")
    observed = np.linalg.eigvalsh(evidence.correlation)[::-1]
    chance = chance_eigenvalues(key, len(observed), evidence.pair_count, evidence.efficiency)
    sizes = pd.RangeIndex(1, len(observed) + 1, name="n_components")
    return pd.DataFrame({"eigenvalue": observed, "chance": chance}, sizes)


def summarise(
    state: StreamFit,
    kept: Evidence | None,
    names: Shaped[np.ndarray, " d"],
    rotation: RotationSettings,
) -> FactorSummary:
    params, evidence, notes = state.params, evidence_of(state, kept), list[str]()
    loadings, correlation = params.loadings, np.eye(0)
    if loadings.size:
        loadings, correlation = jax.device_get(rotated(params, rotation))
    common = np.sum(params.loadings**2, axis=1)
    total = common + np.asarray(params.noise_variance)
    loadings = loadings / np.sqrt(total)[:, None]
    signs = np.where(loadings.sum(axis=0) < 0, -1, 1)
    loadings, correlation = loadings * signs, correlation * np.outer(signs, signs)
    if flipped := [f"F{index + 1}" for index in np.flatnonzero(signs < 0)]:
        notes.append(f"In components_ and transform, {', '.join(flipped)} has the other sign.")
    fit = {} if evidence is None else _fit(state, evidence, notes)
    errors = _errors(state, evidence, rotation, notes)

    squares = np.asarray(explained(loadings, correlation))  # type: ignore[arg-type]
    across, down = np.argsort(-squares, kind="stable"), np.arange(len(loadings))
    if loadings.size:
        sizes = np.abs(loadings[:, across])
        down = np.lexsort((-sizes.max(axis=1), sizes.argmax(axis=1)))
    factors, shares = [f"F{index + 1}" for index in across], squares[across] / len(loadings)
    variance = {"sum of squares": squares[across], "share": shares, "cumulative": shares.cumsum()}
    return FactorSummary(
        pd.DataFrame(loadings[down][:, across], names[down], factors),
        pd.DataFrame(errors[down][:, across], names[down], factors),
        pd.Series((common / total)[down], names[down], name="communality"),
        pd.DataFrame(variance, factors).T,
        pd.DataFrame(correlation[across][:, across], factors, factors),
        pd.Series(fit, dtype=float),
        tuple(notes),
    )


def _fit(state: StreamFit, evidence: Evidence, notes: list[str]) -> dict[str, float]:
    model, params, rows = state.model, state.params, float(evidence.moments.count)
    if evidence.source != "rows" and not model.accepts_nan:
        notes.append(
            f"The chi-square treats {evidence.source} correlations as Pearson's on complete rows, "
            "and runs high."
        )
    width, rank = params.loadings.shape
    fitted = np.asarray(params.covariance(), float)
    parameters, complete = model.parameter_count(params) - width, not model.accepts_nan  # type: ignore[attr-defined]
    ratios = Ratios.of_covariances(evidence.covariance, fitted) if complete else evidence.ratios
    fit = fit_indices(evidence.covariance, fitted, ratios, rows, rank, parameters, complete)
    if np.isnan(fit["chi_square"]):
        notes.append(
            "There is no test of fit. It needs df above 0, more rows than columns, and no column "
            "that is a sum of others. Weights count as rows."
            + " With missing cells it needs a fit by this version, to rows x columns^2 below 2^28."
            * (not complete)
        )
    elif not complete:
        notes.append(
            "Cells are missing, and every figure is by full-information maximum likelihood. The "
            "p-value has Bartlett's correction, and the chi-square does not."
        )
    return fit


def _errors(
    state: StreamFit, evidence: Evidence | None, rotation: RotationSettings, notes: list[str]
) -> Float[np.ndarray, "d r"]:
    loadings = state.params.loadings
    width, rank = loadings.shape
    if not rank:
        return loadings
    if evidence is None:
        notes.append(f"There are no standard errors or fit indices. {_NO_EVIDENCE}")
        return np.full_like(loadings, np.nan)
    if evidence.source != "rows" and not state.model.accepts_nan:
        reason = f"they hold for a fit to the rows, not to {evidence.source} correlations"
    elif state.model.parameter_count(state.params) - width > width * (width + 1) // 2:  # type: ignore[attr-defined]
        reason = "the model has more parameters than there are covariances"
    elif loadings.size + width > _MOST_PARAMETERS:
        reason = f"the model has more than {_MOST_PARAMETERS:,} parameters"
    elif np.any(state.boundary()) or np.linalg.matrix_rank(loadings) < rank:
        reason = "a noise variance or a factor vanished. Try fewer factors"
    else:
        information = evidence.information
        if information is None:
            parts = *standardised(state.params)[:2], evidence.patterns, evidence.counts
            information = expected_information(*parts)
            if state.model.accepts_nan:
                notes.append(
                    "The standard errors assume that cells are missing completely at random."
                )
        return standard_errors(state.params, rotation, information)
    notes.append(f"There are no standard errors: {reason}.")
    return np.full_like(loadings, np.nan)
