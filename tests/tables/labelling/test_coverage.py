"""95% intervals cover where a sample shows little variation: hard inputs 72 to 76."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import LogisticRegression, QuantileRegressor

import jaxpretrain as jp
from jaxpretrain.tables.labelling import cross_fitting
from tests.cheap import Logit, Quantile, Regression

ROWS, SAMPLES, LEAST_COVERAGE = 1500, 400, 0.92
Z = np.random.default_rng(0).normal(size=(ROWS, 4))
X, VALUE = Z[:, :3], Z[:, 0] + Z[:, 1] + 0.7 * Z[:, 3]
RATING = np.round(3 + VALUE / 2).clip(1, 5)
LINE = jp.Linear(intercept=True)


@pytest.fixture(autouse=True, scope="module")
def without_the_forest():
    """It takes most of a call's time, and can only widen an interval."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cross_fitting, "two_sample_p_value", lambda *_: 1.0)
        # These fits hold Python's lock, so threads would only take turns.
        patch.setattr("jaxpretrain.tables.held_out.in_threads", map)
        yield


def known(y, rows):
    return np.where(np.isin(np.arange(len(y)), rows), y, np.nan)


def simple(rng):
    return rng.permutation(ROWS)[:100]


def mean(x, y, rows, **more):
    task = "classification" if y.dtype == bool else "regression"
    learner = Regression(2 if y.dtype == bool else None)
    return jp.estimate_mean(x, known(y, rows), task=task, learner=learner, progress=False, **more)


def parameter(target, x, y, rows, **more):
    task = "classification" if y.dtype == bool else "regression"
    more |= {"task": task, "learner": Regression(2 if y.dtype == bool else None), "progress": False}
    found = jp.estimate_parameter(target, x, known(y, rows), **more)
    return np.array([np.hstack(jax.tree.leaves(part)) for part in found[:3]]), found.warnings


def check_coverage(interval, truth, widest=np.inf):
    """`interval(rng)` gives lows and highs, each pair of which must cover in 92% of 400 samples.

    It stops sooner once the misses are so few that 92% would give them under 1 time in 500.
    """
    misses, widths = 0, []
    for samples in range(1, SAMPLES + 1):
        low, high = map(np.ravel, interval(np.random.default_rng(samples - 1)))
        misses += ~((low <= truth) & (truth <= high))
        widths.append(high[0] - low[0])
        if stats.binom.cdf(misses.max(), samples, 1 - LEAST_COVERAGE) < 1 / 500:
            break
    assert (samples - misses.max()) / samples >= LEAST_COVERAGE
    assert np.median(widths) < widest


def check_mean(x, y, draw=simple, widest=np.inf, **more):
    def interval(rng):
        found = mean(x, y, draw(rng), **more)
        return np.ravel(found.low)[0], np.ravel(found.high)[0]

    check_coverage(interval, 1 - y.mean() if y.dtype == bool else y.mean(), widest)


def check_parameter(target, x, y, truth, widest, draw=simple, **more):
    check_coverage(lambda rng: parameter(target, x, y, draw(rng), **more)[0][1:], truth, widest)


@pytest.mark.parametrize("seed", range(5))
def test_the_check_tells_95_percent_from_88(seed):
    def interval(level):
        rng = np.random.default_rng(seed)
        return lambda _: rng.normal() + np.array(stats.norm.interval(level))

    check_coverage(interval(0.95), 0)
    with pytest.raises(AssertionError):
        check_coverage(interval(0.88), 0)


def least_squares(x, y):
    centred = np.linalg.lstsq(x - x.mean(axis=0), y - y.mean())[0]
    return np.r_[centred, y.mean() - x.mean(axis=0) @ centred]


def few(count):
    return settings(max_examples=count)


@pytest.mark.slow
@few(3)
@given(st.integers(3, 90))
def test_a_rare_share(cases):
    check_mean(X, stats.rankdata(VALUE + 2 * Z[:, 3]) <= cases, widest=0.12)


@pytest.mark.slow
@few(2)
@example(30)
@given(st.integers(10, 90))
def test_hard_input_72_a_column_that_gives_the_class_but_for_a_few_rows(wrong):
    y = np.arange(ROWS) < 300
    check_mean(np.c_[y & (np.arange(ROWS) >= wrong), X], y, widest=0.11)


