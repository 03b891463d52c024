"""The arithmetic and the words of a comparison, with no learner."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import datasets, metrics

import jaxpretrain as jp
from jaxpretrain.inference.curves import interval, labels_to_match
from jaxpretrain.tables.columns.encoder import ColumnEncoder
from jaxpretrain.tables.comparison import diagnostics, sentences
from jaxpretrain.tables.comparison.metrics import METRICS
from jaxpretrain.tables.comparison.splits import choose_budgets, stratified_order
from jaxpretrain.tables.comparison.statistics import Scored, bootstrap


@given(st.integers(0, 2**31))
def test_hard_input_17_every_class_is_in_every_subset(seed):
    y = np.repeat([0, 1, 2], [40, 15, 5])
    drawn = y[stratified_order(np.random.default_rng(seed), y)]
    assert all(set(drawn[:budget]) == {0, 1, 2} for budget in (3, 6, 12))
    np.testing.assert_allclose(np.bincount(drawn[:24]), [16, 6, 2], atol=1)


def test_budgets_follow_the_labels():
    assert choose_budgets(None, 12, 140) == [20, 50, 100, 140]
    with pytest.raises(ValueError, match="from 12 to 140"):
        choose_budgets([10], 12, 140)


def test_labels_saved_interpolates_and_never_extrapolates():
    needs = labels_to_match(
        np.array([10, 40, 160]), np.array([0.5, 0.7, 0.8]), np.array([0.4, 0.5, 0.6, 0.8, 0.9])
    )
    np.testing.assert_allclose(needs, [0, 10, 20, 160, np.inf])


@given(st.integers(0, 2**31), st.integers(2, 4))
def test_every_metric_is_scikit_learns(seed, classes):
    rng = np.random.default_rng(seed)
    y = np.r_[np.arange(classes), rng.integers(classes, size=40)]
    odds = rng.integers(1, 5, size=(len(y), classes))  # with ties
    chances, guessed = odds / odds.sum(axis=1, keepdims=True), odds.argmax(axis=1)
    values = y + 0.3 * rng.normal(size=len(y))
    expected = {
        "accuracy": metrics.accuracy_score(y, guessed),
        "balanced-accuracy": metrics.balanced_accuracy_score(y, guessed),
        "auc": metrics.roc_auc_score(np.eye(classes)[y], chances),
        "log-loss": metrics.log_loss(y, chances),
        "r2": metrics.r2_score(y, values),
        "mae": metrics.mean_absolute_error(y, values),
    }
    for name, metric in METRICS.items():
        prediction = chances if metric.task == "classification" else values
        assert metric.values(y, prediction, y).mean() == pytest.approx(expected[name]), name


@pytest.mark.parametrize("name", ["balanced-accuracy", "auc", "r2"])
def test_the_rows_values_give_a_scores_true_spread(name, rng):
    scores, errors = [], []
    for _ in range(400):
        y = (rng.random(300) < 0.2).astype(int)
        signal = y + 0.7 * rng.normal(size=300)
        prediction = 0.2 + 0.25 * (signal - 0.2) if name == "r2" else np.c_[1 - signal, signal]
        values = METRICS[name].values(y, prediction, y)
        scores.append(values.mean())
        errors.append(values.std() / 300**0.5)
    assert np.mean(errors) == pytest.approx(np.std(scores), rel=0.12)


@pytest.mark.parametrize(("size", "width"), [(1, 0.0784), (4, 0.157)])
def test_intervals_reflect_the_finite_test_set_and_its_groups(size, width):
    # Every draw makes the same errors, so all the uncertainty is the test rows': a binomial's.
    right = np.broadcast_to(np.arange(400) >= 80, (1, 5, 1, 400)).astype(float)
    scores = bootstrap(0, [Scored(right, np.zeros(400), np.arange(400) // size)])[0]
    score, low, high = interval(scores[:, 0, 0])
    assert (score, high - low) == pytest.approx((0.8, width), rel=0.12)


def test_intervals_reflect_few_draws_without_bias():
    values = np.broadcast_to(np.array([0.6, 0.8])[:, None, None], (1, 2, 1, 50))
    scores = bootstrap(0, [Scored(values, np.zeros(50), np.arange(50))])[0]
    assert scores[1:].std() == pytest.approx(np.std([0.6, 0.8], ddof=1) / 2**0.5, rel=0.05)


def standing(pretrained, alone, forest, guess=0.5, metric="accuracy"):
    noise = np.r_[0, np.random.default_rng(0).normal(0, 0.004, 200)][:, None, None] * [1, 0, -1]
    scores = np.array([[pretrained, alone, forest]] * 2) + noise
    names = "pretrained", "labels only", "ExtraTrees"
    parts = [10, 20], scores, np.full(201, guess), {}, 0, 0, names, names[1:], metric
    return jp.Comparison("classification", *parts)


@pytest.mark.parametrize(
    ("scores", "verdict", "headline", "advice"),
    [
        ((0.9, 0.8, 0.7), "helps", "Pretraining helps", "give it the unlabeled rows"),
        ((0.9, 0.9, 0.7), "no clear difference", "no clear", "comes from its head"),
        ((0.8, 0.7, 0.9), "hurts", "A baseline does better", "Use ExtraTrees: it beats"),
        ((0.8, 0.9, 0.7), "hurts", "Pretraining hurts", "on the labeled rows alone"),
        ((0.8, 0.7, 0.8), "no clear difference", "not clearly past", "whichever is handier"),
        ((0.45, 0.4, 0.4), "no clear difference", "no clear", "Use none of these"),
        ((0.3, 0.4, 0.5, 0.7, "log-loss"), "helps", "log loss improves", "unlabeled rows"),
    ],
)
def test_the_verdict_and_the_advice(scores, verdict, headline, advice):
    result = standing(*scores)
    assert result.verdict == verdict
    assert headline in result.sentence
    assert advice in result.recommendation


def test_a_loss_to_baselines_that_take_turns_says_why_it_is_no_verdict():
    result = standing(*np.full(3, 0.8))
    assert "picked anew" not in result.sentence
    turns = result.replicates + np.array([[0, 0.05, -0.05], [0, -0.05, 0.05]])
    result = dataclasses.replace(result, replicates=turns)
    assert (result.verdict, result.gain["high"] < 0) == ("no clear difference", True)
    assert result.sentence.endswith("no one baseline is clearly better.")


def test_the_two_parts_of_the_gain_and_a_loss_below_the_guess():
    result = standing(0.9, 0.8, 0.75)
    parts = result.gain, result.from_pretraining, result.from_head
    assert [part["mean"] for part in parts] == pytest.approx([0.1, 0.1, 0.05])
    assert "-10.0 points" in standing(0.3, 0.4, 0.35).sentence


@pytest.mark.parametrize(
    ("counts", "text"),
    [
        ((np.inf, 0, np.inf), "probably over 60; too unsure to bound"),
        ((np.inf, np.inf, np.inf), "over 60"),
        ((40, 30, np.inf), "about 40; at least 30"),
        ((40, 30, 55), "40 (30 to 55)"),
        ((0, 0, 25), "probably under 20; at most 25"),
    ],
)
def test_labels_needed_read_as_words(counts, text):
    assert sentences.needs([20, 60], *counts) == text


def warnings_on(table, y):
    table, classify = pd.DataFrame(table), y.dtype.kind == "i"
    encoder = ColumnEncoder.fit(table)
    described = list(diagnostics.describe(table, np.arange(len(y)), encoder))
    return list(
        diagnostics.diagnose(encoder.transform(table), y, classify, described, False, False)
    )


@pytest.mark.parametrize("name", ["iris", "wine", "digits", "breast_cancer", "diabetes"])
def test_ordinary_tables_get_no_warning(name):
    assert not warnings_on(*getattr(datasets, f"load_{name}")(return_X_y=True))


@pytest.mark.parametrize("classify", [True, False])
def test_each_trap_gets_its_warning_and_its_flag(classify, rng):
    table = pd.DataFrame(rng.normal(size=(200, 4)), columns=list("abcd"))
    value = (table["a"] + rng.normal(size=200)).to_numpy()
    y = (value > 0).astype(int) if classify else value
    traps = {
        "--drop 'result'": table.assign(result=np.exp(value)),
        "--time 'when'": table.assign(when=rng.permutation(pd.date_range("2020", periods=200))),
        "--group 'Patient ID'": table.assign(**{"Patient ID": rng.integers(20, size=200)}),
        "repeat another": table.iloc[np.arange(200) % 120],
    }
    for flag, trap in traps.items():
        assert [flag in warning for warning in warnings_on(trap, y)] == [True], flag
    clumps = table.iloc[np.arange(200) % 40] + 0.05 * rng.normal(size=(200, 4))
    assert "clumps" in warnings_on(clumps, rng.permutation(y)[np.arange(200) % 40])[0]


def test_a_subject_with_few_labeled_rows_each_is_named_and_is_no_leak(rng):
    subject = rng.integers(60, size=80)
    table = pd.DataFrame({"a": rng.normal(size=80), "who": [f"S{number}" for number in subject]})
    (warning,) = warnings_on(table, rng.integers(2, size=60)[subject])
    assert "--group 'who'" in warning
