"""The interval for a mean over some of a table's rows, whatever the rows with no answer hold."""

import dataclasses
import functools
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jaxpretrain.tables.labelling.cross_fitting import CrossFit
from jaxpretrain.tables.labelling.design import Draw, Part
from jaxpretrain.tables.labelling.prediction_powered import (
    Both,
    Each,
    Jumps,
    Sample,
    is_mostly_tied,
    margins,
    tune_lambda,
)


class Interval(NamedTuple):
    estimate: Each
    low: Each
    high: Each
    worth: Each  # the labels that would be as sure without predictions
    influence: Float[np.ndarray, "clusters outputs"]

    def blank(self) -> "Interval":
        nothing = np.nan * self.estimate
        return Interval(nothing, nothing, nothing, nothing, self.influence)

    def minus(self, other: Self) -> tuple[Each, Each, Each]:
        """The difference and its ends, by the MOVER of Zou and Donner (2008)."""
        sizes = np.linalg.norm(self.influence, axis=0) * np.linalg.norm(other.influence, axis=0)
        correlation = np.sum(self.influence * other.influence, axis=0) / np.where(sizes, sizes, 1)

        def margin(first: Each, second: Each) -> Each:
            squares = first**2 + second**2
            shared = np.where(np.isinf(squares), 0, 2 * correlation * first * second)
            return np.sqrt(np.maximum(squares - shared, 0))

        gap = self.estimate - other.estimate
        with np.errstate(invalid="ignore"):
            below = margin(self.estimate - self.low, other.high - other.estimate)
            above = margin(self.high - self.estimate, other.estimate - other.low)
        return gap, gap - below, gap + above


