"""What a result was computed with."""

import platform
from importlib.metadata import version

import jax

_PACKAGES = ("jaxpretrain", "jax", "jaxlib", "optax", "flax", "numpy", "scikit-learn")


def environment() -> dict[str, object]:
    """Package versions, the devices, and the default float type."""
    return {
        "python": platform.python_version(),
        **{name: version(name) for name in _PACKAGES},
        "backend": jax.default_backend(),
        "devices": [device.device_kind for device in jax.local_devices()],
        "float": jax.dtypes.canonicalize_dtype(float).name,
    }
