"""Step 1: each source's embedding, computed once."""

import os
import zipfile
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxpretrain import encoders
from jaxpretrain.encoders.image_settings import image_preprocessing
from jaxpretrain.encoders.images import ImageEncoder
from jaxpretrain.models.embedding import InfoNCE
from jaxpretrain.models.views import Crop
from jaxpretrain.recipes.files import Files
from jaxpretrain.recipes.folders import Folder, plain_name, refuse
from jaxpretrain.recipes.settings import VIDEO, Modality, Recipe
from jaxpretrain.runtime.progress import progress_bar
from jaxpretrain.storage.files import atomic
from jaxpretrain.storage.images import Preprocessing

_PROJECTED = 128

Embeddings = Float[np.ndarray, "n width"]


def given_teacher(
    recipe: Recipe, as_published: bool = True
) -> dict[str, np.ndarray] | ImageEncoder | None:
    """Embeddings by name, or a published network, or None for a teacher to be trained.

    Args:
        as_published: whether a network gets its publisher's preprocessing, or the student's.
    """
    if recipe.teacher == "infonce":
        return None
    if recipe.teacher.lower().endswith(".npz"):
        return _read_embeddings(Path(recipe.teacher))
    if "/" not in recipe.teacher and not Path(recipe.teacher).exists():
        raise ValueError(
            f"The teacher {recipe.teacher!r} is not infonce, a file, or a Hugging Face name such "
            "as timm/resnet18.a1_in1k."
        )
    resnet, variables = encoders.load_resnet(recipe.teacher)
    size = recipe.teacher_size or recipe.size
    preprocessing = (
        image_preprocessing(recipe.teacher, size) if as_published else Preprocessing(size)
    )
    if recipe.kind.dense:
        # A crop would shift the teacher's feature maps against the labels, which cover the image.
        preprocessing = preprocessing._replace(resized=None, keeps_shape=False)
    if recipe.kind.source is VIDEO:
        variables = {name: {"encoder": collection} for name, collection in variables.items()}
        return ImageEncoder(encoders.FramePool(resnet), variables, preprocessing)
    return ImageEncoder(resnet, variables, preprocessing)


def self_supervised(recipe: Recipe, modality: Modality) -> InfoNCE:
    """The student's network, learning from crops of one modality alone."""
    encoder = encoders.FramePool(recipe.encoder()) if modality is VIDEO else recipe.encoder()
    return InfoNCE(encoder, _PROJECTED, views=Crop(), temperature=recipe.temperature)


def embed(teacher: ImageEncoder, files: Files, title: str | bool) -> Embeddings:
    """The files' vectors. A false `title` hides the progress."""
    batches = []
    with progress_bar(str(title), len(files), bool(title)) as advance:
        for places, vectors in teacher.embed(files.paths, files.modality.read):
            batches.append(vectors)
            advance(len(places))
    return np.concatenate(batches)


def embed_sources(
    teacher: ImageEncoder | Embeddings, sources: Files, stored: Path, progress: bool
) -> Embeddings:
    """The embeddings, centred: ReLU features are nonnegative, so all their cosines are high."""
    if stored.exists():
        return np.load(stored, allow_pickle=False)
    if isinstance(teacher, ImageEncoder):
        teacher = embed(teacher, sources, progress and "Embedding sources")
    embeddings = (teacher - teacher.mean(axis=0)).astype(np.float32)
    with atomic(stored) as partial:
        np.save(partial, embeddings)
    return embeddings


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
