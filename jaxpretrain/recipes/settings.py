"""The three tasks, with the settings of the paper's Tables 4 to 6."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import optax
from jaxtyping import Num

from jaxpretrain import encoders
from jaxpretrain.core.checks import check_choice, check_count, check_positive
from jaxpretrain.encoders.convolutional import Staged
from jaxpretrain.heads import Head, Logistic, PixelLogistic
from jaxpretrain.models.embedding import OBJECTIVES, Embedding
from jaxpretrain.recipes import media
from jaxpretrain.solvers.training import Drops, Training
from jaxpretrain.storage.images import read_image

NETWORKS = ("resnet18", "resnet50", "conv")
# Epochs 60, 70 and 80 of 100. The paper does not give the factor; 0.1 is PyTorch's default.
_DROPS = Drops((0.6, 0.7, 0.8), 0.1)
_STUDENT_RATE = 0.1


def _discriminative_adam(rate: optax.ScalarOrSchedule) -> optax.GradientTransformation:
    """A lower rate for the student than for its head, against catastrophic forgetting."""
    return optax.chain(optax.adam(rate), optax.masked(optax.scale(_STUDENT_RATE), (True, False)))


class Modality(NamedTuple):
    suffixes: tuple[str, ...]
    # From a path and a side in pixels. For images and videos, a `Preprocessing` may replace it.
    read: Callable[[Path, Any], Num[np.ndarray, "..."]]


IMAGE = Modality(media.IMAGES, read_image)
DEPTH = Modality(media.MAPS, media.read_depth)
MASK = Modality(media.MAPS, media.read_mask)
VIDEO = Modality(media.VIDEOS, media.read_video)
SOUND = Modality(media.SOUNDS, media.read_sound)


class Task(NamedTuple):
    source: Modality
    target: Modality
    batch_size: int
    downstream_rate: float
    dense: bool = False


TASKS = {
    "sketch": Task(IMAGE, IMAGE, 64, 1e-3),
    "depth": Task(IMAGE, DEPTH, 16, 1e-2, dense=True),
    "audio": Task(VIDEO, SOUND, 16, 1e-2),
}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What to train. The defaults are the paper's, where it gives them.

    Attributes:
        task: "sketch" (image to sketch, classes), "depth" (image to depth, a class for each pixel)
            or "audio" (video to sound, classes).
        teacher: "infonce", to train one on the sources; what `encoders.load_resnet` takes; or an
            .npz file of embeddings, with one array for each source's name.
        network, width: the student, and a teacher trained here: "resnet18", "resnet50" or "conv".
        size: images and spectrograms are resized to this height and width.
        epochs: of each step.
        batch_size, downstream_rate: by default the task's.
        frozen: whether the last step trains the head alone.
        teacher_size: the height and width at which the teacher sees, if not `size`.
        downstream_epochs: of the last step, if not `epochs`.

    >>> jp.recipes.Recipe("depth", network="conv").batch_size
    16
    """

    task: str
    teacher: str = "infonce"
    loss: str = "cmd"
    network: str = "resnet18"
    width: int = 1
    size: int = 224
    epochs: int = 100
    batch_size: int | None = None
    learning_rate: float = 1e-3
    downstream_rate: float | None = None
    temperature: float = 0.2
    frozen: bool = False
    seed: int = 0
    teacher_size: int | None = None
    downstream_epochs: int | None = None

    def __post_init__(self) -> None:
        for name, choices in (("task", TASKS), ("loss", OBJECTIVES), ("network", NETWORKS)):
            check_choice(name, getattr(self, name), choices)
        for name in ("batch_size", "downstream_rate"):
            if getattr(self, name) is None:
                object.__setattr__(self, name, getattr(self.kind, name))
        teacher = str(self.teacher)
        object.__setattr__(self, "teacher", "infonce" if teacher.lower() == "infonce" else teacher)
        least = {"width": 1, "size": 8, "epochs": 1, "batch_size": 2, "seed": 0}
        for name, count in least.items():
            check_count(name, getattr(self, name), count)
        for name, count in (("teacher_size", 8), ("downstream_epochs", 1)):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), count)
        for name in ("learning_rate", "downstream_rate", "temperature"):
            check_positive(name, getattr(self, name))

    @property
    def kind(self) -> Task:
        return TASKS[self.task]

    def encoder(self) -> Staged:
        """Return the student's flax module."""
        if self.network == "conv":
            return encoders.ConvNet([channels * self.width for channels in (16, 32, 64, 128)])
        return encoders.ResNet(int(self.network.removeprefix("resnet")), self.width)

    def downstream(self, classes: int) -> tuple[Embedding, Head]:
        """Return the model and the head of the last step."""
        model = Embedding(self.encoder(), dense=self.kind.dense)
        if self.kind.dense:
            return model, PixelLogistic(classes, (self.size, self.size))
        return model, Logistic(classes, ridge=0.0)

    def solver(self, rows: int, phase: str = "pretraining") -> Training:
        """Return Adam. Its rate is constant in "pretraining", and drops in the other phases."""
        check_choice("phase", phase, ("pretraining", "fine-tuning", "scratch"))
        batch_size = self.batch_size or self.kind.batch_size
        rate, epochs, schedule = self.learning_rate, self.epochs, Drops()
        if phase != "pretraining":
            rate = self.downstream_rate or self.kind.downstream_rate
            epochs, schedule = self.downstream_epochs or epochs, _DROPS
        optimizer = _discriminative_adam if phase == "fine-tuning" else optax.adam
        steps = epochs * -(-rows // batch_size)
        return Training(steps, batch_size, rate, optimizer, schedule, history=True)
