"""The mean of the target, or its classes' shares, over all of a table's rows."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxpretrain.columns.cells import sample
from jaxpretrain.core.checks import check_count
from jaxpretrain.core.types import TableLike, Targets
from jaxpretrain.experiments.labelling.powered import powered_mean
from jaxpretrain.experiments.labelling.randomness import told_apart
from jaxpretrain.experiments.partly_labeled import Features, PartlyLabeled, Trainer, predictions
from jaxpretrain.runtime.devices import widest_floats
from jaxpretrain.runtime.progress import progress_bar
from jaxpretrain.runtime.threads import in_threads, one_blas_thread

ASSUMPTION = (
    "The interval needs labels drawn at random from the table. Rows from `suggest` are not: leave "
    "their labels out."
)
_NOT_RANDOM = (
    "The labeled rows can be told from the unlabeled ones, so they were not drawn at random, and "
    "neither interval can be trusted. Label a random sample, and estimate from that alone."
)
_FOLDS, _LEAST_LABELS, _PREDICTED_ROWS = 5, 10, 50_000

Figure = float | np.ndarray


@dataclasses.dataclass(frozen=True)
class MeanEstimate:
    """What `estimate_mean` returns. Each figure is a number, or an array with one for each class.

    Attributes:
        estimate, low, high: with the model's help.
        labels_only: the same three, from the labels alone.
        labels_worth: how many labels alone would give as narrow an interval.
        classes: their names, or None for a mean.
        warnings: reasons to distrust the interval.

    >>> jp.MeanEstimate(2.0, 1.5, 2.5, (2.2, 1.2, 3.2), 400.0, 100, 0.95).summary()["high"]
    2.5
    """

    estimate: Figure
    low: Figure
    high: Figure
    labels_only: tuple[Figure, Figure, Figure]
    labels_worth: Figure
    labels: int
    level: float
    classes: np.ndarray | None = None
    warnings: list[str] = dataclasses.field(default_factory=list)

    def summary(self) -> dict[str, Any]:
        """Return every figure, as JSON values."""
        fields = {name: np.asarray(value).tolist() for name, value in vars(self).items()}
        alone = dict(zip(("estimate", "low", "high"), fields["labels_only"], strict=True))
        return fields | {"labels_only": alone, "assumption": ASSUMPTION}


def estimate_mean(
    X: TableLike,
    y: Targets,
    level: float = 0.95,
    seed: int = 0,
    *,
    task: str | None = None,
    beyond_table: bool = False,
    column_kinds: Mapping[str | int, str] | None = None,
    progress: bool = True,
) -> MeanEstimate:
    """Return the mean of y over all rows, or each class's share, with an interval.

    The estimate is mean(y) + w (mean prediction on the unlabeled rows - that on the labeled ones).
    Each labeled row is predicted by a fit that never saw its label, and w is tuned. The interval is
    valid however poor the model is, and narrower the better it is. The labeled rows must have been
    drawn at random, which suggested rows are not.

    Args:
        X, y, task, column_kinds: as for `compare`.
        beyond_table: estimate for the population that the rows were drawn from, which widens the
            interval, and not for these rows.

    >>> x = np.random.default_rng(0).normal(size=(200, 2))
    >>> y = np.where(np.arange(200) < 40, x[:, 0], np.nan)
    >>> found = jp.estimate_mean(x, y, progress=False)
    >>> bool(abs(found.estimate - x[:, 0].mean()) < 0.05 and found.labels_worth > 150)
    True
    """
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level}.")
    check_count("seed", seed, least=0)
    data = PartlyLabeled.read(X, y, task)
    known, others = np.flatnonzero(data.labeled), np.flatnonzero(~data.labeled)
    if len(known) < _LEAST_LABELS:
        raise ValueError(f"An estimate needs {_LEAST_LABELS} labeled rows; there are {len(known)}.")
    others = others[sample(len(others), _PREDICTED_ROWS)]
    values = np.eye(data.classes)[data.y[known]] if data.classes else data.y[known, None]
    offsets, variance, found = np.zeros_like(values), np.zeros(values.shape[1]), []
    if len(others):
        features = Features.fit(data.table, np.arange(len(data.y)), column_kinds)
        x, unlabeled = features(known), features(others)
        with widest_floats(), one_blas_thread():
            key = jax.random.key(seed)
            trainer = Trainer(key, features.default_learner(data.classes), features.unlabeled)
            offsets, variance = cross_fit(
                trainer, x, data.y[known], unlabeled, data.classes, seed, progress
            )
        found = [_NOT_RANDOM] if told_apart(x, unlabeled) else []
    rest = max(len(others), 1), np.inf if beyond_table else len(data.y), level, bool(data.classes)
    *helped, worth = powered_mean(values, offsets, variance, *rest)
    alone = powered_mean(values, 0 * offsets, 0 * variance, *rest)[:3]
    shape: Any = np.asarray if data.classes else np.ndarray.item
    estimate, low, high, worth, *plain = map(shape, (*helped, worth, *alone))
    return MeanEstimate(
        estimate, low, high, tuple(plain), worth, len(known), level, data.names, found
    )  # type: ignore[arg-type]


def cross_fit(
    trainer: Trainer,
    x: np.ndarray,
    y: np.ndarray,
    unlabeled: np.ndarray,
    classes: int | None,
    seed: int,
    progress: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Each label's prediction less its fit's mean on the unlabeled rows; their variance there."""
    # Not stratified: a fold's rows must be a random sample, whatever their labels.
    fold = np.random.default_rng(seed).permutation(len(y)) % _FOLDS
    both = np.r_[x, unlabeled]

    def without(index: int) -> np.ndarray:
        kept = fold != index
        fit = trainer.fit(jax.random.fold_in(trainer.key, index), x[kept], y[kept])
        predicted = predictions(fit, both, classes).reshape(len(both), -1)
        # A wild prediction for an unlabeled row would go unchecked by any label.
        return predicted if classes else np.clip(predicted, y[kept].min(), y[kept].max())

    offsets, variance = np.zeros((len(y), classes or 1)), np.zeros(classes or 1)
    with progress_bar("Folds", _FOLDS, progress) as advance:
        for index, predicted in enumerate(in_threads(without, range(_FOLDS))):
            held, rest = fold == index, predicted[len(y) :]
            offsets[held] = predicted[: len(y)][held] - rest.mean(axis=0)
            variance += rest.var(axis=0) / _FOLDS
            advance(1)
    return offsets, variance
