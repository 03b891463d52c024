"""Prediction-powered intervals, with cheap learners in the default one's place."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxpretrain as jp
from jaxpretrain.tables.held_out import Refits
from jaxpretrain.tables.labelling.cross_fitting import CrossFit, cross_fit_heads
from jaxpretrain.tables.labelling.design import FOLDS, Design
from jaxpretrain.tables.labelling.mean import summarise
from jaxpretrain.tables.labelling.parameter import solve_equations
from jaxpretrain.tables.partly_labeled import PartlyLabeled
from jaxpretrain.tables.pipeline import Pipeline


@pytest.fixture(autouse=True)
def without_threads(monkeypatch):
    """These fits hold Python's lock, so threads would only take turns."""
    monkeypatch.setattr("jaxpretrain.tables.held_out.in_threads", map)


class LeastSquares:
    def __init__(self, classes=None):
        self.classes = classes

    def fit(self, key, x_unlabeled, x, y):
        targets = np.eye(self.classes)[y] if self.classes else y
        coef = np.linalg.lstsq(np.c_[x, np.ones(len(x))], targets, rcond=None)[0]

        def predict(rows):
            return np.c_[rows, np.ones(len(rows))] @ coef

        def predict_proba(rows):
            return special.softmax(5 * predict(rows), axis=1)

        return SimpleNamespace(predict=predict, predict_proba=predict_proba)


class Quantile(jp.Target):
    level: float = 0.75

    def init(self, key, data):
        return jnp.zeros(())

    def loss(self, value, data):
        error = data.rows[1] - value
        return data.average(jnp.maximum(self.level * error, (self.level - 1) * error))


class Logit(jp.Target):
    def init(self, key, data):
        return jnp.zeros(data.rows[0].shape[1])

    def loss(self, coef, data):
        score = data.rows[0] @ coef
        return data.average(jax.nn.softplus(score) - data.rows[1] * score)


def design_of(y, labeled, groups=None, weight=None, suggested=None):
    mask = np.isin(np.arange(len(y)), labeled)
    names = np.arange(y.max() + 1) if y.dtype.kind == "i" else None
    data = PartlyLabeled(np.zeros((len(y), 1)), y * mask, mask, names)
    return Design.read(data, groups, weight, suggested)._replace(is_simple=False)


def given_predictions(y, predicted, labels):
    """The first rows are labeled, and every fold has made the same predictions."""
    predicted = np.c_[1 - predicted, predicted] if y.dtype.kind == "i" else predicted[:, None]
    rest = np.repeat(predicted[None, labels:], FOLDS, axis=0)
    design = design_of(y, np.arange(labels))
    return CrossFit(design, np.zeros(labels, int), predicted[:labels], rest)


def test_beyond_the_table_the_interval_is_that_of_ppi_python():
    rng = np.random.default_rng(0)
    predicted = rng.normal(size=5500)
    y = 3 + 0.8 * predicted + 0.5 * rng.normal(size=5500)
    found = summarise(given_predictions(y, predicted, 500), 0.95, beyond_table=True)
    # ppi-python 0.2.3: ppi_mean_ci(y[:500], predicted[:500], predicted[500:], alpha=0.05)
    assert (found.low, found.high) == pytest.approx((2.9735, 3.0687), abs=1e-3)


def peer_case(name):
    rng = np.random.default_rng(0)
    x, hidden = np.c_[np.ones(11_000), rng.normal(size=11_000)], rng.normal(size=11_000)
    signal = x @ [0.5, 1.0] + hidden
    if name == "logistic":
        chance = special.expit(2 * signal)
        return Logit(), x, (rng.random(11_000) < chance).astype(int), chance
    y = signal + 0.3 * rng.normal(size=11_000)
    return jp.Linear() if name == "linear" else Quantile(), x, y, signal


# ppi-python 0.2.3, with the first 1,000 rows labeled and alpha=0.05: ppi_ols_ci, ppi_logistic_ci,
# and ppi_quantile_ci with q=0.75.
PEER = {
    "linear": [[0.4791, 0.9812], [0.5318, 1.0331]],
    "logistic": [[0.6043, 1.1689], [0.8491, 1.4802]],
    "quantile": [1.396, 1.509],
}


@pytest.mark.parametrize("name", ["linear", "logistic", "quantile"])
def test_parameters_have_the_intervals_of_ppi_python(name):
    target, x, y, predicted = peer_case(name)
    found = solve_equations(target, x, given_predictions(y, predicted, 1000), 0.95, True)
    ends = np.array([jax.tree.leaves(end)[0] for end in (found.low, found.high)])
    # The peer's quantile does not tune lambda, and it inverts another test.
    tolerance = 0.25 if name == "quantile" else 0.03
    outside = np.array([PEER[name][0] - ends[0], ends[1] - PEER[name][1]]) / np.ptp(
        PEER[name], axis=0
    )
    assert np.all(-tolerance < outside)
    # The linear case's model is nearly perfect, so the allowance for missed rows shows.
    assert np.all(outside < (0.075 if name == "linear" else tolerance))