@pytest.mark.slow
@few(2)
@given(st.integers(15, 60), st.sampled_from([-3.0, 2.0]))
def test_a_column_that_gives_the_value_but_for_a_few_rows(wrong, error):
    check_mean(X, X[:, 0] + error * (np.arange(ROWS) < wrong), widest=0.35)


@pytest.mark.slow
@few(2)
@example(72, False, "weight")
@example(72, True, "strata")
@given(st.integers(20, 250), st.booleans(), st.sampled_from(["weight", "strata"]))
def test_hard_input_73_cases_that_are_rare_among_the_heavy_rows(cases, amounts, design):
    row, rng = np.arange(5000), np.random.default_rng(0)
    flagged, y = row < 200, (row < 120) | (row >= 5000 - cases)
    given = {"weight": np.where(flagged, 2.0, 80.0), "strata": flagged}[design]

    def draw(rng):
        return np.r_[rng.permutation(200)[:100], 200 + rng.permutation(4800)[:60]]

    x, y = np.c_[flagged, rng.normal(size=5000)], y * rng.uniform(0.5, 1, 5000) if amounts else y
    check_mean(x, y, draw, widest=0.16, **{design: given})


@pytest.mark.slow
@few(2)
@given(st.integers(20, 150))
def test_a_mean_of_ratings_that_are_nearly_all_alike(others):
    check_mean(X, np.where(np.arange(ROWS) < others, np.arange(ROWS) % 4 + 1.0, 5), widest=0.45)


@pytest.mark.slow
@few(1)
@example(2010.0, 5.0)
@given(st.floats(1e3, 1e9), st.floats(1e2, 1e5))
def test_hard_input_75_a_slope_in_any_unit_and_from_any_origin(origin, unit):
    x = X * [unit, 1, 1] + [origin, 0, 0]
    check_parameter(LINE, x, VALUE, least_squares(x[:, :1], VALUE), 0.35 / unit, columns=[0])


@pytest.mark.slow
def test_a_slope_under_a_model_that_is_right_but_for_a_few_rows():
    y = X[:, 0] + X[:, 1] + 3 * (np.arange(ROWS) < 30)
    check_parameter(LINE, X, y, least_squares(X[:, :1], y), 0.35, columns=[0])


@pytest.mark.slow
def test_a_slope_under_unequal_weights():
    chance = np.where(X[:, 1] > 0.5, 0.2, 0.04)

    def draw(rng):
        parts = (np.flatnonzero(chance == each) for each in (0.2, 0.04))
        return np.hstack([rng.permutation(p)[: round(chance[p].sum())] for p in parts])

    truth = least_squares(X[:, :1], VALUE)
    check_parameter(LINE, X, VALUE, truth, np.inf, draw, columns=[0], weight=1 / chance)


@pytest.mark.slow
@pytest.mark.parametrize("after", [False, True])
def test_rare_cases_that_were_hunted_before_the_draw_or_after_it(after):
    y = Z[:, 3] > 1.4

    def interval(rng):
        order = rng.permutation(ROWS)
        hunted = np.setdiff1d(np.flatnonzero(Z[:, 3] > 1.5), order[: 100 * after])
        found = mean(X, y, np.r_[hunted, order[~np.isin(order, hunted)][:100]], suggested=hunted)
        return found.low[1], found.high[1]

    check_coverage(interval, y.mean())


def test_a_quantile_allows_for_high_values_that_were_hunted_after_the_draw():
    y, truth = Z[:, 3], np.quantile(Z[:, 3], 0.8)
    hunted = 300 + np.argsort(y[300:])[-200:]
    estimate, low, high = parameter(Quantile(0.8), X, y, np.r_[:300, hunted], suggested=hunted)[0]
    assert truth - 0.4 < low < truth < estimate < high


def test_a_share_is_no_less_than_the_cases_that_are_labeled():
    y = np.isin(np.arange(ROWS), [0, *range(100, 128)])
    found = mean(X, y, np.arange(128), suggested=np.arange(100, 128))
    assert found.low[1] == pytest.approx(29 / ROWS)
    assert found.high[0] == pytest.approx(1 - 29 / ROWS)


