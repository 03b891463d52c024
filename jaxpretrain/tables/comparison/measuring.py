"""Every learner on every draw of labels, within one fold."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Num
from threadpoolctl import ThreadpoolController

from jaxpretrain.runtime.threads import in_threads
from jaxpretrain.tables.columns.cells import Matrix
from jaxpretrain.tables.comparison.candidates import Candidate
from jaxpretrain.tables.comparison.metrics import METRICS, metrics_for
from jaxpretrain.tables.comparison.ranking import PRETRAINED
from jaxpretrain.tables.fit import TableFit
from jaxpretrain.tables.partly_labeled import PartlyLabeled

_SHUFFLED_ROWS = 256


class Measured(NamedTuple):
    values: Float[np.ndarray, "budgets draws learners metrics test"]
    importance: Float[np.ndarray, " columns"]
    picture: Float[np.ndarray, "test 2"]


def measure(
    data: PartlyLabeled,
    test: Int[np.ndarray, " test"],
    plan: list[list[np.ndarray]],
    candidates: dict[str, Candidate],
    all_test_labels: Num[np.ndarray, " tested"],
    advance: Callable[[int], None],
) -> Measured:
    """Score each candidate on each draw of `plan`, which has a list of draws for each budget."""
    draws, pools = list(itertools.chain(*plan)), ThreadpoolController()
    tables = {id(c.pretrained.encoded): c.pretrained.encoded for c in candidates.values()}
    encoded = {place: table.features(test) for place, table in tables.items()}
    test_x = {name: encoded[id(c.pretrained.encoded)] for name, c in candidates.items()}

    def score(job: tuple[np.ndarray, str]) -> tuple[np.ndarray, TableFit | None]:
        (drawn, name), fit = job, None
        if data.classes and not np.ptp(data.y[drawn]):
            predicted = np.eye(data.classes)[np.full(len(test), data.y[drawn[0]])]
        else:
            with pools.limit(limits=1, user_api="openmp"):
                fit = candidates[name].fit(drawn, data.y[drawn])
                predicted = fit.outputs(test_x[name])
        if not np.isfinite(predicted).all():
            raise ValueError(f"{name!r} predicts NaN. Look for extreme values in the table.")
        predicted = predicted if data.classes else predicted[:, 0]
        metrics = [METRICS[metric] for metric in metrics_for(data.task)]
        return np.array([m.values(data.y[test], predicted, all_test_labels) for m in metrics]), fit

    # Small jobs of every kind in turn, so that one thread compiles while another computes.
    jobs, values = list(itertools.product(draws, candidates)), []
    for (_, name), (scored, fit) in zip(jobs, in_threads(score, jobs), strict=True):
        values.append(scored)
        advance(name == PRETRAINED)
        if name == PRETRAINED:
            last = fit
    x, shape = test_x[PRETRAINED], (len(plan), len(plan[0]), len(candidates), *values[0].shape)
    columns = len(candidates[PRETRAINED].pretrained.encoded.encoding.encoder.names)
    importance = np.zeros(columns) if last is None else last.importances(x[:_SHUFFLED_ROWS])
    return Measured(np.reshape(values, shape), importance, _picture(last, x))


def _picture(fit: TableFit | None, x: Matrix) -> Float[np.ndarray, "n 2"]:
    """The two leading principal components of the rows' representation."""
    z = fit.apply_encoded("transform", x) if fit and hasattr(fit.fit, "transform") else x
    z = np.nan_to_num(np.asarray(z, float))
    left, values, _ = np.linalg.svd(np.pad(z - z.mean(axis=0), ((0, 1), (0, 1))), False)
    return (left * values)[:-1, :2]