def test_without_predictions_the_intervals_are_students_and_nearly_clopper_and_pearsons(rng):
    half = rng.normal(size=15)
    y = np.r_[half, -half, rng.normal(size=30)]
    values = summarise(given_predictions(y, 0 * y, 30), 0.95, beyond_table=True)
    student = stats.ttest_1samp(y[:30], 0).confidence_interval()
    assert (values.low, values.high, values.labels_worth) == pytest.approx((*student, 30))
    for cases in (1, 3, 10, 30):
        y = 1 * (np.arange(200) < cases)
        shares = summarise(given_predictions(y, 0.0 * y, 100), 0.95, beyond_table=True)
        exact = stats.binomtest(cases, 100).proportion_ci()
        assert (shares.low[1], shares.high[1]) == pytest.approx(exact, abs=0.007)


def covers(found, truth):
    leaves = map(jax.tree.leaves, (found.low, truth, found.high))
    return np.mean([np.mean((a <= b) & (b <= c)) for a, b, c in zip(*leaves, strict=True)])


@pytest.mark.slow
@pytest.mark.parametrize("shares", [False, True])
@pytest.mark.parametrize("quality", [-1.0, 0.0, 2.0, 3.0])
def test_intervals_cover_the_tables_mean_however_poor_or_biased_the_model(quality, shares, rng):
    def attempt():
        z = rng.normal(size=400)
        y, guess = (1 * (z > 0.5) if shares else z), quality * z + rng.normal(size=400)
        predicted = stats.norm.cdf(guess - 1) if shares else 5 + guess / 3
        found = summarise(given_predictions(y, predicted, 100), 0.95)
        figures = found.estimate, found.low, found.high, found.labels_worth + y.mean()
        return [np.ravel(figure)[-1] - y.mean() for figure in figures]

    error, low, high, worth = np.array([attempt() for _ in range(1500)]).T
    # The best model's real-valued errors are smaller than what 100 labels may have missed.
    most = 0.99 if quality == 3 and not shares else 0.97
    assert 0.935 < np.mean((low <= 0) & (high >= 0)) < most
    assert abs(error.mean()) < 0.006
    assert worth.min() > 99.99
    assert (worth.mean() > 150) == (quality > 0)


@pytest.fixture(scope="module")
def population():
    """100 sites of 12 rows. A site's rows share an effect that no column tells."""
    rng = np.random.default_rng(1)
    site, x = np.repeat(np.arange(100), 12), rng.normal(size=(1200, 3))
    value = x @ [1.0, 0.7, 0.5] + 0.6 * rng.normal(size=100)[site] + 0.4 * rng.normal(size=1200)
    return SimpleNamespace(x=x, site=site, value=value, kind=np.digitize(value, [-0.5, 1]))


def cross_fits(x, y, draw, samples=400):
    classes, key = (y.max() + 1 if y.dtype.kind == "i" else None), jax.random.key(0)
    pretrained = Pipeline(LeastSquares(classes), classes=classes).prepare(key, x)
    for seed in range(samples):
        design = design_of(y, **draw(np.random.default_rng(seed)))
        yield cross_fit_heads(Refits(design.data, pretrained, key), design, seed)


def mean_of(y, rows=slice(None)):
    return np.eye(y.max() + 1)[y[rows]].mean(axis=0) if y.dtype.kind == "i" else y[rows].mean()


@pytest.mark.slow
@pytest.mark.parametrize("target", ["value", "kind"])
@pytest.mark.parametrize("design", ["groups", "weight", "suggested"])
def test_intervals_cover_under_each_design(population, design, target):
    x, site, y = population.x, population.site, getattr(population, target)
    chance, extreme = 0.2 * special.expit(x[:, 0]), np.argsort(population.value)[-50:]

    def draw(rng):
        if design == "groups":
            return {"labeled": np.flatnonzero(rng.permutation(100)[site] < 15), "groups": site}
        if design == "weight":
            return {"labeled": np.flatnonzero(rng.random(1200) < chance), "weight": 1 / chance}
        random = rng.choice(np.setdiff1d(np.arange(1200), extreme), 50, replace=False)
        return {"labeled": np.r_[extreme, random], "suggested": extreme}

    found = [summarise(fitted, 0.95) for fitted in cross_fits(x, y, draw, 600)]
    assert 0.93 <= np.mean([covers(each, mean_of(y)) for each in found]) <= 0.97
    widths = [(f.high - f.low, f.labels_only[2] - f.labels_only[1]) for f in found]
    assert np.mean([ours for ours, _ in widths]) < 0.97 * np.mean([alone for _, alone in widths])


