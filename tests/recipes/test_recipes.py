import json
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest
from sklearn.metrics import jaccard_score

from jaxpretrain import recipes
from jaxpretrain.cli import app
from jaxpretrain.recipes import media
from jaxpretrain.storage.checkpoints import Checkpoints

SMALL = {"network": "conv", "size": 8, "epochs": 2}


def scenes(task, folder):
    recipes.write_scenes(task, folder, pairs=8, labels=1, tests=2, progress=False)
    return folder


def embeddings(path):
    np.savez(path, **{f"scene{number:05}": np.eye(6)[number % 6] for number in range(8)})
    return path


@pytest.mark.slow
def test_a_killed_run_carries_on_to_the_same_student(tmp_path):
    data, teacher = scenes("sketch", tmp_path / "data"), embeddings(tmp_path / "teacher.npz")
    recipe = recipes.Recipe("sketch", teacher, "cmc", **SMALL | {"epochs": 8})
    flags = "--loss cmc --network conv --size 8 --epochs 8 --no-baseline --save-seconds 0"
    out = tmp_path / "killed"
    command = ["distill", "sketch", data, "--teacher", teacher, "--out", out, *flags.split()]
    process = subprocess.Popen([sys.executable, "-m", "jaxpretrain", *command])
    try:
        while not (out / "checkpoints/student/checkpoint.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.01)
    finally:
        process.kill()
        process.wait()
    assert not (out / "scores.json").exists()

    whole = recipes.run_recipe(recipe, data, tmp_path / "whole", baseline=False, progress=False)
    assert recipes.run_recipe(recipe, data, out, baseline=False, progress=False) == whole
    first, second = (tmp_path / run / "student.safetensors" for run in ("whole", "killed"))
    for one, other in zip(*map(leaves, (first, second)), strict=True):
        np.testing.assert_array_equal(one, other)
    tests = sorted(data.glob("test/*/*"))
    right = recipes.load_trained(second).predict(tests) == [path.parent.name for path in tests]
    assert whole["distilled"] == right.mean()

    assert losses(out) == losses(tmp_path / "whole")

    with pytest.raises(ValueError, match=r"loss was \"cmc\" and is now \"cmd\""):
        recipes.run_recipe(recipes.Recipe("sketch", teacher, **SMALL), data, out, progress=False)
    tests[0].unlink()
    with pytest.raises(ValueError, match="the data's digest was"):
        recipes.run_recipe(recipe, data, out, progress=False)


def losses(folder):
    return json.loads((folder / "scores.json").read_text())["loss by epoch"]


def leaves(path):
    return jax.tree.leaves(recipes.load_trained(path).params)


@pytest.mark.slow
def test_a_finished_run_given_more_epochs_ends_as_a_fresh_one(tmp_path, monkeypatch, capsys):
    data, teacher = scenes("sketch", tmp_path / "data"), embeddings(tmp_path / "teacher.npz")
    options, steps = {"baseline": False, "progress": False}, []
    short, long = (recipes.Recipe("sketch", teacher, "cmc", "conv", 1, 8, n) for n in (7, 8))
    recipes.run_recipe(long, data, tmp_path / "fresh", **options)
    recipes.run_recipe(short, data, out := tmp_path / "longer", **options)

    save = Checkpoints.save

    def note_the_step(checkpoints, state, notes, run):
        steps.append(int(state.step))
        save(checkpoints, state, notes, run)

    monkeypatch.setattr(Checkpoints, "save", note_the_step)
    monkeypatch.setattr("jaxpretrain.cli.distill.start_jax", lambda: None)
    flags = "--loss cmc --network conv --size 8 --epochs 8 --no-baseline --save-seconds 0"
    command = ["distill", "sketch", data, "--teacher", teacher, "--out", out, *flags.split()]
    app(list(map(str, command)), standalone_mode=False)
    assert steps == [8, *range(1, 9)]  # one for the student, and the head afresh
    np.testing.assert_equal(leaves(out), leaves(tmp_path / "fresh"))
    assert losses(out) == losses(tmp_path / "fresh")
    printed = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["8", f"{losses(out)['without labels']['student'][7]:.4f}"] in printed
    assert ["chance", "16.7%"] in printed
    assert (out / "training.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="epochs was 8 and is now 7"):
        recipes.run_recipe(short, data, out, **options)


@pytest.mark.slow
def test_the_depth_recipe_reports_scikit_learns_mean_iou(tmp_path):
    data, teacher = scenes("depth", tmp_path / "data"), embeddings(tmp_path / "teacher.npz")
    recipe = recipes.Recipe("depth", teacher, frozen=True, **SMALL)
    scores = recipes.run_recipe(recipe, data, tmp_path, baseline=False, progress=False)
    trained = recipes.load_trained(tmp_path)
    predicted = trained.predict(sorted(data.glob("test/target/*")))
    true = [media.read_mask(path, 8) for path in sorted(data.glob("test/labels/*"))]
    expected = jaccard_score(np.ravel(true), predicted.ravel(), average="macro")
    blind = jaccard_score(np.ravel(true), 0 * predicted.ravel(), average="macro")
    assert scores == pytest.approx({"metric": "mean IoU", "distilled": expected, "chance": blind})
    assert json.loads((tmp_path / "scores.json").read_text())["distilled"] == scores["distilled"]


@pytest.mark.slow
def test_the_audio_recipe_trains_its_own_teacher_on_videos(tmp_path):
    data = scenes("audio", tmp_path / "data")
    scores = recipes.run_recipe(recipes.Recipe("audio", **SMALL), data, tmp_path, progress=False)
    networks = {"distilled", "from scratch", "self-supervised"}
    assert set(scores) == {
        "metric",
        "chance",
        "teacher on targets",
        "teacher on sources",
        *networks,
    }
    assert [set(curves) for curves in losses(tmp_path).values()] == [
        {"teacher", "student", "self-supervised"},
        networks,
    ]
    taught = np.load(tmp_path / "teacher.npy")
    assert np.linalg.matrix_rank(taught, tol=1e-4 * np.abs(taught).max()) == 7


def test_the_defaults_are_those_of_tables_4_to_6():
    settings = [
        (solver.steps, solver.batch_size, solver.learning_rate, solver.schedule.at)
        for task in ("sketch", "depth", "audio")
        for solver in (recipes.Recipe(task).solver(64, p) for p in ("pretraining", "scratch"))
    ]
    drops = (0.6, 0.7, 0.8)
    assert settings == [(100, 64, 1e-3, ()), (100, 64, 1e-3, drops)] + 2 * [
        (400, 16, 1e-3, ()),
        (400, 16, 1e-2, drops),
    ]


def test_a_student_stored_in_format_1_opens_whole(tmp_path):
    stored = Path(__file__).parents[1] / "released/ae31a8a"
    trained = recipes.load_trained(stored / "version-1.student")
    tests = sorted(scenes("depth", tmp_path).glob("test/target/*"))
    assert np.mean(trained.predict(tests) == np.load(stored / "version-1.student.npy")) > 0.99
    (tmp_path / "cut").write_bytes((stored / "version-1.student").read_bytes()[:-9])
    with pytest.raises(ValueError, match="damaged"):
        recipes.load_trained(tmp_path / "cut")
