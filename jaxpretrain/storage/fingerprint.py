"""What a problem or a learner is made of, so that a changed one never gets stored work.

It follows attributes, closures, and the user's own code with the globals that this reads. The code
of installed packages is known by its name alone.
"""

import dataclasses
import dis
import functools
import hashlib
import json
import re
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

_MOST_ENTRIES, _DEEPEST = 300, 40
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_HOOKS = ("__call__", "__getattr__", "__getitem__", "__post_init__")
# Marks a value whose parts are still being read.
_OPEN = object()
Parts = dict[str, Any]


def fingerprint(parts: Mapping[str, Any]) -> dict[str, str]:
    """Each plain value within `parts`, under its dotted path. Code and arrays are digests."""
    return _entries("", dict(parts), {}, 0)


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
    return short_digest(fingerprint({"": found}))


def short_digest(content: Any) -> str:
    data = content if isinstance(content, bytes) else json.dumps(content).encode()
    return hashlib.sha256(data).hexdigest()[:12]


def without_addresses(value: object) -> str:
    """The repr, less what would differ in the next run."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def _entries(path: str, value: object, seen: dict[int, Any], depth: int) -> dict[str, str]:
    if isinstance(value, str | bytes | int | float | complex | None):
        return {path: value if isinstance(value, str) else repr(value)}
    if isinstance(value, types.FunctionType | type | types.ModuleType) and id(value) in seen:
        return {path: value.__name__}
    if depth > _DEEPEST or seen.get(id(value)) is _OPEN:
        return {path: "itself"}
    seen[id(value)], entries = _OPEN, dict[str, str]()
    for name, part in _parts(value).items():
        entries |= _entries(f"{path}.{name}".strip("."), part, seen, depth + 1)
    seen[id(value)] = value  # kept alive, so that its id is not reused
    return {path: short_digest(entries)} if path and len(entries) > _MOST_ENTRIES else entries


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
    if dataclasses.is_dataclass(value):
        fields = {field: getattr(value, field.name, None) for field in dataclasses.fields(value)}
        own = {f.name: item for f, item in fields.items() if not is_unset(f, item)}
        # A flax module's other attributes are bookkeeping, which differs between instances.
        extra = {} if hasattr(value, "apply") else getattr(value, "__dict__", {})
        return own | {n: item for n, item in extra.items() if n not in value.__dataclass_fields__}
    if hasattr(value, "get_params"):
        return value.get_params(deep=False)
    slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
    if type(value).__module__.partition(".")[0] in sys.stdlib_module_names - {"types", "argparse"}:
        return {"": without_addresses(value)}
    own = getattr(value, "__dict__", {}) | {
        n: getattr(value, n, None) for n in slots if "__" not in n
    }
    return own or {"": without_addresses(value)}


def is_unset(field: dataclasses.Field, value: object) -> bool:
    """A field that is newer than its class counts only once it is set."""
    return bool(field.metadata.get("later")) and repr(value) == repr(field.default)


def _array(value: object) -> Parts:
    if isinstance(value, jax.core.Tracer):
        return {}
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    if array.dtype == object or array.size <= 4:
        return {"": array.tolist()}
    return {"": f"an array {array.shape} with digest {short_digest(array.tobytes())}"}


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
    parts["code"] = short_digest([_bytecode(inner) for inner in nested])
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
