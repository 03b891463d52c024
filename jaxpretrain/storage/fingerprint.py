"""What a problem or a learner is made of, so that a changed one never gets stored work.

It follows attributes, closures, and the user's own code with the globals that this reads. The code
of installed packages is known by its name alone.
"""

import dataclasses
import dis
import functools
import hashlib
import inspect
import json
import re
import sys
import sysconfig
import types
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any

import jax
import numpy as np

_MOST_ENTRIES, _DEEPEST = 300, 40
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_HOOKS = ("__call__", "__getattr__", "__getitem__", "__post_init__")
# Marks a value whose parts are still being read.
_OPEN = object()
Parts = dict[str, Any]


def fingerprint(
    parts: Mapping[str, Any], omit: Callable[[object], Container[str]] = lambda _: ()
) -> dict[str, str]:
    """Each plain value within `parts`, under its dotted path. Code and arrays are digests.

    Args:
        omit: the names of an object's settings that do not count, such as `at_defaults`.
    """
    seen: dict[int, Any] = {}

    def entries(path: str, value: object, depth: int) -> dict[str, str]:
        if isinstance(value, str | bytes | int | float | complex | None):
            return {path: value if isinstance(value, str) else repr(value)}
        if isinstance(value, types.FunctionType | type | types.ModuleType) and id(value) in seen:
            return {path: value.__name__}
        if depth > _DEEPEST or seen.get(id(value)) is _OPEN:
            return {path: "itself"}
        seen[id(value)], found = _OPEN, dict[str, str]()
        skipped = omit(value)
        for name, part in _parts(value).items():
            if name not in skipped:
                found |= entries(f"{path}.{name}".strip("."), part, depth + 1)
        seen[id(value)] = value  # kept alive, so that its id is not reused
        return {path: _short_digest(found)} if path and len(found) > _MOST_ENTRIES else found

    return entries("", dict(parts), 0)


def checksum(value: object) -> str:
    """A digest of the `fingerprint` of `value`, less the settings that have their defaults."""
    return _short_digest(fingerprint({"": value}, omit=at_defaults))


def label(value: object) -> Any:
    """A setting as a table cell or a JSON value. An object shows what differs from its defaults."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    return value if isinstance(value, int | float | str | None) else _short_repr(value)


def _short_repr(value: object) -> str:
    if has_settings(value):
        hidden = at_defaults(value)
        shown = (f"{n}={_short_repr(v)}" for n, v in _settings(value).items() if n not in hidden)
        return f"{type(value).__qualname__}({', '.join(shown)})"
    text = without_addresses(value)
    for part in filter(has_settings, jax.tree.leaves(value, is_leaf=has_settings)):
        text = text.replace(without_addresses(part), _short_repr(part))
    return text


def has_settings(value: object) -> bool:
    """Whether this is an instance of a dataclass, or a scikit-learn estimator."""
    kind = type(value)
    return dataclasses.is_dataclass(kind) or hasattr(kind, "get_params")


def _settings(value: Any) -> Parts:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return value.get_params(deep=False)


def at_defaults(value: Any) -> set[str]:
    """The names of the settings that have their class's default."""
    if not has_settings(value):
        return set()
    if dataclasses.is_dataclass(value):
        defaults = {field.name: field.default for field in dataclasses.fields(value)}
        if hasattr(value, "apply"):
            defaults["parent"] = None  # as in a flax module that is in no network
    else:
        defaults = {n: p.default for n, p in inspect.signature(type(value)).parameters.items()}
    return {
        name
        for name, own in _settings(value).items()
        if name in defaults
        and type(own) is type(defaults[name])
        and repr(own) == repr(defaults[name])
    }


def code_of(value: Any) -> str:
    """A digest of what jit takes for granted in `value`: the user's code, and all that it reads."""
    nodes, found = [value], []
    while nodes:
        if dataclasses.is_dataclass(node := nodes.pop()) and not isinstance(node, type):
            nodes += [type(node), *(getattr(node, f.name, None) for f in dataclasses.fields(node))]
        elif isinstance(node, list | tuple | dict):
            nodes += [type(node), *(node.values() if isinstance(node, dict) else node)]
        elif callable(node) and _is_users(getattr(node, "__module__", None)):
            found.append(node)
    return _short_digest(fingerprint({"": found}))


