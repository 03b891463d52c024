"""`solve`, and the solvers that it runs."""

from jaxpretrain.solvers.em import EM
from jaxpretrain.solvers.exact import Exact
from jaxpretrain.solvers.gradient import Optax
from jaxpretrain.solvers.langevin import Langevin
from jaxpretrain.solvers.multistart import Restarts
from jaxpretrain.solvers.solve import solve
from jaxpretrain.solvers.training import Training

__all__ = ["EM", "Exact", "Langevin", "Optax", "Restarts", "Training", "solve"]
