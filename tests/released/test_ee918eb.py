"""What ee918eb stored opens whole, and gives the answers that it gave then."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxpretrain as jp
from jaxpretrain.cli import app
from jaxpretrain.storage.migrations.pickles import convert_pickle
from jaxpretrain.tables.label_files.merging import add_labels

HERE = Path(__file__).parent
record = runpy.run_path(HERE / "record_ee918eb.py")


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.setattr("jax.config.update", lambda *_: None)
    monkeypatch.chdir(shutil.copytree(HERE / "ee918eb", tmp_path / "stored"))


def run(line):
    CliRunner().invoke(app, line.split(), catch_exceptions=False)


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("default", "orders.csv"),
        ("bert", "notes.csv --embed bert"),
        pytest.param("e5", "notes.csv --embed intfloat/e5-small-v2", marks=pytest.mark.slow),
        pytest.param("resnet", "photos.csv --embed timm/resnet18.a1_in1k", marks=pytest.mark.slow),
    ],
)
def test_a_model_predicts_as_it_did_also_when_saved_again(name, table):
    then = pd.read_csv(out := f"{name}-predictions.csv")
    if name == "resnet":
        record["write_photographs"](Path())
    jp.io.save_model(jp.io.load_model(f"{name}.model"), "again.model")
    for model in (name, "again"):
        try:
            run(f"predict {model}.model {table} --out {out}")
        except ValueError as error:
            if "Could not fetch" not in str(error):
                raise
            pytest.skip("Hugging Face cannot be reached")
        pd.testing.assert_frame_equal(pd.read_csv(out).drop(columns="labeled"), then, atol=1e-4)


def test_a_pickle_answers_as_it_did_once_converted():
    convert_pickle("fits.pickle", "fits.model")
    for name, answers in record["answers_of"](jp.io.load_model("fits.model")).items():
        np.testing.assert_allclose(answers, np.load("fits.npz")[name], 1e-3, 1e-3)


@pytest.mark.parametrize("identifier", [None, "order"])
def test_label_files_put_each_label_on_its_row(identifier):
    table, paths = (
        jp.io.read_table("orders.csv"),
        map(Path, ["suggested.csv", "random.csv", "by-id.csv"]),
    )
    found = add_labels(
        table.with_cells(table.cells.assign(state="")), list(paths), "state", identifier, ()
    )
    assert found.answered.sum() > 40
    assert (
        found.table.cells["state"][found.answered].tolist()
        == record["orders"]()[1][found.answered].tolist()
    )


def test_a_checkpoint_carries_on_to_the_unbroken_run_and_then_knows_it():
    then = np.load("checkpoint.npz")
    for steps, name in (20, "stopped"), (40, "unbroken"):
        with pytest.warns(UserWarning, match="no record of its run"):
            loadings = record["train"](steps, "checkpoint").params.loadings
        np.testing.assert_allclose(loadings, then[name], 1e-4 * (steps > 20))
    assert [path.name for path in Path("checkpoint").iterdir()] == ["checkpoint.safetensors"]


def test_a_sweep_of_a_users_learners_carries_on():
    then = jp.io.load_sweep("own-learners").trials
    assert len(then) == 88
    # It ran "process" under each of the 44 solvers that only "linear" was given.
    once = then[(then["learner"] == "linear") | ~then.duplicated(["learner", "excess_risk"])]
    for now in (record["sweep_own_learners"](), jp.io.load_sweep("own-learners")):
        assert now.trials["excess_risk"].tolist() == once["excess_risk"].tolist()
    assert len(list(Path("own-learners/chunks").glob("*.npz"))) == 44


def test_a_sweep_carries_on():
    then = pd.read_csv("sweep/trials.csv")
    run("sweep factor --dim 6 --rank 2 --m 50 --n 10 --noise 0.5,1 --seeds 3 --out sweep")
    pd.testing.assert_frame_equal(pd.read_csv("sweep/trials.csv"), then)
    assert len(list(Path("sweep/chunks").glob("*.npz"))) == 2
