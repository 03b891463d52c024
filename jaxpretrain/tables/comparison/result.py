"""A finished comparison, in figures and in words."""

import dataclasses
from typing import Any, Self

import numpy as np

from jaxpretrain.inference.curves import interval, labels_needed
from jaxpretrain.tables.comparison import sentences
from jaxpretrain.tables.comparison.metrics import METRICS, metrics_for
from jaxpretrain.tables.comparison.ranking import (
    BEST,
    LABELS_ONLY,
    NO_PROXY,
    ON_TFIDF,
    ON_VECTORS,
    PRETRAINED,
    Range,
    Ranking,
    mean_gap,
    named,
)


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Learning curves with and without pretraining: what `compare` returns.

    Attributes:
        task: "classification" or "regression".
        budgets: the numbers of labels.
        replicates: scores (1 + bootstrap replicates, budgets, learners); the first is the estimate.
        guess: the score of the best constant prediction, in each replicate.
        design: counts of rows, folds and draws, and the seed.
        picture, picture_labels: held-out rows in the representation's two leading directions.
        learners, baselines: the names along the last axis of `replicates`, and those among them
            that the verdict is against.
        scored_by: the metric's name. `by(name)` gives the comparison under another.
        warnings: reasons to doubt the figures, each with its remedy.
        class_counts, leading_columns: labeled rows of each class; the columns that weigh most.
        semi_supervised: the learners that learn from unlabeled rows.

    >>> scores = np.broadcast_to([0.9, 0.7], (3, 2, 2))
    >>> names = {"learners": ("pretrained", "forest"), "baselines": ("forest",)}
    >>> jp.Comparison("classification", [10, 20], scores, np.zeros(3), {}, 0, 0, **names).verdict
    'helps'
    """

    task: str
    budgets: list[int]
    replicates: np.ndarray = dataclasses.field(repr=False)
    guess: np.ndarray = dataclasses.field(repr=False)
    design: dict[str, Any]
    picture: np.ndarray = dataclasses.field(repr=False)
    picture_labels: np.ndarray = dataclasses.field(repr=False)
    learners: tuple[str, ...] = (
        *(PRETRAINED, "factors only", "mixtures only"),
        *("linear", "kernel", "linear + kernel"),
    )
    baselines: tuple[str, ...] = ("linear", "kernel", "linear + kernel")
    scored_by: str | None = None
    by_metric: dict[str, tuple[np.ndarray, np.ndarray]] = dataclasses.field(
        default_factory=dict, repr=False
    )
    warnings: list[str] = dataclasses.field(default_factory=list)
    class_counts: dict[str, int] = dataclasses.field(default_factory=dict, repr=False)
    leading_columns: dict[str, float] = dataclasses.field(default_factory=dict, repr=False)
    semi_supervised: tuple[str, ...] = dataclasses.field(default=("LabelSpreading",), repr=False)

    def by(self, metric: str) -> Self:
        """Return the same comparison, scored by another of the metrics in `by_metric`."""
        if metric not in self.by_metric:
            raise ValueError(f"metric must be one of {', '.join(self.by_metric)}, not {metric!r}.")
        replicates, guess = self.by_metric[metric]
        return dataclasses.replace(self, replicates=replicates, guess=guess, scored_by=metric)

    @property
    def _ranking(self) -> Ranking:
        metric = self.scored_by or metrics_for(self.task)[0]
        return Ranking(self.replicates, self.guess, self.learners, self.baselines, METRICS[metric])

    @property
    def metric(self) -> str:
        return self._ranking.rule.title

    @property
    def curves(self) -> dict[str, dict[str, list[float]]]:
        """For each learner, and for "best baseline": score, low and high at each budget."""
        scores = {name: self._ranking.signed_score(name) for name in self.learners}
        scores[BEST] = self._ranking.best(self.baselines)
        return {
            name: named(
                "score",
                np.clip(interval(self._ranking.rule.sign * score), *self._ranking.rule.limits),
            )
            for name, score in scores.items()
        }

    @property
    def gain(self) -> Range:
        """By how much the pretrained learner beats the best baseline: the mean over budgets."""
        return self._ranking.gain

    @property
    def from_pretraining(self) -> Range:
        """What the unlabeled rows add: the pretrained learner over the same one with none."""
        return self._ranking.from_pretraining

    @property
    def from_proxy(self) -> Range:
        """What a proxy adds: the pretrained learner over the same one without it."""
        return self.lead(PRETRAINED, NO_PROXY)

    @property
    def from_encoder(self) -> Range:
        """What an outside encoder adds: a linear model on its vectors, over one on TF-IDF."""
        return self.lead(ON_VECTORS, ON_TFIDF)

    @property
    def from_head(self) -> Range:
        """What the learner without unlabeled rows adds to the best supervised baseline."""
        others = tuple(n for n in self.baselines if n not in (LABELS_ONLY, *self.semi_supervised))
        return mean_gap(self._ranking.signed_score(LABELS_ONLY), self._ranking.best(others))

    @property
    def _semi_supervised_peer(self) -> str:
        peers = tuple(name for name in self.baselines if name in self.semi_supervised)
        return self._ranking.leader(peers) if peers else ""

    @property
    def over_semi_supervised(self) -> Range:
        """The pretrained learner's lead over the best baseline that also uses unlabeled rows."""
        return self.lead(PRETRAINED, self._semi_supervised_peer)

    @property
    def verdict(self) -> str:
        """One of "helps", "no clear difference" and "hurts"."""
        return self._ranking.verdict

    @property
    def labels_saved(self) -> list[dict[str, Any]]:
        """For each budget, the labels that the best baseline needs to match the pretrained learner.

        `baseline_needs`, `low` and `high` are None outside the measured budgets; `more_than` or
        `fewer_than` then bounds the estimate. All are None where it does not beat a constant guess.
        """
        budgets, pretrained = np.array(self.budgets), self._ranking.signed_score(PRETRAINED)
        needs = labels_needed(budgets, self._ranking.best(self.baselines), pretrained)
        useful = interval(pretrained - self._ranking.signed_score(None))[1] > 0
        rows = []
        for budget, *counts, known in zip(self.budgets, *needs, useful, strict=True):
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
                    "in_words": sentences.needs(self.budgets, *counts)
                    if known
                    else sentences.NO_BETTER,
                }
            )
        return rows

    @property
    def sentence(self) -> str:
        """The verdict, with its figures."""
        return sentences.verdict(self._ranking, self.budgets)

    @property
    def parts(self) -> dict[str, str]:
        """The sources of the gain in words, where they were measured."""
        gaps = {"From the outside encoder": self.from_encoder, "From the proxy": self.from_proxy}
        gaps |= {"From the unlabeled rows": self.from_pretraining, "From the head": self.from_head}
        rival = f"Against {self._semi_supervised_peer}, which also uses unlabeled rows"
        gaps[rival] = self.over_semi_supervised
        known = {source: gap for source, gap in gaps.items() if np.isfinite(gap["mean"])}
        return {source: sentences.change(gap, self._ranking) for source, gap in known.items()}

    @property
    def recommendation(self) -> str:
        """Which learner to use, in plain words."""
        return sentences.recommendation(self._ranking, self.budgets, self.design)

    def format(self, score: float) -> str:
        return sentences.score(score, self._ranking)

    def summary(self) -> dict[str, Any]:
        """Return every figure, as JSON values."""
        names = """verdict sentence recommendation warnings task metric gain from_pretraining
        from_head from_encoder from_proxy over_semi_supervised budgets curves labels_saved design
        class_counts leading_columns"""
        metrics = {}
        for name in self.by_metric:
            other = self.by(name)
            parts = ("metric", "verdict", "gain", "from_pretraining", "from_head", "curves")
            metrics[name] = {part: getattr(other, part) for part in parts}
            metrics[name]["guess"] = float(other.guess[0])
        summary = {name: getattr(self, name) for name in names.split()}
        more = {"baselines": list(self.baselines), "guess": float(self.guess[0])}
        return summary | more | {"metrics": metrics}

    def lead(self, first: str, second: str) -> Range:
        """Return by how much one learner beats another: the mean over budgets, low and high."""
        return self._ranking.lead(first, second)
