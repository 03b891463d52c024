"""The learners under comparison, fitted to many draws of labels in one compiled call."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpretrain.core.data import Batch
from jaxpretrain.core.devices import over_devices
from jaxpretrain.core.numerics import precise
from jaxpretrain.core.struct import Array
from jaxpretrain.heads import Blend

_MIXTURES = ("clusters", "clusters and kernel", "kernel and clusters")

# Each learner blends some of `Blend`'s candidates, so all get the same preprocessing and tuning.
PRETRAINED = {
    "pretrained": ("linear", "logistic", "kernel", "factors", *_MIXTURES),
    "factors only": ("factors",),
    "mixtures only": _MIXTURES,
}
BASELINES = {
    "linear": ("linear", "logistic"),
    "kernel": ("kernel",),
    "linear + kernel": ("linear", "logistic", "kernel"),
}
LEARNERS = PRETRAINED | BASELINES


class Folds(NamedTuple):
    """Features and labels, with a first axis over folds."""

    pool: Array
    pool_labels: Array
    test: Array
    test_labels: Array


@jax.jit
@precise
def held_out_losses(head: Blend, folds: Folds, fold: Array, rows: Array, weight: Array) -> Array:
    """Squared or 0-1 loss (draws, learners, test rows). Draw i trains on `rows[i]` of `fold[i]`."""
    member = np.array([[name in names for name in head.names] for names in LEARNERS.values()])

    def one_draw(folds: Folds, fold: Array, rows: Array, weight: Array) -> Array:
        data = Batch((folds.pool[fold, rows], folds.pool_labels[fold, rows]), weight)
        fits = head.candidates(data)
        shares = jax.nn.softmax(jnp.where(member, fits.log_weight, -jnp.inf))
        scores = jnp.einsum("np,lpc->lnc", folds.test[fold], jnp.tensordot(shares, fits.coef, 1))
        scores += (shares @ fits.intercept)[:, None]
        if head.classes:
            wrong = jnp.argmax(scores, axis=2) != folds.test_labels[fold]
            return jnp.where(jnp.isfinite(scores).all(axis=2), wrong, jnp.nan).astype(jnp.float32)
        return ((scores[..., 0] - folds.test_labels[fold]) ** 2).astype(jnp.float32)

    run = over_devices(lambda folds, lanes: jax.lax.map(lambda lane: one_draw(folds, *lane), lanes))
    return run(folds, (fold, rows, weight))
