"""The trained network of a run, on disk and at work."""

import dataclasses
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import jax
import numpy as np
import safetensors
import safetensors.numpy
from jaxtyping import Int, Shaped

from jaxpretrain.core.data import as_data
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.types import Predictions, Rows
from jaxpretrain.encoders.batches import batched
from jaxpretrain.heads import Head
from jaxpretrain.learners.finetuning import EndToEnd
from jaxpretrain.models import Model
from jaxpretrain.recipes.files import Files
from jaxpretrain.recipes.folders import refuse
from jaxpretrain.recipes.settings import IMAGE, Recipe
from jaxpretrain.runtime.kept_programs import bounded_jit
from jaxpretrain.runtime.progress import progress_bar
from jaxpretrain.runtime.threads import in_threads
from jaxpretrain.storage.checkpoints import named_arrays
from jaxpretrain.storage.files import PathLike, atomic

FORMAT_VERSION = 1
_BATCH = 16


def predicted_numbers(
    model: Model, head: Head, params: PyTree, files: Files, title: str | bool
) -> Iterator[Int[np.ndarray, "batch ..."]]:
    """The files' class numbers, a batch at a time. A false `title` hides the progress."""
    params = jax.device_put(params)
    with progress_bar(str(title), len(files), bool(title)) as advance:
        for rows in in_threads(files.__getitem__, batched(range(len(files)), _BATCH)):
            # The last batch is filled up, so that it needs no compilation of its own.
            filled = np.resize(rows, (_BATCH, *rows.shape[1:]))
            yield np.asarray(_predict(model, head, params, filled))[: len(rows)]
            advance(len(rows))


@dataclasses.dataclass(frozen=True)
class Trained:
    """A student with its head.

    Attributes:
        classes: their names, in the order of their numbers.
        params: the model's parameters and the head's.

    >>> jp.recipes.load_trained("run").classes[:2]  # doctest: +SKIP
    ['cross', 'disc']
    """

    recipe: Recipe
    classes: list[str]
    params: PyTree

    def numbers(
        self, files: Files, title: str | bool = False
    ) -> Iterator[Int[np.ndarray, "batch ..."]]:
        """Yield the predicted class numbers, a batch at a time."""
        model, head = self.recipe.downstream(len(self.classes))
        return predicted_numbers(model, head, self.params, files, title)

    def predict(self, paths: Iterable[PathLike]) -> Shaped[np.ndarray, "n ..."]:
        """Return the files' class names (n,); for depth maps, class numbers (n, size, size)."""
        listed = [] if isinstance(paths, str | Path) else list(map(Path, paths))
        if not listed:
            raise ValueError("paths must be a list of one or more files.")
        refuse("These are not files", [p for p in listed if not p.is_file()], "Check the paths.")
        files = Files(listed, self.recipe.kind.target, self.recipe.size)
        numbers = np.concatenate(list(self.numbers(files)))
        return numbers if self.recipe.kind.dense else np.array(self.classes)[numbers]

    def save(self, path: PathLike) -> None:
        """Write the file that `load_trained` opens."""
        settings = dataclasses.asdict(self.recipe).items()
        content = {"recipe": {k: v for k, v in settings if v is not None}, "classes": self.classes}
        metadata = {"format_version": str(FORMAT_VERSION), "distilled": json.dumps(content)}
        with atomic(path) as partial:
            partial.write_bytes(safetensors.numpy.save(named_arrays(self.params), metadata))


def load_trained(path: PathLike) -> Trained:
    """Return the network in the student.safetensors of a run, or in its folder. It runs no code.

    >>> jp.recipes.load_trained("run").predict(["sketch.png"])  # doctest: +SKIP
    array(['star'], dtype='<U8')
    """
    path = Path(path, "student.safetensors") if Path(path).is_dir() else path
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if int(metadata["format_version"]) > FORMAT_VERSION:
                raise NotImplementedError
            content = json.loads(metadata["distilled"])
            recipe, classes = Recipe(**content["recipe"]), content["classes"]
            x = np.zeros((1, recipe.size, recipe.size, 3 if recipe.kind.target is IMAGE else 1))
            y = np.zeros(x.shape[:3] if recipe.kind.dense else 1)
            joint = EndToEnd(*recipe.downstream(len(classes)))
            like = jax.eval_shape(joint.init, jax.random.key(0), as_data((x, y)))
            leaves = [file.get_tensor(name) for name in named_arrays(like, np.shape)]
    except NotImplementedError:
        raise ValueError(f"{path} has a newer format. Upgrade jaxpretrain.") from None
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or is not from `jaxpretrain distill`.") from error
    return Trained(recipe, classes, jax.tree.unflatten(jax.tree.structure(like), leaves))


@bounded_jit()
def _predict(model: Model, head: Head, params: PyTree, x: Rows) -> Predictions:
    return head.predict(params[1], model.transform(params[0], x))
