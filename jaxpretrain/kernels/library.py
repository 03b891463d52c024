"""The compiled library, if the install could build it, and the vector instructions to use."""

import ctypes
import functools
import os
import platform
import warnings

import jax

from jaxpretrain.core.checks import check_choice
from jaxpretrain.kernels.build import FOLDER, LIBRARY

TARGET = "jaxpretrain_mixture_pass"
_SETTING = "JAXPRETRAIN_KERNEL"
_LEVELS = ("sse2", "avx2", "avx512") if platform.machine() == "x86_64" else ("neon",)
_PATH = FOLDER / LIBRARY


@functools.cache
def level() -> int | None:
    """The place in `_LEVELS` of the instructions in use, or None on the JAX path."""
    asked = os.environ.get(_SETTING, _LEVELS[-1]).lower()
    check_choice(_SETTING, asked, ("jax", *_LEVELS))
    if asked == "jax" or not _PATH.exists():
        return None
    try:
        library = ctypes.CDLL(str(_PATH))
        jax.devices("cpu")  # once the backend runs, it refuses an unfit handler here, not later
        jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(library.MixturePass), platform="cpu")
    except (OSError, RuntimeError) as error:
        message = f"The native kernel does not load, so mixtures run more slowly: {error}"
        warnings.warn(f"{message}. Install jaxpretrain again.", stacklevel=2)
        return None
    return min(library.BestLevel(), _LEVELS.index(asked))


def path_in_use() -> str:
    """For benchmarks: "jax", or the name of the vector instructions."""
    return "jax" if (chosen := level()) is None else _LEVELS[chosen]
