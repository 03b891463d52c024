import json
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxpretrain as jp
from jaxpretrain.sklearn import PretrainedRegressor
from jaxpretrain.tables.columns.encoder import ColumnEncoder
from jaxpretrain.tables.pipeline import Pretrained
from jaxpretrain.tables.reading.frames import frame_for


@pytest.mark.slow
def test_from_no_labels_to_an_estimate(run, rng):
    kind = rng.integers(2, size=200)
    table = pd.DataFrame(8 * kind[:, None] + rng.normal(size=(200, 2)), columns=["a", "b"])
    table = table.assign(note=[f"row {place}" for place in range(200)], kind="")
    table.to_csv("t.csv", index=False, sep=";")
    line = "suggest t.csv --target kind --count 2 --drop note --out next.csv"
    assert "no random sample" in run(line)
    batch = pd.read_csv("next.csv")
    assert batch["kind"].isna().all()
    assert batch["note"].tolist() == table["note"][batch["line"] - 2].tolist()
    assert set(kind[batch["line"] - 2]) == {0, 1}
    batch.assign(kind="low").to_csv("next.csv", index=False)
    with pytest.raises(ValueError, match="may hold someone's work"):
        run(line)

    table.loc[:49, "kind"] = np.array(["low", "high"])[kind[:50]]
    table.to_csv("t.csv", index=False)
    assert "drawn at random" in run("estimate t.csv --target kind --drop note --out e.json")
    found = json.loads(Path("e.json").read_text())
    assert found["estimate"][found["classes"].index("high")] == pytest.approx(kind.mean(), abs=0.03)


def patients(rng, rows=300):
    site = rng.choice(["North", "South"], rows)
    x = rng.normal(size=(rows, 2)) + np.c_[site == "North", np.zeros(rows)]
    columns = {"key": [f"{row:04d}" for row in range(rows)], "site": site}
    return pd.DataFrame(columns | {"a": x[:, 0], "b": x[:, 1]})


@pytest.mark.slow
def test_three_rounds_of_labels_with_commands_alone(run, rng):
    table = patients(rng)
    truth = pd.Series(np.where(table["a"] > 0.5, "high", "low"))
    table.to_csv("t.csv", index=False)
    before, flags, given = Path("t.csv").read_bytes(), "t.csv --target grade --id key", list[int]()

    def half_filled(name):
        file = pd.read_csv(name)
        assert not set(file["key"]) & set(given)
        given.extend(done := file["key"][: len(file) // 2])
        return file.assign(grade=done.map(truth)).sort_values("a")

    run(f"suggest {flags} --count 12 --out 1.csv")
    half_filled("1.csv").to_excel("1.xlsx", index=False)
    flags += " --labels 1.xlsx"
    run(f"suggest {flags} --count 12 --out 2.csv")
    half_filled("2.csv").dropna().to_csv("2.csv", sep=";", decimal=",", index=False)
    flags += " --labels 2.csv"
    for command, needed in ("compare", 12), ("estimate", 10):
        with pytest.raises(ValueError, match=f"there are 0. Draw at least {needed}") as refusal:
            run(f"{command} {flags} --out nothing")
    draw = str(refusal.value).splitlines()[-1].strip()
    run(draw.removeprefix("jaxpretrain").replace("--count 10", "--count 100"))
    half_filled("random.csv").to_csv("random.csv", index=False, encoding="utf-8-sig")
    flags += " --labels random.csv"

    run(f"compare {flags} --budgets 20 --draws 2 --baselines linear --out report")
    assert json.loads(Path("report/summary.json").read_text())["design"]["test_rows"] == 50
    assert "on 50 random labels" in run(f"fit {flags} --out t.model --report r.json")
    assert json.loads(Path("r.json").read_text())["labels"] == 62
    run("predict t.model t.csv --id key --out p.csv")
    predicted = pd.read_csv("p.csv", dtype={"key": str})
    assert predicted["key"].tolist() == table["key"].tolist()
    assert (predicted["prediction"] == truth).mean() > 0.9

    assert "North minus South" in run(f"estimate {flags} --by site --out e.json")
    found = json.loads(Path("e.json").read_text())
    assert (found["labels"], found["suggested_labels"], found["classes"][0]) == (50, 12, "high")
    shares = (truth == "high").groupby(table["site"]).mean()
    for site, share in shares.items():
        assert found["by"][site]["low"][0] < share < found["by"][site]["high"][0]
    assert found["differences"][0]["low"][0] < shares["North"] - shares["South"]
    assert Path("t.csv").read_bytes() == before
    with pytest.raises(ValueError, match="overwrite an input"):
        run(f"fit {flags} --out 2.csv")


@pytest.mark.slow
def test_groups_and_weights_reach_the_score_and_the_estimate(run, rng):
    subject = np.arange(300) // 10
    x = rng.normal(size=(30, 2))[subject] + 0.01 * rng.normal(size=(300, 2))
    y = np.where(subject < 12, rng.normal(size=30)[subject], np.nan)
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "subject": subject, "y": y})
    table = table.assign(w=np.where(y > 0, 9, 1), arm=np.where(subject < 20, "Early", "Late"))
    table.to_csv("t.csv", index=False)
    said = run("fit t.csv --target y --group subject --drop w,arm --out t.model")
    assert float(re.search(r"in 12 folds of whole groups: (\S+) ", said)[1]) < 0.3
    table[["a", "b"]].to_csv("new.csv", index=False)
    run("predict t.model new.csv --out p.csv")
    assert np.corrcoef(pd.read_csv("p.csv")["prediction"][:120], y[:120])[0, 1] > 0.9

    said = run("estimate t.csv --target y --group subject --weight w --by arm --out e.json")
    found = json.loads(Path("e.json").read_text(), parse_constant=pytest.fail)
    alone, weight = found["labels_only"], table["w"][:120]
    assert alone["estimate"] == pytest.approx(np.average(y[:120], weights=weight))
    assert alone["high"] - alone["low"] > 4 * y[:120].std() / np.sqrt(120)
    assert found["by"]["Late"]["estimate"] is None
    assert "too few labels" in said


