"""Every learner on every draw of labels, within one fold."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from jaxpretrain.columns.importances import shuffled_shares
from jaxpretrain.experiments.comparison.entrants import Entrant
from jaxpretrain.experiments.comparison.metrics import METRICS, metrics_for
from jaxpretrain.experiments.comparison.splits import (
    Fold,
)
from jaxpretrain.experiments.comparison.standings import PRETRAINED
from jaxpretrain.experiments.partly_labeled import Features, PartlyLabeled, predictions
from jaxpretrain.learners.base import Fit
from jaxpretrain.runtime.threads import in_threads

_SHUFFLED_ROWS = 256


class Measured(NamedTuple):
    values: np.ndarray  # (budgets, draws, learners, metrics, test rows)
    importance: np.ndarray
    picture: np.ndarray


def measure(
    data: PartlyLabeled,
    fold: Fold,
    plan: list[list[np.ndarray]],
    field: dict[str, Entrant],
    everyone: np.ndarray,
    advance: Callable[[int], None],
) -> Measured:
    """Every learner on each draw of `plan`, which has a list of them for each budget."""
    draws = list(itertools.chain(*plan))
    used, pools = np.unique(np.concatenate(draws)), ThreadpoolController()
    inputs = {id(e.features): e.features for e in field.values()}
    rows = {name: (features(used), features(fold.test)) for name, features in inputs.items()}
    keys = jax.random.split(field[PRETRAINED].trainer.key, len(draws))

    def score(job: tuple[int, str]) -> tuple[np.ndarray, Any]:
        (trainer, features, _), drawn = field[job[1]], draws[job[0]]
        pool, test = rows[id(features)]
        if data.classes and not np.ptp(data.y[drawn]):
            fit, predicted = None, np.eye(data.classes)[np.full(len(test), data.y[drawn[0]])]
        else:
            with pools.limit(limits=1, user_api="openmp"):
                fit = trainer.fit(keys[job[0]], pool[np.searchsorted(used, drawn)], data.y[drawn])
                predicted = predictions(fit, test, data.classes)
        if not np.isfinite(predicted).all():
            raise ValueError(f"{job[1]!r} predicts NaN. Look for extreme values in the table.")
        measures = [METRICS[name].values for name in metrics_for(data.task)]
        return np.array(
            [values(data.y[fold.test], predicted, everyone) for values in measures]
        ), fit

    # Small jobs of every kind in turn, so that one thread compiles while another computes.
    jobs, values = list(itertools.product(range(len(draws)), field)), []
    for (_, name), (scored, fit) in zip(jobs, in_threads(score, jobs), strict=True):
        values.append(scored)
        advance(name == PRETRAINED)
        if name == PRETRAINED:
            last = fit
    features = field[PRETRAINED].features
    test, shape = rows[id(features)][1], (len(plan), len(plan[0]), len(field), *values[0].shape)
    shares = _importance(last, features, test[:_SHUFFLED_ROWS], data.classes)
    return Measured(np.reshape(values, shape), shares, _picture(last, test))


def _importance(fit: Fit, features: Features, x: np.ndarray, classes: int | None) -> np.ndarray:
    """Each of the user's columns' share of the predictions; zeros unless the fit ranks them."""
    encoder = features.encoder
    if len(relevance := np.asarray(getattr(fit, "relevance", ()))) != features.width:
        return np.zeros(len(encoder.names))
    predict = functools.partial(predictions, fit, classes=classes)
    return encoder.by_column(
        shuffled_shares(predict, x, encoder.owners, relevance[: len(encoder.owners)])
    )


def _picture(fit: Fit, x: np.ndarray) -> np.ndarray:
    z = np.nan_to_num(np.asarray(fit.transform(x) if hasattr(fit, "transform") else x, float))
    left, values, _ = np.linalg.svd(np.pad(z - z.mean(axis=0), ((0, 1), (0, 1))), False)
    return (left * values)[:-1, :2]
