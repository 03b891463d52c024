import jax
import numpy as np
import pandas as pd
import pytest

import jaxpretrain as jp
from jaxpretrain.sklearn import PretrainedClassifier, PretrainedRegressor
from jaxpretrain.tables.pipeline import Pipeline
from jaxpretrain.tables.proxy import Proxy

NAMES = np.array(list("abcdef"), object)


@pytest.fixture(scope="module")
def grid():
    """Six classes in a grid, which no cluster gives away. The first 250 rows are to train on."""
    x = np.random.default_rng(0).uniform(size=(750, 4))
    return pd.DataFrame(x, columns=list("pqrs")), (3 * x[:, 0]).astype(int) + 3 * (
        x[:, 2] > x[:, 3]
    )


def test_a_proxy_is_read_as_classes_categories_or_amounts():
    read = Proxy.read(pd.Series(["B", "a", None, "junk"]), NAMES[:2])
    assert read.block == "proxy classes"
    assert read.columns(np.arange(4)).tolist() == [
        [1, 0, 1, 0],
        [1, 1, 0, 0],
        [0] * 4,
        [1, 0, 0, 1],
    ]
    assert Proxy.read(pd.Series([1.0, 0.0, 1.0]), np.arange(2))[1:3] == (2, "proxy classes")
    assert Proxy.read(pd.Series([1, 0, 1]), NAMES)[1:3] == (2, "proxy")
    assert Proxy.read(pd.Series([1, 0.5, 0]), np.arange(2))[1:3] == (1, "proxy")


def test_a_proxy_that_cannot_be_used_is_refused(grid):
    x, y = grid
    with pytest.raises(ValueError, match="proxy names 'guess', which is no column"):
        PretrainedClassifier(proxy="guess").fit(x, y)
    with pytest.raises(ValueError, match="fewer than two different values"):
        PretrainedClassifier().fit(x, y, proxy=0 * y)
    with pytest.raises(ValueError, match="needs the default learner"):
        PretrainedRegressor(jp.Raw()).fit(x, x["p"], proxy=y)


@pytest.mark.slow
def test_the_labels_decide_how_far_to_trust_a_proxy(grid, rng, tmp_path):
    x, y = grid
    labels = np.where(np.arange(250) < 18, NAMES[y[:250]], None)

    def fitted(guesses):
        table = x[:250] if guesses is None else x[:250].assign(guess=NAMES[guesses[:250]])
        name = None if guesses is None else "guess"
        return PretrainedClassifier(proxy=name, random_state=0).fit(table, labels)

    kinds = None, np.where(x["q"] > 0.9, 0, y), rng.integers(6, size=750), (6 * x["q"]).astype(int)
    models = [fitted(None if own is None else np.asarray(own)) for own in kinds]
    alone, good, random, misleading = (model.score(x[250:], NAMES[y[250:]]) for model in models)
    assert good > alone + 0.1
    assert random > alone - 0.03
    assert misleading > alone - 0.06

    jp.io.save_model(models[1], tmp_path / "model")
    loaded = jp.io.load_model(tmp_path / "model")
    expected = models[1].predict_proba(x[250:])
    np.testing.assert_array_equal(loaded.predict_proba(x[250:].assign(guess="a")), expected)


@pytest.mark.slow
def test_a_rows_features_do_not_know_its_own_proxy(grid):
    x, y = grid
    plain = Pipeline(classes=6).prepare(jax.random.key(0), x[:250])

    def view(guesses, with_own):
        own = plain.with_proxy(pd.Series(guesses), np.arange(6))
        rows = (own if with_own else plain).features(np.arange(1))
        with jax.enable_x64():
            return np.asarray(own.learner.model.transform(own.solution().params, rows))[0, -6:]

    guesses, other = y[:250], np.r_[(y[0] + 3) % 6, y[1:250]]
    assert np.abs(view(guesses, False) - view(other, False)).max() > 0.2
    np.testing.assert_allclose(view(guesses, True), view(other, True), atol=0.03)
