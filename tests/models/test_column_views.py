import numpy as np
import pytest
from scipy import stats

import jaxpretrain as jp
from jaxpretrain.heads.gp.kernel import split
from jaxpretrain.learners.default import default_learner

MODEL = jp.ColumnViews()


@pytest.fixture
def x(rng):
    """Four columns that share a factor, and one on its own."""
    return rng.normal(size=(200, 1)) * [1, 1, 1, 1, 0] + 0.4 * rng.normal(size=(200, 5))


def views(key, x, rows):
    params = jp.solve(key, MODEL, x).check().params
    blocks = split(MODEL.blocks(params), MODEL.transform(params, rows))
    return {name: np.asarray(block) for name, block in blocks.items()}


def test_the_blocks_are_what_they_are_called(key, x):
    blocks = views(key, x, x)
    ranks = stats.rankdata(x[:, 0]) / 200
    others = np.c_[np.ones(200), x[:, 1:]]
    residuals = x[:, 0] - others @ np.linalg.lstsq(others, x[:, 0])[0]
    expected = {"columns": x[:, 0], "ranks": np.cos(np.pi * ranks), "residuals": residuals}
    for name, column in expected.items():
        assert np.corrcoef(blocks[name][:, 0], column)[0, 1] > 0.995
        assert blocks[name].var(0).sum() == pytest.approx(5, rel=1e-3)
    assert blocks["excess"].max() < 1e-5


def test_missing_and_wild_cells_are_filled_from_the_rest(key, rng, x):
    holed = np.where(rng.random(x.shape) < 0.1, np.nan, x)
    holed[0, 0] = 99999
    blocks, clean = views(key, holed, holed), views(key, x, x)
    errors = (blocks["columns"] - clean["columns"])[:, :4][(holed != x)[:, :4]]
    # Given the three others, a column keeps 0.42 of its deviation.
    assert np.sqrt(np.mean(errors**2)) < 0.55
    assert np.argwhere(blocks["excess"] > 1e-5).tolist() == [[0, 0]]


@pytest.mark.slow
def test_padding_rows_and_columns_changes_nothing(key, rng, x):
    y = x[:, 0] + 0.3 * rng.normal(size=200)
    plain = default_learner(None).fit(key, x, x[:30], y[:30])
    padded = np.pad(np.vstack([x, 50 * x[:56]]), ((0, 0), (0, 3)))
    weights = {"unlabeled_weight": np.arange(256) < 200, "weight": np.arange(40) < 30}
    fit = default_learner(None).fit(key, padded, padded[:40], y[:40], **weights)
    np.testing.assert_allclose(fit.predict(padded[:200]), plain.predict(x), atol=0.01)
    np.testing.assert_allclose(fit.relevance, np.pad(plain.relevance, (0, 3)), atol=0.01)
