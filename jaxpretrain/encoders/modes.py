"""Running a flax module in training or in evaluation mode, however it spells the two."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import flax.linen as nn
import jax
from jaxtyping import Array

from jaxpretrain.core.floats import users_precision
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.types import Key

# Each argument's value in training.
_FLAGS = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}
_LAYERS = nn.Dense, nn.DenseGeneral, nn.Conv, nn.ConvTranspose
_SWITCHES = {
    nn.Dropout: "deterministic",
    nn.MultiHeadDotProductAttention: "deterministic",
    nn.BatchNorm: "use_running_average",
}


class Encoder(Protocol):
    """A `flax.linen` module, or what has its `init` and `apply`."""

    def init(self, *arguments: PyTree, **options: Any) -> PyTree: ...

    def apply(self, *arguments: PyTree, **options: Any) -> Any: ...


def initialise(encoder: Encoder, key: Key, x: Array, *, condition: Array | None = None) -> PyTree:
    """Return a flax module's variables, for rows like x, however it spells its mode.

    >>> sorted(initialise(jp.encoders.MLP([2]), key, jnp.ones((5, 3))))
    ['params']
    """
    with nn.intercept_methods(_switch(training=False)):
        return encoder.init(key, x, **_flags(encoder, None, False) | _given(encoder, condition))


def run(
    encoder: Encoder,
    variables: PyTree,
    x: Array,
    key: Key | None = None,
    method: str | None = None,
    *,
    condition: Array | None = None,
) -> tuple[Any, PyTree]:
    """Return a module's output on the rows x, and its variables after that.

    With a key it trains: dropout is on, and batch statistics are used and recorded. Without one it
    evaluates. A model calls this with a key in `training_loss`, and returns the new variables.
    A `condition` goes to the module's second argument.

    >>> network, x = jp.encoders.MLP([2]), jnp.ones((5, 3))
    >>> run(network, initialise(network, key, x), x, key)[0].shape
    (5, 2)
    """
    training, changing = key is not None, [name for name in variables if name != "params"]
    options = _flags(encoder, method, training) | ({"method": method} if method else {})
    options |= _given(encoder, condition)
    if "rngs" in inspect.signature(encoder.apply).parameters:
        # flax falls back on "params" for a random stream of any other name.
        streams = {"dropout": key, "params": key} if training else {"params": jax.random.key(0)}
        options["rngs"] = streams
    with nn.intercept_methods(_switch(training)), users_precision():
        if not (training and changing):
            return encoder.apply(variables, x, **options), variables
        h, changed = encoder.apply(variables, x, mutable=changing, **options)
    # flax starts running statistics in float32, and float64 rows would change their type in a loop.
    kept = {name: variables[name] for name in changed}
    changed = jax.tree.map(lambda new, old: new.astype(old.dtype), dict(changed), kept)
    return h, type(variables)({**variables, **changed})


def trainable(variables: PyTree) -> PyTree:
    """True for each leaf of the "params" collection, and False for the others."""
    return jax.tree.map_with_path(lambda path, _: path[0].key == "params", variables)


@contextlib.contextmanager
def layer_inputs() -> Iterator[list[Array]]:
    """Yield a list that gains the input of each dense or convolutional layer that runs."""
    inputs: list[Array] = []

    def intercept(call: Callable[..., Any], given: Any, options: Any, context: Any) -> Any:
        if isinstance(context.module, _LAYERS) and context.method_name == "__call__":
            inputs.append(given[0] if given else options["inputs"])
        return call(*given, **options)

    with nn.intercept_methods(intercept):
        yield inputs


def condition_name(encoder: Any) -> str | None:
    """The name of the module's second argument, unless that is a mode or has a default value."""
    parameters = inspect.signature(encoder.__call__).parameters if callable(encoder) else {}
    for own in list(parameters.values())[1:2]:
        named = own.kind is own.POSITIONAL_OR_KEYWORD and own.name not in _FLAGS
        if named and own.default in (own.empty, None):
            return own.name
    return None


def _given(encoder: Any, condition: Array | None) -> dict[str, Array]:
    return {} if condition is None else {str(condition_name(encoder)): condition}


def _flags(encoder: Any, method: str | None, training: bool) -> dict[str, Any]:
    function = getattr(encoder, method or "__call__", None)
    names = inspect.signature(function).parameters if function else ()
    return {name: value == training for name, value in _FLAGS.items() if name in names}


def _switch(training: bool) -> Callable[..., Any]:
    """Evaluation turns every layer's switch off. Training sets only those that nothing else has."""

    def intercept(call: Callable[..., Any], given: Any, options: Any, context: Any) -> Any:
        layer = context.module
        name = next((name for kind, name in _SWITCHES.items() if isinstance(layer, kind)), None)
        if name is None or context.method_name != "__call__":
            return call(*given, **options)
        bound = inspect.signature(call).bind(*given, **options)
        if training and (getattr(layer, name), bound.arguments.get(name)) != (None, None):
            return call(*given, **options)
        # flax refuses a switch that is set twice. This layer is a copy, bound for one `apply`.
        object.__setattr__(layer, name, None)
        bound.arguments[name] = not training
        return call(*bound.args, **bound.kwargs)

    return intercept
