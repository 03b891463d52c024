"""A pytest plugin: `--typecheck` checks the package's shape annotations on every call.

jaxtyping's import hook wraps each function, and beartype compares the arrays that it took and
returned with their annotations: rank, kind of dtype, and one size for each axis name.

- Only arrays are checked, alone or in tuples. mypy checks all other types.
- A NumPy array may stand for a JAX array, as it may in JAX itself.
- A call is checked once it has returned, so bad input reaches the package's own errors.
- A mismatch fails the test at its end, so one run lists them all and no `except` can hide one.
- Slow tests are not checked, which would double their time.
"""

import functools
import operator
import re
import types
import typing
from typing import Annotated, Any

import jax
import jaxtyping
import numpy as np
import pytest
from beartype import BeartypeConf, beartype
from beartype.roar import BeartypeCallHintViolation
from beartype.vale import Is

Array = jax.Array | np.ndarray
NotArray = Annotated[object, Is[lambda value: not isinstance(value, Array)]]
NotTuple = Annotated[object, Is[lambda value: not isinstance(value, tuple)]]

# The first mismatch in each function, since the last test ended.
mismatches: dict[str, str] = {}


def shapes_in(hint):
    """Return a hint that asks only what `hint` asks of arrays, or Any if that is nothing."""
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    options = typing.get_args(hint) if is_union else (hint,)
    arrays = [
        option.dtype[Array, option.dim_str]
        for option in options
        if isinstance(option, type) and issubclass(option, jaxtyping.AbstractArray)
    ]
    if arrays and not {Any, jax.Array, np.ndarray} & set(options):
        return functools.reduce(operator.or_, arrays, NotArray)
    if typing.get_origin(hint) is tuple:
        items = [item if item is ... else shapes_in(item) for item in typing.get_args(hint)]
        if set(items) - {Any, ...}:
            return tuple[tuple(items)] | NotTuple
    return Any


def checker(stub):
    """The type checker for `jaxtyped`, which calls one stub before a function and one after it."""
    # Only the second stub takes the result, as an argument `ret0`.
    if "ret0" not in stub.__annotations__:
        return stub
    written = stub.__annotations__
    stub.__annotations__ = {name: shapes_in(hint) for name, hint in written.items()}
    checked = functools.cache(lambda: beartype(stub, conf=BeartypeConf(is_color=False)))

    def check(*arguments, **named):
        try:
            checked()(*arguments, **named)
        except (BeartypeCallHintViolation, jaxtyping.AnnotationError) as violation:
            message = describe(violation, written, arguments, named)
            mismatches.setdefault(f"{stub.__module__}.{stub.__qualname__}", message)

    return check


def jaxtyped_if_shaped(typechecker, jaxtyped=jaxtyping.jaxtyped):
    """`jaxtyped`, which takes a millisecond for each `def` that runs, only where it has work."""

    def decorate(defined):
        if jaxtyping.config.jaxtyping_disable and "<locals>" in defined.__qualname__:
            return defined
        hints = getattr(defined, "__annotations__", {}).values()
        shaped = any(shapes_in(hint) is not Any for hint in hints)
        return jaxtyped(defined, typechecker=typechecker) if shaped else defined

    return decorate


def describe(violation, hints, arguments, named):
    """Name the wrong annotation, and list the shape of each array in the call."""
    parameter = re.search(r"\(\) parameter \**(\w+)", str(violation))
    wrong = parameter[1] if parameter else "return"
    values = dict(zip(hints, arguments, strict=False)) | named
    values["return"] = values.pop("ret0")
    arrays = {name: text for name, value in values.items() if (text := shape_of(value))}
    hint = str(hints[wrong]).replace("jaxtyping.", "").split(", Num[ndarray")[0]
    return f"`{wrong}` is not {hint}, in a call with {arrays}"


def shape_of(value):
    if isinstance(value, tuple) and any(map(shape_of, value)):
        return f"({', '.join(shape_of(item) or '_' for item in value)})"
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, Array) else ""


def pytest_addoption(parser):
    parser.addoption("--typecheck", action="store_true", help="check the shape annotations")


def pytest_load_initial_conftests(early_config):
    if early_config.known_args_namespace.typecheck:
        jaxtyping.jaxtyped = jaxtyped_if_shaped
        jaxtyping.install_import_hook("jaxpretrain", f"{__name__}.checker")


def pytest_collection_modifyitems(items):
    """A function is checked when it is traced, so in each file the checked tests come first."""
    places = {}
    for item in items:
        places.setdefault(item.path, len(places))
    items.sort(key=lambda item: (places[item.path], is_slow(item)))


def is_slow(item):
    return item.get_closest_marker("slow") is not None


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    jaxtyping.config.update("jaxtyping_disable", is_slow(item))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        result = yield
    finally:
        found = [f"{function}: {message}" for function, message in mismatches.items()]
        mismatches.clear()
    if found:
        pytest.fail("\n".join(["Untrue shape annotations:", *found]), pytrace=False)
    return result