def test_the_quantile_of_ratings_is_a_rating_and_no_class_number():
    found = jp.estimate_parameter(
        Quantile(), X, known(RATING, range(200)), learner=Regression(), progress=False
    )
    assert found.estimate == pytest.approx(np.median(RATING), abs=0.01)


@pytest.mark.slow
def test_the_coefficient_of_a_rare_category():
    x = np.c_[np.arange(ROWS) < 75, X]
    y = VALUE + 2 * x[:, 0]
    check_parameter(LINE, x, y, least_squares(x[:, :2], y), 3.2, columns=[0, 1])


@pytest.mark.slow
def test_the_log_odds_of_a_category_that_often_shows_no_case():
    x, y = np.c_[np.arange(ROWS) < 105, X], VALUE > 1.3
    peer = LogisticRegression(C=1e12, tol=1e-10).fit(x[:, :1], y)
    check_parameter(Logit(), x, y, np.r_[peer.intercept_, peer.coef_[0]], 1.0, columns=[0])


@pytest.mark.slow
def test_a_quantile_among_ties():
    level = np.mean(RATING <= 3) + 0.03
    check_parameter(Quantile(level), X, RATING, np.quantile(RATING, level), 1.01)


@pytest.mark.parametrize(
    ("target", "y"),
    [
        (LINE, VALUE),
        (Logit(), VALUE > 0.3),
        pytest.param(Quantile(slopes=True), VALUE, marks=pytest.mark.slow),
    ],
    ids=["linear", "logistic", "median"],
)
def test_hard_input_75_the_interval_of_a_slope_only_changes_its_unit(target, y):
    def slope(origin, unit):
        ends = parameter(target, X * [unit, 1, 1] + [origin, 0, 0], y, range(100), columns=[0])[0]
        return unit * ends[:, 0 if target is LINE else 1]

    plain = slope(0, 1)
    for origin, unit in (5e4, 2e4), (2010, 5), (1.7e9, 1e4), (0, 1e-7):
        np.testing.assert_allclose(slope(origin, unit), plain, atol=0.01 * np.ptp(plain))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [4, 37, 56])
def test_a_median_line_is_scikit_learns_even_where_the_solver_runs_off(seed):
    rows = simple(np.random.default_rng(seed))
    peer = QuantileRegressor(alpha=0).fit(X[rows, :1], VALUE[rows])

    def slope(x, y):
        settings = {"columns": [0], "learner": Regression(), "progress": False}
        found = jp.estimate_parameter(Quantile(slopes=True), x, known(y, rows), **settings)
        return np.array([*found[:3], *found.labels_only])[:, 1]

    plain = slope(X, VALUE)
    assert plain[3] == pytest.approx(peer.coef_[0], abs=1e-4)
    seconds = X * [1e4, 1, 1] + [1.7e9, 0, 0]
    for same in 1e4 * slope(seconds, VALUE), 1e7 * slope(X, 1e-7 * VALUE), slope(X, VALUE + 1e4):
        np.testing.assert_allclose(same, plain, atol=0.005)


class CloseQuantiles(jp.Target):
    """Two lines in one loss, which are told apart by only a few rows."""

    upper: float = 0.62

    def init(self, key, data):
        return jax.numpy.zeros((2, 2))

    def loss(self, coef, data):
        return Quantile(0.55).loss(coef[0], data) + Quantile(self.upper).loss(coef[1], data)


@pytest.mark.slow
def test_two_close_quantiles_are_no_better_known_than_each_alone():
    density = stats.norm.pdf(stats.norm.ppf(0.62)) / np.std(VALUE - X[:, 0])
    asymptotic = 2 * 1.96 * np.sqrt(0.62 * 0.38 / 100) / density
    settings = {"columns": [0], "learner": Regression(), "progress": False}
    for rng in map(np.random.default_rng, range(6)):
        found = jp.estimate_parameter(CloseQuantiles(), X, known(VALUE, simple(rng)), **settings)
        _, low, high = found.labels_only
        assert 0.6 < (high - low)[1, 1] / asymptotic < 2.5


