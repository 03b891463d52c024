"""The derivative of an optimum, from its optimality condition.

An optimum solves theta = P(theta - g), with g the gradient of the loss and P the projection onto
the constraints. With J = dP/dtheta, H the Hessian, and u and dg the changes in P and g at a fixed
theta, it moves by u + J w, where

    (J - J J + J H J) w = J (u - H u - dg).

Without an active constraint J = I and this is H w = -dg. The matrix is symmetric. It is singular
along symmetries of the model, such as rotations, which leave every prediction unchanged.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxpretrain.core.data import Data
from jaxpretrain.core.floats import all_floats, epsilon, precise
from jaxpretrain.core.protocols import FitOptions
from jaxpretrain.core.struct import Array, PyTree
from jaxpretrain.core.target import Target
from jaxpretrain.numerics.linalg import least_squares

_DENSE_LIMIT = 256

Operator = Callable[[Array], Array]


def at_optimum(params: PyTree, target: Target, data: Data, stationary: bool) -> PyTree:
    """Return `params` unchanged, carrying the derivative of the optimum in `target` and `data`."""
    if not jax.tree.leaves(params) or not all_floats(params):
        return params
    return _optimum(stationary and target.differentiable, params, target, data)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _optimum(differentiable: bool, params: PyTree, target: Target, data: Data) -> PyTree:
    return params


@_optimum.defjvp
@precise
def _optimum_jvp(
    differentiable: bool, primals: tuple[PyTree, ...], tangents: tuple[PyTree, ...]
) -> tuple[PyTree, PyTree]:
    if not differentiable:
        raise NotImplementedError(
            f"The fit of this {type(primals[1]).__name__} has no derivative. To differentiate the "
            "steps of a gradient solver, fit it with jp.Training(..., differentiable=True)."
        )
    # Calling the rule's own function makes higher derivatives right too.
    params, inputs = _optimum(True, *primals), primals[1:]
    flat, unravel = ravel_pytree(params)

    def gradient_at(flat: Array, target: Target, data: Data) -> Array:
        return jax.grad(lambda flat: target.loss(unravel(flat), data))(flat)

    def project(flat: Array, target: Target, data: Data) -> Array:
        return ravel_pytree(target.projection(data)(unravel(flat)))[0]

    gradient, gradient_change = jax.jvp(
        lambda *inputs: gradient_at(flat, *inputs), inputs, tangents[1:]
    )
    _, boundary_change = jax.jvp(
        lambda *inputs: project(flat - gradient, *inputs), inputs, tangents[1:]
    )
    _, hessian = jax.linearize(lambda flat: gradient_at(flat, *inputs), flat)
    _, free = jax.linearize(lambda flat: project(flat, *inputs), flat - gradient)

    def system(vector: Array) -> Array:
        allowed = free(vector)
        return free(vector - allowed + hessian(allowed))

    right = free(boundary_change - hessian(boundary_change) - gradient_change)
    solver = _dense_solve if flat.size <= _DENSE_LIMIT else _conjugate_gradients
    change = lax.custom_linear_solve(system, right, solver, symmetric=True)
    fixed_params, (target, data) = lax.stop_gradient((params, inputs))
    smooth = FitOptions(target).smooth_at(fixed_params, data)
    defined = jnp.where(smooth, 1, jnp.nan)
    return params, unravel(defined.astype(flat.dtype) * (boundary_change + free(change)))


@precise
def _dense_solve(system: Operator, right: Array) -> Array:
    matrix = lax.map(system, jnp.eye(right.size, dtype=right.dtype), batch_size=16)
    # Scaling first keeps the cut-off independent of each parameter's units.
    diagonal = jnp.abs(jnp.diag(matrix))
    alive = diagonal > epsilon(right.dtype) ** 1.5 * jnp.max(diagonal)
    scale = jnp.where(alive, lax.rsqrt(diagonal), 0)
    scaled = scale[:, None] * matrix * scale
    return scale * least_squares(scaled, scale * right, epsilon(right.dtype) ** 0.8)


@precise
def _conjugate_gradients(system: Operator, right: Array) -> Array:
    tol = epsilon(right.dtype) ** 0.5
    answer, _ = jax.scipy.sparse.linalg.cg(system, right, tol=tol, maxiter=4 * right.size)
    solved = jnp.linalg.norm(system(answer) - right) <= 30 * tol * jnp.linalg.norm(right)
    return jnp.where(solved, answer, jnp.nan)
