"""Which files of a data folder belong together. docs/distillation.md draws the layout."""

import dataclasses
import hashlib
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxpretrain.core.progress import progress_bar
from jaxpretrain.recipes import media
from jaxpretrain.recipes.settings import IMAGE, MASK, VIDEO, Modality, Recipe

_NOTES = (".txt", ".md", ".csv", ".json", ".db", ".ini")
_MOST_NAMED, _MOST_CLASSES = 5, 1000
_KEPT_BYTES = 2**27


@dataclasses.dataclass(frozen=True)
class Files:
    """A column of rows that are read from disk when asked for. The first 128 MB are kept."""

    paths: Sequence[Path]
    modality: Modality
    size: int
    _kept: dict[int, np.ndarray] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, numbers: Iterable[int]) -> np.ndarray:
        return np.stack([self._row(number) for number in numbers])

    def _row(self, number: int) -> np.ndarray:
        if (row := self._kept.get(number)) is None:
            row = self.modality.read(self.paths[number], self.size)
            if len(self._kept) * row.nbytes < _KEPT_BYTES:
                self._kept[number] = row
        return row


class Labeled(NamedTuple):
    x: Files
    y: np.ndarray | Files


class Folder(NamedTuple):
    """A checked data folder.

    Attributes:
        names: each source's path below pairs/source, without its suffix.
        group: each target's source, as an index.
        fingerprint: changes when a file is added, removed, renamed or changed.
    """

    names: list[str]
    sources: Files
    targets: Files
    group: np.ndarray
    train: Labeled
    test: Labeled
    classes: list[str]
    fingerprint: str


def read_folder(root: Path, recipe: Recipe, progress: bool) -> Folder:
    """Pair the files and read each one once, so that no fault waits for the middle of a run."""
    task, size = recipe.kind, recipe.size
    sources = _by_name(_child(root, "pairs", "source"), task.source)
    targets = _by_name(_child(root, "pairs", "target"), task.target)
    group = _pair(sources, targets)
    if len(sources) < 2:
        raise ValueError(f"{root} must hold at least 2 sources, to compare with each other.")
    columns = [
        Files(list(sources.values()), task.source, size),
        Files(list(targets.values()), task.target, size),
    ]
    splits = [_child(root, "train"), _child(root, "test")]
    if task.dense:
        train, test = (_with_masks(split, task.target, size) for split in splits)
    else:
        classes, train, test = _with_classes(splits[0], splits[1], task.target, size)
    files = [column for column in (*columns, *train, *test) if isinstance(column, Files)]
    fingerprint, last_class = _read_all(files, progress)
    if task.dense:
        if not 0 < last_class < _MOST_CLASSES:
            raise ValueError(
                f"The largest class in the labels of {root} is {last_class}. Number the classes 0, "
                f"1, 2 and so on, below {_MOST_CLASSES}. 255 means no label, not white."
            )
        classes = [str(number) for number in range(last_class + 1)]
    return Folder(list(sources), columns[0], columns[1], group, train, test, classes, fingerprint)


def plain_name(name: str) -> str:
    """The same for names that differ only in letter case, or in how an accent is encoded."""
    return unicodedata.normalize("NFC", name).casefold()


def refuse(problem: str, names: Sequence[object], remedy: str) -> None:
    if names:
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        raise ValueError(f"{problem}: {', '.join(map(str, names[:_MOST_NAMED]))}{more}. {remedy}")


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
    remedy = "A target is named as its source, or with a number added: cat.jpg and cat-1.png."
    alone = [path for path, number in zip(targets.values(), group, strict=True) if number < 0]
    refuse("These targets have no source", alone, remedy)
    used = set(group)
    unused = [path for name, path in sources.items() if index[name] not in used]
    refuse("These sources have no target", unused, remedy)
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


def _read_all(columns: list[Files], progress: bool) -> tuple[str, int]:
    """A digest of what the files hold, and the largest class in a mask."""
    digest, last_class = hashlib.sha256(), 0
    faults: list[str] = []
    with progress_bar("Checking files", sum(map(len, columns)), progress) as advance:
        for column in columns:
            for number, path in enumerate(column.paths):
                try:
                    row = column[[number]]
                except ValueError as error:
                    faults.append(str(error))
                    continue
                digest.update(os.fsencode(f"{path.parent.name}/{path.name}") + row.tobytes())
                last_class = max(last_class, int(row.max()) if column.modality is MASK else 0)
                advance(1)
    if faults:
        more = [f"{len(faults)} files in all cannot be read."] if len(faults) > _MOST_NAMED else []
        raise ValueError("\n".join(faults[:_MOST_NAMED] + more))
    return digest.hexdigest()[:16], last_class
