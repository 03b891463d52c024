"""What a network's output may depend on: other rows of its batch, or later positions."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from jaxpretrain.encoders.dense import MLP, Linear
from jaxpretrain.encoders.modes import Encoder, initialise, run
from jaxpretrain.encoders.transformer import Transformer

# The last positions are enough to show a leak, and each takes one row of the test.
_POSITIONS = 8
# Not a dict, since a module that holds a list has no hash.
_FOUND_CAUSAL = collections.deque[tuple[Encoder, jax.ShapeDtypeStruct]](maxlen=64)


def treats_rows_apart(network: Encoder) -> bool:
    """Whether it is known that no row's output depends on the rest of its batch."""
    return type(network) in (MLP, Linear, Transformer)


def check_causal(network: Encoder, like: jax.ShapeDtypeStruct) -> None:
    """Raise unless `network` maps inputs (rows, length, ...) causally to (rows, length, width).

    One that saw the token which it predicts would report a likelihood near 1, and learn nothing.
    """
    if treats_rows_apart(network) and not getattr(network, "flatten", False):
        return
    if (network, like) in _FOUND_CAUSAL:
        return
    length = like.shape[1]
    cuts = np.arange(max(1, length - _POSITIONS), length)
    later = np.arange(length) >= cuts[:, None]

    def leak(seed: Array) -> Array:
        keys = jax.random.split(jax.random.key(seed), 3)
        shape = (len(cuts) or 1, *like.shape[1:])
        x = jax.random.bernoulli(keys[0], shape=shape).astype(like.dtype)
        variables = initialise(network, keys[1], x)
        # A layer that starts at zero would hide what it reads.
        if weights := variables.get("params"):
            noise = optax.tree.random_like(keys[2], weights)
            variables = {**variables, "params": optax.tree.add_scale(weights, 0.1, noise)}
        h = run(network, variables, x)[0]
        if h.ndim != 3 or h.shape[1] != length:
            raise ValueError(f"The network must give shape (rows, {length}, width), not {h.shape}.")
        changed = jnp.where(later.reshape(-1, length, *[1] * (x.ndim - 2)), 1 - x, x)
        moved = jnp.abs(run(network, variables, changed)[0] - h) * ~later[..., None]
        return jnp.max(moved, initial=0) / jnp.max(jnp.abs(h))

    try:
        # Compiled ahead of time, since this may be called while a fit is being traced.
        program = jax.jit(leak).lower(np.uint32(0)).compile()
    except ValueError as error:
        if "integer" in str(error):
            error.add_note("For a network that embeds the tokens itself, pass embedding=None.")
        raise
    if np.asarray(program(np.uint32(0))) > 1e-4:
        raise ValueError(
            "The network is not causal: its output at one position depends on a later token, so "
            "the likelihood would be wrong. Mask its attention, or pad convolutions on the left."
        )
    _FOUND_CAUSAL.append((network, like))