@dataclasses.dataclass(frozen=True)
class Means:
    """The means of a target, or the shares of its classes, in the parts of one table."""

    fitted: CrossFit
    level: float

    @functools.cached_property
    def _values(self) -> Float[np.ndarray, "rows outputs"]:
        data = self.fitted.design.data
        return data.y[:, None] if data.names is None else np.eye(len(data.names))[data.y]

    @functools.cached_property
    def _limits(self) -> tuple[float, float]:
        """What any row can hold."""
        design = self.fitted.design
        return (0.0, 1.0) if design.data.names is not None else design.bounds or (-np.inf, np.inf)

    @functools.cached_property
    def _range(self) -> tuple[float, float]:
        """The limits, or in place of an infinite one the farthest label, if the labels vary."""
        seen = self._values[self.fitted.design.data.labeled]
        ends = (seen.min(), seen.max()) if np.ptp(seen) else self._limits
        low, high = np.where(np.isfinite(self._limits), self._limits, ends)
        return low, high

    def tuned_lambda(self, draws: list[Draw]) -> float:
        samples = [self._sample(draw, self.fitted.held_out) for draw in draws]
        usable = [sample for sample in samples if np.count_nonzero(sample.draw.leverage) > 1]
        if not (lambda_ := tune_lambda(usable) if usable else 0.0):
            return 0.0
        # The least variance need not give the narrowest interval, once skew is allowed for.
        design = self.fitted.design
        jumps = self._jumps(design.random[design.data.labeled[design.random]])
        helped, alone = (
            sum(margins(sample, each, self.level, jumps).sum() for sample in usable)
            for each in (lambda_, 0.0)
        )
        return lambda_ if helped <= alone else 0.0

    def interval(self, draw: Draw, lambda_: float) -> Interval:
        """The sampled rows' interval, joined with the rows that count for themselves alone."""
        design, values, part = self.fitted.design, self._values, draw.part
        apart, undrawn = design.suggested[part[design.suggested]], np.sum(part[design.undrawn])
        known = values[apart[design.data.labeled[apart]]]
        size, sampled = part.sum(), self._sampled(draw, lambda_)
        share = draw.open_rows / size
        unknown = (len(apart) - len(known)) / size, undrawn / size
        guess = sampled.estimate if share else values[design.data.labeled].mean(axis=0)
        estimate = known.sum(axis=0) / size + (share + sum(unknown)) * guess
        ends = []
        for end, *held in zip(sampled[1:3], self._range, self._limits, strict=True):
            # In a population, the suggested rows stand for others that are no better known.
            spread = (1 if draw.beyond_table else share) * (end - guess) if share else 0
            reach = sum(p * (value - guess) for p, value in zip(unknown, held, strict=True) if p)
            ends.append(np.clip(estimate + spread + reach, *self._limits))
        if share:
            # Rows that were suggested after the draw were open to it, and so have counted twice.
            lead = lambda_ * self.fitted.lead_of_suggested(part)
            excess = np.sum(known - lead - guess, axis=0) / size
            least, most = self._attainable(part, self._range)
            ends[0] = np.fmin(ends[0], np.maximum(ends[0] - excess, least))
            ends[1] = np.fmax(ends[1], np.minimum(ends[1] - excess, most))
        if not draw.beyond_table:
            least, most = self._attainable(part, self._limits)
            ends = list(np.clip(ends, np.fmin(least, estimate), np.fmax(most, estimate)))
        return sampled._replace(estimate=estimate, low=ends[0], high=ends[1])

    def _attainable(self, part: Part, ends: tuple[float, float]) -> list[Each]:
        """The mean if every row with no label were at one of the `ends`, or at the other."""
        labeled = self.fitted.design.data.labeled
        total, others = self._values[part & labeled].sum(axis=0), np.sum(part & ~labeled)
        return [(total + (others * end if others else 0)) / part.sum() for end in ends]

    def _sample(self, draw: Draw, for_skipped: np.ndarray | float) -> Sample:
        rows, labeled = draw.design.random, draw.design.data.labeled
        y = np.where(labeled[rows, None], self._values[rows], for_skipped)
        return self.fitted.sample(y, draw)

    def _sampled(self, draw: Draw, lambda_: float) -> Interval:
        design, values = self.fitted.design, self._values
        drawn = design.random[draw.random]
        answered = drawn[design.data.labeled[drawn]]
        if not len(answered):
            nothing = np.full(values.shape[1], np.nan)
            return Interval(nothing, nothing, nothing, nothing, np.zeros((1, 1)))
        mean = np.average(values[answered], axis=0, weights=design.weights[answered])
        sample = self._sample(draw, self.fitted.held_out if lambda_ else mean)
        estimate, jumps = self._estimate(sample, lambda_), self._jumps(answered)
        reach = margins(sample, lambda_, self.level, jumps)
        ends = estimate + [[-1], [1]] * reach
        ends = ends if jumps is None else np.clip(ends, *self._range)
        for side, limit in enumerate(self._limits):
            if self.fitted.randomness_rejected or (len(answered) < len(drawn) and np.isinf(limit)):
                others = 1 - len(answered) / draw.population
                ends[side] = limit * others + (1 - others) * mean if others else mean
            elif len(answered) < len(drawn):
                worst = self._sample(draw, limit)
                margin = margins(worst, lambda_, self.level, jumps)[side]
                ends[side] = worst.estimate(lambda_) + (2 * side - 1) * margin
        low, high = np.minimum(ends[0], estimate), np.maximum(ends[1], estimate)
        worth = self._worth(sample, lambda_, jumps, reach) * len(answered) / len(drawn)
        return Interval(estimate, low, high, worth, sample.influence(lambda_))

    def _estimate(self, sample: Sample, lambda_: float) -> Each:
        estimate = np.clip(sample.estimate(lambda_), *self._limits)
        return estimate / estimate.sum() if len(estimate) > 1 else estimate

    def _jumps(self, answered: np.ndarray) -> Jumps | None:
        """Among classes or tied labels, a row that the sample missed may hold any of the values."""
        design, y = self.fitted.design, self._values[answered]
        strata, weights = design.strata[answered], design.weights[answered]
        # Tied labels mislead within any one stratum, and among the rows that weigh most.
        sets = [*(strata == stratum for stratum in np.unique(strata)), weights >= weights.mean()]
        tied = (is_mostly_tied(y[rows, 0]) for rows in sets if rows.sum() > 2)
        if design.data.names is None and not any(tied):
            return None
        return np.array([y.max(axis=0) - self._range[0], self._range[1] - y.min(axis=0)])

    def _worth(self, sample: Sample, lambda_: float, jumps: Jumps | None, reach: Both) -> Each:
        """By the design effect: the squared width over that of as many single labels alone."""
        n, rows = len(sample.y), sample.draw.population
        if n == rows:
            return np.full(sample.y.shape[1], float(n))
        simple = sample._replace(draw=sample.draw.as_simple())
        with np.errstate(invalid="ignore", divide="ignore"):
            effect = (reach.sum(axis=0) / margins(simple, 0, self.level, jumps).sum(axis=0)) ** 2
        return 1 / (np.nan_to_num(effect, nan=1) * (1 - n / rows) / n + 1 / rows)

    def causes_of_width(self) -> list[str]:
        """Sentences on what has widened the intervals, or has left them without bounds."""
        design, causes = self.fitted.design, []
        labeled, unbounded = design.data.labeled, np.isinf(self._limits).any()
        remedy = " Or give the values that the target can take: --bounds LOW,HIGH, or bounds=."
        effect = "the mean has no bounds" if unbounded else "the intervals are wider"
        if skipped := len(design.skipped):
            causes.append(
                f"{skipped:,} of the {len(design.random):,} rows drawn were skipped. They could "
                f"hold anything, so {effect}. Label them." + remedy * int(unbounded)
            )
        if len(design.undrawn):
            causes.append(
                f"{len(design.undrawn):,} rows are in a stratum with no random label, so {effect}. "
                "Label some of them." + remedy * int(unbounded)
            )
        if np.isinf(self._range).any() and not labeled.all():
            causes.append(
                f"The labels all agree, so they set no bound on the mean. Label more rows.{remedy}"
            )
        return causes
