"""What a release stored opens whole, and gives the answers that it gave then."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxpretrain as jp
from jaxpretrain.cli import app, outputs
from jaxpretrain.storage.migrations.pickles import convert_pickle

HERE = Path(__file__).parent
record = runpy.run_path(HERE / "record.py")
PROBLEM = jp.problems.FactorProblem(6, 2)
OWN = jp.TwoPhase(jp.Factor(1), jp.Linear(0.1), jp.Optax(), jp.Exact())


@pytest.fixture(params=["ae31a8a", "ec9b39e"])
def stored(request):
    return HERE / request.param


def converted(path, folder):
    convert_pickle(path, folder / "converted")
    return jp.io.load_model(folder / "converted")


def as_then(stored, answer, name):
    table = pd.read_csv(stored / "answers.csv")
    answers, then = answer(table[list("abc")]), table[name].tolist()
    return np.allclose(answers, then, 0, 1e-9) if answers.dtype == float else list(answers) == then


@pytest.mark.parametrize("name", ["linear", "truncated", "ridge", "logistic", "clusters", "kernel"])
def test_a_saved_estimator_predicts_as_it_did_also_when_saved_again(stored, name, tmp_path):
    jp.io.save_model(loaded := jp.io.load_model(stored / f"{name}.model"), tmp_path / "again")
    for model in (loaded, jp.io.load_model(tmp_path / "again")):
        assert as_then(stored, model.predict, name)


def test_a_pickled_estimator_answers_as_it_did_once_converted(stored, tmp_path):
    estimators = converted(stored / "estimators.pickle", tmp_path)
    for name, fitted in estimators.items():
        answer = getattr(fitted, "score_samples", None) or fitted.predict
        assert as_then(stored, answer, name), name
        assert "random_state" in fitted.get_params()


def test_a_model_from_the_fit_command_predicts_as_it_did(stored):
    predicted = jp.io.load_model(stored / "table.model").predict(
        jp.io.read_table(stored / "table.csv")
    )
    expected = pd.read_csv(stored / "predictions.csv")["prediction"]
    # The Gaussian process computes in float32.
    tolerance = 1e-8 if stored.name == "ae31a8a" else 1e-4
    np.testing.assert_allclose(predicted["prediction"], expected, atol=tolerance)


def test_a_sweep_from_the_command_carries_on(stored, tmp_path, monkeypatch):
    monkeypatch.setattr("jax.config.update", lambda *_: None)
    shutil.copytree(stored / "sweep", tmp_path / "sweep")
    line = "sweep factor --dim 6 --rank 2 --m 50 --n 10 --noise 0.5,1 --seeds 3 --out"
    result = CliRunner().invoke(app, [*line.split(), str(tmp_path / "sweep")])
    assert result.exit_code == 0, result.exception
    for name in ("trials.csv", "summary.csv"):
        old, new = (pd.read_csv(folder / "sweep" / name) for folder in (stored, tmp_path))
        pd.testing.assert_frame_equal(new[old.columns], old)
    assert len(list(tmp_path.glob("sweep/chunks/*.npz"))) == 2


def test_a_stored_sweep_grows_and_keeps_its_trials(stored, tmp_path):
    shutil.copytree(stored / "sweep", tmp_path / "out")
    then, problem = jp.io.load_sweep(tmp_path / "out").trials, jp.problems.FactorProblem(6, 2)
    grid = {"m": [80, 50], "n": 10, "seeds": 3, "progress": False, "out": tmp_path / "out"}
    with pytest.raises(ValueError, match=r"it has noise=0\.5"):
        jp.sweep(problem, vary={"noise": [1.0]}, **grid)
    grown = jp.sweep(problem, vary={"noise": [2.0, 1.0, 0.5]}, **grid).trials
    assert len(grown.merge(then)) == len(then) == 18
    new = [np.load(path)["seeds"] for path in tmp_path.glob("out/chunks/trials-*.npz")]
    assert sum(map(len, new)) == len(grown) - 18
    pd.testing.assert_frame_equal(jp.io.load_sweep(tmp_path / "out").trials, grown)


def test_a_sweep_of_a_users_learner_carries_on_with_the_same_trials(stored, tmp_path):
    shutil.copytree(stored / "own-learner", tmp_path / "out")
    risks = np.load(next(tmp_path.glob("out/chunks/*.npz")))["risks"][:, 0]
    learners = {"own": OWN}
    settings = {"m": 50, "n": 10, "seeds": 4, "learners": learners, "progress": False}
    carried_on = jp.sweep(PROBLEM, out=tmp_path / "out", **settings).trials["excess_risk"]
    assert carried_on[:3].tolist() == risks.tolist()
    np.testing.assert_allclose(
        jp.sweep(PROBLEM, **settings).trials["excess_risk"], carried_on, 0.01
    )


@pytest.mark.parametrize(
    "change",
    [
        {"head": jp.Linear()},
        {"head": jp.Linear(0.1, True)},
        {"solver": jp.Optax(every=5)},
        {"head_solver": None},
    ],
)
def test_a_changed_learner_is_refused_the_stored_trials(stored, change, tmp_path):
    shutil.copytree(stored / "own-learner", tmp_path / "out")
    learners = {"own": OWN.replace(**change)}
    with pytest.raises(ValueError, match="other settings"):
        jp.sweep(PROBLEM, m=50, n=10, seeds=3, learners=learners, out=tmp_path / "out")


def test_each_command_knows_what_it_stored_as_its_own(stored):
    assert outputs.FIT.has_form(stored / "table.model")
    assert outputs.COMPARE.has_form(stored / "comparison/summary.json")
    assert outputs.SWEEP.has_form(stored / "sweep/trials.csv")
    assert all(map(outputs.ESTIMATE.has_form, stored.glob("estimate.json")))


def test_a_throughput_result_opens_whole(stored):
    then = json.loads((stored / "throughput/throughput.json").read_text())
    assert jp.io.load_throughput(stored / "throughput")["rows"] == then["rows"]


DEFAULTS = HERE / "ec9b39e"
THEN = np.load(DEFAULTS / "default-answers.npz")
TABLE = record["mixed_table"]()
NUMBERS = TABLE[["a", "b"]].fillna(0).to_numpy("f")


def reopened(name, folder):
    """The stored model, its pickle if there is one, and the model saved again by today's code."""
    jp.io.save_model(loaded := jp.io.load_model(DEFAULTS / f"{name}.model"), folder / "again")
    pickles = [converted(path, folder) for path in DEFAULTS.glob(f"{name}.pickle")]
    return [loaded, *pickles, jp.io.load_model(folder / "again")]


