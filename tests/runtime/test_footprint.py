import threading

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxpretrain as jp
from jaxpretrain.runtime import compiling, footprint, lanes
from jaxpretrain.runtime.footprint import Footprint
from jaxpretrain.runtime.threads import interleaved


def of(function, *arguments):
    return Footprint.of(jax.make_jaxpr(function)(*arguments))


@pytest.fixture(autouse=True)
def a_known_cache(monkeypatch):
    monkeypatch.setattr(footprint, "cache_bytes", lambda: 2**20)


def test_the_peak_counts_only_what_is_alive_at_once():
    chain = of(lambda x: jnp.sin(jnp.sin(jnp.sin(jnp.sin(x)))), np.zeros(1000, "f"))
    assert (chain.peak, chain.iterates) == (3 * 4000, False)


def test_a_networks_lanes_follow_its_batch_and_not_its_rows(key):
    def lanes_of(rows, batch):
        def fit(x):
            return jp.solve(key, jp.VAE(2), x, jp.Training(1000, batch)).loss

        return of(fit, jax.ShapeDtypeStruct((rows, 30), "f")).lanes()

    assert min(lanes_of(2000, 32), lanes_of(200_000, 32)) > lanes_of(2000, 256) > 1
    assert lanes_of(200_000, 32_768) == 1


@pytest.mark.parametrize(("optimizer", "lockstep"), [(optax.adam, True), (optax.lbfgs, False)])
def test_lanes_end_apart_unless_their_loop_is_in_lockstep(key, optimizer, lockstep):
    solver, data = jp.Optax(optimizer, 0.1), (np.ones((9, 2), "f"), np.ones(9, "f"))
    found = of(lambda data: jp.solve(key, jp.Linear(), data, solver).loss, data)
    assert (found.iterates, found.lockstep) == (True, lockstep)


def test_over_seeds_fills_the_cache_and_gives_each_seed_its_own_result(monkeypatch):
    asked, usual = [], lanes.map_lanes
    monkeypatch.setattr(lanes, "map_lanes", lambda *given: asked.append(given[2]) or usual(*given))
    with jax.default_device("cpu"):
        for size in (10, 2**15, 2**22):
            total = jp.over_seeds(lambda seed, size=size: jnp.max(jnp.full(size, seed) + 1))
            assert total(jnp.arange(67.0)).tolist() == list(range(1, 68))
        assert jax.jit(total)(jnp.arange(3.0)).tolist() == [1, 2, 3]
    assert asked[:3] == [34, 12, 1]


def test_an_option_that_xla_lacks_is_left_out_and_the_users_flags_hold(monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    loop = Footprint(1, 1, iterates=True, lockstep=True)
    monkeypatch.setattr(compiling, "_PRODUCTS_ONLY", {"xla_no_such_option": "1"})
    assert compiling.lane_options(loop) == {"xla_backend_optimization_level": 1}
    monkeypatch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=2")
    assert not compiling.lane_options(loop)


def test_interleaved_sources_run_at_once_and_an_error_reaches_the_reader():
    meeting = threading.Barrier(2, timeout=30)

    def source(name):
        for step in range(3):
            meeting.wait()
            yield name, step

    found = list(interleaved([source("a"), source("b")]))
    assert [step for name, step in found if name == "b"] == [0, 1, 2]
    assert len(found) == 6
    with pytest.raises(ZeroDivisionError):
        list(interleaved([iter([1]), (1 / zero for zero in [0])]))
