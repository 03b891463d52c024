"""No spelling of --out overwrites an input or another run."""

import os
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxpretrain as jp
from jaxpretrain.cli import app
from jaxpretrain.cli.scoring import Scored
from jaxpretrain.sklearn import PretrainedRegressor
from jaxpretrain.storage.files import write_text
from tests.cheap import as_default

TABLE = "x,y\n" + "".join(f"{i / 3},{i / 2 if i % 2 else ''}\n" for i in range(40))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jax.config.update", lambda *_: None)
    Path("t.csv").write_text(TABLE)
    Path("link.csv").symlink_to("t.csv")
    Path("hard.csv").hardlink_to("t.csv")
    Path("here").symlink_to(".")


def refusal(command):
    before = {path: path.is_file() and path.read_bytes() for path in Path().iterdir()}
    error = CliRunner().invoke(app, command.split()).exception
    assert isinstance(error, ValueError), error
    assert {path: path.is_file() and path.read_bytes() for path in Path().iterdir()} == before
    return str(error)


@pytest.mark.parametrize(
    "out", ["nope/../t.csv", "a/b/../../link.csv", "hard.csv", "here/t.csv", "no/../here/./t.csv"]
)
@pytest.mark.parametrize("command", ["fit", "suggest --count 1", "estimate"])
def test_hard_input_54_no_name_of_the_table_is_written(command, out):
    assert "overwrite an input" in refusal(f"{command} t.csv --target y --out {out}")


@pytest.mark.parametrize("out", ["nope/../t.csv", "nope/../t.model"])
def test_hard_input_54_predict_spares_the_table_and_the_model(out):
    fitted = PretrainedRegressor(jp.Raw(), jp.Linear()).fit(pd.DataFrame({"x": [1, 2]}), [2, 4])
    jp.io.save_model(fitted, "t.model")
    assert "overwrite an input" in refusal(f"predict t.model t.csv --out {out}")


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("report.html", "compare report.html --target y"),
        ("machines.csv", "benchmark compare machines.csv"),
        ("student.safetensors", "distill sketch data --teacher student.safetensors"),
    ],
)
def test_a_folder_of_outputs_spares_the_inputs_in_it(name, command):
    Path(name).write_text(TABLE)
    assert "overwrite an input" in refusal(f"{command} --out .")


def test_a_missing_folder_hides_nothing_from_the_other_checks():
    Path("typed.csv").write_text("line,y\n2,5\n")
    for command in (
        "suggest t.csv --target y --count 1 --out nope/../typed.csv",
        "scenes sketch --out nope/..",
        "sweep factor --out nope/..",
    ):
        assert "does not exist" in refusal(command)
    with pytest.raises(ValueError, match="does not exist"):
        write_text("nope/../typed.csv", "")
    run("suggest t.csv --target y --count 1 --random --out nope/../new.csv")
    assert Path("new.csv").exists()


DRAW = "suggest t.csv --target y --count 3 --random"
COMMANDS = [DRAW, "fit t.csv --target y", "estimate t.csv --target y", "predict t.model t.csv"]


def run(command):
    CliRunner().invoke(app, command.split(), catch_exceptions=False)


@pytest.fixture
def model(monkeypatch):
    """A cheap model in t.model, which `fit` gives too."""
    fitted = PretrainedRegressor(jp.Raw(), jp.Linear()).fit(pd.DataFrame({"x": [1, 2]}), [2, 4])
    jp.io.save_model(fitted, "t.model")
    monkeypatch.setattr(jp.io.TableModel, "fit", lambda *_: jp.io.TableModel.around(fitted))
    monkeypatch.setattr("jaxpretrain.cli.scoring.measure", lambda *_: Scored(None, "No score."))
    monkeypatch.setattr("jaxpretrain.tables.labelling.mean.default_learner", as_default)


