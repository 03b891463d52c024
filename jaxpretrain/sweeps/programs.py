"""A plan's steps as programs for a chunk of seeds: their size, and their compilation."""

import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from jaxpretrain.core.devices import Device, on_cpu
from jaxpretrain.core.struct import Array
from jaxpretrain.native.threefry import with_native_bits
from jaxpretrain.runtime.compiling import lane_options, light_options
from jaxpretrain.runtime.footprint import Footprint, size_of
from jaxpretrain.runtime.lanes import lane_sharding, map_lanes, over_devices
from jaxpretrain.runtime.memory import device_memory, program_bytes
from jaxpretrain.runtime.threads import with_own_settings
from jaxpretrain.sweeps.plan import Step

# The most that the chunks in hand may take. The next one is queued while one runs.
MEMORY_SHARE = 0.45
# Below this share by the jaxpr's estimate, a trial is sure to fit, and need not wait to be told.
_SAFE_SHARE = MEMORY_SHARE / 4
_FEW_LANES = 8


class Program:
    """One form of step, for `chunk` lanes on each device, of which `together` are vmapped."""

    def __init__(
        self,
        jaxpr: ClosedJaxpr,
        shared: int,
        chunk: int,
        together: int,
        devices: tuple[Device, ...],
        brief: bool,
    ) -> None:
        self._options, self._lock = None, threading.Lock()
        if on_cpu():
            self._options = light_options(0) if brief else lane_options(Footprint.of(jaxpr))
        self._compiled: jax.stages.Compiled | None = None
        self._estimate = chunk * Footprint.of(jaxpr).peak
        lanes = lane_sharding(devices)
        shapes = [
            jax.ShapeDtypeStruct(kind.shape, kind.dtype, sharding=everywhere(devices))
            if at < shared
            else jax.ShapeDtypeStruct(
                (chunk * len(devices), *kind.shape), kind.dtype, sharding=lanes
            )
            for at, kind in enumerate(jaxpr.in_avals)
        ]
        function = jax.jit(over_lanes(jaxpr, together, devices), out_shardings=lanes)
        self._lowered = function.lower(shapes[:shared], shapes[shared:])

    @property
    def ready(self) -> bool:
        return self._compiled is not None

    def compiled(self) -> jax.stages.Compiled:
        """From the shared arrays and the lanes' arrays to the results. It may have to wait."""
        with self._lock:
            if self._compiled is None:
                self._compiled = self._lowered.compile(self._options)
                del self._lowered
            return self._compiled

    def bytes(self, exact: bool) -> int:
        """What a call takes on one device."""
        return program_bytes(self.compiled()) if exact else self._estimate


# Each holds memory maps, of which a process may have only so many.
kept_program = functools.lru_cache(maxsize=64)(Program)


def everywhere(devices: Sequence[Device]) -> jax.NamedSharding:
    return jax.NamedSharding(lane_sharding(devices).mesh, jax.sharding.PartitionSpec())


def over_lanes(
    jaxpr: ClosedJaxpr, together: int, devices: Sequence[Device]
) -> Callable[[list[Array], list[Array]], list[Array]]:
    one_lane = jaxpr_as_fun(with_native_bits(jaxpr))

    def one_device(shared: list[Array], lanes: list[Array]) -> list[Array]:
        return map_lanes(lambda lane: one_lane(*shared, *lane), lanes, together)

    return over_devices(one_device, devices)


def default_chunk(steps: Sequence[Step], usual: int, share: int) -> int:
    """Seeds a device, where it has `share` to run. By their data it would be `usual`.

    A descent is slow, so on a CPU it gets as many as the cache holds, and few lanes that are idle.
    """
    footprints = (Footprint.of(step.jaxpr) for step in steps)
    fits = [own.lanes() for own in footprints if own.lockstep]
    if not (fits and on_cpu()):
        return usual
    most = min(*fits, max(usual, _FEW_LANES))
    if share >= 4 * most:
        return most
    even = -(-share // -(-share // most))
    # With divisors, a step whose own lanes are larger can still run several together.
    return even if even <= _FEW_LANES else even + -even % _FEW_LANES


def together(step: Step, chunk: int) -> int:
    return Footprint.of(step.jaxpr).together(chunk) if on_cpu() else chunk


class Programs:
    """The program of each step. The pool compiles them in order, while the next is lowered.

    Args:
        chunk, vmapped: seeds a device, and whether they all run together.
        brief: whether the whole run is too short to repay optimising.
        done: called as each program is ready.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        chunk: int,
        vmapped: bool,
        devices: Sequence[Device],
        brief: bool,
        pool: Executor,
        done: Callable[[int], None],
    ) -> None:
        self.steps, self.chunk, self.devices = steps, chunk, tuple(devices)
        forms: dict[ClosedJaxpr, Program] = {}
        for step in steps:
            if step.jaxpr not in forms:
                lanes = chunk if vmapped else together(step, chunk)
                settings = chunk, lanes, self.devices, brief
                program = forms[step.jaxpr] = kept_program(step.jaxpr, len(step.shared), *settings)
                if program.ready:
                    done(1)
                else:
                    future: Future = pool.submit(with_own_settings(program.compiled))
                    future.add_done_callback(lambda _: done(1))
        self.of_step = [forms[step.jaxpr] for step in steps]
        # Sent once, since a call would send them again. An array that many steps share is one.
        arrays = {id(leaf): leaf for step in steps for leaf in step.shared}
        sent = jax.device_put(arrays, everywhere(devices))
        self.shared = [[sent[id(leaf)] for leaf in step.shared] for step in steps]

    def bytes_needed(self, held: int, workers: int) -> int:
        """On one device, where a lane keeps `held` bytes of results for later steps."""

        def needed(exact: bool) -> int:
            programs = set(self.of_step)
            return self.chunk * held + max((own.bytes(exact) for own in programs), default=0)

        rough = needed(exact=False)
        return rough if workers * rough < _SAFE_SHARE * device_memory() else needed(exact=True)

    def call(self, place: int, seeds: Array, results: dict[int, list[Array]]) -> list[Array]:
        lanes = [seeds, *(leaf for at in self.steps[place].inputs for leaf in results[at])]
        return self.of_step[place].compiled()(self.shared[place], lanes)

    def lanes(self, seeds: np.ndarray) -> Array:
        """The seeds on the devices, repeated to fill a chunk."""
        filled = np.resize(seeds, self.chunk * len(self.devices))
        return jax.device_put(filled, lane_sharding(self.devices))


def result_bytes(step: Step) -> int:
    return sum(map(size_of, step.jaxpr.out_avals))
