"""Metrics, paired differences, slopes, varied learners, estimators, and loading."""

import itertools
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.semi_supervised import LabelSpreading

import jaxpretrain as jp
from jaxpretrain.problems import FactorProblem, MixtureProblem
from jaxpretrain.storage.fingerprint import fingerprint
from jaxpretrain.sweeps.chunks import Chunk
from jaxpretrain.sweeps.columns import tabulate

SMALL = FactorProblem(dim=6, rank=2)
RAW = jp.TwoPhase(jp.Raw(), jp.Linear())
RELEASED = Path(__file__).parents[1] / "released/ae31a8a"


def run(learners, problem=SMALL, **grid):
    grid = {"m": 30, "n": 10, "seeds": 3, "chunk": 4, "progress": False} | grid
    return jp.sweep(problem, learners=learners, **grid)


def risks(result):
    return {name: part.to_numpy() for name, part in result.trials.groupby("learner")["excess_risk"]}


def made_up(values, grid, learners=("a", "b")):
    """A result with these risks: (cells, seeds, learners)."""
    seeds = values.shape[1]
    settings = {"problem": "P", "grid": grid, "learners": {n: n for n in learners}, "seeds": seeds}
    settings["metrics"] = ["twice"]
    points = (dict(zip(grid, at, strict=True)) for at in itertools.product(*grid.values()))
    cells = [
        (name, point, Chunk(np.arange(seeds), v, np.zeros(seeds, int), 2 * v[:, None]))
        for point, own in zip(points, values, strict=True)
        for name, v in zip(learners, own.T, strict=True)
    ]
    return jp.SweepResult(tabulate(settings, cells), settings, [np.nan] * values[:, 0].size)


def test_metrics_are_those_of_the_replayed_trial_and_survive_a_restart(tmp_path):
    metrics = {
        "angle": "subspace_error",
        "steps": "steps",
        "size": lambda trial: jnp.linalg.norm(trial.fit.pretraining.params.loadings),
    }
    learners = {
        "own": jp.TwoPhase(jp.Factor(2), jp.Linear(), None, jp.Optax(optax.sgd, 0.01, max_steps=3)),
        "oracle": "oracle",
    }
    run(learners, metrics=metrics, seeds=2, out=tmp_path)
    result = run(learners, metrics=metrics, out=tmp_path)
    replay, row = jp.trial(SMALL, m=30, n=10, seed=1), result.trials.iloc[1]
    loadings = replay.fit.pretraining.params.loadings
    sines = np.sin(linalg.subspace_angles(loadings, replay.truth.model.loadings))
    expected = [np.linalg.norm(sines), 3, np.linalg.norm(loadings)]
    np.testing.assert_allclose(row[list(metrics)].astype(float), expected, rtol=1e-3)
    oracle = result.summary().iloc[1]
    assert oracle["angle"] < 1e-5
    assert np.isnan(oracle["size"])
    pd.testing.assert_frame_equal(jp.io.load_sweep(tmp_path).trials, result.trials)
    assert jp.plots.risk(result, metric="angle").axes[0].get_ylabel() == "mean angle"


def test_coverage_is_a_metric():
    result = run({"raw": RAW}, SMALL.replace(draw="rows"), n=60, seeds=200, metrics=["coverage"])
    assert result.summary()["coverage"][0] == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize(
    ("metrics", "error", "message"),
    [
        ({"seed": len}, ValueError, "cannot be called 'seed'"),
        (["step"], ValueError, "must be one of steps"),
        ({"a": lambda trial: trial.y}, ValueError, "one number"),
        ({"a": lambda trial: trial.fits}, ValueError, "suits no learner.*'fits'"),
        ({"a": lambda trial: float(trial.y[0])}, TypeError, "jax.numpy"),
    ],
)
def test_bad_metrics_are_named(metrics, error, message):
    with pytest.raises(error, match=message):
        run({"raw": RAW}, metrics=metrics)


@given(st.integers(0, 1000), st.integers(2, 9))
def test_a_paired_difference_is_scipys(seed, seeds):
    values = np.random.default_rng(seed).random((2, seeds, 2))
    paired = made_up(values, {"m": [5], "n": [9], "bound": [None, 2.0]}).paired("b", "a", "twice")
    expected = stats.ttest_rel(values[..., 1], values[..., 0], axis=1).statistic
    np.testing.assert_allclose(paired["mean"] / paired["se"], expected)
    np.testing.assert_allclose(paired["mean"], 2 * np.diff(values).mean(axis=(1, 2)))


