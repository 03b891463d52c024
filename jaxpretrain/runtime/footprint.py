"""The working memory of a traced function, and so how many lanes of it a CPU's cache holds.

It is read from the jaxpr: asking the compiler would mean compiling every program twice.
"""

import contextlib
import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

# A step touches each array in turn, so lanes gain until they fill a few second-level caches.
_CACHES = 4
_USUAL_CACHE = 2**20
_CACHE_FILE = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")
# Fewer lanes save too little overhead to make up for waiting for the slowest.
_FEWEST_TOGETHER = 4
# For finding the hottest loop: the passes of a `while`, and an operation's overhead in bytes.
_PASSES, _LOCKSTEP_PASSES, _OVERHEAD = 8, 256, 1024
_LOOPS = ("while", "scan")
# These read a few rows, and leave the rest of their operand out of the cache.
_READS_A_PART = ("gather", "dynamic_slice")


class _Region(NamedTuple):
    """A body and its passes. `lockstep` is None outside every `while`."""

    jaxpr: Jaxpr
    passes: int
    lockstep: bool | None


class Footprint(NamedTuple):
    """Of one lane, as if XLA fused nothing.

    Attributes:
        step: the bytes that the hottest loop touches in a pass; without a loop, the same as `peak`.
        peak: the most bytes that are alive at once.
        iterates: whether most of the work lies in a loop.
        lockstep: whether that is the loop of `Training` or `Optax`, which all lanes share. False
            for a loop that ends at another pass in each lane, and None for one of a fixed length.
    """

    step: int
    peak: int
    iterates: bool
    lockstep: bool | None

    @staticmethod
    @functools.lru_cache(maxsize=256)
    def of(closed: ClosedJaxpr) -> "Footprint":
        whole = closed.jaxpr
        hottest = max(_regions(_Region(whole, 1, None)), key=lambda pair: pair[0])[1]
        step, peak = _touched(hottest.jaxpr) + _peak(hottest.jaxpr), _inputs(whole) + _peak(whole)
        return Footprint(step, peak, hottest.passes > 1, hottest.lockstep)

    def together(self, most: int) -> int:
        """How many of `most` lanes a CPU should run under one vmap. It divides `most`."""
        fit = self.lanes()
        return next(count for count in range(min(fit, most), 0, -1) if not most % count)

    def lanes(self, caches: float = _CACHES) -> int:
        """The power of two that fills about so many second-level caches."""
        fit = 2 ** round(math.log2(caches * cache_bytes() / max(self.step, 1)))
        if self.lockstep and fit >= 1 / 2:
            # These wait for nobody, and a few gain even from the third-level cache.
            return max(int(fit), _FEWEST_TOGETHER)
        return int(fit) if fit >= _FEWEST_TOGETHER else 1


@functools.cache
def cache_bytes() -> int:
    """A core's second-level cache. Linux alone says, so elsewhere it is a usual size."""
    with contextlib.suppress(OSError, ValueError):
        return int(_CACHE_FILE.read_text().strip().removesuffix("K")) * 1024 or _USUAL_CACHE
    return _USUAL_CACHE


def size_of(value: Any) -> int:
    """The bytes of an array, from its shape and type. A token has neither."""
    return math.prod(value.shape) * value.dtype.itemsize if hasattr(value, "dtype") else 0


def _inner(equation: Any) -> Iterator[Jaxpr]:
    for value in equation.params.values():
        for part in value if isinstance(value, tuple) else (value,):
            if isinstance(part, ClosedJaxpr | Jaxpr):
                yield part if isinstance(part, Jaxpr) else part.jaxpr


def _regions(region: _Region) -> list[tuple[int, _Region]]:
    """This body and every loop's within it, each with the bytes that it writes in all."""
    loops: list[tuple[int, _Region]] = []

    def written(jaxpr: Jaxpr) -> int:
        total = 0
        for equation in jaxpr.eqns:
            bodies = list(_inner(equation))
            if equation.primitive.name in _LOOPS:
                for body in bodies:
                    loops.extend(_regions(_within(region, equation, body)))
            elif bodies:
                total += sum(map(written, bodies))
            else:
                total += _OVERHEAD + sum(size_of(result.aval) for result in equation.outvars)
        return total

    own = region.passes * written(region.jaxpr)
    return [(own, region), *loops]


def _within(outer: _Region, loop: Any, body: Jaxpr) -> _Region:
    if loop.primitive.name == "scan":
        return _Region(body, outer.passes * loop.params["length"], outer.lockstep)
    # The solvers' main loops are known by their test, which is `any_lane`.
    names = [equation.primitive.name for equation in loop.params["cond_jaxpr"].eqns]
    lockstep = "custom_vmap_call" in names
    passes = _LOCKSTEP_PASSES if lockstep else _PASSES
    return _Region(body, outer.passes * passes, lockstep or bool(outer.lockstep))


def _inputs(jaxpr: Jaxpr) -> int:
    return sum(size_of(variable.aval) for variable in (*jaxpr.constvars, *jaxpr.invars))


def _touched(jaxpr: Jaxpr) -> int:
    """The inputs that are read whole."""
    read = {
        id(operand)
        for equation in jaxpr.eqns
        if equation.primitive.name not in _READS_A_PART
        for operand in equation.invars
    }
    return sum(size_of(own.aval) for own in (*jaxpr.constvars, *jaxpr.invars) if id(own) in read)


def _peak(jaxpr: Jaxpr) -> int:
    """The most bytes of intermediate values that are alive at once, found from the end back."""
    inputs = {*jaxpr.constvars, *jaxpr.invars}
    alive: set[Any] = set()

    def revive(variables: Any) -> int:
        new = {own for own in variables if not isinstance(own, Literal)} - inputs - alive
        alive.update(new)
        return sum(size_of(own.aval) for own in new)

    peak = total = revive(jaxpr.outvars)
    for equation in reversed(jaxpr.eqns):
        results = sum(size_of(own.aval) for own in alive.intersection(equation.outvars))
        alive.difference_update(equation.outvars)
        total += revive(equation.invars) - results
        peak = max(peak, total + max([results, *map(_peak, _inner(equation))]))
    return peak