def _short_digest(content: Any) -> str:
    if isinstance(content, np.ndarray):  # its own memory, since a data set is slow to copy
        return hashlib.sha256(content.ravel().view(np.uint8).data).hexdigest()[:12]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:12]


def without_addresses(value: object) -> str:
    """The repr, less what would differ in the next run."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def _parts(value: object) -> Parts:
    if isinstance(value, type):
        return {"": value.__qualname__, **_members(value)}
    if isinstance(value, types.ModuleType):
        return {"": value.__name__}
    if isinstance(value, types.FunctionType):
        return _function(value)
    if isinstance(value, types.MethodType):
        return {"": value.__func__, "self": value.__self__}
    if isinstance(value, functools.partial):
        return {"": value.func, "arguments": value.args, **value.keywords}
    if isinstance(value, property | functools.cached_property):
        return {"": value.fget if isinstance(value, property) else value.func}
    if hasattr(type(value), "__array__"):
        return _array(value)
    if (callable(value) and hasattr(value, "__wrapped__")) or isinstance(value, classmethod):
        return {"": value.__wrapped__}
    kind = {"class": type(value)} if _is_users(type(value).__module__) else {}
    if isinstance(value, Mapping):
        return kind | {without_addresses(key).strip("'"): item for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        items = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
        names = getattr(value, "_fields", map(str, range(len(value))))
        return kind | dict(zip(names, items, strict=True))
    return {"class": type(value), **_attributes(value)}


def _attributes(value: object) -> Parts:
    if has_settings(value):
        # The other attributes of a flax module or an estimator are bookkeeping, or fitted.
        plain = not (hasattr(value, "apply") or hasattr(value, "get_params"))
        return _settings(value) | (getattr(value, "__dict__", {}) if plain else {})
    slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
    if type(value).__module__.partition(".")[0] in sys.stdlib_module_names - {"types", "argparse"}:
        return {"": without_addresses(value)}
    own = getattr(value, "__dict__", {}) | {
        n: getattr(value, n, None) for n in slots if "__" not in n
    }
    return own or {"": without_addresses(value)}


def _array(value: object) -> Parts:
    if isinstance(value, jax.core.Tracer):
        return {}
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    if array.dtype == object or array.size <= 4:
        return {"": array.tolist()}
    return {"": f"an array {array.shape} with digest {_short_digest(array)}"}


def _members(kind: type) -> Parts:
    """What the user wrote in a class and its bases, or patched into an installed one."""
    members = {}
    for base in reversed(kind.__mro__):
        users = _is_users(base.__module__)
        hooks = _HOOKS if dataclasses.is_dataclass(base) else (*_HOOKS, "__init__")
        for name, member in vars(base).items():
            if name.startswith(("__", "_abc_")) and name not in hooks:
                continue
            if isinstance(member, types.MemberDescriptorType):
                continue
            if users or (isinstance(member, types.FunctionType) and _is_users(member.__module__)):
                members[f"{base.__name__}.{name}"] = member
    return members


def _function(function: types.FunctionType) -> Parts:
    code, parts = function.__code__, Parts({"": function.__qualname__})
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if cell != types.CellType():
            parts[name] = cell.cell_contents
    if not _is_users(function.__globals__.get("__name__")):
        return parts
    nested = list(_nested(code))
    names = dict.fromkeys(name for inner in nested for name in inner.co_names)
    parts["code"] = _short_digest([_bytecode(inner) for inner in nested])
    parts["defaults"] = [function.__defaults__ or (), function.__kwdefaults__ or {}]
    steps = (step for inner in nested for step in dis.get_instructions(inner))
    read = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    for name in filter(function.__globals__.__contains__, read):
        parts[name] = used = function.__globals__[name]
        if isinstance(used, types.ModuleType) and _is_users(used.__name__):
            parts |= {
                f"{name}.{inner}": vars(used)[inner] for inner in names if inner in vars(used)
            }
    return parts


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _bytecode(code: types.CodeType) -> list[Any]:
    """Without file names and line numbers, so that moving code or commenting it changes nothing."""
    constants = [c for c in code.co_consts if not isinstance(c, types.CodeType)]
    texts = [sorted(map(repr, c)) if isinstance(c, frozenset) else repr(c) for c in constants]
    return [code.co_code.hex(), code.co_names, texts]


def _is_users(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    if package == "__main__":
        return True
    if package == "jaxpretrain" or package in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return not (file.startswith(_INSTALLED) or "site-packages" in file)
