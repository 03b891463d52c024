"""Frozen dataclasses that are pytrees."""

import dataclasses
import numbers
from collections.abc import Iterable
from typing import Any, Self, TypeAlias, dataclass_transform

import jax

Array: TypeAlias = jax.Array
Scalar: TypeAlias = float | jax.Array
PyTree: TypeAlias = Any


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """Return a field that sets a shape or a code path: a new value compiles anew.

    >>> class Window(jp.Struct):
    ...     size: int = jp.static(default=5)
    >>> jax.tree.leaves(Window())
    []
    """
    return dataclasses.field(default=default, metadata={"static": True})


def with_static_functions(tree: PyTree) -> PyTree:
    """`tree` in a form that jit takes, if it has functions as leaves, as an Equinox module does."""
    return jax.tree.map(lambda leaf: jax.tree_util.Partial(leaf) if callable(leaf) else leaf, tree)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Struct:
    """Base of every model, head, solver and result. Fields are traced unless `static`.

    >>> class Shrinkage(jp.Struct):
    ...     strength: float = 0.1
    ...     width: int = jp.static(default=3)
    >>> jax.tree.leaves(Shrinkage().replace(strength=2))
    [2.0]
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True)(cls)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        fixed = [field.name for field in fields if field.metadata.get("static")]
        traced = [field.name for field in fields if field.name not in fixed]
        for field in fields:
            if isinstance(getattr(cls, field.name, None), property):
                setattr(cls, field.name, None)  # a field may override an inherited property
            if field.name in traced and field.type in (int, str, bool, "int", "str", "bool"):
                raise TypeError(
                    f"{cls.__name__}.{field.name} would be traced, so it could not set a shape or "
                    "a code path. Declare it with `= jp.static()`."
                )

        def flatten(self: Struct) -> tuple[list[Any], tuple[Any, ...]]:
            children = [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in traced]
            return children, tuple(getattr(self, name) for name in fixed)

        def unflatten(settings: tuple[Any, ...], children: Iterable[Any]) -> Struct:
            # Skips __init__: JAX rebuilds trees around tracers and placeholders.
            self = object.__new__(cls)
            self.__dict__.update(zip(fixed + traced, (*settings, *children), strict=True))
            return self

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def __post_init__(self) -> None:
        # 1, 1.0 and np.float32(1) have three JAX types, and each would compile anew.
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            value = getattr(self, field.name)
            if isinstance(value, numbers.Real) and not field.metadata.get("static"):
                whole = type(field.default) is int and float(value).is_integer()
                object.__setattr__(self, field.name, int(float(value)) if whole else float(value))
        self.check_settings()

    @property
    def compiles_lightly(self) -> bool:
        """Whether programs that take this object skip XLA's costlier passes on a CPU.

        Say True for a large program whose time goes into matrix products and decompositions.
        """
        return False

    def check_settings(self) -> None:
        """Raise on an impossible setting. Runs once, on construction."""

    def replace(self, **changes: Any) -> Self:
        """Return a copy with the given fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]
