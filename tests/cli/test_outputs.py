"""No spelling of --out overwrites an input or another run."""

from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxpretrain as jp
from jaxpretrain.cli import app
from jaxpretrain.sklearn import PretrainedRegressor
from jaxpretrain.storage.files import write_text
from jaxpretrain.storage.outputs import check_output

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
    check_output(Path("nope/../new.csv"), Path("t.csv"))
