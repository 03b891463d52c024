import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier

import jaxpretrain as jp
from jaxpretrain.problems import Dataset

ROWS = 200
NUMBERS = np.arange(ROWS, dtype=np.float32)[:, None]
CLASSES = np.repeat([3, 5, 8], [120, 60, 20])
TOKENS = jp.Autoregressive(jp.encoders.Linear(2), 199)
draw = jax.jit(lambda problem, seed: problem.truth(jax.random.key(seed)).model)


@given(st.integers(0, 1000))
def test_the_sides_are_disjoint_and_every_first_part_is_stratified(seed):
    y = np.random.default_rng(seed).permutation(CLASSES)
    split = jax.device_get(draw(Dataset(NUMBERS, y), seed))
    assert list(map(len, split)) == [40, 20, 140]
    assert sorted(np.concatenate(split)) == list(range(ROWS))
    for rows in (split.test, split.validation, *(split.training[:n] for n in range(1, 141))):
        counts = [np.sum(y[rows] == name) for name in (3, 5, 8)]
        assert np.abs(counts - len(rows) * np.array([0.6, 0.3, 0.1])).max() < 1.5


def test_every_row_has_the_same_chance_of_being_tested():
    y = np.r_[CLASSES[:-1], 9]  # with a class of one row
    tests = jax.vmap(draw, (None, 0))(Dataset(NUMBERS, y), jnp.arange(3000)).test
    np.testing.assert_allclose(np.bincount(np.ravel(tests)) / 3000, 0.2, atol=0.03)


def test_smaller_sets_nest_and_labeled_rows_are_never_unlabeled(key):
    problem = Dataset({"number": NUMBERS, "image": np.ones((ROWS, 2, 2))}, CLASSES)
    truth = problem.truth(key)
    few, many = (problem.labeled(key, truth, n)[0]["number"] for n in (5, 40))
    some, rest = (problem.unlabeled(key, truth, m)["number"] for m in (10, 100))
    assert np.array_equal(few, many[:5])
    assert np.array_equal(some, rest[:10])
    assert len(np.unique(np.r_[many, rest])) == 140
    x, y = problem.labeled(key, truth, 40)
    assert np.array_equal(np.array([3, 5, 8])[y], CLASSES[np.ravel(x["number"]).astype(int)])


@given(st.integers(0, 1000), st.sampled_from([6, 40]))
def test_groups_stay_whole_on_one_side(seed, count):
    rng = np.random.default_rng(count)
    groups = rng.choice([f"patient {number}" for number in range(count)], ROWS)
    problem = Dataset(NUMBERS, CLASSES, groups=groups)
    sides = [rows[rows >= 0] for rows in jax.device_get(draw(problem, seed))]
    names = [set(groups[rows]) for rows in sides]
    assert sum(map(len, names)) == len(set.union(*names))
    for rows, own, side in zip(sides, names, problem.sides, strict=False):
        assert side.least <= len(rows) == np.isin(groups, list(own)).sum() <= side.most
    assert len(set(sides[2])) == len(sides[2])


def test_equal_groups_waste_no_row():
    Dataset(NUMBERS, CLASSES, validation=0.2, groups=np.arange(ROWS) % 5).check_sizes(100, 20)


@pytest.mark.parametrize("groups", [None, np.arange(ROWS) ** 2 % 23], ids=["rows", "groups"])
def test_the_risks_are_scikit_learns_on_those_rows(rng, groups):
    x = rng.normal(size=(ROWS, 3)).astype(np.float32)
    y = x @ [[1.0, 0], [2, 0], [0, 1]] + rng.normal(size=(ROWS, 2))
    problem, learner = Dataset(x, y, groups=groups), jp.TwoPhase(jp.Raw(), jp.Linear(0.1))
    result = jp.sweep(problem, m=5, n=30, seeds=2, learners={"ridge": learner}, progress=False)
    test, validation, training = jax.device_get(
        jp.trial(problem, learner, m=5, n=30, seed=1).truth[0]
    )
    peer = Ridge(3.0, fit_intercept=False).fit(x[training[:30]], y[training[:30]])
    for name, rows in {"risk": test, "validation_risk": validation}.items():
        expected = np.mean((peer.predict(x[rows[rows >= 0]]) - y[rows[rows >= 0]]) ** 2)
        assert result.trials[name][1] == pytest.approx(expected, rel=1e-4)


