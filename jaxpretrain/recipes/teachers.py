"""Step 1: each source's embedding, computed once."""

import os
import zipfile
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxpretrain import encoders
from jaxpretrain.core.struct import PyTree
from jaxpretrain.encoders.image_settings import image_preprocessing
from jaxpretrain.models.embedding import Embedding, InfoNCE
from jaxpretrain.models.views import Crop
from jaxpretrain.recipes.files import Files
from jaxpretrain.recipes.folders import Folder, plain_name, refuse
from jaxpretrain.recipes.settings import VIDEO, Modality, Recipe
from jaxpretrain.recipes.trained import in_batches
from jaxpretrain.runtime.kept_programs import bounded_jit
from jaxpretrain.storage.files import atomic
from jaxpretrain.storage.images import IMAGENET_DEVIATION, IMAGENET_MEAN

_PROJECTED = 128

Embeddings = Float[np.ndarray, "n width"]


class Network(NamedTuple):
    model: Embedding
    params: PyTree

    def embed(self, files: Files, title: str | bool) -> Embeddings:
        params = jax.device_put(self.params)
        return np.concatenate(
            list(in_batches(lambda x: _transform(self.model, params, x), files, title))
        )


def given_teacher(recipe: Recipe) -> dict[str, np.ndarray] | Network | None:
    """Embeddings by name, or a published network, or None for a teacher to be trained."""
    if recipe.teacher == "infonce":
        return None
    if recipe.teacher.lower().endswith(".npz"):
        return _read_embeddings(Path(recipe.teacher))
    if "/" not in recipe.teacher and not Path(recipe.teacher).exists():
        raise ValueError(
            f"The teacher {recipe.teacher!r} is not infonce, a file, or a Hugging Face name such "
            "as timm/resnet18.a1_in1k."
        )
    encoder: PyTree
    encoder, variables = encoders.load_resnet(recipe.teacher)
    # The teacher must see all that the student sees, so it is given the image uncropped.
    wanted = image_preprocessing(recipe.teacher)
    if not np.allclose([wanted.mean, wanted.deviation], [IMAGENET_MEAN, IMAGENET_DEVIATION]):
        raise ValueError(
            f"{recipe.teacher} wants colours less {wanted.mean}, over {wanted.deviation}, and a "
            "teacher gets ImageNet's. Embed the sources with it, and pass an .npz file."
        )
    if recipe.kind.source is VIDEO:
        encoder = encoders.FramePool(encoder)
        variables = {name: {"encoder": collection} for name, collection in variables.items()}
    return Network(Embedding(encoder), {"encoder": variables, "projection": None})


def self_supervised(recipe: Recipe, modality: Modality) -> InfoNCE:
    """The student's network, learning from crops of one modality alone."""
    encoder = encoders.FramePool(recipe.encoder()) if modality is VIDEO else recipe.encoder()
    return InfoNCE(encoder, _PROJECTED, views=Crop(), temperature=recipe.temperature)


def embed_sources(
    teacher: Network | Embeddings, sources: Files, stored: Path, progress: bool
) -> Embeddings:
    """The embeddings about their mean: rectified features all point much the same way."""
    if stored.exists():
        return np.load(stored, allow_pickle=False)
    if isinstance(teacher, Network):
        teacher = teacher.embed(sources, progress and "Embedding sources")
    embeddings = (teacher - teacher.mean(axis=0)).astype(np.float32)
    with atomic(stored) as partial:
        np.save(partial, embeddings)
    return embeddings


_transform = bounded_jit()(Embedding.transform)


def _read_embeddings(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path, allow_pickle=False) as file:
            stored = {plain_name(name): np.ravel(file[name]).astype(float) for name in file}
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} must be an .npz file of numbers, one array a source.") from error
    # A name may come with its file's suffix.
    return {os.path.splitext(name)[0]: row for name, row in stored.items()} | stored  # noqa: PTH122


def in_source_order(stored: dict[str, np.ndarray], folder: Folder, path: str) -> Embeddings:
    remedy = "Name each array as its source is named below pairs/source."
    refuse(f"{path} has no array for", [n for n in folder.names if n not in stored], remedy)
    width = len(stored[folder.names[0]])
    bad = [n for n in folder.names if len(stored[n]) != width or not np.isfinite(stored[n]).all()]
    refuse(f"{path} has faulty arrays for", bad, f"Each must hold {width} finite numbers.")
    return np.stack([stored[name] for name in folder.names])
