"""Distillation on Fashion-MNIST, and the reader of its files."""

import dataclasses
import gzip
import itertools
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from sklearn.linear_model import LogisticRegression

from benchmarks.tools import Row, mean_and_error, published
from jaxpretrain import recipes

# Where the Debian package dataset-fashion-mnist puts the four files.
PACKAGED = Path("/usr/share/datasets/fashion-mnist")
CLASSES = "t-shirt trouser pullover dress coat sandal shirt sneaker bag boot".split()  # noqa: SIM905
RESNET = "timm/resnet18.a1_in1k"
RECIPE = recipes.Recipe(
    "sketch",
    RESNET,
    network="conv",
    size=32,
    teacher_size=96,
    epochs=30,
    downstream_epochs=100,
)
# Each method's loss, and the name of its score.
METHODS = {
    "from scratch": ("cmd", "from scratch"),
    "self-supervised": ("cmd", "self-supervised"),
    "CMD": ("cmd", "distilled"),
    "CMC": ("cmc", "distilled"),
}
# The same for every method, but that a network from scratch has nothing to freeze.
GRID = list(itertools.product((1e-3, 1e-2, 1e-1), (False, True)))
TEACHER = ("teacher on targets", "teacher on sources")
# The garments are centred, so a baseline with no network may do well. Its blur, and its C.
PIXELS, PIXEL_GRID = "logistic on blurred pixels", list(itertools.product((1, 2), (0.1, 1, 10)))

Splits = dict[str, tuple[np.ndarray, np.ndarray]]


def find_fashion(data: Path | None) -> Path | None:
    for folder in (data, PACKAGED):
        if folder and any(folder.glob("t10k-images-*.gz")):
            return folder
    print("Skipped: install dataset-fashion-mnist, or put its four files under --data.")
    return None


