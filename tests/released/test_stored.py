"""What a release stored opens whole, and gives the answers that it gave then."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxpretrain as jp
from jaxpretrain.cli import app

STORED = Path(__file__).parent / "ae31a8a"
ANSWERS = pd.read_csv(STORED / "answers.csv")
X = ANSWERS[list("abc")]


def as_then(answers, name):
    then = ANSWERS[name].tolist()
    return np.allclose(answers, then, 0, 1e-9) if answers.dtype == float else list(answers) == then


@pytest.mark.parametrize("name", ["linear", "truncated", "ridge", "logistic", "clusters", "kernel"])
def test_a_saved_estimator_predicts_as_it_did_also_when_saved_again(name, tmp_path):
    jp.io.save_model(loaded := jp.io.load_model(STORED / f"{name}.model"), tmp_path / "again")
    for model in (loaded, jp.io.load_model(tmp_path / "again")):
        assert as_then(model.predict(X), name)


def test_a_pickled_estimator_answers_as_it_did():
    estimators = pickle.loads((STORED / "estimators.pickle").read_bytes())
    for name, fitted in estimators.items():
        answer = getattr(fitted, "score_samples", None) or fitted.predict
        assert as_then(answer(X), name), name
        assert "random_state" in fitted.get_params()


def test_a_model_from_the_fit_command_predicts_as_it_did():
    predicted = jp.io.load_model(STORED / "table.model").predict(
        jp.io.read_table(STORED / "table.csv")
    )
    expected = pd.read_csv(STORED / "predictions.csv")["prediction"]
    np.testing.assert_allclose(predicted["prediction"], expected, atol=1e-8)


def test_a_sweep_from_the_command_carries_on(tmp_path, monkeypatch):
    monkeypatch.setattr("jax.config.update", lambda *_: None)
    shutil.copytree(STORED / "sweep", tmp_path / "sweep")
    line = "sweep factor --dim 6 --rank 2 --m 50 --n 10 --noise 0.5,1 --seeds 3 --out"
    result = CliRunner().invoke(app, [*line.split(), str(tmp_path / "sweep")])
    assert result.exit_code == 0, result.exception
    for name in ("trials.csv", "summary.csv"):
        old, new = (pd.read_csv(folder / "sweep" / name) for folder in (STORED, tmp_path))
        pd.testing.assert_frame_equal(new[old.columns], old)
    assert len(list(tmp_path.glob("sweep/chunks/*.npz"))) == 2


def test_a_sweep_of_a_users_learner_carries_on_with_the_same_trials(tmp_path):
    shutil.copytree(STORED / "own-learner", tmp_path / "out")
    stored = np.load(next(tmp_path.glob("out/chunks/*.npz")))["risks"][:, 0]
    learners = {"own": jp.TwoPhase(jp.Factor(1), jp.Linear(0.1), jp.Optax(), jp.Exact())}
    settings = {"m": 50, "n": 10, "seeds": 4, "learners": learners, "progress": False}
    problem = jp.problems.FactorProblem(6, 2)
    carried_on = jp.sweep(problem, out=tmp_path / "out", **settings).trials["excess_risk"]
    assert carried_on[:3].tolist() == stored.tolist()
    np.testing.assert_allclose(
        jp.sweep(problem, **settings).trials["excess_risk"], carried_on, 0.01
    )


def test_a_throughput_result_opens_whole():
    stored = json.loads((STORED / "throughput/throughput.json").read_text())
    assert jp.io.load_throughput(STORED / "throughput")["rows"] == stored["rows"]
