"""Step 1: each source's embedding, computed once."""

import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxpretrain import encoders
from jaxpretrain.core.struct import PyTree
from jaxpretrain.models.embedding import Embedding, InfoNCE
from jaxpretrain.models.views import Crop
from jaxpretrain.recipes.folders import Folder, plain_name, refuse
from jaxpretrain.recipes.settings import VIDEO, Recipe
from jaxpretrain.recipes.trained import in_batches
from jaxpretrain.storage.files import atomic

_PROJECTED = 128


def given_teacher(recipe: Recipe) -> Any:
    """Embeddings by name, or a model and its parameters, or None for a teacher to be trained."""
    if recipe.teacher == "infonce":
        return None
    if recipe.teacher.lower().endswith(".npz"):
        return _read_embeddings(Path(recipe.teacher))
    if "/" not in recipe.teacher and not Path(recipe.teacher).exists():
        raise ValueError(
            f"The teacher {recipe.teacher!r} is not infonce, a file, or a Hugging Face name such "
            "as timm/resnet18.a1_in1k."
        )
    encoder: Any
    encoder, variables = encoders.load_resnet(recipe.teacher)
    if recipe.kind.source is VIDEO:
        encoder = encoders.FramePool(encoder)
        variables = {name: {"encoder": collection} for name, collection in variables.items()}
    return Embedding(encoder), {"encoder": variables, "projection": None}


def embed_sources(
    recipe: Recipe,
    folder: Folder,
    teacher: Any,
    train: Callable[..., PyTree],
    out: Path,
    progress: bool,
) -> np.ndarray:
    """(sources, width), about their mean: rectified features all point much the same way."""
    stored = out / "teacher.npy"
    if stored.exists():
        return np.load(stored, allow_pickle=False)
    if teacher is None:
        encoder = recipe.encoder()
        encoder = encoders.FramePool(encoder) if recipe.kind.source is VIDEO else encoder
        model = InfoNCE(encoder, _PROJECTED, views=Crop(), temperature=recipe.temperature)
        teacher = model, train(model, folder.sources)
    if isinstance(teacher, tuple):
        title = progress and "Embedding sources"
        parts = in_batches(lambda x: _transform(*teacher, x), folder.sources, title)
        teacher = np.concatenate(list(parts))
    embeddings = (teacher - teacher.mean(axis=0)).astype(np.float32)
    with atomic(stored) as partial:
        np.save(partial, embeddings)
    return embeddings


_transform = jax.jit(Embedding.transform)


def _read_embeddings(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path, allow_pickle=False) as file:
            stored = {plain_name(name): np.ravel(file[name]).astype(float) for name in file}
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} must be an .npz file of numbers, one array a source.") from error
    # A name may come with its file's suffix.
    return {os.path.splitext(name)[0]: row for name, row in stored.items()} | stored  # noqa: PTH122


def in_source_order(stored: dict[str, np.ndarray], folder: Folder, path: str) -> np.ndarray:
    remedy = "Name each array as its source is named below pairs/source."
    refuse(f"{path} has no array for", [n for n in folder.names if n not in stored], remedy)
    width = len(stored[folder.names[0]])
    bad = [n for n in folder.names if len(stored[n]) != width or not np.isfinite(stored[n]).all()]
    refuse(f"{path} has faulty arrays for", bad, f"Each must hold {width} finite numbers.")
    return np.stack([stored[name] for name in folder.names])