@pytest.mark.filterwarnings("ignore:Column")
@pytest.mark.parametrize("name", ["regressor", "two-targets", "classifier", "five-classes"])
def test_a_default_estimator_gives_the_answers_that_it_gave(name, tmp_path):
    for fit in reopened(name, tmp_path):
        np.testing.assert_allclose(record["answers_of"](fit, TABLE), THEN[name], 1e-3, 1e-4)
    np.testing.assert_allclose(fit.feature_importances_, THEN[f"{name} importances"], atol=1e-3)


def test_a_gaussian_process_on_inducing_points_gives_the_answers_that_it_gave(tmp_path):
    for fit in reopened("head-alone", tmp_path):
        answers = np.column_stack([fit.predict(NUMBERS), fit.predict_interval(NUMBERS)])
        np.testing.assert_allclose(answers, THEN["head-alone"], 1e-3, 1e-3)
        np.testing.assert_array_equal(fit.left_out, THEN["head-alone left out"])


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("latent-class", TABLE[["a", "b", "side"]]),
        ("factor-mixture", NUMBERS),
        ("oblimin", np.c_[NUMBERS, NUMBERS**2, NUMBERS**3]),
    ],
)
def test_a_density_estimator_scores_rows_as_it_did(name, rows, tmp_path):
    for fit in reopened(name, tmp_path):
        np.testing.assert_allclose(fit.score_samples(rows), THEN[name], 1e-4)
