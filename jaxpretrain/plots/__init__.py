"""Figures. Each function returns a matplotlib `Figure`, and needs no screen."""

from jaxpretrain.plots.claims import rates
from jaxpretrain.plots.comparisons import learning_curves, representation
from jaxpretrain.plots.latent import loadings, profiles, scree
from jaxpretrain.plots.runs import history, tracked
from jaxpretrain.plots.sweeps import risk, scaling_law
from jaxpretrain.plots.throughput import throughput

__all__ = [
    "history",
    "learning_curves",
    "loadings",
    "profiles",
    "rates",
    "representation",
    "risk",
    "scaling_law",
    "scree",
    "throughput",
    "tracked",
]
