"""Pretrained encoders as functions from cells to vectors. No cell is embedded twice."""

import abc
import functools
import hashlib
import json
import os
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxpretrain.core.struct import PyTree
from jaxpretrain.encoders import hub, load_resnet, sentences
from jaxpretrain.encoders.batches import batch_size, batched, forward
from jaxpretrain.encoders.image_settings import image_preprocessing
from jaxpretrain.encoders.images import ImageEncoder
from jaxpretrain.encoders.text_settings import basic_settings, text_settings
from jaxpretrain.encoders.weights import as_plain_resnet
from jaxpretrain.runtime.progress import progress_bar
from jaxpretrain.runtime.threads import in_threads
from jaxpretrain.storage.files import file_checksum
from jaxpretrain.storage.images import Preprocessing, read_image
from jaxpretrain.storage.vectors import read_vectors, write_vectors
from jaxpretrain.tables.columns.cells import some

Vectors = Float[np.ndarray, "n width"]
# Positions among the cells that were asked for, and their vectors.
Batches = Iterator[tuple[Sequence[int], Vectors]]

_LENGTHS = np.array([8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512])
_TOKENS_AT_ONCE = 1024
_CELLS_A_WRITE, _SHOW_PROGRESS_FROM = 512, 64


class Embedder(abc.ABC):
    """A published model.

    Attributes:
        checksum: the SHA-256 of its weights.
        recipe: all else that its vectors depend on, as JSON values.
        revision: its commit on Hugging Face, if it came from there.
    """

    noun: str
    width: int

    def __init__(self, source: str, recipe: dict[str, Any]) -> None:
        self.source, self._lock = source, threading.Lock()
        self.recipe, self.revision = json.loads(json.dumps(recipe)), hub.revision_of(source)
        self.checksum = file_checksum(hub.require(source, hub.WEIGHTS))

    @abc.abstractmethod
    def content(self, cell: str) -> bytes:
        """All that the cell's vector depends on, the model aside."""

    @abc.abstractmethod
    def compute(self, cells: list[str]) -> Batches: ...

    @abc.abstractmethod
    def note(self, cells: list[str], vectors: Vectors) -> str | None:
        """What the user should know of these cells, as the end of a sentence."""

    def __call__(self, cells: list[str]) -> Vectors:
        model = json.dumps([self.checksum, self.recipe], sort_keys=True).encode()
        keys = [hashlib.sha256(model + self.content(c)).digest() for c in cells]
        with self._lock:
            known = read_vectors(keys)
            new = {key: cell for key, cell in zip(keys, cells, strict=True) if key not in known}
            new_keys, unsaved = list(new), dict[bytes, np.ndarray]()
            shown = len(new) >= _SHOW_PROGRESS_FROM
            with progress_bar(f"Embedding {self.noun}", len(new), shown) as advance:
                for places, vectors in self.compute(list(new.values())) if new else ():
                    unsaved |= {new_keys[at]: v for at, v in zip(places, vectors, strict=False)}
                    advance(len(places))
                    # Saved as it goes, so that an interrupted run is not lost.
                    if len(unsaved) >= _CELLS_A_WRITE:
                        write_vectors(unsaved)
                        known, unsaved = known | unsaved, {}
            write_vectors(unsaved)
        known |= unsaved
        return np.array([known[key] for key in keys]).reshape(len(keys), self.width)


