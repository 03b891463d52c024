"""The compiled library, if the install could build it, and the vector instructions to use."""

import ctypes
import functools
import os
import platform
import warnings
from typing import Any

import jax
import jaxlib
import numpy as np

from jaxpretrain.core.checks import check_choice
from jaxpretrain.core.devices import host_device
from jaxpretrain.core.struct import PyTree
from jaxpretrain.native.build import FOLDER, LIBRARY

_HANDLERS = (
    "MixturePass",
    "Normals",
    "Threefry",
    "SmallMatrices",
    "Seeds",
    "Merging",
    "DiscrepancyOfMoments",
)
_SETTING = "JAXPRETRAIN_KERNEL"
_LEVELS = ("sse2", "avx2", "avx512") if platform.machine() == "x86_64" else ("neon",)
_PATH = FOLDER / LIBRARY


@functools.cache
def level() -> int | None:
    """The place in `_LEVELS` of the instructions in use, or None on the JAX path."""
    asked = (os.environ.get(_SETTING) or _LEVELS[-1]).lower()
    check_choice(_SETTING, asked, ("jax", *_LEVELS))
    # This starts the backend, which then refuses an unfit handler below, and not in some later fit.
    if asked == "jax" or not _PATH.exists() or host_device() is None:
        return None
    try:
        library = ctypes.CDLL(str(_PATH))
        for name in _HANDLERS:
            handler = jax.ffi.pycapsule(getattr(library, name))
            jax.ffi.register_ffi_target(f"jaxpretrain_{name}", handler, platform="cpu")
    except (OSError, RuntimeError, AttributeError) as error:
        # Installing again would not do: an install takes the oldest jaxlib's headers.
        warnings.warn(
            f"The native kernel does not load, so fits run more slowly: {error}. To build it for "
            f"jaxlib {jaxlib.__version__}, run `python -m jaxpretrain.native.build`. To do without "
            f"it, set {_SETTING}=jax.",
            stacklevel=2,
        )
        return None
    return min(library.BestLevel(), _LEVELS.index(asked))


def path_in_use() -> str:
    """For benchmarks: "jax", or the name of the vector instructions."""
    return "jax" if (chosen := level()) is None else _LEVELS[chosen]


def call(
    handler: str, results: PyTree, *arrays: jax.Array, vmap: str = "broadcast_all", **settings: Any
) -> PyTree:
    """Run a handler of handler.cc, whose `results` have the given shapes and types."""
    function = jax.ffi.ffi_call(f"jaxpretrain_{handler}", results, vmap_method=vmap)
    return function(*arrays, level=np.int64(level() or 0), **settings)