@pytest.fixture(params=["with receipts", "from another machine"])
def elsewhere(request, tmp_path_factory, monkeypatch):
    def move():
        if request.param != "with receipts":
            monkeypatch.setenv("JAXPRETRAIN_CACHE", str(tmp_path_factory.mktemp("cache")))

    return move


def edited(path, **columns):
    pd.read_csv(path, dtype=str).assign(**columns).to_csv(path, index=False)


@pytest.mark.parametrize("command", COMMANDS)
def test_hard_input_62_only_a_commands_own_output_is_replaced(command, model, elsewhere):
    for number, each in enumerate(COMMANDS):
        run(f"{each} --out {number}.csv")
    for name, change in {
        "filled": {"y": "5"},
        "noted": {"note": "ask"},
        "typed": {"x": "9"},
    }.items():
        run(f"{DRAW} --out {name}.csv")
        edited(f"{name}.csv", **change)
    run("predict t.model t.csv --out checked.csv")
    edited("checked.csv", checked="yes")
    Path("table.csv").write_text("x,y\n1,\n2,\n")
    Path("other.json").write_text('{"format_version": 1}')
    elsewhere()
    own = f"{COMMANDS.index(command)}.csv"
    for path in {*map(str, Path().glob("*.*"))} - {own, "t.csv", "link.csv", "hard.csv", "t.model"}:
        assert "--force" in refusal(f"{command} --out {path}"), path
    refusal(f"{command} --out t.model")
    assert "overwrite an input" in refusal(f"{command} --out t.csv --force")
    Path("empty.csv").touch()
    for out in (own, "empty.csv", "filled.csv --force", "filled.csv"):
        run(f"{command} --out {out}")


def test_a_prediction_that_was_corrected_by_hand_is_kept(model):
    run("predict t.model t.csv --out p.csv")
    edited("p.csv", prediction="7.5")
    assert "has changed since `predict` wrote it" in refusal("predict t.model t.csv --out p.csv")
    Path("q.csv").write_text("prediction,probability a,probability b,line\nb,0.9,0.1,2\n")
    refusal("predict t.model t.csv --out q.csv")


@pytest.mark.parametrize("name", ["config.json", "new.json"])
@pytest.mark.parametrize("command", [*COMMANDS[:3], "compare t.csv --target y"])
def test_hard_input_62_an_encoders_folder_is_an_input(command, name):
    Path("encoder").mkdir()
    Path("encoder/config.json").write_text("{}")
    assert "an input" in refusal(f"{command} --embed encoder --out encoder/{name} --force")


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("summary.json", "compare t.csv --target y"),
        ("summary.csv", "sweep factor"),
        ("settings.json", "reproduce"),
        ("throughput.png", "benchmark run"),
        ("machines.csv", "benchmark compare a b"),
        ("scores.json", "distill sketch data"),
        ("anything", "scenes sketch"),
    ],
)
def test_hard_input_62_a_folder_of_outputs_spares_the_files_of_others(name, command):
    Path(name).write_text(TABLE)
    assert "--force" in refusal(f"{command} --out .")


def test_a_sweep_replaces_its_own_tables_until_they_are_edited():
    sweep = "sweep factor --dim 6 --rank 2 --m 50 --n 10 --seeds 2 --learners pretrained --out ."
    Path("settings.json").write_text("{}")
    run(f"{sweep} --force")
    run(sweep)
    edited("summary.csv", remark="odd")
    assert "summary.csv has changed" in refusal(sweep)


def test_a_replaced_file_keeps_its_permissions_and_its_links():
    run(f"{DRAW} --out private.csv")
    Path("private.csv").chmod(0o640)
    Path("alias.csv").symlink_to("private.csv")
    run(f"{DRAW} --count 4 --out alias.csv")
    assert Path("alias.csv").is_symlink()
    assert (Path("private.csv").stat().st_mode & 0o777, len(pd.read_csv("private.csv"))) == (
        0o640,
        4,
    )
    os.mkfifo("pipe")
    assert "a pipe" in refusal(f"{DRAW} --out pipe --force")
