import jax
import jax.numpy as jnp

import jaxpretrain as jp
from jaxpretrain.core import compiling


class Light(jp.Struct):
    scale: float = 2.0
    compiles_lightly = True


def test_options_go_only_to_an_outermost_jit_that_asks_for_them(monkeypatch):
    asked = []
    options = {"xla_backend_optimization_level": 1}
    monkeypatch.setattr(compiling, "_options", lambda: asked.append(1) or options)
    monkeypatch.setattr(compiling, "on_cpu", lambda: True)
    double = compiling.jit_by_effort()(lambda model, x: model.scale * x)
    assert jax.jit(lambda: double(Light(), 1.0))() == 2
    assert jax.vmap(lambda x: double(Light(), x))(jnp.ones(2)).tolist() == [2, 2]
    assert jax.grad(lambda x: double(Light(), x))(1.0) == 2
    assert not asked
    assert double(Light(), 3.0) == 6
    assert asked