def test_a_slopes_error_is_its_spread_over_repeated_studies(rng):
    sizes, fits = np.array([10, 40, 160]), []
    for _ in range(150):
        # Sizes share most of each seed's luck, as they do in a sweep.
        luck = rng.exponential(size=(1, 80, 1)) * rng.uniform(0.5, 1.5, size=(3, 80, 1))
        values = luck * sizes[:, None, None] ** -0.7 * [1, 0] + rng.random((3, 80, 1))
        result = made_up(values, {"m": sizes.tolist(), "n": [9]})
        fits.append(result.slope("m", over="b")[["slope", "se"]].to_numpy()[0])
    slopes, errors = np.transpose(fits)
    assert slopes.mean() == pytest.approx(-0.7, abs=0.01)
    assert errors.mean() == pytest.approx(slopes.std(), rel=0.15)
    with pytest.raises(ValueError, match="two or more"):
        result.slope("n")


def test_vary_reaches_learners_and_traced_settings_share_one_compilation(compilations):
    learners = {"raw": RAW, "oracle": "oracle"}
    run(learners, vary={"head__ridge": [0.1]})
    compilations.clear()
    result = run(learners, vary={"head__ridge": [0, 0.5, 2]})
    assert not compilations
    assert "predicted" not in result.summary()
    for name, row in (
        result.trials.query("head__ridge == 2 and seed == 0").set_index("learner").iterrows()
    ):
        truth = jp.trial(SMALL, m=30, n=10, seed=0).truth
        model = jp.Raw() if name == "raw" else jp.Frozen(SMALL.model, truth.model)
        replay = jp.trial(SMALL, jp.TwoPhase(model, jp.Linear(2.0)), m=30, n=10, seed=0)
        assert row["excess_risk"] == pytest.approx(float(replay.excess_risk), rel=1e-3)


def test_a_label_confines_a_static_setting_to_one_learner():
    learners = {"a": "pretrained", "b": "pretrained"}
    varied = risks(run(learners, vary={"b__model__rank": [1]}))
    wrong = risks(run(["pretrained"], SMALL.replace(fit_rank=1)))["pretrained"]
    np.testing.assert_allclose(varied["b"], wrong, rtol=1e-3)
    assert np.all(varied["a"] != varied["b"])


def test_an_estimator_gets_the_same_draws():
    learners = {"ridge": Ridge(fit_intercept=False), "raw": RAW.replace(head=jp.Linear(0.3))}
    learners["cut short"] = Lasso(1e-6, max_iter=1)
    metrics = {"first": lambda trial: trial.y[0]}
    result = run(
        learners, SMALL.replace(test_rows=40_000), vary={"ridge__alpha": [3.0]}, metrics=metrics
    )
    np.testing.assert_allclose(risks(result)["ridge"], risks(result)["raw"], rtol=0.03)
    assert result.summary()["failures"].tolist() == [0, 0, 3]
    np.testing.assert_allclose(result.paired("ridge", "raw", "first")["mean"], 0, atol=1e-5)


def test_a_semi_supervised_estimator_gets_the_unlabeled_rows_and_a_failed_fit_is_counted():
    problem = MixtureProblem(dim=2, components=2, test_rows=20)
    replay = jp.trial(problem, LabelSpreading(), m=30, n=10, seed=0)
    assert len(replay.fit.estimator.X_) == 40
    with pytest.warns(UserWarning, match="A fit of LogisticRegression failed"):
        assert (
            run({"one label": LogisticRegression()}, problem, n=1).trials["status"] == "non_finite"
        ).all()


class Shrunk:
    """A plain class, which writes to itself as scikit-learn's do."""

    def __init__(self, ridge):
        self.ridge = ridge

    def fit(self, key, x_unlabeled, x, y):
        self.coef = x.T @ y / (len(y) + self.ridge)
        return self

    def predict(self, x):
        return x @ self.coef


class Reading(Shrunk):
    def fit(self, key, x_unlabeled, x, y):
        self.ridge(x_unlabeled)
        return Shrunk(1.0).fit(key, x_unlabeled, x, y)


@pytest.mark.parametrize("use", [lambda x: x.T, len, jnp.mean, lambda x: x[0], lambda x: 2 * x])
def test_a_learner_that_needs_rows_is_told_how_to_get_them(use):
    with pytest.raises(ValueError, match="draw='rows'"):
        run({"mine": Reading(use)})


def test_a_learner_that_would_fail_on_rows_too_shows_its_own_error():
    with pytest.raises(AttributeError, match="nothing"):
        run({"mine": Reading(lambda x: x.T.nothing)})


def test_hard_input_22_a_changed_attribute_is_refused_by_name(tmp_path):
    first = run({"mine": (learner := Shrunk(1.0))}, out=tmp_path)
    assert run({"mine": learner}, out=tmp_path).trials.equals(first.trials)
    learner.ridge = 50.0
    with pytest.raises(ValueError, match=r'mine.ridge was "1.0" and is now "50.0"'):
        run({"mine": learner}, out=tmp_path)
    assert np.all(risks(run({"mine": learner}))["mine"] != risks(first)["mine"])


SOURCE = """
GAIN = 1.0
def scaled(y):
    return GAIN * y
class Louder(FactorProblem):
    def labeled(self, key, truth, n):
        x, y = super().labeled(key, truth, n)
        return x, scaled(y) + 0.0
"""


