"""Who is ahead of whom under one metric, and whether that is sure."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxpretrain.inference.curves import interval
from jaxpretrain.tables.comparison.metrics import Metric

PRETRAINED, LABELS_ONLY, BEST = "pretrained", "labels only", "best baseline"
NO_PROXY = "without the proxy"
ON_TFIDF, ON_VECTORS = "linear on TF-IDF", "linear on vectors"
# A difference below half a point of accuracy, or of R^2, is not worth a verdict.
_NEGLIGIBLE = 0.005

Curves = Float[np.ndarray, "replicates budgets"]
Range = dict[str, float]


class Ranking(NamedTuple):
    replicates: Float[np.ndarray, "replicates budgets learners"]
    guess: Float[np.ndarray, " replicates"]
    learners: tuple[str, ...]
    baselines: tuple[str, ...]
    rule: Metric

    @property
    def gain(self) -> Range:
        return mean_gap(self.signed_score(PRETRAINED), self.best(self.baselines))

    @property
    def from_pretraining(self) -> Range:
        """What the unlabeled rows add by themselves, with any proxy's gain set apart."""
        return self.lead(NO_PROXY if NO_PROXY in self.learners else PRETRAINED, LABELS_ONLY)

    @property
    def verdict(self) -> str:
        """One of "helps", "no clear difference" and "hurts"."""
        if self.clear(self.gain) and self.beats_guess(PRETRAINED):
            return "helps"
        # Picking anew at each budget favours the baselines, so one of them alone must be ahead.
        rival = self.leader(self.baselines)
        ahead = self.clear(self.lead(rival, PRETRAINED)) and self.beats_guess(rival)
        return "hurts" if ahead and self.gain["high"] < 0 else "no clear difference"

    def lead(self, first: str, second: str) -> Range:
        """Return by how much one learner beats another: the mean over budgets, low and high."""
        return mean_gap(self.signed_score(first), self.signed_score(second))

    def leader(self, names: tuple[str, ...]) -> str:
        """Return the name, among these, with the best mean score over the budgets."""
        return max(names, key=lambda name: self.signed_score(name)[0].mean())

    def beats_guess(self, name: str) -> bool:
        """Whether this learner is clearly better than a constant, on average or at most labels."""
        gap = self.signed_score(name) - self.signed_score(None)
        return self.clear(mean_gap(gap, 0)) or self.clear(mean_gap(gap[:, -1:], 0))

    def clear(self, gap: Range) -> bool:
        """Whether a gain is surely large enough to matter."""
        unit = self.guess[0] if self.rule.sign < 0 else 1
        return bool(gap["low"] >= _NEGLIGIBLE * unit)

    def signed_score(self, name: str | None) -> Curves:
        """A learner's scores, or with None the guess's, signed so that more is better."""
        if name is None:
            return self.rule.sign * self.guess[:, None]
        if name not in self.learners:
            return np.full(self.replicates.shape[:2], np.nan)
        return self.rule.sign * self.replicates[..., self.learners.index(name)]

    def best(self, names: tuple[str, ...]) -> Curves:
        # Chosen by its test score at each budget, which favours the baseline.
        scores = np.stack([self.signed_score(name) for name in names or ("",)], axis=2)
        return np.take_along_axis(scores, scores[:1].argmax(axis=2, keepdims=True), 2)[..., 0]


def mean_gap(first: Curves, second: Curves | float) -> Range:
    return named("mean", interval(np.mean(first - second, axis=1)))


def named(name: str, estimates: Any) -> dict[str, Any]:
    return dict(zip((name, "low", "high"), (value.tolist() for value in estimates), strict=True))
