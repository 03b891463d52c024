"""What a sweep does only once, and its tables and paired plots."""

import shutil
import subprocess

import jax
import numpy as np
import pytest

import jaxpretrain as jp
from jaxpretrain.sweeps.markup import markdown

PROBLEM = jp.problems.FactorProblem(12, 2)
PRETRAININGS = []


class Counted(jp.Factor):
    def exact(self, key, data):
        jax.debug.callback(PRETRAININGS.append, data.mean[0])
        return super().exact(key, data)


def test_each_seed_pretrains_once_and_each_trial_is_what_it_would_be_alone():
    heads = {"plain": jp.Linear(), "shifted": jp.Linear(intercept=True)}
    learners = {name: jp.TwoPhase(Counted(2), head) for name, head in heads.items()}
    grid = {"m": 30, "n": [10, 20], "vary": {"head__ridge": [0.1, 1.0]}, "seeds": 2, "chunk": 1}
    trials = jp.sweep(PROBLEM, learners=learners, progress=False, **grid).trials
    jax.effects_barrier()
    assert (len(trials), len(PRETRAININGS)) == (16, 2)
    for row in trials.itertuples():
        learner = jp.TwoPhase(jp.Factor(2), heads[row.learner].replace(ridge=row.head__ridge))
        alone = jp.trial(PROBLEM, learner, m=30, n=row.n, seed=row.seed).excess_risk
        assert row.excess_risk == pytest.approx(float(alone), rel=1e-4)


@pytest.fixture(scope="module")
def result():
    learners = {"a_b & [c] 5% |^": "pretrained", "oracle": "oracle"}
    return jp.sweep(PROBLEM, m=[100, 400], n=[10, 20], seeds=60, learners=learners, progress=False)


def test_the_oracles_trials_are_copied_to_every_m(result):
    row = result.trials.iloc[-1]
    alone = jp.trial(PROBLEM, "oracle", m=400, n=20, seed=row["seed"]).excess_risk
    assert (row["learner"], row["m"], row["excess_risk"]) == (
        "oracle",
        400,
        pytest.approx(float(alone), rel=1e-4),
    )


def test_the_table_gives_each_cells_mean_and_error(result):
    lines, last = result.table().splitlines(), result.summary().iloc[-1]
    assert lines[0] == r"| m | n | a_b & \[c] 5% \|^ | oracle |"
    assert markdown(["_a__b_"], []).startswith(r"| \_a__b\_ |")
    mean, error = map(float, lines[-1].split("|")[-2].split("±"))
    assert (mean, error) == pytest.approx((last["mean"], last["standard_error"]), abs=error / 20)
    assert r"a\_b \& [c] 5\% \textbar{}\textasciicircum{} & oracle \\" in result.table("latex")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_latex_table_compiles(result, tmp_path):
    body = rf"\documentclass{{article}}\begin{{document}}{result.table('latex')}\end{{document}}"
    (tmp_path / "t.tex").write_text(body)
    assert not subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path).returncode


def test_a_paired_plot_shows_the_paired_means_and_saves_as_pdf(result, tmp_path):
    figure, name = jp.plots.risk(result, over="oracle"), next(iter(result.settings["learners"]))
    drawn = np.concatenate([axes.lines[0].get_ydata() for axes in figure.axes])
    np.testing.assert_allclose(drawn, result.paired(name, "oracle")["mean"])
    figure.savefig(tmp_path / "gap.pdf")
    assert (tmp_path / "gap.pdf").read_bytes().startswith(b"%PDF")


def test_a_slope_that_cannot_be_fitted_says_why(result):
    with pytest.warns(UserWarning, match="No slope .* which has no logarithm"):
        slopes = result.slope("m", "oracle", over=next(iter(result.settings["learners"])))
    assert slopes["slope"].isna().all()