def test_a_fixed_test_set_is_used_whole_and_its_new_classes_are_wrong():
    names = pd.Series(np.where(np.arange(ROWS) < 100, "low", "high"))
    test = np.array([[0.5], [199.5], [198.5], [1.5]]), ["low", "high", "low", "absent"]
    problem = Dataset(pd.DataFrame(NUMBERS), names, test=test, validation=0)
    learners = {"nearest": KNeighborsClassifier(1)}
    result = jp.sweep(problem, m=170, n=30, seeds=2, learners=learners, progress=False)
    assert result.trials["risk"].tolist() == [0.5, 0.5]
    assert "validation_risk" not in result.trials
    assert problem.replace(validation=5).test[1].tolist() == [1, 0, 1, 2]


def test_frames_are_matched_by_their_columns_names(rng):
    frame = pd.DataFrame({"size": rng.normal(size=ROWS), "large": CLASSES > 3})
    y = (frame["size"] + 2 * frame["large"]).astype(object)
    problem = Dataset(frame[:150], y[:150], test=(frame[150:][["large", "size"]], y[150:]))
    learners = {"line": jp.TwoPhase(jp.Raw(), jp.Linear())}
    result = jp.sweep(problem, m=5, n=60, seeds=2, learners=learners, progress=False)
    assert result.trials["risk"].max() < 1e-8
    assert "mean squared error" in result.table()
    with pytest.raises(ValueError, match="columns"):
        Dataset(frame[:150], y[:150], test=(frame[150:].add_prefix("my "), y[150:]))


def test_an_estimator_gets_all_the_cells_of_a_row():
    x = {"image": np.zeros((ROWS, 2, 2)), "label": CLASSES[:, None]}
    learners = {"nearest": KNeighborsClassifier(1)}
    result = jp.sweep(Dataset(x, CLASSES), m=5, n=20, seeds=1, learners=learners, progress=False)
    assert result.trials["risk"].tolist() == [0]


def test_missing_cells_go_only_to_a_model_that_takes_them(rng):
    x = rng.normal(size=(ROWS, 3)) + CLASSES[:, None]
    problem = Dataset(x[:150], x[:150, 0], test=(np.where(x > 9, np.nan, x)[150:], x[150:, 0]))
    learner = jp.TwoPhase(jp.Factor(1, mean=True, missing=True), jp.Linear(intercept=True))
    assert np.isfinite(jp.trial(problem, learner, m=50, n=20, seed=0).risk)
    with pytest.raises(ValueError, match="x has NaN, which Raw does not take"):
        jp.trial(problem, "supervised", m=50, n=20, seed=0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"y": CLASSES[1:]}, "a row for each of the 199 labels"),
        ({"y": np.where(CLASSES == 8, np.nan, 1.0)}, "leave out the rows that have none"),
        ({"y": np.arange(ROWS) % 3 - 1}, "often marks an unlabeled row"),
        ({"y": ["a", None] * 100}, "none may be missing"),
        ({"y": np.zeros(ROWS, int)}, "at least two classes"),
        ({"test": 0}, "test must be a share"),
        ({"validation": 2.5}, "validation must be a share"),
        ({"test": 0.95}, "at most 0"),
        ({"test": (np.ones((4, 2)), [3] * 4)}, "test set's rows and labels have shapes"),
        ({"test": (NUMBERS[:2] + 0.5, ["3", "5"])}, "none of y's classes"),
        ({"test": 1}, "test must be a share"),
        ({"test": (NUMBERS[150:], CLASSES[150:])}, "50 of the test set's 50 rows are in x too"),
        ({"y": CLASSES[:, None]}, r"not \(200, 1\)"),
        ({"x": pd.DataFrame({"a": CLASSES, "b": "word"})}, "column 'b'"),
        ({"x": np.where(NUMBERS, NUMBERS, np.inf)}, "infinite"),
        ({"groups": CLASSES}, "no test row's class"),
        ({"groups": np.arange(ROWS) % 2}, "cannot supply"),
    ],
)
def test_impossible_data_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        Dataset(**{"x": NUMBERS, "y": CLASSES} | settings)


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"m": [50, 131]}, r"m=131 unlabeled and n=10 .* at most 140"),
        ({"learners": ["oracle"]}, "no oracle"),
        ({"learners": {"a": jp.TwoPhase(jp.Raw(), jp.Linear())}}, "real values, but y has 3"),
        ({"learners": {"a": jp.TwoPhase(jp.Raw(), jp.Logistic())}}, "2 classes, but y has 3"),
        ({"learners": {"a": Ridge()}}, "Ridge is a regressor"),
        ({"learners": {"a": jp.TwoPhase(TOKENS, jp.Logistic(3))}}, "vocabulary - 1 = 198"),
    ],
)
def test_an_impossible_study_is_named(grid, message):
    with pytest.raises(ValueError, match=message):
        jp.sweep(Dataset(NUMBERS, CLASSES), **{"m": 50, "n": 10, "progress": False} | grid)