class TextEmbedder(Embedder):
    noun = "texts"

    def __init__(self, source: str, basic: bool, prefix: str | None) -> None:
        settings = basic_settings(source) if basic else text_settings(source)
        settings = settings if prefix is None else settings._replace(prefix=prefix)
        self.bert, self.tokenizer = sentences.bert_and_tokenizer(source, settings)
        network = {name: getattr(self.bert, name) for name in ("layers", "heads", "epsilon")}
        recipe = settings._asdict() | network | {"tokenizer": self.tokenizer.checksum}
        del recipe["normaliser"]  # the tokenizer's checksum has it
        super().__init__(source, recipe)
        self.width = len(range(self.bert.width * len(settings.pooling))[: settings.kept])

    @functools.cached_property
    def _variables(self) -> PyTree:
        return jax.device_put(sentences.bert_variables(self.source, self.bert))

    def content(self, cell: str) -> bytes:
        return cell.encode(errors="replace")

    def compute(self, cells: list[str]) -> Batches:
        tokens, variables = self.tokenizer.lists(cells)[0], self._variables
        most = self.tokenizer.settings.most_tokens
        sizes = np.append(_LENGTHS[most > _LENGTHS], most)
        lengths, jobs = sizes[np.searchsorted(sizes, list(map(len, tokens)))], []
        for length in np.unique(lengths):
            rows = max(batch_size(_TOKENS_AT_ONCE) // length, 1)
            places = np.flatnonzero(lengths == length)
            jobs += [(part, rows, length) for part in batched(places, rows)]

        def embed(job: tuple[Sequence[int], int, int]) -> tuple[Sequence[int], Vectors]:
            batch = sentences.pad_tokens([tokens[at] for at in job[0]], *job[1:])
            return job[0], np.asarray(forward(self.bert, variables, batch), np.float32)

        return in_threads(embed, jobs)

    def note(self, cells: list[str], vectors: Vectors) -> str | None:
        most = self.tokenizer.settings.most_tokens
        cut = self.tokenizer.lists([cell for cell in cells if 4 * len(cell) > most])[1]
        return f"{cut:,} text(s) were cut short at the encoder's {most} tokens" if cut else None


class ImageEmbedder(Embedder):
    """Cells are paths. An image that cannot be read gets a vector of zeros, like an empty cell."""

    noun = "images"

    def __init__(self, source: str, basic: bool) -> None:
        resnet, variables = (as_plain_resnet if basic else load_resnet)(source)
        preprocessing = Preprocessing(224) if basic else image_preprocessing(source)
        super().__init__(source, preprocessing._asdict())
        self.encoder = ImageEncoder(resnet, variables, preprocessing)
        self.width = resnet.width * (512 if resnet.depth == 18 else 2048)

    def content(self, cell: str) -> bytes:
        return Path(cell).read_bytes() if os.path.isfile(cell) and os.access(cell, os.R_OK) else b""  # noqa: PTH113

    def compute(self, cells: list[str]) -> Batches:
        paths, unread = list(map(Path, cells)), set()

        def read(path: Path, preprocessing: Preprocessing) -> np.ndarray:
            try:
                return read_image(path, preprocessing)
            except ValueError:
                unread.add(path)
                return np.zeros((preprocessing.size, preprocessing.size, 3), np.float32)

        for places, vectors in self.encoder.embed(paths, read):
            yield places, np.where([[paths[at] in unread] for at in places], 0, vectors)

    def note(self, cells: list[str], vectors: Vectors) -> str | None:
        if not (unread := [cell for cell, v in zip(cells, vectors, strict=True) if not v.any()]):
            return None
        return (
            f"{len(unread):,} image(s) could not be read, and count as missing: {some(unread, 3)}"
        )


def load_embedder(source: str, basic: bool = False, prefix: str | None = None) -> Embedder:
    """A ResNet, which timm publishes with no `model_type`, or else a BERT.

    Args:
        basic: ignore the publisher's prefix, prompt and preprocessing.
        prefix: that of a fitted model. A copy of an encoder may not show that it wants one.
    """
    # A local file may be replaced while we run.
    local = Path(source)
    files = [local / hub.WEIGHTS, *local.glob("*.json"), *local.glob("*/config.json"), local]
    stamps = tuple((path, path.stat().st_mtime_ns) for path in files if path.is_file())
    return _load(source, basic, prefix, stamps)


@functools.lru_cache(maxsize=2)
def _load(source: str, basic: bool, prefix: str | None, stamps: object) -> Embedder:
    kind = hub.read_json(source, "config.json").get("model_type", "resnet")
    return ImageEmbedder(source, basic) if kind == "resnet" else TextEmbedder(source, basic, prefix)
