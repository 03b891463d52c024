"""When one program may serve several numbers of rows: the fit must not see the padding.

Padding repeats the rows, with weight zero. A class says `ignores_padding = True` if that changes
the result of none of its own methods, or names those methods. A subclass does not inherit the claim
for a method that it overrides.
"""

import re
from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxpretrain.core.data import Batch, as_data
from jaxpretrain.core.settings import settings_of
from jaxpretrain.core.struct import Array, PyTree
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.solvers import EM, Exact, Optax, Training
from jaxpretrain.storage.fingerprint import without_addresses

# Compiling a fit takes about as long as a processor needs to pass over this many bytes.
_COMPILE_BYTES = 2**32
# Passes over all the rows: of a direct or a minibatch solver, and of one that iterates on them.
_FEW_PASSES, _MANY_PASSES = 16, 256

# The methods that are given all the rows, those that a loss calls, and those that `Training`
# gives only a batch.
_OF_ALL_ROWS = (
    *("prepare", "prepare_labels", "boundary", "conditioned", "smooth_at"),
    *("loss_on", "exact", "closed_form", "em_step", "expect", "floors"),
)
_OF_THE_LOSS = ("loss", "log_probs", "predict", "squared_errors")
_OF_A_BATCH = ("training_loss", "training_transform", "estimate_log_probs", "projection")


def size_classes(shapes: dict[int, PyTree], seeds: int) -> list[tuple[int, ...]]:
    """The sizes, in rising order, that are drawn by one program, from the shapes of each one's."""
    classes: list[list[int]] = []
    for size in sorted(shapes, reverse=True):
        most = classes[-1][0] if classes else None
        if most is None or not _can_join(shapes[size], size, shapes[most], most, seeds):
            classes.append([])
        classes[-1].append(size)
    return [tuple(reversed(sizes)) for sizes in classes]


def _can_join(own: PyTree, size: int, largest: PyTree, most: int, seeds: int) -> bool:
    if jax.tree.structure(own) != jax.tree.structure(largest):  # type: ignore[operator]
        return False
    pairs = list(zip(*map(jax.tree.leaves, (own, largest)), strict=True))
    if any(ours.dtype != theirs.dtype for ours, theirs in pairs):
        return False
    if not are_rows(own, size):
        return all(ours.shape == theirs.shape for ours, theirs in pairs)
    alike = all(theirs.shape == (most, *ours.shape[1:]) for ours, theirs in pairs)
    return alike and _pays(largest, size, seeds * _FEW_PASSES)


def are_rows(shapes: PyTree, size: int) -> bool:
    """Whether every array has one entry a row, unlike `Moments`."""
    leaves = jax.tree.leaves(shapes)
    return bool(leaves) and all(leaf.shape[:1] == (size,) for leaf in leaves)


def _pays(padded: PyTree, size: int, passes: int) -> bool:
    leaves = jax.tree.leaves(padded)
    spare = 1 - size / leaves[0].shape[0]
    return passes * spare * sum(leaf.size * leaf.dtype.itemsize for leaf in leaves) < _COMPILE_BYTES


def may_pad(
    solver: Solver | None, targets: Sequence[Target], padded: PyTree, size: int, seeds: int
) -> bool:
    """Whether a fit to `size` rows, padded to the shapes `padded`, is the same and worth it.

    The first target is fitted. Any other only encodes its batches, as in fine-tuning. `init` and
    `loss` are left to `misled`.
    """
    if type(solver) not in (Training, Optax, Exact, EM):
        return False
    passes = _FEW_PASSES if isinstance(solver, Training | Exact) else _MANY_PASSES
    if not _pays(padded, size, seeds * passes) or not _declares(targets[0], _OF_ALL_ROWS):
        return False
    if isinstance(solver, Training) and size >= solver.batch_size:
        return True
    # Only under this generator does a row's noise not depend on how many rows follow it.
    stable = jax.threefry_partitionable.value
    methods = (*_OF_A_BATCH, *_OF_THE_LOSS)
    declared = all(_declares(target, methods) for target in targets)
    return stable and declared and all(map(encodes_rows_apart, targets[1:]))


def encodes_rows_apart(model: Target) -> bool:
    """Whether `transform` is known to work row by row, as that of each of our models does."""
    parts = [model, *settings_of(model).values()]
    return all(
        kind.__module__.startswith("jaxpretrain.") or _claims(kind, part, "transform")
        for part in jax.tree.leaves(parts, is_leaf=lambda node: isinstance(node, Target))
        for kind in type(part).__mro__
        if isinstance(part, Target) and "transform" in vars(kind)
    )


def misled(target: Target, padded: PyTree, size: int) -> tuple[str, ...]:
    """Which of "init" and "loss" may see the padding. `padded` is None for a fit with a start."""
    starts = padded is None or _starts_alike(target, padded, size)
    return ("init",) * (not starts) + ("loss",) * (not _declares(target, _OF_THE_LOSS))


def _declares(target: Target, methods: Iterable[str]) -> bool:
    """Whether every class that defines one of these methods says that it ignores padding."""
    return all(
        _claims(kind, target, method)
        for kind in type(target).__mro__
        for method in methods
        if method in vars(kind)
    )


def _claims(kind: type, target: Target, method: str) -> bool:
    claim = vars(kind).get("ignores_padding", False)
    claim = claim.__get__(target) if isinstance(claim, property) else claim
    return claim if isinstance(claim, bool) else method in claim


class _Summarised(Batch):
    """Its summaries, which padding does not change, do not read the rows."""

    @property
    def count(self) -> Array:
        return jnp.ones((), self.weight.dtype)

    def mean(self) -> Array:
        return jnp.ones(self.row_shape)

    variance = mean


def _starts_alike(target: Target, padded: PyTree, size: int) -> bool:
    """Whether `init` reads only the rows' shape, their mean and variance, and the first rows."""
    if not _declares(target, ["rough_init", "candidate_starts"]):
        return False
    owner = next(kind for kind in type(target).__mro__ if "init" in vars(kind))
    if _claims(owner, target, "init"):
        return True

    def traced(count: int) -> str | None:
        def start(key: Array, data: Batch) -> PyTree:
            return target.init(key, _Summarised(data.rows, data.weight))

        shapes = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct((count, *leaf.shape[1:]), leaf.dtype), padded
        )
        key = jax.eval_shape(jax.random.key, 0)
        closed = jax.make_jaxpr(start)(key, jax.eval_shape(as_data, shapes))
        rows, jaxpr = set(map(id, closed.jaxpr.invars[1:])), closed.jaxpr
        others = [own.invars for own in jaxpr.eqns if own.primitive.name != "slice"]
        if any(
            id(operand) in rows for operands in (*others, jaxpr.outvars) for operand in operands
        ):
            return None
        # Any use of the count shows in the operations or in the constants.
        operations = re.sub(r"\{ lambda .*?\. let", "", without_addresses(jaxpr), flags=re.DOTALL)
        return f"{operations} {[np.asarray(own).tobytes() for own in closed.consts]}"

    try:
        own = traced(size)
        return own is not None and own == traced(jax.tree.leaves(padded)[0].shape[0])
    except Exception:
        return False  # it may need `prepare` first. The fit itself reports a real fault
