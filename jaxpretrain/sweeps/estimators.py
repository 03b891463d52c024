"""A scikit-learn estimator as a learner. It runs on the host, on the draws that the others get."""

import warnings
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpretrain.core.data import as_data
from jaxpretrain.core.solution import Status
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.types import Key, Labels, Rows, Unlabeled

# Estimators from these modules read unlabeled rows; any other gets the labeled rows alone.
_SEMI_SUPERVISED = ("sklearn.semi_supervised", "jaxpretrain.sklearn.pretrained")


def is_estimator(learner: object) -> bool:
    return all(hasattr(learner, method) for method in ("get_params", "set_params", "fit"))


def _as_table(x: PyTree) -> np.ndarray:
    """(rows, cells), as scikit-learn takes them."""
    return np.hstack(
        [np.reshape(part, (len(part), -1)) for part in jax.device_get(jax.tree.leaves(x))]
    )


class EstimatorFit(NamedTuple):
    """`estimator` is the fitted copy, or None if the fit failed."""

    estimator: Any
    status: Status

    def predict(self, x: Rows) -> np.ndarray:
        if self.estimator is None:
            return np.zeros(len(jax.tree.leaves(x)[0]), int)
        return self.estimator.predict(_as_table(x))


class Hosted(NamedTuple):
    estimator: Any

    @property
    def reads_unlabeled(self) -> bool:
        parts = self.estimator, *self.estimator.get_params().values()
        kinds = [kind for part in parts for kind in type(part).__mro__]
        return any(kind.__module__.startswith(_SEMI_SUPERVISED) for kind in kinds)

    def fit(self, key: Key, x_unlabeled: Unlabeled, x: Rows, y: Labels) -> EstimatorFit:
        from sklearn.base import clone, is_classifier
        from sklearn.exceptions import ConvergenceWarning

        parts = len(jax.tree.leaves(x))
        estimator, x, y = clone(self.estimator), _as_table(x), np.asarray(y)
        settings = estimator.get_params()
        unset = [n for n, v in settings.items() if n.endswith("random_state") and v is None]
        estimator.set_params(**dict.fromkeys(unset, int(jax.random.key_data(key)[-1])))
        if self.reads_unlabeled:
            rows = as_data(x_unlabeled).rows
            # Of pairs, only the first rows are like x.
            rows = _as_table(jax.tree.leaves(rows)[:parts])
            blank = np.full((len(rows), *y.shape[1:]), -1 if is_classifier(estimator) else np.nan)
            x, y = np.concatenate([x, rows]), np.concatenate([y, blank])
        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always", ConvergenceWarning)
            try:
                estimator.fit(x, y)
            except ValueError as error:
                # One seed's labels may be all of one class. A bad setting is a TypeError too.
                if isinstance(error, TypeError):
                    raise
                warnings.warn(f"A fit of {type(estimator).__name__} failed: {error}", stacklevel=2)
                estimator = None
        others = [said for said in heard if not issubclass(said.category, ConvergenceWarning)]
        for said in others:
            warnings.warn(said.message, stacklevel=2)
        status = Status.CONVERGED if len(others) == len(heard) else Status.NOT_CONVERGED
        return EstimatorFit(estimator, Status.NON_FINITE if estimator is None else status)
