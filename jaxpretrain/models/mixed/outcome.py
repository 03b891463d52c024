"""An outcome by latent class: the two-step estimator of Bakk and Kuha (2018)."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxpretrain.core.data import Batch
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import Key, Value
from jaxpretrain.models.mixed import information
from jaxpretrain.models.mixed.columns import MixedParams
from jaxpretrain.models.mixed.model import MixedMixture
from jaxpretrain.solvers import EM


class ClassOutcome(Target):
    """Maximises sum_i log sum_k P(k | x_i) p(y_i | k), with the classes of step one held fixed.

    The rows are (P(k | x), y). `law` is a mixture over y's one column, whose weights stay equal.
    """

    law: MixedMixture

    def default_solver(self) -> Solver:
        return EM(max_steps=5000)

    def _from_memberships(self, data: Batch, memberships: Float[Array, "n K"]) -> MixedParams:
        params = self.law.from_memberships(Batch(data.rows[1], data.weight), memberships)
        return params.replace(log_weights=jnp.zeros_like(params.log_weights))

    def init(self, key: Key, data: Batch) -> MixedParams:
        return self._from_memberships(data, data.rows[0])

    def _joint(self, params: MixedParams, data: Batch) -> Float[Array, "n K"]:
        return jnp.log(data.rows[0]) + jax.vmap(self.law._joint, (None, 0))(params, data.rows[1])

    def loss(self, params: MixedParams, data: Batch) -> Value:
        return -data.average(jax.nn.logsumexp(self._joint(params, data), axis=1))

    def em_step(self, params: MixedParams, data: Batch) -> tuple[MixedParams, Value]:
        new = self._from_memberships(data, jax.nn.softmax(self._joint(params, data)))
        return new, self.law.step_length(params, new, None)  # type: ignore[arg-type]


def with_outcome(first: MixedParams, second: MixedParams) -> MixedParams:
    """The parameters of the mixture whose last column is the outcome."""
    both = jax.tree.map(lambda a, b: np.concatenate([a, b], axis=-1), first, second)
    return both.replace(log_weights=first.log_weights)


def two_step_covariance(
    whole: MixedMixture,
    params: tuple[MixedParams, MixedParams],
    observed: information.Square,
    first_covariance: Float[np.ndarray, "first first"],
    rows: float,
) -> information.Square:
    """V2 + V2 I21 V1 I12 V2, over the whole model's parameters, and zero for those of step one."""
    marked = with_outcome(
        *(jax.tree.map(lambda a, n=n: np.full_like(a, n), p) for n, p in enumerate(params))
    )
    second = np.column_stack(jax.tree.leaves(marked)).ravel() == 1
    free = information.free_parameters(whole.layout, with_outcome(*params), rows).ravel()
    own = information.inverted(observed, free & second)
    sensitivity = own @ observed[:, ~second]
    return own + sensitivity @ first_covariance @ sensitivity.T