@pytest.mark.slow
@pytest.mark.parametrize("upper", [0.56, 0.62], ids=["one fitted line", "two"])
def test_two_quantiles_in_one_loss_have_the_intervals_of_each_alone(upper):
    rows = np.random.default_rng(0).permutation(ROWS)[:101]
    settings = {"columns": [0], "learner": Regression(), "progress": False}
    both, *alone = (
        np.subtract(*jp.estimate_parameter(target, X, known(VALUE, rows), **settings)[1:3])
        for target in (CloseQuantiles(upper), Quantile(0.55, True), Quantile(upper, True))
    )
    np.testing.assert_allclose(both, alone, rtol=0.1)


def test_heavy_rows_that_were_missed_count_as_their_share_of_the_table():
    more = {"columns": [0], "weight": 1 + (np.arange(ROWS) >= ROWS - 15), "beyond_table": True}
    settings = {"learner": Regression(), "progress": False}
    _, low, high = jp.estimate_parameter(
        LINE, X, known(VALUE, range(100)), **more, **settings
    ).labels_only
    assert high.coef - low.coef < 0.8


def test_what_the_labels_do_not_bound_is_unbounded_and_the_rest_is_not():
    rare = np.arange(ROWS) >= ROWS - 50
    (_, low, high), warnings = parameter(LINE, np.c_[rare, X], VALUE, range(100))
    assert np.isinf([low[0], high[0]]).all()
    assert np.isfinite([low[1:], high[1:]]).all()
    assert "no bound on 1 parameter" in warnings[0]
    assert parameter(Logit(), X, X[:, 0] > 0, range(100), columns=[0])[0][2, 1] == np.inf
    # The largest of 100 labels lies below the 99% quantile in over a third of all samples.
    _, low, high = parameter(Quantile(0.99), X, VALUE, range(100))[0]
    assert np.isfinite(low) & (high == np.inf)


def test_a_whole_table_of_labels_is_exact_and_a_stratum_with_none_bounds_no_parameter():
    exact = parameter(LINE, X, VALUE, range(ROWS))[0]
    np.testing.assert_allclose(exact, [least_squares(X, VALUE)] * 3, atol=1e-9)
    found = mean(X, VALUE, range(ROWS), suggested=range(ROWS))
    assert (found.low, found.high) == pytest.approx([VALUE.mean()] * 2)
    assert np.isinf(
        parameter(LINE, X, VALUE, range(100), strata=np.arange(ROWS) > 750)[0][1:]
    ).all()


def test_a_category_beside_an_intercept_has_the_solvers_own_coefficients(key, float64):
    table = pd.DataFrame({"side": np.array(list("abc"))[np.arange(ROWS) % 3], "u": X[:, 1]})
    y = VALUE + np.arange(ROWS) % 3
    truth = jp.solve(key, LINE, (np.eye(3)[np.arange(ROWS) % 3], y)).params
    estimate, low, high = parameter(LINE, table, y, range(300), columns=["side"])[0]
    assert estimate[:3].sum() == pytest.approx(0, abs=1e-6)
    assert np.all((low < np.r_[truth.coef, truth.intercept]) & (high - low < 0.5))
    assert np.all(np.r_[truth.coef, truth.intercept] < high)


def test_hard_input_76_a_subgroup_with_one_label_gets_no_figure():
    small = (np.arange(ROWS) == 0) | (np.arange(ROWS) >= ROWS - 28)
    found = mean(X, VALUE > 0, range(100), by=np.where(small, "small", "large"))
    part = found.by["small"]
    assert np.isnan([part.estimate, part.low, part.high, *part.labels_only]).all()
    assert np.isnan(found.differences["large", "small"]).all()
    assert (part.labels, part.lacking, found.by["large"].lacking) == (1, 9 * 1400 / 28, 0)
    assert "Draw about 450 more" in found.warnings[0]


