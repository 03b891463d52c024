"""What a result was computed with."""

import functools
import platform
from importlib.metadata import PackageNotFoundError, version

import jax

_PACKAGES = ("jaxpretrain", "jax", "jaxlib", "optax", "flax", "numpy", "scikit-learn")


@functools.cache
def version_of(package: str) -> str:
    """The installed version. A checkout that runs from its own folder has none."""
    try:
        return version(package)
    except PackageNotFoundError:
        return "not installed"


def environment() -> dict[str, object]:
    """Package versions, the devices, and the default float type."""
    return {
        "python": platform.python_version(),
        **{name: version_of(name) for name in _PACKAGES},
        "backend": jax.default_backend(),
        "devices": [device.device_kind for device in jax.local_devices()],
        "float": jax.dtypes.canonicalize_dtype(float).name,
    }
