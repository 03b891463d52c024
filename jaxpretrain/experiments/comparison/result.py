"""A finished comparison, in figures and in words."""

import dataclasses
from typing import Any

import numpy as np

from jaxpretrain.experiments.comparison.learners import BASELINES, LEARNERS
from jaxpretrain.experiments.comparison.statistics import interval, labels_to_match, verdict

_HEADLINES = {
    "helps": "Pretraining helps",
    "hurts": "Pretraining hurts",
    "no clear difference": "Pretraining makes no clear difference",
}


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Learning curves with and without pretraining.

    Attributes:
        task: "classification", scored by mean accuracy, or "regression", by median R^2.
        budgets: the numbers of labels.
        replicates: scores (1 + bootstrap replicates, budgets, learners); the first is the estimate.
        guess: the score of the best constant prediction, in each replicate.
        design: counts of rows, folds and draws, and the seed.
        picture, picture_labels: held-out rows in the representation's two leading directions.
    """

    task: str
    budgets: list[int]
    replicates: np.ndarray = dataclasses.field(repr=False)
    guess: np.ndarray = dataclasses.field(repr=False)
    design: dict[str, int]
    picture: np.ndarray = dataclasses.field(repr=False)
    picture_labels: np.ndarray = dataclasses.field(repr=False)

    @property
    def metric(self) -> str:
        return "accuracy" if self.task == "classification" else "R²"

    @property
    def curves(self) -> dict[str, dict[str, list[float]]]:
        """For each learner, and for "best baseline": score, low and high at each budget."""
        scores = dict(zip(LEARNERS, np.moveaxis(self.replicates, 2, 0), strict=True))
        scores["best baseline"] = self._best_baseline()
        return {name: _named("score", interval(values)) for name, values in scores.items()}

    @property
    def gain(self) -> dict[str, float]:
        """Pretrained less the best baseline, averaged over budgets: mean, low and high.

        A learner worse than a constant guess counts as that guess: beating it is no help.
        """
        pretrained, baseline = self._useful_curves()
        return _named("mean", interval(np.mean(pretrained - baseline, axis=1)))

    @property
    def verdict(self) -> str:
        """One of "helps", "no clear difference" and "hurts"."""
        return verdict(*self.gain.values())

    @property
    def labels_saved(self) -> list[dict[str, Any]]:
        """For each budget, the labels that the best baseline needs to match the pretrained learner.

        `baseline_needs`, `low` and `high` are None outside the measured budgets; `more_than` or
        `fewer_than` then bounds the estimate. All are None where nothing beats a constant guess.
        """
        budgets, (pretrained, baseline) = np.array(self.budgets), self._useful_curves()
        pairs = zip(baseline, pretrained, strict=True)
        needs = interval(np.array([labels_to_match(budgets, *pair) for pair in pairs]))
        useful = interval(pretrained - self.guess[:, None])[1] > 0
        rows = []
        for budget, counts, known in zip(
            self.budgets, zip(*needs, strict=True), useful, strict=True
        ):
            estimate, low, high = (round(c) if known and 0 < c < np.inf else None for c in counts)
            rows.append(
                {
                    "labels": budget,
                    "baseline_needs": estimate,
                    "low": low,
                    "high": high,
                    "saved": None if estimate is None else estimate - budget,
                    "more_than": self.budgets[-1] if known and counts[0] == np.inf else None,
                    "fewer_than": self.budgets[0] if known and counts[0] == 0 else None,
                    "in_words": self._needs(*counts) if known else "nothing clearly beats a guess",
                }
            )
        return rows

    @property
    def sentence(self) -> str:
        """The verdict, with its figures."""
        mean, low, high = self.gain.values()
        span = " to ".join(map(str, sorted({self.budgets[0], self.budgets[-1]})))
        if self.task == "classification":
            change = (
                f"{100 * mean:+.1f} points (95% interval {100 * low:+.1f} to {100 * high:+.1f})"
            )
        else:
            change = f"{mean:+.3f} (95% interval {low:+.3f} to {high:+.3f})"
        return (
            f"{_HEADLINES[self.verdict]}: at {span} labels, {self.metric} changes on average by "
            f"{change} against the best baseline."
        )

    def format(self, score: float) -> str:
        return f"{100 * score:.1f}%" if self.task == "classification" else f"{score:.3f}"

    def summary(self) -> dict[str, Any]:
        """Every figure, as JSON values."""
        names = (
            "verdict",
            "sentence",
            "task",
            "metric",
            "gain",
            "budgets",
            "curves",
            "labels_saved",
        )
        return {name: getattr(self, name) for name in (*names, "design")}

    def _best_baseline(self) -> np.ndarray:
        # Chosen by its test score at each budget, which favours the baseline.
        return np.max(self.replicates[..., [name in BASELINES for name in LEARNERS]], axis=2)

    def _useful_curves(self) -> np.ndarray:
        return np.maximum([self.replicates[..., 0], self._best_baseline()], self.guess[:, None])

    def _needs(self, *counts: float) -> str:
        outside = {0: f"under {self.budgets[0]}", np.inf: f"over {self.budgets[-1]}"}
        estimate, low, high = (outside.get(count, f"{count:.0f}") for count in counts)
        return estimate if low == high else f"{estimate} ({low} to {high})"


def _named(name: str, estimates: tuple[Any, ...]) -> dict[str, Any]:
    return dict(zip((name, "low", "high"), (value.tolist() for value in estimates), strict=True))