@given(st.integers(0, 2**31), st.booleans())
def test_an_interval_with_skipped_rows_holds_those_of_any_answers(seed, shares):
    rng, y = np.random.default_rng(seed), VALUE > 0.5 if shares else RATING
    rows, more = simple(rng), {} if shares else {"bounds": (1, 5)}
    skipped = rows[y[rows] == y.max()][: rng.integers(1, 8)]
    wide = mean(X, y, np.setdiff1d(rows, skipped), skipped=skipped, **more).labels_only
    for answer in (y.min(), y.max()):
        filled = mean(X, np.where(np.isin(np.arange(ROWS), skipped), answer, y), rows, **more)
        assert np.all(wide[1] <= filled.labels_only[1] + 1e-9)
        assert np.all(filled.labels_only[2] <= wide[2] + 1e-9)


@pytest.mark.parametrize(
    ("target", "y", "more"),
    [(Logit(), VALUE > 0.5, {}), (LINE, RATING, {"bounds": (1, 5)}), (Quantile(), VALUE, {})],
    ids=["logistic", "linear", "median"],
)
def test_a_parameters_interval_holds_the_truth_whichever_rows_are_skipped(target, y, more):
    rows, more = np.arange(300), more | {"columns": [0]}
    truth = parameter(target, X, y, range(ROWS), **more)[0][0]
    skipped = np.argsort(Z[rows, 3])[-90:]  # the rows that the model underrates most
    answered = np.setdiff1d(rows, skipped)
    _, low, high = parameter(target, X, y, answered, **more)[0]
    assert np.any((truth < low) | (high < truth))
    (_, low, high), warnings = parameter(target, X, y, answered, skipped=skipped, **more)
    assert np.all((low < truth) & (truth < high) & (high - low < 6))
    assert "90 of the rows drawn were skipped" in warnings[0]


def test_a_suggested_row_with_no_answer_widens_a_parameters_interval():
    apart = np.argsort(VALUE)[-300:]
    rows = np.setdiff1d(np.arange(ROWS), apart)[:300]
    _, low, high = parameter(LINE, X, RATING, rows, columns=[0], suggested=apart, bounds=(1, 5))[0]
    truth = least_squares(X[:, :1], RATING)
    assert np.all((low < truth) & (truth < high) & (high - low < 1.5))


def test_nothing_bounds_a_skipped_amount_or_a_stratum_with_no_label():
    skipped = mean(X, VALUE, range(99), skipped=[99])
    assert (skipped.low, skipped.high) == (-np.inf, np.inf)
    assert "bounds=" in skipped.warnings[0]
    assert np.isinf(parameter(LINE, X, VALUE, range(99), skipped=[99])[0][1:]).all()
    half = mean(X, VALUE > 0, range(100), strata=np.arange(ROWS) >= 750)
    assert np.all(half.high - half.low > 0.5)
    weighted = mean(X, VALUE > 2, range(100), weight=np.where(np.arange(ROWS) < 200, 2, 50))
    assert weighted.high[1] > 1300 / ROWS
    with pytest.raises(ValueError, match="around all the labels"):
        mean(X, VALUE, range(99), bounds=(0, 1))


@pytest.mark.parametrize("y", [VALUE, RATING.astype(int), np.where(VALUE > 0, "a", "b")])
def test_a_masked_label_is_none_and_ones_and_zeros_select_as_a_mask(y):
    hidden, first = np.arange(ROWS) >= 100, np.arange(ROWS) < 10
    more = {"learner": Regression(None if y is VALUE else len(set(y))), "progress": False}
    found = jp.estimate_mean(X, np.ma.array(y, mask=hidden), suggested=1 * first, **more)
    plain = jp.estimate_mean(X, np.where(hidden, None, y), suggested=first, **more)
    assert (found.labels, found.summary()) == (90, plain.summary())


def test_strata_give_the_textbook_estimate_and_variance():
    late = np.arange(ROWS) >= 500
    y, rows = Z[:, 3] + 5 * late, np.r_[:250, 500:700]
    parts = [(y[:250], 500), (y[500:700], 1000)]
    estimate = sum(size / ROWS * own.mean() for own, size in parts)
    variance = sum(
        (size / ROWS) ** 2 * (1 - len(own) / size) * own.var(ddof=1) / len(own)
        for own, size in parts
    )
    centre, low, high = mean(X, y, rows, strata=late).labels_only
    assert centre == pytest.approx(estimate)
    assert (high - low) / 2 == pytest.approx(1.97 * variance**0.5, rel=0.02)
