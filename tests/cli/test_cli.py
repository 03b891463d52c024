import csv
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

import jaxpretrain as jp
from jaxpretrain.problems import FactorProblem


@pytest.fixture
def command(tmp_path):
    def run(*arguments, status=0, python=()):
        environment = {
            "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"),
            **os.environ,
            "JAX_NUM_CPU_DEVICES": "2",
            "JAX_PLATFORMS": "cpu",
        }
        words = [sys.executable, *python, "-m", "jaxpretrain", *" ".join(arguments).split()]
        done = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    return run


def test_help_does_not_import_jax(command):
    output = command("sweep --help", python=("-X", "importtime"))
    assert "contrastive" in output
    assert " jax\n" not in output


@pytest.mark.slow
def test_a_sweep_on_two_devices_gives_the_librarys_trials(command, tmp_path):
    output = command(
        "sweep factor --m 30 --n 10,20 --seeds 5 --dim 12 --rank 2 --noise 0.5,1 --learners "
        "pretrained --out s"
    )
    trials = pd.read_csv(tmp_path / "s/trials.csv")
    assert list(trials) == ["learner", "m", "n", "seed", "excess_risk", "status", "noise"]
    assert len(trials) == 20
    expected = jp.trial(FactorProblem(12, 2, noise=1.0), m=30, n=10, seed=3).excess_risk
    assert trials.query("n == 10 and noise == 1 and seed == 3")[
        "excess_risk"
    ].item() == pytest.approx(float(expected), rel=1e-3)
    assert (tmp_path / "s/risk.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads((tmp_path / "s/settings.json").read_text())["fixed"]["dim"] == 12
    assert "Trials: 20 of 20" in output


@pytest.mark.slow
def test_compare_fit_and_predict_on_a_table(command, run, tmp_path):
    x, y = datasets.make_moons(200, noise=0.06, random_state=0)
    truth = np.array(["=1+1", "007"])[y]
    table = pd.DataFrame(
        {"<script>": x[:, 0], "$x^$": x[:, 1], "kind": np.where(np.arange(200) < 40, truth, "")}
    )
    table.to_csv(tmp_path / "t.csv", index=False, sep=";")
    table.iloc[::-1, 1::-1].to_csv(tmp_path / "new.csv", index=False)

    output = run(
        "compare t.csv --target Kind --categorical kind --budgets 8,20 --draws 5 --out c "
        "--baselines linear"
    )
    summary = json.loads((tmp_path / "c/summary.json").read_text())
    assert summary["sentence"] in output
    assert summary["design"]["labeled_rows"] == 40
    run("fit t.csv --target kind --task classification --out model")
    command("predict model new.csv --out p.csv")
    with (tmp_path / "p.csv").open(encoding="utf-8-sig") as file:
        assert [row["prediction"] for row in csv.DictReader(file)] == np.array(["'=1+1", "007"])[
            y[::-1]
        ].tolist()
    assert "would overwrite" in command("predict model new.csv --out new.csv", status=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sweep factor --m 10,000 --out s", "--m takes whole numbers"),
        ("sweep factor --rank 200 --out s", "rank=200 is more than dim=100"),
        ("compare --out c", "Give a TABLE with --target"),
        ("fit absent.csv --target y --out m", "There is no file absent.csv"),
    ],
)
def test_mistakes_get_one_clear_line(command, arguments, message):
    assert message in command(arguments, status=2)
