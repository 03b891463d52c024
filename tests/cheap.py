"""Stand-ins for the default learner and simple targets, for tests that need hundreds of fits."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

import jaxpretrain as jp


class Regression:
    """Least squares on standardised columns, for values or for the classes' indicators."""

    def __init__(self, classes=None):
        self.classes = classes

    def fit(self, key, x_unlabeled, x, y):
        centre, spread = x_unlabeled.mean(axis=0), x_unlabeled.std(axis=0) + 1e-300

        def design(rows):
            return np.column_stack([np.nan_to_num((rows - centre) / spread), np.ones(len(rows))])

        coef = np.linalg.lstsq(design(x), np.eye(self.classes)[y] if self.classes else y)[0]

        def predict_proba(rows):
            chances = (design(rows) @ coef).clip(1e-3, 1)
            return chances / chances.sum(axis=1, keepdims=True)

        return SimpleNamespace(
            predict=lambda rows: design(rows) @ coef, predict_proba=predict_proba
        )


def as_default(classes, **_):
    return Regression(classes)


class Quantile(jp.Target):
    """Of y given x, or with `slopes` False of y alone. The intercept comes first."""

    level: float = 0.5
    slopes: bool = jp.static(default=False)

    def init(self, key, data):
        return jnp.zeros(1 + self.slopes * data.rows[0].shape[1])

    def loss(self, coef, data):
        x, y = data.rows
        error = y - coef[0] - x[:, : len(coef) - 1] @ coef[1:]
        return data.average(jnp.maximum(self.level * error, (self.level - 1) * error))


class Logit(jp.Target):
    """The intercept comes first."""

    def init(self, key, data):
        return jnp.zeros(1 + data.rows[0].shape[1])

    def loss(self, coef, data):
        score = coef[0] + data.rows[0] @ coef[1:]
        return data.average(jax.nn.softplus(score) - data.rows[1] * score)
