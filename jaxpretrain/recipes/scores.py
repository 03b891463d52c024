"""Scores on the test files: a network's, the teacher's own, and that of chance."""

from collections.abc import Callable, Iterable
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Int

from jaxpretrain.core.data import as_data
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.target import Target
from jaxpretrain.heads.logistic import cross_validated_path
from jaxpretrain.learners.finetuning import EndToEnd
from jaxpretrain.recipes.files import Files
from jaxpretrain.recipes.folders import Folder, Labeled
from jaxpretrain.recipes.settings import VIDEO, Modality, Recipe
from jaxpretrain.recipes.teachers import Network
from jaxpretrain.recipes.trained import predicted_numbers
from jaxpretrain.runtime.kept_programs import bounded_jit
from jaxpretrain.storage.files import write_json
from jaxpretrain.storage.folders import read_versioned

FORMAT_VERSION = 1

Confusion = Int[np.ndarray, "true predicted"]


def confusion(folder: Folder, batches: Iterable[Int[np.ndarray, "batch ..."]]) -> Confusion:
    """Counts of the test labels against the predictions, which come in the files' order."""
    counts, done = np.zeros((len(folder.classes),) * 2, int), 0
    for predicted in batches:
        true, done = folder.test.y[np.arange(len(predicted)) + done], done + len(predicted)
        np.add.at(counts, (true[true >= 0], predicted[true >= 0]), 1)
    return counts


def score(recipe: Recipe, counts: Confusion) -> float:
    """Accuracy; for pixels, |true and predicted| / |true or predicted| averaged over classes."""
    hits = np.diag(counts)
    if not recipe.kind.dense:
        return float(hits.sum() / counts.sum())
    union = counts.sum(axis=0) + counts.sum(axis=1) - hits
    return float(np.mean(hits[union > 0] / union[union > 0]))


def chance(recipe: Recipe, counts: Confusion) -> float:
    """The score of always answering with the commonest class of the test files."""
    true, blind = counts.sum(axis=1), np.zeros_like(counts)
    blind[:, true.argmax()] = true
    return score(recipe, blind)


def teacher_scores(
    recipe: Recipe,
    folder: Folder,
    teacher: Network,
    train_head: Callable[[Target, Labeled], PyTree],
    stored: Path,
    progress: bool,
) -> dict[str, float]:
    """The frozen teacher with a linear head, shown the targets, and their sources if given."""
    kept = read_versioned(stored, FORMAT_VERSION) if stored.exists() else {}
    if kept.get("sources") == folder.sources_fingerprint:
        return kept["scores"]
    views = {
        "teacher on targets": [_as_sources(recipe, part) for part in (folder.train, folder.test)],
        "teacher on sources": list(folder.labeled_sources),
    }
    scores = {}
    for name, (train, test) in (view for view in views.items() if view[1]):
        title = progress and name.capitalize()
        if recipe.kind.dense:
            model, head = (
                teacher.model.replace(dense=True),
                recipe.downstream(len(folder.classes))[1],
            )
            params = train_head(EndToEnd(model, head, teacher.params, frozen=True), train)
            predicted = predicted_numbers(model, head, params, test.x, title)
        else:
            # Embeddings fit in memory, so this head is solved, at a cross-validated penalty.
            data = as_data((teacher.embed(train.x, title), np.asarray(train.y, np.float32)))
            path = jax.device_get(_logistic_path(data, len(folder.classes)))
            best = path.held_out.argmax()
            logits = teacher.embed(test.x, title) @ path.coef[best] + path.intercept[best]
            predicted = iter([logits.argmax(axis=1)])
        scores[name] = score(recipe, confusion(folder, predicted))
    content = {"sources": folder.sources_fingerprint, "scores": scores}
    write_json(stored, {"format_version": FORMAT_VERSION, **content})
    return scores


_logistic_path = bounded_jit(static_argnums=(1,))(cross_validated_path)


def _as_sources(recipe: Recipe, labeled: Labeled) -> Labeled:
    """Targets in the form that the teacher takes: three channels, and one frame of a video."""
    task = recipe.kind

    def read(path: Path, size: int) -> np.ndarray:
        image = np.broadcast_to(task.target.read(path, size), (size, size, 3))
        return image[None] if task.source is VIDEO else image

    modality = Modality(task.target.suffixes, read)
    return labeled._replace(x=Files(labeled.x.paths, modality, recipe.teacher_size or recipe.size))
