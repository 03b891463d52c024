"""The default learner on awkward tables. Most have 256 rows, so that they share a compilation."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, r2_score, recall_score
from typer.testing import CliRunner

import jaxpretrain as jp
from jaxpretrain.cli import app
from jaxpretrain.sklearn import PretrainedClassifier, PretrainedRegressor
from jaxpretrain.tables.columns.notes import TableWarning


def regressor(x, y, labels):
    hidden = np.where(np.arange(len(y)) < labels, y, np.nan)
    return PretrainedRegressor(random_state=0).fit(x, hidden)


def classifier(x, y, labels, **settings):
    hidden = np.where(np.arange(len(y)) < labels, y, -1)
    return PretrainedClassifier(random_state=0, **settings).fit(x, hidden)


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxpretrain.cli.fit_predict.start_jax", lambda: None)
    monkeypatch.chdir(tmp_path)

    def run(line):
        result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
        assert result.exit_code == 0
        return result.output

    return run


@pytest.mark.slow
def test_hard_input_23_a_data_frame_goes_straight_in(rng, command):
    x = pd.DataFrame(
        {
            "parcel": rng.integers(10**8, 10**9, 256),
            "region": rng.choice(["North", "south", None], 256),
            "grade": pd.Categorical(rng.choice(["a", "b", "c"], 256)),
            "paid": rng.random(256) < 0.5,
            "rooms": pd.Series(rng.integers(1, 6, 256), dtype="Int64").mask(rng.random(256) < 0.1),
        }
    )
    y = 3.0 * (x["region"] == "North") - x["paid"] + 0.1 * rng.normal(size=256)
    with pytest.warns(TableWarning, match="'parcel': a row identifier"):
        fit = regressor(x, y, 50)
    assert fit.score(x[50:], y[50:]) > 0.97
    assert np.argsort(-fit.feature_importances_)[[0, 1, 4]].tolist() == [1, 3, 0]
    assert fit.feature_importances_.sum() == pytest.approx(1)

    jp.io.save_model(fit, "model")
    with pytest.warns(TableWarning, match="no category 'east'"):
        new = jp.io.load_model("model").predict(x.assign(region="east"))
    np.testing.assert_array_equal(new, fit.predict(x.assign(region=None)))
    x.drop(columns="parcel").replace("North", "NORTH").to_csv("new.csv", index=False)
    command("predict model new.csv --out p.csv")
    np.testing.assert_allclose(pd.read_csv("p.csv")["prediction"], fit.predict(x), atol=1e-6)


@pytest.mark.slow
def test_hard_input_24_dates_give_a_trend_and_weekends(rng, command):
    days = rng.permutation(700)
    x = pd.DataFrame({"when": pd.Timestamp("2022-01-01") + pd.to_timedelta(days, "D")})
    y = days / 100 + 2.0 * (x["when"].dt.day_of_week >= 5)
    assert regressor(x, y, 100).score(x[100:], y[100:]) > 0.9

    x.assign(y=y[:100]).to_csv("t.csv", index=False, date_format="%d/%m/%Y")
    output = command("fit t.csv --target y --out model")
    assert "Cross-validated R^2 on 100 random labels, " in output
    assert "A constant guess gets 0.000." in output
    assert "\nLeading columns: 'when' 100%." in output
    command("predict model t.csv --out p.csv")
    written = pd.read_csv("p.csv")
    assert r2_score(y[100:], written["prediction"][100:]) > 0.9
    assert y.between(written["low"], written["high"]).mean() > 0.85


def test_hard_input_25_a_wild_cell_is_tamed_and_reported(rng):
    y = np.arange(256) % 3
    x = rng.normal(size=(256, 10)) + 3 * np.eye(10)[y]
    clean = classifier(x, y, 30).score(x[30:], y[30:])
    x[200, 1] = 99999
    with pytest.warns(TableWarning, match="Column 1 holds 99999 in row 200"):
        assert classifier(x, y, 30).score(x[30:], y[30:]) > clean - 0.02 > 0.85


def test_hard_input_26_a_wild_label_is_set_aside_and_reported(rng):
    x = rng.normal(size=(256, 5))
    y = x.sum(1) + 0.1 * rng.normal(size=256)
    clean = regressor(x, y, 50)
    y[7] = 100
    with pytest.warns(TableWarning, match="The label 100 in row 7"):
        fit = regressor(x, y, 50)
    assert fit.score(x[50:], y[50:]) > clean.score(x[50:], y[50:]) - 0.05 > 0.9
    assert (clean.outliers_.tolist(), fit.outliers_.tolist()) == ([], [7])
    assert fit.left_out_score_ > 0.9


@pytest.mark.slow
def test_hard_input_27_random_labels_give_no_confidence(rng):
    losses = []
    for _ in range(5):
        x, y = rng.normal(size=(256, 10)), np.r_[0, 1, rng.integers(0, 2, 254)]
        losses.append(log_loss(y[6:], classifier(x, y, 6).predict_proba(x[6:])))
    assert np.mean(losses) < 0.8


@pytest.mark.slow
def test_hard_input_28_balanced_weights_find_the_rare_class(rng):
    recalls = []
    for _ in range(4):
        y = (np.arange(1256) % 20 == 0).astype(int)
        x = rng.normal(size=(1256, 5)) + 2.5 * np.eye(5)[0] * y[:, None]
        fits = [classifier(x[:256], y[:256], 100, class_weight=w) for w in (None, "balanced")]
        recalls.append([recall_score(y[256:], fit.predict(x[256:])) for fit in fits])
    plain, balanced = np.mean(recalls, axis=0)
    assert balanced > max(0.6, plain + 0.1)


def test_hard_input_29_being_missing_predicts(rng):
    x, gone = rng.normal(size=(256, 5)), rng.random(256) < 0.3
    x[gone, 0] = np.nan
    y = 3 * gone + 0.3 * rng.normal(size=256)
    fit = regressor(x, y, 60)
    assert fit.score(x[60:], y[60:]) > 0.8
    assert fit.feature_importances_.argmax() == 0


def test_hard_input_30_prices_are_never_negative(rng):
    x = rng.normal(size=(256, 5))
    y = np.exp(11 + x[:, 0] + 0.3 * rng.normal(size=256))
    fit = regressor(x, y, 50)
    values, spread = fit.predict(3 * x, return_std=True)
    assert min(values.min(), spread.min()) > 0 <= fit.predict_interval(3 * x).min()
    low, high = fit.predict_interval(x[50:], level=0.8).T
    assert 0.7 < np.mean((low < y[50:]) & (y[50:] < high)) < 0.9


def test_the_left_out_score_foretells_the_score_on_new_rows(rng):
    x = rng.normal(size=(256, 5))
    y = x[:, 0] + 0.7 * rng.normal(size=256)
    fit = regressor(x, y, 60)
    assert fit.left_out_score_ == pytest.approx(fit.score(x[60:], y[60:]), abs=0.15)
    fit = classifier(x, y > 0.3, 60)
    assert fit.left_out_score_ == pytest.approx(fit.score(x[60:], y[60:] > 0.3), abs=0.15)
    assert fit.constant_score_ == pytest.approx(np.mean(y[:60] <= 0.3))


def test_importances_are_shares_of_the_variance(rng):
    x = pd.DataFrame(rng.normal(size=(256, 2))).assign(side=rng.choice(["a", "b"], 256))
    x.columns = x.columns.astype(str)
    fit = regressor(x, 3 * x["0"] + x["1"] + 0.05 * rng.normal(size=256), 30)
    np.testing.assert_allclose(fit.feature_importances_, [0.9, 0.1, 0], atol=0.04)


@pytest.mark.parametrize("noise", [0.0, 1.0])
def test_hard_input_48_two_labels_of_a_rare_category_vouch_for_each_other(rng, noise):
    table, rare = (
        pd.DataFrame(rng.normal(size=(400, 4)), columns=list("abcd")),
        np.arange(400) % 60 == 0,
    )
    table["kind"] = np.where(rare, "rare", rng.choice(["one", "other"], 400))
    y = 2 * table["a"] + 100 * rare + noise * rng.normal(size=400)
    fitted = PretrainedRegressor(random_state=0).fit(table, y.where(table.index < 120))
    assert not rare[fitted.outliers_].any()
    assert np.median(fitted.predict(table[rare][2:])) == pytest.approx(100, abs=5)
    assert fitted.score(table[~rare], y[~rare]) > 0.97 - 0.22 * noise


def test_hard_input_49_one_label_gives_no_interval(rng):
    x = rng.normal(size=(400, 4))
    with pytest.warns(TableWarning, match="only one label"):
        fitted = PretrainedRegressor().fit(x, np.where(np.arange(400), np.nan, 3.0))
    assert fitted.predict(x[:2]).tolist() == [3, 3]
    with pytest.raises(ValueError, match="Label more rows"):
        fitted.predict_interval(x)


@pytest.mark.parametrize("seed", range(3))
def test_hard_input_50_intervals_allow_for_a_trend_that_goes_on(seed):
    day, table = np.arange(400), pd.DataFrame({"day": pd.date_range("2020", periods=400)})
    y = 100 + 0.3 * day + 5 * np.random.default_rng(seed).normal(size=400)
    labels = np.where((day < 200) & (day % 7 == 0), y, np.nan)
    low, high = PretrainedRegressor(random_state=0).fit(table, labels).predict_interval(table).T
    assert np.mean(((low < y) & (y < high))[200:]) >= 0.8
    # No label tells about the other six weekdays, so their intervals are wider.
    assert np.median((high - low)[:200:7]) < 30


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Column")
@pytest.mark.parametrize("others", ["small", "far below", "nearly all zero"])
def test_hard_input_69_far_out_cells_can_mark_the_rare_class(rng, others):
    row, cases = np.arange(1500), 7 if others == "nearly all zero" else 27
    amount = rng.uniform(5, 200, 1500) * (row > 1490 if others == "nearly all zero" else 1)
    amount = np.where(row < cases, rng.normal(5000, 300, 1500), amount)
    amount[100:120] = -5000 if others == "far below" else amount[100:120]
    x, y = np.c_[amount, rng.normal(size=(1500, 4))], (row < cases).astype(int)
    labeled = (row < min(8, cases - 3)) | ((row > 110) & (row < 203))
    predicted = PretrainedClassifier(random_state=0).fit(x, np.where(labeled, y, -1)).predict(x)
    assert predicted[:cases].all()
    assert predicted[cases:].sum() <= 1
