"""Argument checks. Shapes are always checked; values only when they are not traced."""

import contextlib
import numbers
from collections.abc import Collection, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from jaxpretrain.core.struct import Array, PyTree
from jaxpretrain.core.types import Key


def concrete(value: object) -> bool:
    """Whether `value` can be read on the host."""
    return value is not None and not isinstance(value, jax.core.Tracer)


@contextlib.contextmanager
def users_traced_code(subject: str, remedy: str = "") -> Iterator[None]:
    """Explain the error of a user's function that reads a traced value on the host."""
    try:
        yield
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        raise TypeError(
            f"{subject} runs under jit: write it with jax.numpy, without float() or if.{remedy}"
        ) from error


def check_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def check_positive(name: str, value: object, *, or_zero: bool = False) -> None:
    if not concrete(value):
        return
    values = np.asarray(value)
    if values.dtype.kind not in "iuf" or not np.all(values >= 0 if or_zero else values > 0):
        wanted = "zero or a positive number" if or_zero else "a positive number"
        subject = f"Each of {name}" if values.ndim else name
        raise ValueError(f"{subject} must be {wanted}, not {value!r}.")


def check_encoder(encoder: object) -> None:
    if not (hasattr(encoder, "init") and hasattr(encoder, "apply")):
        raise TypeError(
            "encoder must be a flax.linen module, such as jp.encoders.MLP([16, 3]). "
            "For flax.nnx, use jp.encoders.FromNNX."
        )


def as_array(name: str, value: object) -> Array:
    """Move numbers to the device, unless float32 would round their variation away."""
    if isinstance(value, jax.Array):
        return value
    if isinstance(value, list) and not all(map(concrete, jax.tree.leaves(value))):
        return jnp.asarray(value)
    values = np.asarray(value)
    if values.dtype.kind not in "biuf" and not jnp.issubdtype(values.dtype, jnp.floating):
        raise ValueError(f"{name} must hold numbers, not values of type {values.dtype}.")
    if values.ndim and len(values) > 16 and jax.dtypes.canonicalize_dtype(float) != np.float64:
        _check_survives_float32(name, values[:: max(1, len(values) // 512)])
    return jax.device_put(values)


def as_rows(name: str, value: object) -> PyTree:
    """As `as_array`, but a dict or a tuple of arrays, such as tokens and a mask, keeps its form."""
    parts = jax.tree.leaves(value, is_leaf=lambda node: isinstance(node, list))
    if type(value) is tuple and all(np.ndim(part) < 2 for part in parts):
        return as_array(name, value)
    rows = jax.tree.map(
        lambda part: as_array(name, part), value, is_leaf=lambda node: isinstance(node, list)
    )
    if len(sizes := {part.shape[:1] for part in jax.tree.leaves(rows)}) != 1:
        raise ValueError(f"The arrays of {name} must have equally many rows, not {sorted(sizes)}.")
    return rows


def _check_survives_float32(name: str, values: np.ndarray) -> None:
    if values.dtype.itemsize < 8:
        return
    with np.errstate(all="ignore"):
        spread = np.fmax.reduce(values) - np.fmin.reduce(values)
        rounding = np.fmax.reduce(np.abs(values - values.astype(np.float32)))
    lost = (rounding > 0.01 * spread) & (spread > 1e4 * rounding * np.finfo(np.float32).eps)
    if np.any(lost):
        raise ValueError(
            f"Column {np.argmax(lost)} of {name} lies so far from zero that float32 rounds its "
            "variation away. Subtract its mean first, or turn on jax_enable_x64."
        )


def as_floats(name: str, value: object) -> Array:
    """Return `value` as an array of float32 or wider."""
    array = as_array(name, value)
    if jnp.issubdtype(array.dtype, jnp.floating):
        return array.astype(jnp.promote_types(array.dtype, jnp.float32))
    return array.astype(float)


def as_matrix(name: str, value: object) -> Array:
    """Return `value` as floats of shape (rows, columns)."""
    if isinstance(value, tuple | dict):
        raise ValueError(f"{name} must be one array of shape (rows, columns), not several.")
    matrix = as_floats(name, value)
    if matrix.ndim != 2 or not matrix.shape[1]:
        raise ValueError(f"{name} must have shape (rows, columns), not {matrix.shape}.")
    return matrix


def as_row(value: object, width: int) -> Array:
    """Return `value` as floats of shape (width,)."""
    row = as_floats("x", value)
    if row.shape != (width,):
        hint = " For many rows, call log_probs or transform." if row.ndim > 1 else ""
        raise ValueError(f"A row of x must have shape ({width},), not {row.shape}.{hint}")
    return row


def check_key(key: Key) -> None:
    typed = hasattr(key, "dtype") and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    if getattr(key, "shape", None) != (() if typed else (2,)):
        raise TypeError("key must be one PRNG key, such as jax.random.key(0). For many, use vmap.")
