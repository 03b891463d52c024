"""The trained network of a run, on disk and at work."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from jaxpretrain.core.data import as_data
from jaxpretrain.core.progress import progress_bar
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.threads import in_threads
from jaxpretrain.learners.finetuning import Joint
from jaxpretrain.recipes.folders import Files, refuse
from jaxpretrain.recipes.settings import IMAGE, Recipe
from jaxpretrain.storage.checkpoints import named_arrays
from jaxpretrain.storage.files import PathLike, atomic

FORMAT_VERSION = 1
_BATCH = 16


def in_batches(function: Callable[[Any], Any], files: Files, title: Any) -> Iterator[np.ndarray]:
    """`function` of the files' rows, a batch at a time. A false `title` hides the progress."""
    batches = np.split(np.arange(len(files)), range(_BATCH, len(files), _BATCH))
    with progress_bar(title, len(files), bool(title)) as advance:
        for rows in in_threads(files.__getitem__, batches):
            # The last batch is filled up, so that it needs no compilation of its own.
            yield np.asarray(function(np.resize(rows, (_BATCH, *rows.shape[1:]))))[: len(rows)]
            advance(len(rows))


@dataclasses.dataclass(frozen=True)
class Trained:
    """A student with its head.

    Attributes:
        classes: their names, in the order of their numbers.
        params: the model's parameters and the head's.
    """

    recipe: Recipe
    classes: list[str]
    params: PyTree

    def numbers(self, files: Files, title: Any = None) -> Iterator[np.ndarray]:
        """The predicted class numbers, a batch at a time."""
        model, head = self.recipe.downstream(len(self.classes))
        return in_batches(lambda x: _predict(model, head, self.params, x), files, title)

    def predict(self, paths: Iterable[PathLike]) -> np.ndarray:
        """Class names (n,) for target files; for depth maps, class numbers (n, size, size)."""
        listed = [] if isinstance(paths, str | Path) else list(map(Path, paths))
        if not listed:
            raise ValueError("paths must be a list of one or more files.")
        refuse("These are not files", [p for p in listed if not p.is_file()], "Check the paths.")
        files = Files(listed, self.recipe.kind.target, self.recipe.size)
        numbers = np.concatenate(list(self.numbers(files)))
        return numbers if self.recipe.kind.dense else np.array(self.classes)[numbers]

    def save(self, path: Path) -> None:
        content = {"recipe": dataclasses.asdict(self.recipe), "classes": self.classes}
        metadata = {"format_version": str(FORMAT_VERSION), "distilled": json.dumps(content)}
        with atomic(path) as partial:
            partial.write_bytes(safetensors.numpy.save(named_arrays(self.params), metadata))


def load_trained(path: PathLike) -> Trained:
    """Open the student.safetensors that `run_recipe` wrote, or its folder. Loading runs no code."""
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
            joint = Joint(*recipe.downstream(len(classes)))
            like = jax.eval_shape(joint.init, jax.random.key(0), as_data((x, y)))
            leaves = [file.get_tensor(name) for name in named_arrays(like, np.shape)]
    except NotImplementedError:
        raise ValueError(f"{path} has a newer format. Upgrade jaxpretrain.") from None
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or is not from `jaxpretrain distill`.") from error
    return Trained(recipe, classes, jax.tree.unflatten(jax.tree.structure(like), leaves))


@jax.jit
def _predict(model: Any, head: Any, params: PyTree, x: Any) -> Any:
    return head.predict(params[1], model.transform(params[0], x))
