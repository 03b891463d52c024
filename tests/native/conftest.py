import os

import jax
import pytest

from jaxpretrain.native import library


@pytest.fixture(autouse=True)
def needs_the_kernel():
    if library.level() is None:
        built = "JAXPRETRAIN_KERNEL" in os.environ or not os.environ.get("CI")
        assert built, "CI must build the kernel"
        pytest.skip("the kernel is not built, or is switched off")


@pytest.fixture(params=range(3), ids=["baseline", "avx2", "avx512"])
def each_instruction_set(request, monkeypatch):
    if request.param > library.level():
        pytest.skip("the processor lacks these instructions")
    monkeypatch.setattr(library, "level", lambda: request.param)
    jax.clear_caches()
    yield
    jax.clear_caches()
