"""The teacher's own score, the losses by epoch, and the work that a run may keep."""

import dataclasses
import json
import re

import flax.linen as nn
import jax
import numpy as np
import pytest

import jaxpretrain as jp
from jaxpretrain import recipes
from jaxpretrain.core.target import Target
from jaxpretrain.encoders.images import ImageEncoder
from jaxpretrain.recipes import run, work
from jaxpretrain.recipes.folders import read_folder
from jaxpretrain.recipes.scores import teacher_scores
from jaxpretrain.storage.images import Preprocessing


class Colour(nn.Module):
    """It sees nothing but hue, which names the class in a source and is absent from a target."""

    def maps(self, x):
        x = x * np.array([0.229, 0.224, 0.225]) + np.array([0.485, 0.456, 0.406])
        return (20 * (x - x.mean(axis=-1, keepdims=True)),)

    def __call__(self, x):
        return self.maps(x)[0].mean(axis=(1, 2))


@pytest.mark.slow
@pytest.mark.parametrize(("task", "least"), [("sketch", 0.9), ("depth", 0.55)])
def test_the_teacher_is_scored_on_each_modality(tmp_path, key, task, least):
    recipes.write_scenes(task, tmp_path, pairs=2, labels=2, tests=2, progress=False)
    recipe = recipes.Recipe(task, size=32, teacher_size=24)
    folder = read_folder(tmp_path, recipe, False)
    assert folder.sources[[0]].shape == (1, 24, 24, 3)

    def train(joint, rows):
        solver = jp.Training(200, 12, 0.3)
        return jp.train_stream(key, joint, tuple(rows), solver, progress=False).params

    teacher = ImageEncoder(Colour(), {}, Preprocessing(24))
    scores = teacher_scores(recipe, folder, teacher, train, tmp_path / "kept.json", False)
    assert scores["teacher on sources"] > least
    assert scores["teacher on targets"] < 0.35
    assert teacher_scores(recipe, folder, None, None, tmp_path / "kept.json", False) == scores

    next(tmp_path.glob("sources/test/**/scene00003.jpg")).unlink()
    with pytest.raises(ValueError, match=r"no source: .*scene00003\.png"):
        read_folder(tmp_path, recipe, False)


@pytest.fixture
def teacher_of_run(tmp_path, monkeypatch):
    """Starts a run with a published teacher, and returns its preprocessing and embeddings."""
    settings = {"input_size": [3, 224, 224], "crop_pct": 0.5, "mean": [0.5] * 3}
    config = {"architecture": "resnet18", "pretrained_cfg": settings}
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr("jaxpretrain.encoders.load_resnet", lambda _: (Colour(), {}))
    embed = run.teachers.embed_sources

    def stop(teacher, *others):
        raise StopIteration((teacher.preprocessing, embed(teacher, *others)))

    monkeypatch.setattr(run.teachers, "embed_sources", stop)

    def start(task, out, **options):
        if not (data := tmp_path / task).exists():
            recipes.write_scenes(task, data, pairs=2, labels=1, tests=1, progress=False)
        recipe = recipes.Recipe(task, tmp_path, size=8)
        with pytest.raises(StopIteration) as stopped:
            recipes.run_recipe(recipe, data, tmp_path / out, progress=False, **options)
        return stopped.value.value

    return start


def test_a_published_teacher_gets_its_own_crop_unless_the_labels_are_pixels(teacher_of_run):
    cropped = Preprocessing(8, 16, True, "bicubic", (0.5,) * 3)
    for task in ("sketch", "audio"):
        preprocessing, embeddings = teacher_of_run(task, f"{task}-run")
        assert (preprocessing, embeddings.shape) == (cropped, (2, 3))
    assert teacher_of_run("depth", "run")[0] == cropped._replace(resized=None, keeps_shape=False)


def test_a_run_that_recorded_no_preprocessing_keeps_its_own_and_lends_none(
    teacher_of_run, tmp_path
):
    published, cropped = teacher_of_run("sketch", "old")
    stored = json.loads((tmp_path / "old/run.json").read_text())
    del stored["settings"][work.PREPROCESSING]
    (tmp_path / "old/run.json").write_text(json.dumps(stored))
    (tmp_path / "old/teacher.npy").unlink()
    for _ in range(2):
        preprocessing, whole = teacher_of_run("sketch", "old")
        assert preprocessing == Preprocessing(8)
        assert not np.allclose(whole, cropped)
    for _ in range(2):
        found = teacher_of_run("sketch", "new", reuse=tmp_path / "old")
        np.testing.assert_equal(found, (published, cropped))


class RowMean(Target):
    def init(self, key, data):
        return np.zeros(1, "f4")

    def loss(self, params, data):
        return data.average(data.rows[:, 0]) + 0 * params[0]


