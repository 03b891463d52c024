"""Standard errors, the bootstrap and influence, for any function of a two-phase fit.

All ask how the function moves with the rows' weights. Each first aligns the model's
parameters to a reference (by default the estimate itself), so that loadings, centres and the head's
coefficients are identified despite rotations and relabelings. They work under jit and vmap.
"""

from jaxpretrain.inference.effects import Influence, influence
from jaxpretrain.inference.errors import Estimate, estimate, predict_interval
from jaxpretrain.inference.resampling import Bootstrap, bootstrap

__all__ = [
    "Bootstrap",
    "Estimate",
    "Influence",
    "bootstrap",
    "estimate",
    "influence",
    "predict_interval",
]
