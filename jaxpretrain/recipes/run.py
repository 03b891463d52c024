"""Teacher, student and head, from files on disk to a score."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.versions import environment
from jaxpretrain.learners.finetuning import Joint
from jaxpretrain.models import Paired, Student
from jaxpretrain.models.views import Crop
from jaxpretrain.recipes.folders import Folder, read_folder
from jaxpretrain.recipes.settings import SOUND, Recipe
from jaxpretrain.recipes.teachers import embed_sources, given_teacher, in_source_order
from jaxpretrain.recipes.trained import Trained
from jaxpretrain.solvers.streams import train_stream
from jaxpretrain.storage.files import PathLike, write_json
from jaxpretrain.storage.folders import claim, digest

FORMAT_VERSION = 1


def run_recipe(
    recipe: Recipe,
    data: PathLike,
    out: PathLike,
    *,
    baseline: bool = True,
    save_seconds: float = 60.0,
    progress: bool = True,
) -> dict[str, Any]:
    """Train on the folder `data`, and write student.safetensors and scores.json in `out`.

    Called again with the same arguments, it carries on from where it stopped.

    Args:
        baseline: whether to train the same network on the labels alone, too.
        save_seconds: how often a checkpoint is written.

    Returns:
        "metric" ("accuracy" or "mean IoU"), and its value on the test files for "distilled" and
        for "from scratch".
    """
    # The teacher comes first: checking the files takes long.
    teacher = given_teacher(recipe)
    out, folder = Path(out), read_folder(Path(data), recipe, progress)
    if isinstance(teacher, dict):
        teacher = in_source_order(teacher, folder, recipe.teacher)
    settings = dataclasses.asdict(recipe) | {
        "the data's digest": folder.fingerprint,
        "the teacher's digest": digest(teacher),
    }
    claim(out / "run.json", FORMAT_VERSION, settings)
    teacher_key, student_key, head_key = jax.random.split(jax.random.key(recipe.seed), 3)

    def train(name: str, key: Any, target: Any, rows: Any, phase: str = "pretraining") -> PyTree:
        solution = train_stream(
            key,
            target,
            rows,
            recipe.solver(len(jax.tree.leaves(rows)[0]), phase),
            checkpoint=out / "checkpoints" / name.replace(" ", "-"),
            save_seconds=save_seconds,
            progress=progress and name.capitalize(),
        )
        if not solution.converged:
            raise ValueError(f"Training ({name}) met NaN. Lower its rate, in another folder.")
        return solution.params

    embeddings = embed_sources(
        recipe, folder, teacher, functools.partial(train, "teacher", teacher_key), out, progress
    )
    student = Student(
        recipe.encoder(),
        projected=embeddings.shape[1],
        objective=recipe.loss,
        # Moving a spectrogram changes the pitch, which may be what names the sound.
        views=None if recipe.kind.target is SOUND else Crop(),
        temperature=recipe.temperature,
    )
    pairs = Paired(folder.targets, embeddings[folder.group], folder.group)
    learned = {**train("student", student_key, student, pairs), "projection": None}

    model, head = recipe.downstream(len(folder.classes))
    targets = {"distilled": Joint(model, head, learned, recipe.frozen)}
    if baseline:
        targets["from scratch"] = Joint(model, head)
    scores: dict[str, Any] = {"metric": "mean IoU" if recipe.kind.dense else "accuracy"}
    for name, target in targets.items():
        phase = "scratch" if target.pretrained is None else "fine-tuning"
        params = train(f"head {name}", head_key, target, tuple(folder.train), phase)
        trained = Trained(recipe, folder.classes, params)
        if name == "distilled":
            trained.save(out / "student.safetensors")
        scores[name] = _score(trained, folder, progress)
    report = {"format_version": FORMAT_VERSION, **scores, "environment": environment()}
    write_json(out / "scores.json", report)
    return scores


def mean_iou(confusion: np.ndarray) -> float:
    """The mean of |true and predicted| / |true or predicted|, over the classes that occur."""
    hits = np.diag(confusion)
    union = confusion.sum(axis=0) + confusion.sum(axis=1) - hits
    return float(np.mean(hits[union > 0] / union[union > 0]))


def _score(trained: Trained, folder: Folder, progress: bool) -> float:
    confusion, done = np.zeros((len(folder.classes),) * 2, int), 0
    for predicted in trained.numbers(folder.test.x, progress and "Testing"):
        true, done = folder.test.y[np.arange(len(predicted)) + done], done + len(predicted)
        np.add.at(confusion, (true[true >= 0], predicted[true >= 0]), 1)
    if trained.recipe.kind.dense:
        return mean_iou(confusion)
    return float(np.trace(confusion) / confusion.sum())
