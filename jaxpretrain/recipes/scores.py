"""Scores on the test files: a network's, the teacher's own, and that of chance."""

from collections.abc import Callable, Iterable
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Int

from jaxpretrain.core.data import as_data
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.target import Target
from jaxpretrain.encoders.images import ImageEncoder
from jaxpretrain.heads.logistic import cross_validated_path
from jaxpretrain.learners.finetuning import EndToEnd
from jaxpretrain.models.embedding import Embedding
from jaxpretrain.recipes.files import Files
from jaxpretrain.recipes.folders import Folder, Labeled
from jaxpretrain.recipes.settings import IMAGE, VIDEO, Modality, Recipe
from jaxpretrain.recipes.teachers import embed
from jaxpretrain.recipes.trained import predicted_numbers
from jaxpretrain.runtime.kept_programs import bounded_jit
from jaxpretrain.storage.files import write_json
from jaxpretrain.storage.folders import read_versioned
from jaxpretrain.storage.images import Preprocessing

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
    teacher: ImageEncoder,
    train_head: Callable[[Target, Labeled], PyTree],
    stored: Path,
    progress: bool,
) -> dict[str, float]:
    """The frozen teacher with a linear head, shown the targets, and their sources if given."""
    kept = read_versioned(stored, FORMAT_VERSION) if stored.exists() else {}
    if kept.get("sources") == folder.sources_fingerprint:
        return kept["scores"]
    views = {
        "teacher on targets": (_as_sources(recipe), (folder.train, folder.test)),
        "teacher on sources": (recipe.kind.source, folder.labeled_sources),
    }
    scores = {}
    for name, (modality, splits) in views.items():
        if not splits:
            continue
        train, test = (
            Labeled(Files(x.paths, modality, teacher.preprocessing), y) for x, y in splits
        )
        title = progress and name.capitalize()
        if recipe.kind.dense:
            model = Embedding(teacher.network, dense=True)
            _, head = recipe.downstream(len(folder.classes))
            start = {"encoder": teacher.variables, "projection": None}
            params = train_head(EndToEnd(model, head, start, frozen=True), train)
            predicted = predicted_numbers(model, head, params, test.x, title)
        else:
            # Embeddings fit in memory, so this head is solved, at a cross-validated penalty.
            data = as_data((embed(teacher, train.x, title), np.asarray(train.y, np.float32)))
            path = jax.device_get(_logistic_path(data, len(folder.classes)))
            best = path.held_out.argmax()
            logits = embed(teacher, test.x, title) @ path.coef[best] + path.intercept[best]
            predicted = iter([logits.argmax(axis=1)])
        scores[name] = score(recipe, confusion(folder, predicted))
    content = {"sources": folder.sources_fingerprint, "scores": scores}
    write_json(stored, {"format_version": FORMAT_VERSION, **content})
    return scores


_logistic_path = bounded_jit(static_argnums=(1,))(cross_validated_path)


def _as_sources(recipe: Recipe) -> Modality:
    """Targets in the form that the teacher takes: three channels, and one frame of a video."""
    task = recipe.kind

    def read(path: Path, preprocessing: Preprocessing) -> np.ndarray:
        size = preprocessing.size
        image = np.broadcast_to(task.target.read(path, size), (size, size, 3))
        return image[None] if task.source is VIDEO else image

    return IMAGE if task.target is IMAGE else Modality(task.target.suffixes, read)
