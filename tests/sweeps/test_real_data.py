"""A study on a data set: fair baselines, the choice of settings, and growth."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxpretrain as jp
from jaxpretrain.problems import Dataset, FactorProblem
from jaxpretrain.sweeps import running

RNG = np.random.default_rng(0)
Y = np.arange(240) % 2
X = (RNG.normal(size=(240, 4)) + Y[:, None]).astype(np.float32)
MODEL = jp.MaskedAutoencoder(jp.encoders.Linear(2), jp.encoders.Linear(4))
PROBE = jp.TwoPhase(MODEL, jp.Logistic(), jp.Training(20, 16), jp.Training(20, 16, 0.1))
LEARNERS = {
    "probe": PROBE,
    "scratch": jp.FromScratch(MODEL, jp.Logistic(), jp.Training(20, 16, 0.03)),
    "pixels": jp.TwoPhase(jp.Raw(), jp.KernelClassifier()),
}
RATE, RATES = "solver__learning_rate", [0.03, 0.1]


def run(problem=None, **grid):
    usual = {"m": 60, "n": [16, 32], "seeds": 3, "learners": LEARNERS, "vary": {RATE: RATES}}
    return jp.sweep(problem or Dataset(X, Y), progress=False, **usual | grid)


@pytest.fixture(scope="module")
def result():
    return run()


@pytest.fixture
def trials_run(monkeypatch):
    counts, of = [], running.Chunk.of
    monkeypatch.setattr(
        running.Chunk, "of", lambda *given: counts.append(len(given[0])) or of(*given)
    )
    return counts


def test_a_learner_runs_once_under_a_setting_that_does_not_reach_it(result):
    rates = result.trials.groupby("learner", sort=False)[RATE]
    assert rates.size().tolist() == [12, 12, 6]
    assert rates.nunique().tolist() == [2, 2, 0]
    assert result.paths == {"probe": {RATE: RATE}, "scratch": {RATE: RATE}, "pixels": {}}
    header, _, *rows = (line.split("|")[1:-1] for line in result.table().splitlines()[:8])
    assert [bool(row[2].strip()) for row in rows] == [not row[-1].strip() for row in rows]
    assert header[-1].strip() == "pixels"
    legend = jp.plots.risk(result).axes[0].get_legend_handles_labels()[1]
    assert legend == ["probe", "scratch", "pixels (not varied)"]


def test_a_difference_from_an_unreached_learner_has_a_row_for_each_setting(result):
    means = result.summary().set_index(["learner", "n"])["mean"].sort_index()
    expected = means["probe"].to_numpy() - np.repeat(means["pixels"].to_numpy(), 2)
    np.testing.assert_allclose(result.paired("probe", "pixels")["mean"], expected, atol=1e-12)
    np.testing.assert_allclose(result.paired("pixels", "probe")["mean"], -expected, atol=1e-12)
    line = jp.plots.risk(result, along=RATE, over="probe").axes[0].lines[1]
    np.testing.assert_allclose(line.get_ydata(), -expected[:2], atol=1e-12)


@pytest.mark.slow
def test_vary_reaches_default_solvers_and_wrapped_learners():
    learners = {"tuned": jp.FineTuned(PROBE), "scratch": jp.FromScratch(MODEL, jp.Logistic())}
    varied = run(learners=learners, n=16, vary={RATE: [0.05], "head__ridge": [0.3]})
    assert varied.paths["tuned"] == {RATE: RATE, "head__ridge": "learner__head__ridge"}
    assert "tuned (as learner__head__ridge)" in varied.table()
    head, solver = jp.Logistic(ridge=0.3), jp.Training(300, 64, 0.05)
    by_hand = jp.FineTuned(PROBE.replace(head=head), solver), jp.FromScratch(MODEL, head, solver)
    replays = [jp.trial(Dataset(X, Y), own, m=60, n=16, seed=0).risk for own in by_hand]
    np.testing.assert_allclose(varied.trials.query("seed == 0")["risk"], replays)


def test_from_scratch_reads_no_unlabeled_row_and_replays(result):
    replay = jp.trial(Dataset(X, Y), LEARNERS["scratch"], m=5, n=16, seed=1)
    row = result.trials.query(f"learner == 'scratch' and n == 16 and seed == 1 and {RATE} == 0.03")
    assert row["risk"].item() == pytest.approx(float(replay.risk))
    assert (replay.fit.pretraining.steps, replay.fit.downstream.steps) == (0, 20)


def test_one_program_trains_from_scratch_for_every_m_and_n():
    problem, learner = Dataset(X, Y), LEARNERS["scratch"]
    cells = [running.Cell(problem, learner, m, n) for m in (20, 60) for n in (8, 16, 32)]
    planner = running.Planner(cells, 3)
    outcomes = [planner.outcome(cell) for cell in cells]
    assert outcomes[:3] == outcomes[3:]
    assert (
        len({planner.plan.steps[planner.plan.steps[at].inputs[-1]].jaxpr for at in outcomes}) == 1
    )


def test_best_by_keeps_each_seeds_least_validation_risk(result, tmp_path):
    best = result.best_by("validation_risk")
    assert len(best.trials) == 18
    assert best.trials[RATE].nunique() == 2
    for row in best.trials.itertuples():
        own = result.trials.query("learner == @row.learner and n == @row.n and seed == @row.seed")
        assert row.risk == own["risk"].iloc[np.argmin(own["validation_risk"])]
    for text in (best.table(), best.table("latex"), repr(best.summary()), str(best)):
        assert "24 validation labels" in text
        assert "one data set" in text
    jp.io.save_sweep(best, tmp_path)
    loaded = jp.io.load_sweep(tmp_path)
    pd.testing.assert_frame_equal(loaded.trials, best.trials)
    assert loaded.table() == best.table()
    with pytest.raises(ValueError, match="would tune on the test rows"):
        result.best_by("risk")


def test_no_test_row_reaches_any_fit_or_choice():
    def size_of_fit(trial):
        fitted = trial.fit.pretraining.params, trial.fit.downstream.params
        return sum(abs(leaf).sum() for leaf in jax.tree.leaves(fitted))

    def study(x, y, **settings):
        grid = {"n": 16, "seeds": [7], "metrics": {"fit": size_of_fit}}
        return run(Dataset(x, y, **settings), **grid)

    def assert_only_the_risk_differs(clean, spoilt):
        for ours, theirs in ((clean, spoilt), (clean.best_by(), spoilt.best_by())):
            assert (ours.trials["risk"] != theirs.trials["risk"]).any()
            pd.testing.assert_frame_equal(
                *(own.trials.drop(columns="risk") for own in (ours, theirs)), check_exact=True
            )

    # Labels cannot change here, since they stratify.
    test = jp.trial(Dataset(X, Y), LEARNERS["pixels"], m=60, n=16, seed=7).truth.model.test
    spoilt = np.where(np.isin(np.arange(240), test)[:, None], -9 * X, X)
    assert_only_the_risk_differs(study(X, Y), study(spoilt, Y))
    fixed = (X[:40], Y[:40]), (9 * X[:40], 1 - Y[:40])
    assert_only_the_risk_differs(*(study(X[40:], Y[40:], test=own) for own in fixed))


def test_a_grown_study_runs_only_the_new_trials_and_equals_a_fresh_one(
    result, tmp_path, trials_run
):
    first = run(n=16, seeds=2, learners={"probe": PROBE}, vary={RATE: RATES[1:]}, out=tmp_path)
    jp.io.save_sweep(first, tmp_path)
    grown = run(out=tmp_path)
    assert sum(len(np.load(path)["seeds"]) for path in tmp_path.glob("chunks/*.npz")) == 30
    for own in (grown, jp.io.load_sweep(tmp_path)):
        pd.testing.assert_frame_equal(own.trials, result.trials)
    trials_run.clear()
    more = run(m=[30, 60], out=tmp_path)
    assert sum(trials_run) == len(more.trials) - len(result.trials)
    pd.testing.assert_frame_equal(more.trials, run(m=[30, 60]).trials)


def test_the_folder_keeps_a_checksum_of_the_data_and_refuses_other_data(tmp_path):
    grid = {"learners": {"pixels": LEARNERS["pixels"]}, "vary": None, "out": tmp_path}
    jp.io.save_sweep(run(**grid), tmp_path)
    fixed = json.loads((tmp_path / "settings.json").read_text())["fixed"]
    assert (fixed["x"][:9], fixed["test"]) == ("checksum ", 0.2)
    assert max(path.stat().st_size for path in tmp_path.glob("chunks/*.json")) < X.nbytes
    changed = X.copy()
    changed[100, 2] += 1e-3
    with pytest.raises(ValueError, match='x was "checksum'):
        run(Dataset(changed, Y), **grid)


def test_the_data_is_an_argument_and_no_constant(result, compilations):
    other = run(Dataset(-2 * X, Y[::-1]))
    assert not compilations
    assert not other.trials["risk"].equals(result.trials["risk"])


def test_a_fit_that_met_nan_has_no_risk_is_counted_and_is_not_chosen():
    learners = {"scratch": LEARNERS["scratch"]}
    result = run(learners=learners, vary={RATE: [1e30, 0.03, 1e-9]})
    assert result.trials["risk"].isna().tolist() == (result.trials[RATE] == 1e30).tolist()
    assert "met NaN: 6 of scratch" in result.table()
    assert result.best_by().trials[RATE].tolist() == [0.03] * 6
    assert "Most choices" not in result.best_by().table()
    edge = run(learners=learners, vary={RATE: [1e-9, 1e-8, 0.03]}).best_by()
    assert f"Most choices of scratch were the largest {RATE}" in edge.table()


def test_a_plots_bars_are_students_intervals(result):
    best = result.best_by()
    risks = best.trials.query("learner == 'probe' and n == 16")["risk"]
    bar = jp.plots.risk(best).axes[0].collections[1].get_segments()[0]
    np.testing.assert_allclose(bar[:, 1], stats.ttest_1samp(risks, 0).confidence_interval())


def simulate(problem=None, **grid):
    usual = {"m": 30, "n": 10, "seeds": 3, "learners": ["pretrained"], "progress": False}
    return jp.sweep(problem or FactorProblem(6, 2), **usual | grid)


def test_calls_that_share_a_folder_load_as_one_study(tmp_path, trials_run):
    for grid in ({"m": 30}, {"m": 60}, {"m": [30, 60], "learners": ["oracle"]}):
        simulate(out=tmp_path, **grid)
    both = {"m": [30, 60], "learners": ["pretrained", "oracle"]}
    loaded, fresh = (
        own.summary().sort_values(["m", "learner"], ignore_index=True)
        for own in (jp.io.load_sweep(tmp_path), simulate(**both))
    )
    pd.testing.assert_frame_equal(loaded, fresh, rtol=1e-4)
    trials_run.clear()
    simulate(vary={"noise": [1.0, 0.5]}, out=tmp_path, **both)
    assert sum(trials_run) == 12


def test_finished_tables_are_not_dropped_and_a_failed_call_binds_nothing(tmp_path):
    with pytest.raises(ValueError, match="The decoder must give"):
        simulate(learners={"mine": PROBE}, out=tmp_path)
    jp.io.save_sweep(simulate(learners={"mine": "pretrained"}, out=tmp_path), tmp_path)
    with pytest.raises(ValueError, match=r"it has m=30, .* List the earlier values"):
        simulate(learners={"mine": "pretrained"}, m=60, out=tmp_path)
    with pytest.raises(ValueError, match="it has the learner 'mine'"):
        simulate(out=tmp_path)


def test_a_varied_value_that_only_looks_the_same_is_run_again(tmp_path):
    def solver(scale):
        return jp.Training(5, learning_rate=lambda step: scale)

    risks = [
        simulate(vary={"head_solver": [solver(scale)]}, out=tmp_path).trials["excess_risk"]
        for scale in (1e-3, 0.1)
    ]
    assert (risks[0] != risks[1]).all()
    assert jp.io.load_sweep(tmp_path).trials["excess_risk"].equals(risks[1])


def test_a_simulated_problem_validates_on_fresh_labels():
    vary = {"head__ridge": [100.0, 1e-3], "noise": [0.1, 0.5]}
    best = simulate(n=200, m=2000, seeds=20, vary=vary, metrics=["validation_risk"]).best_by()
    assert best.trials["head__ridge"].tolist() == [1e-3] * 40
    # The best predictor leaves noise^2 + 1 / (1 + signal^2).
    np.testing.assert_allclose(best.summary()["validation_risk"], [0.21, 0.45], rtol=0.08)