def read_split(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """The images (n, 32, 32), with a margin of 2, and labels. The headers take 16 and 8 bytes."""
    images, labels = (
        np.frombuffer(gzip.decompress((folder / f"{split}-{name}.gz").read_bytes()), np.uint8)
        for name in ("images-idx3-ubyte", "labels-idx1-ubyte")
    )
    return np.pad(images[16:].reshape(-1, 28, 28), ((0, 0), (2, 2), (2, 2))), labels[8:]


def edge_map(image: np.ndarray) -> np.ndarray:
    """Black lines on white, where the gradient is steep and is steepest across the line."""
    smooth = ndimage.gaussian_filter(image / 255, 0.7, mode="constant")
    gradient = np.stack([ndimage.sobel(smooth, axis, mode="constant") for axis in (0, 1)])
    magnitude = np.hypot(*gradient)
    places, across = np.indices(image.shape), gradient / np.maximum(magnitude, 1e-9)
    beside = [
        ndimage.map_coordinates(magnitude, places + side * across, order=1) for side in (1, -1)
    ]
    line = (magnitude >= np.maximum(*beside)) & (magnitude > 0.25 * magnitude.max())
    return np.where(line, 0, 255).astype(np.uint8)


def write_folder(root: Path, pairs: np.ndarray, labeled: Splits) -> None:
    def save(photo: np.ndarray, name: str, source: str, target: str) -> None:
        for folder, pixels in ((source, photo), (target, edge_map(photo))):
            (root / folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(root / folder / name)

    for number, photo in enumerate(pairs):
        save(photo, f"{number}.png", "pairs/source", "pairs/target")
    for split, (photos, labels) in labeled.items():
        for number, (photo, label) in enumerate(zip(photos, labels, strict=True)):
            folder = f"{split}/{CLASSES[label]}"
            save(photo, f"{number}.png", f"sources/{folder}", folder)


def on_pixels(labeled: Splits, blur: float, strength: float) -> float:
    train, test = (
        (np.stack([ndimage.gaussian_filter(edge_map(p) / 255, blur).ravel() for p in photos]), y)
        for photos, y in labeled.values()
    )
    return LogisticRegression(C=strength, max_iter=1000).fit(*train).score(*test)


def balanced(labels: np.ndarray, rows: np.ndarray, each: int) -> np.ndarray:
    """(10, each): the first of `rows` in each class."""
    return np.stack([rows[labels[rows] == label][:each] for label in range(len(CLASSES))])


def run(options: Namespace) -> Iterator[Row]:
    """Fashion-MNIST photographs to their edge maps, a stand-in for sketches: accuracy in %."""
    if not (source := find_fashion(options.data)):
        return
    (x, y), (x_test, y_test) = (read_split(source, split) for split in ("train", "t10k"))
    base = dataclasses.replace(RECIPE, teacher=published(options.data, RESNET))
    seeds, pairs, labels, tests, grid = 3, 3000, 10, 100, GRID
    if options.quick:
        seeds, pairs, labels, tests, grid = 1, 10, 1, 1, GRID[:1]
        base = dataclasses.replace(base, size=8, teacher_size=8, epochs=1, downstream_epochs=1)
    root = options.out / ("fashion-quick" if options.quick else "fashion")

    # No two seeds share a photograph. One more, all from the training set, chooses the settings.
    rng, tuning = np.random.default_rng(0), seeds
    shares = np.split(rng.permutation(len(x)), seeds + 1)
    held = np.split(balanced(y_test, rng.permutation(len(x_test)), seeds * tests), seeds, axis=1)

    def write_data(seed: int) -> Splits:
        drawn = balanced(y, shares[seed][pairs:], labels + tests)
        train, spare = drawn[:, :labels].ravel(), drawn[:, labels:].ravel()
        if seed == tuning:
            test = x[spare], y[spare]
        else:
            test = x_test[held[seed].ravel()], y_test[held[seed].ravel()]
        labeled = {"train": (x[train], y[train]), "test": test}
        write_folder(root / f"seed-{seed}/data", x[shares[seed][:pairs]], labeled)
        return labeled

    done: dict[tuple[int, str, float, bool], dict[str, float]] = {}

    def scores(seed: int, loss: str, rate: float, frozen: bool) -> dict[str, float]:
        if (setting := (seed, loss, rate, frozen)) not in done:
            folder = root / f"seed-{seed}"
            done[setting] = recipes.run_recipe(
                dataclasses.replace(
                    base, seed=seed, loss=loss, downstream_rate=rate, frozen=frozen
                ),
                folder / "data",
                folder / f"{loss}-{rate}{'-frozen' * frozen}",
                baseline=loss == "cmd",
                progress=False,
                reuse=[manifest.parent for manifest in sorted(folder.glob("*/run.json"))],
            )
            print(setting, done[setting], file=sys.stderr, flush=True)
        return done[setting]

    labeled = write_data(tuning)
    for_pixels = max(PIXEL_GRID, key=lambda setting: on_pixels(labeled, *setting))
    chosen = {
        method: max(grid, key=lambda setting: scores(tuning, loss, *setting)[name])
        for method, (loss, name) in METHODS.items()
    }
    runs: dict[str, list[float]] = {name: [] for name in ("chance", PIXELS, *METHODS, *TEACHER)}
    for seed in range(seeds):
        runs[PIXELS].append(100 * on_pixels(write_data(seed), *for_pixels))
        for method, (loss, name) in METHODS.items():
            runs[method].append(100 * scores(seed, loss, *chosen[method])[name])
        for name in ("chance", *TEACHER):
            runs[name].append(100 * scores(seed, "cmd", *chosen["CMD"])[name])

    # The teacher on sources sees the photographs, so it is no rival.
    rivals = (PIXELS, "from scratch", "self-supervised", TEACHER[0])
    best = max(rivals, key=lambda name: np.mean(runs[name]))
    for method, values in runs.items():
        row: Row = {"method": method, "accuracy": mean_and_error(values)}
        if method in chosen:
            row |= {"rate": chosen[method][0], "frozen": chosen[method][1]}
        if method in ("CMD", "CMC"):
            row[f"less {best}"] = mean_and_error(np.subtract(values, runs[best]))
        yield row | {"seeds": ", ".join(f"{value:.1f}" for value in values)}
