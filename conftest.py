import gc
import os
import sys
import traceback
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from hypothesis import HealthCheck, settings

import jaxpretrain as jp
from jaxpretrain.runtime.threads import one_blas_thread
from jaxpretrain.sweeps.programs import kept_program

# The folders whose tests call only what users call.
PUBLIC_TESTS = ("cli", "comparison", "labelling", "learners", "recipes", "sklearn", "sweeps")
# Those whose results could depend on how XLA optimises: CI compiles them as users do.
AS_USERS = ("tests/native", "tests/core", "tests/runtime", "tests/test_contract.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(AS_USERS) and not item.get_closest_marker("slow"):
            item.add_marker("as_users")


# Two devices, so that sharded rows and seeds take the paths that they do on many.
jax.config.update("jax_num_cpu_devices", 2)
# Workers and subprocesses share one card, if there is one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=15,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def share_the_cores_between_workers():
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for subprocesses
    with one_blas_thread():
        yield


@pytest.fixture(scope="session", autouse=True)
def keep_vectors_apart(tmp_path_factory):
    os.environ["JAXPRETRAIN_CACHE"] = str(tmp_path_factory.mktemp("vectors"))


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture
def factor_data(rng):
    """Unlabeled rows, labeled rows and labels from a factor model with d = 8 and r = 2."""
    loadings = np.linalg.qr(rng.normal(size=(8, 2)))[0] * [3.0, 2.0]
    z = rng.normal(size=(430, 2))
    x = z @ loadings.T + rng.normal(size=(430, 8))
    return x[:400], x[400:], z[400:] @ [1.0, -0.5] + 0.3 * rng.normal(size=30)


@pytest.fixture
def blobs(rng):
    """300 rows in three correlated, overlapping clusters of unequal size, and their centres."""
    centres = np.array([[0.0, 0.0, 0.0], [5.0, 1.0, 0.0], [0.0, 5.0, 3.0]])
    cluster = rng.choice(3, 300, p=[0.5, 0.3, 0.2])
    shapes = np.eye(3) + 0.3 * rng.normal(size=(3, 3, 3))
    return centres[cluster] + np.einsum(
        "ni,nij->nj", rng.normal(size=(300, 3)), shapes[cluster]
    ), centres


@pytest.fixture
def compilations():
    """A list that gains an entry whenever XLA is asked for a program."""
    seen = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(autouse=True)
def names_for_examples(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
        doctest_namespace.update(jax=jax, jnp=jax.numpy, np=np, optax=optax, jp=jp)
        doctest_namespace["key"] = jax.random.key(0)


@pytest.fixture(autouse=True)
def no_product_is_left_at_the_default_precision(request, monkeypatch):
    """A GPU would round it to TF32. Every public name has a doctest, so this reaches them all."""
    folder, found = Path(jp.__file__).parent, set()
    ours, networks = str(folder), (str(folder / "encoders"), f"{os.sep}flax{os.sep}")
    bind = jax.lax.dot_general_p.bind

    def checked(*operands, **settings):
        if settings["precision"] is None and operands[0].dtype == np.float32:
            for frame, line in traceback.walk_stack(sys._getframe(1)):
                if f"{os.sep}jax{os.sep}" not in (name := frame.f_code.co_filename):
                    if name.startswith(ours) and not any(part in name for part in networks):
                        found.add(f"{name}:{line}")
                    break
        return bind(*operands, **settings)

    if isinstance(request.node, pytest.DoctestItem) or request.path.parent.name in PUBLIC_TESTS:
        monkeypatch.setattr(jax.lax.dot_general_p, "bind", checked)
    yield
    assert not found, "wrap these in `precise`"


@pytest.fixture(autouse=True, scope="module")
def keep_within_the_limit_on_memory_maps():
    """Each compiled program holds many, and XLA crashes at Linux's limit of 65,530."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()
        kept_program.cache_clear()
        gc.collect()