@pytest.mark.slow
@pytest.mark.parametrize("target", ["value", "kind"])
def test_intervals_cover_subgroups_and_their_differences(population, target):
    y, third = getattr(population, target), np.digitize(population.x[:, 0], [-0.7, 0.3])
    parts = {name: third == place for place, name in enumerate("abc")}
    truth, own, gaps = {name: mean_of(y, rows) for name, rows in parts.items()}, [], []
    for fitted in cross_fits(population.x, y, lambda rng: {"labeled": rng.permutation(1200)[:120]}):
        found = summarise(fitted, 0.95, subgroups=parts)
        own += [covers(part, truth[name]) for name, part in found.by.items()]
        gaps += [covers(gap, truth[a] - truth[b]) for (a, b), gap in found.differences.items()]
    # A subgroup has few labels, so the allowance for values that they missed often decides.
    most = 0.98 if target == "value" else 0.97
    assert 0.93 <= np.mean(own) <= most
    assert 0.93 <= np.mean(gaps) <= most


@pytest.mark.slow
@pytest.mark.parametrize("target", [jp.Linear(), Logit(), Quantile()], ids=repr)
def test_intervals_cover_each_targets_parameters(population, target, key, float64):
    y = 1 * (population.value > 0.3) if isinstance(target, Logit) else population.value
    x = np.c_[np.ones(1200), population.x[:, 0]]
    truth = jp.solve(key, target, (x, y), jp.Optax()).params
    fits = cross_fits(population.x, y, lambda rng: {"labeled": rng.permutation(1200)[:150]})
    found = [solve_equations(target, x, fitted, 0.95) for fitted in fits]
    assert 0.93 <= np.mean([covers(each, truth) for each in found]) <= 0.97


def test_hard_input_51_the_shares_of_six_classes_sum_to_one(rng):
    y = rng.choice(6, 600, p=[0.4, 0.25, 0.15, 0.1, 0.07, 0.03])
    x, labeled = 2 * np.eye(6)[y] + rng.normal(size=(600, 6)), np.where(np.arange(600) < 60, y, -1)
    classes = len(set(y[:60]))
    found = jp.estimate_mean(x, labeled, by=x[:, 0] > 0, learner=LeastSquares(classes))
    assert classes == 6
    assert not np.allclose(found.estimate, found.labels_only[0])
    for part in (found, *found.by.values()):
        assert part.estimate.sum() == pytest.approx(1)


def test_labels_that_agree_give_no_interval_of_zero_width(rng):
    x, first = rng.normal(size=(200, 2)), np.arange(200) < 40
    one_class = jp.estimate_mean(x, np.where(first, "no", None))
    assert (one_class.classes.tolist(), one_class.high) == (["no"], pytest.approx(1))
    assert 0.9 < one_class.low < 0.95
    one_value = jp.estimate_mean(x, np.where(first, 2.5, np.nan))
    assert (one_value.low, one_value.high) == (-np.inf, np.inf)
    assert "all agree" in one_value.warnings[0]
    y = np.where(first, np.maximum(x[:, 0], 0), np.nan)
    side = np.where(np.arange(200) < 198, np.where(x[:, 0] > 0, "up", "down"), None)
    found = jp.estimate_mean(x, y, by=side, learner=LeastSquares())
    assert found.by["down"].low <= 0 < found.by["down"].high
    assert np.isnan(found.by["(empty)"].estimate)
    assert "'(empty)' have under 5" in found.warnings[0]


def test_the_designs_columns_are_no_features_and_mistakes_are_named(rng):
    table = pd.DataFrame({"a": rng.normal(size=90), "site": np.arange(90) // 3, "w": 2.0})
    y, learner = np.where(np.arange(90) < 30, 3 * table["a"], np.nan), LeastSquares()
    table.loc[30:, "w"] = np.nan
    found = jp.estimate_mean(table, y, groups="site", weight="w", learner=learner)
    same = jp.estimate_mean(table[["a"]], y, groups=table["site"], learner=learner)
    assert (found.low, found.high) == pytest.approx((same.low, same.high))
    for settings, message in [
        ({"weight": np.arange(90)}, "weight of labeled row 0 is 0"),
        ({"groups": np.arange(90) // 10}, "fall in 3 group"),
        ({"by": "a"}, "90 values"),
        ({"suggested": np.arange(25)}, "Label at least 5 more"),
    ]:
        with pytest.raises(ValueError, match=message):
            jp.estimate_mean(table, y, learner=learner, **settings)


def test_with_every_row_labeled_the_mean_is_exact(rng):
    x = rng.normal(size=(50, 2))
    found = jp.estimate_mean(x, x[:, 0])
    assert (found.low, found.estimate, found.high) == pytest.approx([x[:, 0].mean()] * 3)