def defined(source):
    exec(source, names := {"__name__": "__main__", "FactorProblem": FactorProblem})
    return names


def test_changed_code_is_refused_and_never_served_from_the_compiled_program(tmp_path):
    names = defined(SOURCE)
    first = run({"raw": RAW}, names["Louder"](6, 2), out=tmp_path)
    # A global that only shares its name with an attribute is none of the problem's business.
    names["labeled"] = 1
    run({"raw": RAW}, names["Louder"](6, 2), out=tmp_path)
    run({"raw": RAW}, defined("# Moved down.\n" + SOURCE)["Louder"](6, 2), out=tmp_path)
    with pytest.raises(ValueError, match=r"Louder\.labeled\.code was"):
        run({"raw": RAW}, defined(SOURCE.replace("+ 0.0", "+ 1.0"))["Louder"](6, 2), out=tmp_path)
    names["GAIN"] = 3.0
    with pytest.raises(ValueError, match=r'GAIN was "1.0" and is now "3.0"'):
        run({"raw": RAW}, names["Louder"](6, 2), out=tmp_path)
    assert np.all(risks(run({"raw": RAW}, names["Louder"](6, 2)))["raw"] > risks(first)["raw"])


@pytest.mark.parametrize(
    "make",
    [
        lambda value: jp.Optax(optax.adam(value)),
        lambda value: jp.Training(learning_rate=optax.linear_schedule(value, 0, 9)),
        lambda value: lambda problem: jp.Linear(value),
        lambda value: Shrunk({"deep": [np.r_[np.zeros(5000), value, np.zeros(5000)]]}),
        lambda value: Shrunk(pd.DataFrame({"a": ["x"] * 500, "b": value})),
        lambda value: jp.Contrastive(jp.encoders.MLP([2], lambda x: value * x)),
        lambda value: Ridge(value),
    ],
)
def test_a_fingerprint_sees_what_a_repr_hides_and_nothing_else(make):
    first, again, other = (fingerprint({"it": make(value)}) for value in (0.1, 0.1, 0.2))
    assert first == again != other


def test_a_new_field_at_its_default_changes_no_stored_sweep(tmp_path):
    def grown(base):
        # As a later release would define it.
        body = {"__annotations__": {"new": float}, "new": 1.0, "__module__": base.__module__}
        return type(base.__name__, (base,), body)

    first = run({"raw": RAW}, out=tmp_path)
    jp.io.save_sweep(first, tmp_path)
    assert first.settings["learners"] == {"raw": "TwoPhase(model=Raw(), head=Linear())"}
    head, problem = grown(jp.Linear)(), grown(FactorProblem)(6, 2)
    assert run({"raw": RAW.replace(head=head)}, problem, out=tmp_path).trials.equals(first.trials)
    with pytest.raises(ValueError, match=r"is now .*Linear\(new=2.0\)"):
        run({"raw": RAW.replace(head=head.replace(new=2))}, problem, out=tmp_path)


def test_awkward_labels_come_back_as_they_were_saved(tmp_path, rng):
    values = rng.random((4, 3, 3))
    values[0, 0, 0] = np.nan
    grid = {"m": [5], "n": [9], "bound": [None, np.inf], "word": ["=x", "007"]}
    result = made_up(values, grid, ("NA", "1", "=a+b"))
    jp.io.save_sweep(result, tmp_path)
    loaded = jp.io.load_sweep(tmp_path)
    pd.testing.assert_frame_equal(loaded.trials, result.trials, check_exact=True)
    assert loaded.settings["learners"] == result.settings["learners"]
    saved = (tmp_path / "trials.csv").read_text()
    for seed in (1, 7):
        (tmp_path / "trials.csv").write_text(saved.replace(",5,9,0,", f",5,9,{seed},", 1))
        with pytest.raises(ValueError, match="was edited"):
            jp.io.load_sweep(tmp_path)
    (tmp_path / "trials.csv").write_text(saved)
    pd.read_csv(tmp_path / "trials.csv")[::-1].to_csv(tmp_path / "trials.csv", index=False)
    with pytest.raises(ValueError, match="was edited"):
        jp.io.load_sweep(tmp_path)
    with pytest.raises(ValueError, match="holds no sweep"):
        jp.io.load_sweep(tmp_path / "absent")


def test_version_1_folders_load_from_their_tables_or_their_chunks(tmp_path):
    loaded = jp.io.load_sweep(RELEASED / "sweep")
    stored = pd.read_csv(RELEASED / "sweep/summary.csv")
    pd.testing.assert_frame_equal(loaded.summary(), stored, check_dtype=False)
    shutil.copytree(RELEASED / "sweep/chunks", tmp_path / "chunks")
    pd.testing.assert_frame_equal(jp.io.load_sweep(tmp_path).trials, loaded.trials)
    next(tmp_path.glob("chunks/1-*")).unlink()
    assert jp.io.load_sweep(tmp_path).summary()["noise"].tolist() == [0.5] * 3
