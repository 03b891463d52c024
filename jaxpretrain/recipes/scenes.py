"""Small synthetic data for each recipe.

Each scene holds one of six shapes. The source shows it cleanly and in its class's colour; the
target shows it with clutter and no colour. So the scenes are made for distillation to help, and
say nothing of how much it helps on real data.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from jaxpretrain.core.checks import check_choice, check_count
from jaxpretrain.recipes.media import FRAMES
from jaxpretrain.recipes.settings import TASKS
from jaxpretrain.runtime.progress import progress_bar
from jaxpretrain.storage.files import PathLike, writing

# Each shape's corners, as distances from its centre at even angles; and its colour.
_SHAPES = {
    "triangle": ([1.1] * 3, (220, 40, 40)),
    "square": ([1.0] * 4, (40, 180, 60)),
    "disc": ([0.85] * 16, (50, 70, 220)),
    "star": ([1.1, 0.45] * 5, (230, 210, 40)),
    "cross": ([1.1, 0.3] * 4, (200, 60, 200)),
    "needle": ([1.15, 0.35] * 2, (50, 200, 210)),
}
_SIDE, _RATE = 64, 16_000


class Scene(NamedTuple):
    kind: int
    centre: np.ndarray
    radius: float
    angle: float

    @classmethod
    def draw(cls, rng: np.random.Generator, kind: int) -> "Scene":
        return cls(kind, rng.uniform(24, 40, 2), rng.uniform(16, 22), rng.uniform(0, 2 * np.pi))

    def corners(self, wobble: np.ndarray | float = 0.0) -> list[float]:
        reach = self.radius * np.array(list(_SHAPES.values())[self.kind][0])
        turn = self.angle + 2 * np.pi * np.arange(len(reach)) / len(reach)
        points = self.centre + reach[:, None] * np.column_stack([np.cos(turn), np.sin(turn)])
        return (points + wobble).ravel().tolist()


def write_scenes(
    task: str,
    folder: PathLike,
    *,
    pairs: int = 192,
    labels: int = 3,
    tests: int = 40,
    seed: int = 0,
    progress: bool = True,
    force: bool = False,
) -> None:
    """Fill an empty folder with `pairs` sources, and `labels` and `tests` files for each class.

    With `force` the folder need not be empty, and files of the same names are replaced.

    >>> import os
    >>> jp.recipes.write_scenes("depth", "data", pairs=2, labels=1, tests=1, progress=False)
    >>> sorted(os.listdir("data"))
    ['pairs', 'sources', 'test', 'train']
    """
    check_choice("task", task, TASKS)
    for name, count in (("pairs", pairs), ("labels", labels), ("tests", tests)):
        check_count(name, count)
    root, rng = Path(folder), np.random.default_rng(seed)
    if root.exists() and any(root.iterdir()) and not force:
        raise ValueError(f"{root} is not empty. Choose another folder, or pass --force.")
    source, target = {
        "sketch": (_photo, _sketch),
        "depth": (_photo, _depth),
        "audio": (_video, _sound),
    }[task]

    def place(*parts: str) -> Path:
        root.joinpath(*parts).parent.mkdir(parents=True, exist_ok=True)
        return root.joinpath(*parts)

    counts = {"pairs": pairs, "train": labels * len(_SHAPES), "test": tests * len(_SHAPES)}
    # The labeled files' sources are optional, so they take no draws from the rest.
    (spare,) = rng.spawn(1)
    with writing(root), progress_bar("Scenes", sum(counts.values()), progress) as advance:
        for split, count in counts.items():
            for number in range(count):
                scene, name = Scene.draw(rng, number % len(_SHAPES)), f"scene{number:05}"
                if split == "pairs":
                    source(rng, scene, place(split, "source", name))
                    for ending in ("-1", "-2") if task == "sketch" else ("",):
                        target(rng, scene, place(split, "target", name + ending))
                elif task == "depth":
                    target(rng, scene, place(split, "target", name))
                    mask = (scene.kind + 1) * _inside(scene).astype(np.uint8)
                    Image.fromarray(mask).save(place(split, "labels", f"{name}.png"))
                    source(spare, scene, place("sources", split, name))
                else:
                    parts = split, list(_SHAPES)[scene.kind], name
                    target(rng, scene, place(*parts))
                    source(spare, scene, place("sources", *parts))
                advance(1)


def _inside(scene: Scene) -> np.ndarray:
    image = Image.new("1", (_SIDE, _SIDE))
    ImageDraw.Draw(image).polygon(scene.corners(), fill=1)
    return np.asarray(image)


def _picture(rng: np.random.Generator, scene: Scene) -> Image.Image:
    colour = list(_SHAPES.values())[scene.kind][1]
    pixels = np.where(_inside(scene)[..., None], colour, 120) + rng.normal(0, 4, (_SIDE, _SIDE, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _photo(rng: np.random.Generator, scene: Scene, stem: Path) -> None:
    _picture(rng, scene).save(stem.with_suffix(".jpg"))


def _sketch(rng: np.random.Generator, scene: Scene, stem: Path) -> None:
    image = Image.new("L", (_SIDE, _SIDE), 255)
    pen = ImageDraw.Draw(image)
    pen.polygon(scene.corners(rng.normal(0, 1, (len(scene.corners()) // 2, 2))), None, 0, 2)
    pen.line(rng.uniform(0, _SIDE, 4).tolist(), 0)
    image.save(stem.with_suffix(".png"))


def _depth(rng: np.random.Generator, scene: Scene, stem: Path) -> None:
    wall = 3000 + np.tensordot(rng.normal(0, 4, 2), np.indices((_SIDE, _SIDE)), 1)
    depth = wall - rng.uniform(400, 700) * _inside(scene) + rng.normal(0, 60, wall.shape)
    Image.fromarray(depth.astype(np.uint16)).save(stem.with_suffix(".png"))


def _video(rng: np.random.Generator, scene: Scene, stem: Path) -> None:
    """A folder of frames, which needs no video codec."""
    stem.mkdir(exist_ok=True)
    for frame in range(FRAMES):
        turned = _picture(rng, scene._replace(angle=scene.angle + 0.1 * frame))
        turned.save(stem / f"{frame}.png")


def _sound(rng: np.random.Generator, scene: Scene, stem: Path) -> None:
    """A tone whose class sets how it glides, at any pitch, beside a stray tone and noise."""
    from scipy.io import wavfile

    time = np.arange(_RATE) / _RATE
    cycle = (time * (1, 1, 1, 3, 3, 3)[scene.kind] + scene.angle) % 1
    glide = (cycle, 1 - cycle, np.abs(2 * cycle - 1))[scene.kind % 3]
    pitch = rng.uniform(500, 4500) + 120 * scene.radius * glide
    wave = np.sin(2 * np.pi * np.cumsum(pitch) / _RATE) + rng.normal(0, 1, _RATE)
    wave += np.sin(2 * np.pi * rng.uniform(500, 7500) * time)
    wavfile.write(stem.with_suffix(".wav"), _RATE, (4000 * wave).astype(np.int16))
