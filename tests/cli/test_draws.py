"""Labels are a random sample only of the rows that they were drawn from, if none was skipped."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

from jaxpretrain.cli import app
from jaxpretrain.cli.tables import Request
from jaxpretrain.tables.label_files.draws import draw_rows
from jaxpretrain.tables.label_files.row_keys import row_keys
from tests.cheap import as_default

RNG, NEW = np.random.default_rng(0), np.arange(1500) >= 500
TRUTH = np.where(RNG.random(1500) < np.where(NEW, 0.58, 0.22), "yes", "no")
TABLE = pd.DataFrame({"key": [f"k{row}" for row in range(1500)], "a": RNG.normal(size=1500)})
TABLE["site"] = RNG.choice(["north", "south"], 1500)
DRAW = "suggest t.csv --target y --random"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jax.config.update", lambda *_: None)
    monkeypatch.setattr("jaxpretrain.tables.labelling.mean.default_learner", as_default)
    save(TABLE[:500])


def save(table):
    table.to_csv("t.csv", index=False)


def run(line):
    return CliRunner().invoke(app, shlex.split(line), catch_exceptions=False).output


def rows_of(name):
    return pd.read_csv(name)["key"].str[1:].astype(int).to_numpy()


def fill(name="r.csv", change=lambda file: file, truth=TRUTH):
    change(pd.read_csv(name, dtype=str).assign(y=truth[rows_of(name)])).to_csv(name, index=False)


def draw(change=lambda file: file, count=100, truth=TRUTH):
    run(f"{DRAW} --count {count} --out r.csv")
    fill("r.csv", change, truth)


def estimate(flags="--labels r.csv"):
    run(f"estimate t.csv --target y {flags} --out e.json")
    return json.loads(Path("e.json").read_text())


def covers(found, rows):
    return found["low"][1] < np.mean(TRUTH[rows] == "yes") < found["high"][1]


def labeled(*files):
    return Request(table=Path("t.csv"), target="y", labels=list(map(Path, files))).source().labeled


def follow_the_refusal(flags):
    with pytest.raises(ValueError, match="grown") as refusal:
        estimate(flags)
    run(str(refusal.value).splitlines()[-1].strip().removeprefix("jaxpretrain"))
    fill("random.csv")
    return estimate(f"{flags} --labels random.csv")


def test_every_row_has_the_same_chance_at_every_place():
    keys, nothing = (
        row_keys(pd.DataFrame({"a": ["twin"] * 10 + list("abcdefghij")})),
        np.zeros(20, bool),
    )
    draws = np.array(
        [draw_rows(keys, ~nothing, nothing, nothing, 3, str(n))[0] for n in range(3000)]
    )
    assert min(stats.chisquare(np.bincount(place)).pvalue for place in draws.T) > 0.003
    pairs = np.bincount(20 * draws[:, 0] + draws[:, 1], minlength=400)[
        ~np.eye(20, dtype=bool).ravel()
    ]
    assert stats.chisquare(pairs).pvalue > 0.003


@pytest.mark.parametrize("second", ["--labels r.csv --out s.csv", "--out s.csv", "--out sub/s.csv"])
def test_hard_input_68_a_second_draw_has_other_rows(second):
    run(f"{DRAW} --count 200 --out r.csv")
    run(f"{DRAW} --count 200 {second}")
    name = second.split()[-1]
    assert not set(rows_of("r.csv")) & set(rows_of(name))
    fill(name)
    assert estimate(f"--labels {name}")["skipped_rows"] == 0
    fill("r.csv", lambda file: file[:50])
    both = estimate(f"--labels r.csv --labels {name}")
    assert (both["labels"], both["skipped_rows"]) == (250, 0)


@pytest.mark.slow
def test_hard_input_68_no_row_is_suggested_twice():
    flags, seen = "", []
    for name, mark in ("1.csv", ""), ("2.csv", "skip"), ("3.csv", "?"):
        run(f"suggest t.csv --target y --count 12 {flags} --out {name}")
        fill(name, lambda file, mark=mark: file.assign(y=file["y"].mask(file.index % 2 == 0, mark)))
        flags, seen = f"{flags} --labels {name}", [*seen, *rows_of(name)]
    run(f"{DRAW} --count 300 {flags} --out r.csv")
    assert len({*seen, *rows_of("r.csv")}) == 336
    fill()
    found = estimate(f"{flags} --labels r.csv")
    assert (found["classes"], found["suggested_labels"], found["skipped_rows"]) == (
        ["no", "yes"],
        18,
        0,
    )


@pytest.mark.parametrize("new_rows", ["below", "above", "around"])
def test_hard_input_70_a_grown_table_needs_a_draw_from_its_new_rows(new_rows):
    draw()
    cut = {"below": 500, "above": 1500, "around": 900}[new_rows]
    save(pd.concat([TABLE[500:cut], TABLE[:500], TABLE[cut:]]))
    with pytest.raises(ValueError, match="1,000 of its 1,500 rows"):
        run("compare t.csv --target y --labels r.csv --out report")
    found = follow_the_refusal("--labels r.csv")
    assert rows_of("random.csv").min() >= 500
    shares = [np.mean(TRUTH[rows_of(name)] == "yes") for name in ("r.csv", "random.csv")]
    assert found["labels_only"]["estimate"][1] == pytest.approx(np.average(shares, weights=[1, 2]))
    assert covers(found, slice(None))
    assert found["high"][1] - found["low"][1] < 0.16
    both = labeled("r.csv", "random.csv")
    assert np.bincount(both.sampling.strata[both.answered & ~both.train_only()]).tolist() == [
        50,
        100,
    ]


def test_hard_input_70_new_rows_among_the_old_need_a_new_draw():
    draw()
    save(TABLE.sort_values("a"))
    found = follow_the_refusal("--labels r.csv")
    assert (found["labels"], found["suggested_labels"]) == (100, 100)
    assert covers(found, slice(None))


def test_hard_input_70_a_file_of_version_1_shows_growth_by_its_lines():
    draw(lambda file: file.drop(columns=["draw", "row key"]))
    assert estimate()["labels"] == 100
    save(TABLE)
    assert covers(follow_the_refusal("--labels r.csv"), slice(None))


def test_a_sorted_or_widened_table_keeps_its_draw_and_a_replaced_one_does_not():
    draw()
    plain = estimate()["labels_only"]
    for table in (TABLE[:500].sort_values("a"), TABLE[:500].assign(more=np.arange(500) % 7)):
        save(table)
        assert estimate()["labels_only"]["low"] == pytest.approx(plain["low"])
    kept = np.where(np.isin(np.arange(500), rows_of("r.csv")), np.arange(500), np.arange(500, 1000))
    save(TABLE.iloc[kept])
    assert covers(estimate(), kept)


@pytest.mark.parametrize("how", ["", "N/A", "skip", "?", "deleted"])
def test_hard_input_71_skipped_rows_could_hold_anything(how):
    def skip(file):
        hard = (file["y"] == "yes") & (file.index % 4 > 0) & (file.index < 99)
        hidden.extend(file["key"][hard])
        return (
            file[~hard] if how == "deleted" else file.assign(y=file["y"].mask(hard, how))
        ).sort_values("a")

    hidden = []
    draw(skip)
    found = estimate("--labels r.csv --by site")
    assert covers(found, slice(500))
    assert covers(found["by"]["north"], np.flatnonzero(TABLE["site"][:500] == "north"))
    assert set(TABLE["key"][:500][labeled("r.csv").sampling.skipped]) == set(hidden)
    assert f"{len(hidden)} of the 100 rows drawn were skipped" in found["warnings"][0]


def test_an_unfilled_end_is_no_skip_however_the_file_is_sorted_or_split():
    draw(lambda file: file.assign(y=file["y"][:60]).sort_values("a"))
    file = pd.read_csv("r.csv")
    file[:30].to_csv("mine.csv", index=False)
    file[30:].dropna().to_csv("yours.csv", index=False)
    for flags in ("--labels r.csv", "--labels mine.csv --labels yours.csv"):
        found = estimate(flags)
        assert (found["labels"], found["skipped_rows"], found["warnings"]) == (60, 0, [])


def test_a_skipped_amount_leaves_the_mean_unbounded_until_its_bounds_are_given():
    amounts = RNG.uniform(0, 10, 1500).round(2)
    draw(lambda file: file.assign(y=file["y"].mask(file["y"] > 8, None)), truth=amounts)
    assert estimate()["high"] is None
    found = estimate("--labels r.csv --bounds 0,10")
    assert 2 < found["low"] < amounts[:500].mean() < found["high"] < 7


def test_hard_input_74_labels_of_one_class_bound_the_share_of_any_other():
    draw(count=40, truth=np.full(1500, "no"))
    found = estimate("--labels r.csv --by site")
    assert (found["classes"], found["estimate"]) == (["no", "(any other)"], [1, 0])
    # The mid-p bound: the most cases among 500 rows that 40 labels miss altogether in 1 draw of 20.
    most = np.argmax(stats.hypergeom.pmf(0, 500, np.arange(500), 40) < 0.05) / 500
    assert found["high"][1] == pytest.approx(most, abs=0.003)


def test_hard_input_76_a_subgroup_with_too_few_labels_says_how_many_to_draw():
    draw()
    others = np.setdiff1d(np.arange(500), rows_of("r.csv"))
    save(TABLE[:500].assign(arm=np.isin(np.arange(500), [rows_of("r.csv")[0], *others[:40]])))
    said = run("estimate t.csv --target y --labels r.csv --by arm --out e.json")
    assert json.loads(Path("e.json").read_text())["by"]["True"]["estimate"] == [None, None]
    assert "--random --count 90 " in said


def test_the_label_files_of_ee918eb_give_their_estimate(tmp_path):
    stored = Path(__file__).parents[1] / "released" / "ee918eb"
    for name in ("suggested.csv", "random.csv", "unfilled.csv", "estimate.json", "orders.csv"):
        shutil.copy(stored / name, tmp_path)
    then, files = (
        json.loads(Path("estimate.json").read_text()),
        "--labels suggested.csv --labels random.csv",
    )
    run(f"estimate orders.csv --target state {files} --out estimate.json")
    now = json.loads(Path("estimate.json").read_text())
    assert now["labels_only"]["estimate"] == pytest.approx(then["labels_only"]["estimate"])
    assert (now["labels"], now["suggested_labels"], now["skipped_rows"]) == (30, 8, 0)
    run(f"suggest orders.csv --target state {files} --random --count 5 --out unfilled.csv")


def test_a_draw_is_checked_whatever_columns_are_dropped_and_refused_if_it_cannot_be():
    draw(lambda file: file.drop([3, 4]))
    deleted = estimate()["skipped_lines"]
    TABLE[:500].to_parquet("t.parquet")
    run("estimate t.parquet --target y --labels r.csv --drop site --out e.json")
    assert json.loads(Path("e.json").read_text())["skipped_lines"] == [line - 1 for line in deleted]
    save(TABLE[:500].drop(columns="site"))
    found = estimate()
    assert (found["skipped_rows"], found["skipped_lines"], len(deleted)) == (2, [], 2)
    save(TABLE[:500].drop(columns="site").sort_values("a"))
    with pytest.raises(ValueError, match="cannot be told from new ones"):
        estimate()


def test_a_column_that_cannot_be_read_is_left_out_of_the_label_file():
    TABLE[:50].assign(image=b"png").to_parquet("t.parquet")
    run("suggest t.parquet --target y --random --count 20 --drop image --out r.csv")
    fill()
    assert "from 20 labels" in run(
        "estimate t.parquet --target y --labels r.csv --drop image --out e"
    )
