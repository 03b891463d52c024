"""Which files of a data folder belong together. docs/distillation.md draws the layout."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxpretrain.recipes import media
from jaxpretrain.recipes.files import MOST_NAMED, Files, check_decoders, read_all
from jaxpretrain.recipes.settings import IMAGE, MASK, VIDEO, Modality, Recipe

_NOTES = (".txt", ".md", ".csv", ".json", ".db", ".ini")
_MOST_CLASSES = 1000
_NAMING = "A target is named as its source, or with a number added: cat.jpg and cat-1.png."


class Labeled(NamedTuple):
    x: Files
    y: Int[np.ndarray, " n"] | Files


class Folder(NamedTuple):
    """A checked data folder.

    Attributes:
        names: each source's path below pairs/source, without its suffix.
        group: each target's source, as an index.
        fingerprint: changes when a file is added, removed, renamed or changed.
        labeled_sources: train and test again with each file's source in its place, if given.
        sources_fingerprint: likewise of those, which only the teacher's own score reads.
    """

    names: list[str]
    sources: Files
    targets: Files
    group: Int[np.ndarray, " targets"]
    train: Labeled
    test: Labeled
    classes: list[str]
    fingerprint: str
    labeled_sources: tuple[Labeled, ...]
    sources_fingerprint: str


def read_folder(root: Path, recipe: Recipe, progress: bool) -> Folder:
    """Pair the files and read each one once, so that no fault waits for the middle of a run."""
    task, size = recipe.kind, recipe.size
    sources = _by_name(_child(root, "pairs", "source"), task.source)
    targets = _by_name(_child(root, "pairs", "target"), task.target)
    group = _pair(sources, targets)
    used = set(group.tolist())
    unused = [path for number, path in enumerate(sources.values()) if number not in used]
    refuse("These sources have no target", unused, _NAMING)
    if len(sources) < 2:
        raise ValueError(f"{root} must hold at least 2 sources, to compare with each other.")
    columns = [
        Files(list(sources.values()), task.source, recipe.teacher_size or size),
        Files(list(targets.values()), task.target, size),
    ]
    splits = [_child(root, "train"), _child(root, "test")]
    if task.dense:
        train, test = (_with_masks(split, task.target, size) for split in splits)
    else:
        classes, train, test = _with_classes(splits[0], splits[1], task.target, size)
    labeled_sources = _with_sources(root, {"train": train, "test": test}, recipe)
    files = [column for column in (*columns, *train, *test) if isinstance(column, Files)]
    optional = [split.x for split in labeled_sources]
    check_decoders(files + optional)
    fingerprint, last_class = read_all(files, progress and "Checking files")
    if task.dense:
        if not 0 < last_class < _MOST_CLASSES:
            raise ValueError(
                f"The largest class in the labels of {root} is {last_class}. Number the classes 0, "
                f"1, 2 and so on, below {_MOST_CLASSES}. 255 means no label, not white."
            )
        classes = [str(number) for number in range(last_class + 1)]
    own = read_all(optional, progress and "Checking sources/")[0] if optional else ""
    pairs = list(sources), columns[0], columns[1], group
    return Folder(*pairs, train, test, classes, fingerprint, labeled_sources, own)


def plain_name(name: str) -> str:
    """The same for names that differ only in letter case, or in how an accent is encoded."""
    return unicodedata.normalize("NFC", name).casefold()


def refuse(problem: str, names: Sequence[object], remedy: str) -> None:
    if names:
        more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
        raise ValueError(f"{problem}: {', '.join(map(str, names[:MOST_NAMED]))}{more}. {remedy}")


def _child(folder: Path, *names: str) -> Path:
    for name in names:
        found = [path for path in folder.glob("*/") if plain_name(path.name) == name]
        if len(found) != 1:
            raise ValueError(
                f"There must be one folder {folder / name}. `jaxpretrain scenes` writes an example "
                "of the layout."
            )
        folder = found[0]
    return folder


def _walk(folder: Path, modality: Modality) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        files = [Path(parent, name) for name in names if not name.startswith(".")]
        files = [file for file in files if file.suffix.lower() not in _NOTES]
        frames = files and all(file.suffix.lower() in IMAGE.suffixes for file in files)
        videos = any(file.suffix.lower() in VIDEO.suffixes for file in files)
        is_clip = modality is VIDEO and frames and not videos and Path(parent) != folder
        yield from [Path(parent)] if is_clip else files


def _by_name(folder: Path, modality: Modality) -> dict[str, Path]:
    paths = sorted(_walk(folder, modality), key=media.natural_order)
    kinds = ", ".join(modality.suffixes)
    strays = [p for p in paths if not p.is_dir() and p.suffix.lower() not in modality.suffixes]
    refuse("These files are of another kind", strays, f"Remove them, or convert them to {kinds}.")
    if not paths:
        raise ValueError(f"{folder} holds no files ({kinds}).")
    named: dict[str, Path] = {}
    for path in paths:
        relative = path.relative_to(folder)
        name = plain_name((relative if path.is_dir() else relative.with_suffix("")).as_posix())
        if named.setdefault(name, path) != path:
            refuse("These files have one name", [named[name], path], "Remove or rename one.")
    return named


def _pair(sources: dict[str, Path], targets: dict[str, Path]) -> np.ndarray:
    """A target NAME, NAME-1 or NAME_1 belongs to the source NAME."""
    index = {name: number for number, name in enumerate(sources)}
    group = [index.get(name, index.get(re.sub(r"[-_]\d+$", "", name), -1)) for name in targets]
    alone = [path for path, number in zip(targets.values(), group, strict=True) if number < 0]
    refuse("These targets have no source", alone, _NAMING)
    return np.array(group, np.int32)


def _with_classes(
    train: Path, test: Path, modality: Modality, size: int
) -> tuple[list[str], Labeled, Labeled]:
    def listed(split: Path) -> dict[Path, str]:
        paths = _by_name(split, modality).values()
        loose = [path for path in paths if path.parent == split]
        refuse("These files have no class", loose, "Put each in a folder named for its class.")
        return {path: path.relative_to(split).parts[0] for path in paths}

    known, held = listed(train), listed(test)
    classes = {plain_name(name): name for name in known.values()}
    if len(classes) < 2:
        raise ValueError(f"{train} must hold a folder for each of at least 2 classes.")
    unknown = sorted({test / name for name in held.values() if plain_name(name) not in classes})
    refuse(f"These classes are not in {train}", unknown, "Check their spelling.")
    codes = {name: code for code, name in enumerate(classes)}

    def labeled(files: dict[Path, str]) -> Labeled:
        y = np.array([codes[plain_name(name)] for name in files.values()], np.int32)
        return Labeled(Files(list(files), modality, size), y)

    return list(classes.values()), labeled(known), labeled(held)


def _with_masks(split: Path, modality: Modality, size: int) -> Labeled:
    x, y = _by_name(_child(split, "target"), modality), _by_name(_child(split, "labels"), MASK)
    alone = [path for name, path in (x | y).items() if name not in x or name not in y]
    refuse("These files have no partner", alone, "A depth map and its labels have one name.")
    shapes = {name: [media.read_map(side[name]).shape for side in (x, y)] for name in x}
    unequal = [f"{x[name]} {a} and {y[name]} {b}" for name, (a, b) in shapes.items() if a != b]
    refuse("These differ in size", unequal, "Labels must have the size of their depth map.")
    return Labeled(Files(list(x.values()), modality, size), Files([y[n] for n in x], MASK, size))


def _with_sources(root: Path, splits: dict[str, Labeled], recipe: Recipe) -> tuple[Labeled, ...]:
    """The optional sources/train and sources/test, whose files are named as their targets are."""
    present = {plain_name(path.relative_to(root).as_posix()) for path in root.glob("*/*/")}
    if not present & {f"sources/{name}" for name in splits}:
        return ()
    task, found = recipe.kind, []
    for name, split in splits.items():
        sources = _by_name(_child(root, "sources", name), task.source)
        targets = _by_name(_child(root, name, *["target"] * task.dense), task.target)
        paths = list(sources.values())
        paths = [paths[number] for number in _pair(sources, targets)]
        found.append(
            split._replace(x=Files(paths, task.source, recipe.teacher_size or recipe.size))
        )
    return tuple(found)
