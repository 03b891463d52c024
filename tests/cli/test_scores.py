"""Scores, rechecks and proxies, through the commands."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxpretrain as jp
from jaxpretrain.sklearn import PretrainedRegressor
from jaxpretrain.tables.label_files.files import LabelFiles
from jaxpretrain.tables.label_files.labeled_rows import LabeledRows
from jaxpretrain.tables.label_files.merging import add_labels

NAMES = np.array(["no", "yes"])


@pytest.fixture
def table(rng, run):
    truth = np.arange(200) % 2
    x = (rng.normal(size=(200, 2)) + 4 * truth[:, None]).round(3)
    frame = pd.DataFrame(x, columns=["a", "b"]).assign(y=NAMES[truth])
    frame.assign(y=frame["y"][:30]).to_csv("t.csv", index=False)
    return frame


def write_labels(path, rows, labels, recheck=False):
    table = jp.io.read_table("t.csv")
    doubts = ([""] * len(rows),) * 2 if recheck else None
    LabelFiles(table, "y").write(Path(path), table, np.array(rows), None, doubts)
    pd.read_csv(path).assign(y=labels).to_csv(path, index=False)


def merged(*paths):
    return add_labels(jp.io.read_table("t.csv"), list(map(Path, paths)), "y", None, ())


@pytest.mark.parametrize("order", [1, -1])
def test_a_rechecks_answers_supersede_and_leave_a_label_as_random_as_it_was(table, order):
    write_labels("1.csv", [50, 51], ["no", "no"])
    write_labels("2.csv", [0, 1, 2, 51], ["yes", "YES", None, "yes"], recheck=True)
    found = merged(*["1.csv", "2.csv"][::order])
    assert found.table.cells["y"].iloc[[0, 2, 50, 51]].tolist() == ["yes", "no", "no", "yes"]
    assert np.flatnonzero(found.changed).tolist() == [0, 51]
    assert np.flatnonzero(found.random).tolist() == list(range(30))
    assert "changed 1 of the 30 random labels" in found.warnings[0]
    assert found.last_round()[0] == "1.csv"


def test_a_correction_that_is_typed_over_the_given_label_is_named(table):
    write_labels("1.csv", [0, 1, 2], ["yes", None, None], recheck=True)
    file, (_, second, third) = pd.read_csv("1.csv"), table["y"][:3]
    file.assign(**{"given y label": ["no", second.upper(), third]}).to_csv("1.csv", index=False)
    assert "counts only" not in " ".join(merged("1.csv").table.notes)
    file.assign(**{"given y label": ["no", second, "maybe"]}).to_csv("1.csv", index=False)
    assert "in 1 row(s), from its line 4 on, the given" in " ".join(merged("1.csv").table.notes)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("shown", "named"), [("46,519", 0), ("46,5190001", 0), ("4,6519", 1)])
def test_a_recheck_of_values_may_have_its_own_decimal_mark(table, shown, named):
    table.assign(y=pd.Series([1.25, 46.519])).to_csv("t.csv", index=False)
    write_labels("1.csv", [50], [2.5])
    write_labels("2.csv", [0, 1], ["1,5", None], recheck=True)
    file = pd.read_csv("2.csv").assign(**{"given y label": ["1,25", shown]})
    file.to_csv("2.csv", index=False, sep=";", decimal=",")
    found = merged("1.csv", "2.csv").table
    assert found.numbers("y")[[0, 1, 50]].tolist() == [1.5, 46.519, 2.5]
    assert sum("counts only" in note for note in found.notes) == named
    assert not any("both decimal" in note for note in found.notes)


def test_a_recheck_of_every_random_label_keeps_estimates_valid(table):
    write_labels("1.csv", range(30), "yes", recheck=True)
    assert merged("1.csv").changed.sum() == 15
    assert not merged("1.csv").warnings


def test_two_rechecks_must_agree_and_wide_disagreement_names_the_proxy(table):
    write_labels("1.csv", [0], ["yes"], recheck=True)
    write_labels("2.csv", [0], ["no"], recheck=True)
    with pytest.raises(ValueError, match=r"disagree.*wrong ones\.$"):
        merged("1.csv", "2.csv")
    write_labels("guesses.csv", range(200), "yes")
    with pytest.raises(ValueError, match=r"15 row.*--proxy COLUMN"):
        merged("guesses.csv")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit t.csv --target y", "Give --out for the model"),
        ("fit t.csv --target y --out m --report m", "the same file"),
        ("fit t.csv --target y --report t.csv", "t.csv"),
        ("fit t.csv --target y --out m --proxy Y", "--proxy names the target"),
        ("fit t.csv --target y --out m --proxy gues", "--proxy: there is no column"),
        ("fit t.csv --target a --out m --class-weight balanced", "'a' holds values"),
        ("suggest t.csv --target y --recheck --random --count 1 --out r.csv", "Pass one"),
        ("suggest t.csv --target y --group y --count 1 --out r.csv", "--group names the target"),
    ],
)
def test_refusals(run, table, line, message):
    with pytest.raises(ValueError, match=message):
        run(line)


def test_a_files_proxy_is_spelt_as_its_labels_are(run):
    Path("p.csv").write_text("x,Guess,y\n1,YES.,no\n2,no,yes\n3,1,\n4,n/a,\n")
    data = jp.io.to_dataset(jp.io.read_table("p.csv"), "y", proxy="guess")
    assert data.proxy.fillna("").tolist() == ["1", "0", "other 1", ""]
    assert list(data.frame) == ["x"]
    assert "no row is labeled '1'" in " ".join(data.notes)


def test_labeled_rows_are_found_again_and_their_twins_are_not(run):
    Path("1.csv").write_text("a,b\n1,2\n3,4\n3,4\n5,6\n")
    Path("2.csv").write_text("B,a\n6,5\n4,3\n4,3\n2,1\n")
    known = LabeledRows.of(jp.io.read_table("1.csv").cells, np.arange(4) < 2, ())
    assert known.among(jp.io.read_table("2.csv")).tolist() == [False, True, False, True]


def test_predict_marks_the_tables_own_labels_for_any_model(run):
    model = PretrainedRegressor(jp.Raw(), jp.Linear()).fit(pd.DataFrame({"a": [1, 2]}), [2, 4])
    jp.io.save_model(model, "m")
    Path("t.csv").write_text("a,y\n1,2\n2,\n3,#REF!\n4,NA\n")
    run("predict m t.csv --out p.csv")
    assert pd.read_csv("p.csv")["labeled"].tolist() == [True, False, False, False]


@pytest.mark.slow
def test_a_wrong_label_is_scored_found_and_corrected(run, table):
    table.assign(y=table["y"][:30].mask(table.index[:30] == 4, "yes")).to_csv("t.csv", index=False)
    write_labels("1.csv", range(50, 56), table["y"][50:56].tolist())
    flags = "t.csv --target y --labels 1.csv"
    output = run(f"fit {flags} --report r.json --class-weight balanced")
    report = json.loads(Path("r.json").read_text())
    assert "accuracy on 30 random labels" in output
    assert report["labels"] == 36
    assert report["accuracy"]["low"] < report["accuracy"]["score"] == pytest.approx(29 / 30)
    assert (report["classes"], report["confusion"]) == (["no", "yes"], [[14, 0], [1, 15]])

    line = f"suggest {flags} --recheck --count 99 --out 2.csv"
    assert "The 6 labels of 1.csv added +0.000" in run(line)
    doubts = pd.read_csv("2.csv")
    assert doubts.loc[0, ["line", "given y label", "likelier y label"]].tolist() == [6, "yes", "no"]
    doubts.assign(y=["no", *[None] * 35]).to_csv("2.csv", index=False)
    output = run(f"fit {flags} --labels 2.csv --out m")
    assert "folds: 1.000" in output
    assert "A recheck changed 1 of the 30" in output
    assert "A recheck changed 1" in run(f"estimate {flags} --labels 2.csv --out e.json")

    table.drop(columns="y")[::-1].to_csv("new.csv", index=False)
    run("predict m new.csv --out p.csv")
    marked = np.flatnonzero(pd.read_csv("p.csv")["labeled"][::-1])
    assert marked.tolist() == [*range(30), *range(50, 56)]


@pytest.mark.slow
def test_with_too_few_random_labels_fit_prints_the_draw_and_no_score(run, table):
    table.assign(y="").to_csv("t.csv", index=False)
    write_labels("1.csv", range(20), table["y"][:20].tolist())
    output = run("fit t.csv --target y --labels 1.csv --out m --report r.json")
    assert "Cross-validated" not in output
    assert "--labels 1.csv --random --count 10" in output
    assert json.loads(Path("r.json").read_text())["accuracy"] is None
    assert Path("m").exists()


@pytest.mark.slow
def test_estimate_uses_the_proxy_itself_and_compare_names_its_gain(run, table, rng):
    # No column predicts this target, so only a row's own guess can help.
    truth = NAMES[rng.integers(2, size=200)]
    table.assign(guess=truth, y=pd.Series(truth[:60])).to_csv("t.csv", index=False)
    run("estimate t.csv --target y --proxy guess --out e.json")
    assert min(json.loads(Path("e.json").read_text())["labels_worth"]) > 100

    run("compare t.csv --target y --proxy guess --budgets 20 --baselines linear --out c")
    found = json.loads(Path("c/summary.json").read_text())
    assert max(curve["score"][0] for curve in found["curves"].values()) < 0.7
    gain = (
        found["curves"]["pretrained"]["score"][0] - found["curves"]["without the proxy"]["score"][0]
    )
    assert found["from_proxy"]["mean"] == pytest.approx(gain)