def test_an_epochs_loss_is_the_mean_over_its_rows(tmp_path, key):
    trainer = run._Trainer(recipes.Recipe("sketch", epochs=2, batch_size=4), tmp_path, 60, False)
    trainer.fit("student", key, RowMean(), np.float32([[1], [2], [3], [4], [90]]))
    assert trainer.losses == {"without labels": {"student": pytest.approx([20, 20])}}


PIECES = {
    "teacher": "checkpoints/teacher",
    "embeddings": "teacher.npy",
    "scores": "teacher.json",
    "student": "checkpoints/student",
    "alone": "checkpoints/self-supervised",
    "student+head": "checkpoints/head-distilled",
    "alone+head": "checkpoints/head-self-supervised",
    "scratch": "checkpoints/head-from-scratch",
}


def settings(**changes):
    return dataclasses.asdict(recipes.Recipe("sketch")) | {"the data's digest": "a"} | changes


def finished(folder, stored):
    (folder / "checkpoints").mkdir(parents=True)
    (folder / "run.json").write_text(json.dumps({"format_version": 1, "settings": stored}))
    for piece in PIECES.values():
        (folder / piece).touch() if "." in piece else (folder / piece).mkdir()
    return folder


def kept(folder):
    return " ".join(name for name, piece in PIECES.items() if (folder / piece).exists())


@pytest.mark.parametrize(
    ("teacher", "change", "expected"),
    [
        ("a/b", {"epochs": 101}, "teacher embeddings scores student alone"),
        ("infonce", {"epochs": 101}, "teacher alone"),
        ("infonce", {"downstream_epochs": 101}, "teacher embeddings scores student alone"),
        ("infonce", {"teacher_size": 224, "downstream_epochs": 100}, " ".join(PIECES)),
    ],
)
def test_more_epochs_drop_the_work_that_they_outdate(tmp_path, teacher, change, expected):
    released = settings(teacher=teacher)
    del released["teacher_size"], released["downstream_epochs"]
    work.prepare(finished(tmp_path, released), settings(teacher=teacher, **change), [])
    assert kept(tmp_path) == expected


@pytest.mark.parametrize(
    ("teacher", "change", "expected"),
    [
        ("infonce", {"loss": "cmc"}, "teacher embeddings scores alone alone+head scratch"),
        ("infonce", {"frozen": True}, "teacher embeddings scores student alone scratch"),
        ("infonce", {"temperature": 1}, "scratch"),
        ("infonce", {"seed": 1}, ""),
        ("a/b", {"seed": 1}, "embeddings scores"),
        ("a/b", {"epochs": 99}, "embeddings scores"),
        ("a/b", {"the teacher's digest": "b"}, "alone alone+head scratch"),
        ("a/b", {work.PREPROCESSING: {"size": 224}}, "alone alone+head scratch"),
        ("a/b", {"the data's digest": "b"}, ""),
    ],
)
def test_another_run_lends_only_what_would_come_out_the_same(tmp_path, teacher, change, expected):
    other = finished(tmp_path / "other", settings(teacher=teacher))
    work.prepare(tmp_path / "out", settings(teacher=teacher, **change), [other])
    assert (kept(tmp_path / "out"), kept(other)) == (expected, " ".join(PIECES))
    with pytest.raises(ValueError, match="other settings"):
        work.prepare(other, settings(teacher=teacher, **change), [])
    assert kept(other) == " ".join(PIECES)


def test_a_folder_with_no_run_cannot_be_reused(tmp_path):
    with pytest.raises(ValueError, match="absent holds no run"):
        work.prepare(tmp_path / "out", settings(), [tmp_path / "absent"])
    assert not (tmp_path / "out").exists()


def test_a_streamed_step_and_an_embedding_follow_the_users_precision(key):
    from jaxpretrain.solvers import minibatches

    model, solver, x = jp.InfoNCE(jp.encoders.Linear(2)), jp.Training(), np.ones((4, 3), "f4")
    batch = jp.Batch(x, np.ones(4, "f4"))
    state = jax.eval_shape(solver.begin, model, batch, key, None)
    for precision in ("default", "highest"):
        with jax.default_matmul_precision(precision):
            step = jax.jit(minibatches._compiled, static_argnums=0).lower(
                jp.Training.update, solver, model, state, batch, key
            )
            texts = step.as_text(), jax.jit(model.transform).lower(state.params, x).as_text()
        for text in texts:
            products = re.findall(r"stablehlo\.dot_general.*", text)
            assert products
            assert (precision == "highest") == all(
                "[HIGHEST, HIGHEST]" in line for line in products
            )
