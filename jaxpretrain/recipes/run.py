"""Teacher, student and head, from files on disk to a score beside the baselines."""

import dataclasses
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.target import Target
from jaxpretrain.core.types import Key
from jaxpretrain.encoders.images import ImageEncoder
from jaxpretrain.learners.finetuning import EndToEnd
from jaxpretrain.models import Paired, Student
from jaxpretrain.models.views import Crop
from jaxpretrain.recipes import teachers, work
from jaxpretrain.recipes.folders import Labeled, read_folder
from jaxpretrain.recipes.scores import chance, confusion, score, teacher_scores
from jaxpretrain.recipes.settings import SOUND, Recipe
from jaxpretrain.recipes.trained import Trained
from jaxpretrain.runtime.versions import environment
from jaxpretrain.solvers.stream_training import train_stream
from jaxpretrain.storage.files import PathLike, write_json
from jaxpretrain.storage.folders import digest
from jaxpretrain.storage.images import Preprocessing

FORMAT_VERSION = 1


def run_recipe(
    recipe: Recipe,
    data: PathLike,
    out: PathLike,
    *,
    baseline: bool = True,
    save_seconds: float = 60.0,
    progress: bool = True,
    reuse: PathLike | Iterable[PathLike] = (),
) -> dict[str, Any]:
    """Train on the folder `data`, and write student.safetensors and scores.json in `out`.

    Called again with the same arguments, or with more epochs, it carries on from where it stopped.

    Args:
        baseline: whether to score the teacher too, and to train the same network on the labels
            alone, and after InfoNCE on the targets alone.
        save_seconds: how often a checkpoint is written.
        reuse: the folders of other runs. A step that would come out the same is copied from them.

    Returns:
        "metric" ("accuracy" or "mean IoU"), and its value on the test files for "distilled" and
        "chance". The baselines add "from scratch" and "self-supervised". A teacher that is a
        network adds "teacher on targets", and "teacher on sources" if `data` has sources/.

    >>> jp.recipes.write_scenes("sketch", "data", pairs=6, labels=1, tests=1, progress=False)
    >>> np.savez("teacher.npz", **{f"scene{row:05}": np.eye(6)[row] for row in range(6)})
    >>> recipe = jp.recipes.Recipe("sketch", "teacher.npz", network="conv", size=8, epochs=1)
    >>> jp.recipes.run_recipe(recipe, "data", "run", baseline=False, progress=False)["chance"]
    0.16666666666666666
    """
    out = Path(out)
    # The teacher comes first: checking the files takes long.
    as_published = work.follows_publisher(out)
    teacher: PyTree = teachers.given_teacher(recipe, as_published)
    folder = read_folder(Path(data), recipe, progress)
    if isinstance(teacher, dict):
        teacher = teachers.in_source_order(teacher, folder, recipe.teacher)
    published = isinstance(teacher, ImageEncoder)
    settings = dataclasses.asdict(recipe) | {
        "the data's digest": folder.fingerprint,
        "the teacher's digest": digest(teacher.variables if published else teacher),
    }
    if published and as_published:
        settings[work.PREPROCESSING] = json.loads(json.dumps(teacher.preprocessing._asdict()))
    others = [reuse] if isinstance(reuse, str) or not isinstance(reuse, Iterable) else reuse
    work.prepare(out, settings, map(Path, others))
    teacher_key, student_key, head_key = jax.random.split(jax.random.key(recipe.seed), 3)
    trainer = _Trainer(recipe, out, save_seconds, progress)

    if teacher is None:
        model = teachers.self_supervised(recipe, recipe.kind.source)
        params = trainer.fit("teacher", teacher_key, model, folder.sources)
        preprocessing = Preprocessing(recipe.teacher_size or recipe.size)
        teacher = ImageEncoder(model.encoder, params["encoder"], preprocessing)
    embeddings = teachers.embed_sources(teacher, folder.sources, out / work.EMBEDDINGS, progress)
    student = Student(
        recipe.encoder(),
        projected=embeddings.shape[1],
        objective=recipe.loss,
        # Moving a spectrogram changes the pitch, which may be what names the sound.
        views=None if recipe.kind.target is SOUND else Crop(),
        temperature=recipe.temperature,
    )
    pairs = Paired(folder.targets, embeddings[folder.group], folder.group)  # type: ignore[arg-type]

    def with_head(name: str, pretrained: PyTree) -> Trained:
        start = pretrained and {**pretrained, "projection": None}
        frozen = recipe.frozen and start is not None
        joint = EndToEnd(*recipe.downstream(len(folder.classes)), start, frozen)
        phase = "scratch" if start is None else "fine-tuning"
        params = trainer.fit(name, head_key, joint, tuple(folder.train), phase)
        return Trained(recipe, folder.classes, params)

    def tested(trained: Trained) -> np.ndarray:
        return confusion(folder, trained.numbers(folder.test.x, progress and "Testing"))

    def teachers_head(joint: Target, rows: Labeled) -> PyTree:
        solver = recipe.solver(len(rows.x), "scratch")
        title = progress and "The teacher's head"
        return train_stream(head_key, joint, tuple(rows), solver, progress=title).params

    # Before the student trains: the teacher's crop may refuse a file that the check accepted.
    of_teacher = {}
    if baseline and isinstance(teacher, ImageEncoder):
        stored = out / work.TEACHER_SCORES
        of_teacher = teacher_scores(recipe, folder, teacher, teachers_head, stored, progress)
    distilled = with_head("distilled", trainer.fit("student", student_key, student, pairs))
    distilled.save(out / "student.safetensors")
    counts = tested(distilled)
    scores: dict[str, Any] = {"metric": "mean IoU" if recipe.kind.dense else "accuracy"}
    scores["distilled"] = score(recipe, counts)
    if baseline:
        alone = teachers.self_supervised(recipe, recipe.kind.target)
        learned = trainer.fit("self-supervised", student_key, alone, folder.targets)
        for name, start in (("from scratch", None), ("self-supervised", learned)):
            scores[name] = score(recipe, tested(with_head(name, start)))
    scores |= of_teacher | {"chance": chance(recipe, counts)}
    report = {**scores, "loss by epoch": trainer.losses, "environment": environment()}
    write_json(out / "scores.json", {"format_version": FORMAT_VERSION, **report})
    return scores


@dataclasses.dataclass
class _Trainer:
    """Runs each step with its checkpoint, and keeps its mean loss in each epoch."""

    recipe: Recipe
    out: Path
    save_seconds: float
    progress: bool
    losses: dict[str, dict[str, list[float]]] = dataclasses.field(default_factory=dict)

    def fit(
        self, name: str, key: Key, target: Target, rows: PyTree, phase: str = "pretraining"
    ) -> PyTree:
        count, first = len(jax.tree.leaves(rows)[0]), phase == "pretraining"
        step, solver = name if first else f"head {name}", self.recipe.solver(count, phase)
        solution = train_stream(
            key,
            target,
            rows,
            solver,
            checkpoint=self.out / work.checkpoint(step),
            save_seconds=self.save_seconds,
            progress=self.progress and step.capitalize(),
        )
        if not solution.converged:
            raise ValueError(f"Training ({step}) diverged. Lower its rate, in another folder.")
        sizes = np.diff([*range(0, count, solver.batch_size), count])
        by_epoch = np.reshape(np.asarray(solution.history), (-1, len(sizes))) @ sizes / count
        curves = self.losses.setdefault("without labels" if first else "on the labels", {})
        curves[name] = by_epoch.tolist()
        return solution.params
