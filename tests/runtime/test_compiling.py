import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpretrain as jp
from jaxpretrain.runtime import compiling
from jaxpretrain.runtime.threads import in_threads
from jaxpretrain.sklearn import FactorAnalysis, GaussianMixture


class Light(jp.Struct):
    scale: float = 2.0
    compiles_lightly = True


def test_options_go_only_to_an_outermost_jit_that_asks_for_them(monkeypatch):
    asked = []
    options = compiling.light_options
    monkeypatch.setattr(
        compiling, "light_options", lambda level: asked.append(level) or options(level)
    )
    monkeypatch.setattr(compiling, "on_cpu", lambda: True)
    double = compiling.jit_by_effort()(lambda model, x: model.scale * x)
    assert jax.jit(lambda: double(Light(), 1.0))() == 2
    assert jax.vmap(lambda x: double(Light(), x))(jnp.ones(2)).tolist() == [2, 2]
    assert jax.grad(lambda x: double(Light(), x))(1.0) == 2
    assert not asked
    assert double(Light(), 3.0) == 6
    assert asked == [1]
    with compiling.small_job():
        assert list(in_threads(lambda x: double(Light(), x), [4.0])) == [8]
    assert asked == [1, 0]


@pytest.mark.parametrize("estimator", [GaussianMixture, FactorAnalysis])
def test_a_small_job_gives_the_result_of_a_fully_compiled_one(monkeypatch, rng, estimator):
    x = 3 * rng.normal(size=(2, 6))[np.arange(200) % 2] + rng.normal(size=(200, 6))
    quick = estimator(2, random_state=0).fit(x).score_samples(x)
    monkeypatch.setattr(estimator, "_is_small", lambda *_: False)
    np.testing.assert_allclose(estimator(2, random_state=0).fit(x).score_samples(x), quick, 1e-6)


@pytest.mark.parametrize("enabled", [True, False])
def test_a_dry_run_that_fails_leaves_the_garbage_collector_as_it_was(enabled, request):
    request.addfinalizer(gc.enable if gc.isenabled() else gc.disable)
    (gc.enable if enabled else gc.disable)()
    with pytest.raises(ZeroDivisionError):
        compiling.with_compilation_ahead(lambda: 1 / 0)
    assert gc.isenabled() == enabled