@pytest.mark.slow
def test_predict_streams(run, rng, monkeypatch):
    monkeypatch.setattr("jaxpretrain.cli.fit_predict._BATCH_ROWS", 500)
    monkeypatch.setattr("jaxpretrain.tables.reading.layout._BLOCK_CELLS", 2000)
    table = patients(rng, 20_000)
    estimator = PretrainedRegressor(jp.Raw(), jp.Linear(1e-9))
    jp.io.save_model(estimator.fit(table[["a", "b"]][:9], 2 * table["a"][:9]), "t.model")

    def peak(rows):
        table[:rows].to_csv("t.csv", index=False)
        tracemalloc.start()
        try:
            run("predict t.model t.csv --id key --drop key --out p.csv")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(2_000)  # compiles
    assert 1.5 * peak(2_000) > peak(20_000)
    predicted = pd.read_csv("p.csv")
    np.testing.assert_allclose(predicted["prediction"], 2 * table["a"], atol=1e-4)
    assert (predicted["line"] == predicted["key"] + 2).all()

    written = Path("p.csv").read_bytes()
    Path("t.csv").write_text("a,b\n" + "1,2\n" * 1200 + "oops,2\n")
    with pytest.raises(ValueError, match="line 1202"):
        run("predict t.model t.csv --out p.csv")
    assert Path("p.csv").read_bytes() == written


def test_notes_count_over_all_batches(run):
    Path("t.csv").write_text("a,b,y\n" + "1,2,3\n,5,4\n2,1,\n" * 4)
    columns = jp.io.to_dataset(jp.io.read_table("t.csv"), "y").columns
    for batch in jp.io.read_batches("t.csv", rows=3):
        frame_for(batch, columns)
    assert [note[:9] for note in batch.notes] == ["4 feature"]


@pytest.mark.parametrize(
    "command",
    [
        "fit",
        "fit --group Site --keep site",
        "suggest --count 2",
        "estimate",
        "estimate --group site --weight w",
    ],
)
def test_a_command_fits_the_encoder_once(run, rng, monkeypatch, command):
    x, fits, fit = rng.normal(size=40), [], ColumnEncoder.fit
    y = np.where(np.arange(40) < 20, x, np.nan)
    pd.DataFrame({"x": x, "site": np.arange(40) % 8, "w": 1 + x**2, "y": y}).to_csv("t.csv")

    def counted(*arguments, **settings):
        fits.append(fit(*arguments, **settings))
        return fits[-1]

    def stop_before_compiling(pretrained, *_):
        raise NotImplementedError(pretrained.encoded.encoding.encoder)

    monkeypatch.setattr(ColumnEncoder, "fit", counted)
    monkeypatch.setattr(Pretrained, "fit_head", stop_before_compiling)
    with pytest.raises(NotImplementedError) as stopped:
        run(f"{command} t.csv --target y --out written")
    assert [encoder is stopped.value.args[0] for encoder in fits] == [True]
    assert ("site" in fits[0].names) == ("--group" not in command)
