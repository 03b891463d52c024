"""Image files, as the arrays that published networks take."""

import contextlib
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageOps

IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# An image is resized whole before it is cropped, so a very thin one would fill the memory.
_MOST_ASPECT = 100


class Preprocessing(NamedTuple):
    """An image is resized, cropped to the square of `size` at its centre, and standardised.

    Attributes:
        resized: the side that it is first resized to; by default `size`.
        keeps_shape: whether that is its shorter side. If not, it is squashed to a square.
        rounds_down: whether an odd margin is halved downwards, and not to the nearest even number.
    """

    size: int
    resized: int | None = None
    keeps_shape: bool = False
    resampling: str = "bilinear"
    mean: tuple[float, ...] = IMAGENET_MEAN
    deviation: tuple[float, ...] = IMAGENET_DEVIATION
    rounds_down: bool = False

    def __call__(self, image: Image.Image) -> Float[np.ndarray, "size size 3"]:
        side, shorter = self.resized or self.size, min(image.size)
        if self.keeps_shape and max(image.size) > _MOST_ASPECT * shorter:
            raise ValueError(f"one side is over {_MOST_ASPECT} times as long as the other")
        width, height = (
            int(side * own / shorter) if self.keeps_shape else side for own in image.size
        )
        image = image.resize((width, height), Image.Resampling[self.resampling.upper()])
        halve = math.floor if self.rounds_down else round
        left, top = (halve((own - self.size) / 2) for own in image.size)
        pixels = np.asarray(image.crop((left, top, left + self.size, top + self.size)), np.float32)
        return (pixels / 255 - np.array(self.mean, "f")) / np.array(self.deviation, "f")


class MissingDecoder(ValueError):
    """A file's format needs a package of the extra `media`."""


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a decoder's failure into a ValueError that names the file and the remedy."""
    try:
        yield
    except ImportError as error:
        raise MissingDecoder(
            f"Reading {path} needs the extra `media` ({error}). Install it: "
            f"`{sys.executable} -m pip install av tifffile imagecodecs netpbmfile`."
        ) from error
    except Exception as error:  # decoders raise many kinds
        raise ValueError(f"Cannot read {path}: {error}. Repair or remove it.") from error


def read_image(path: Path, size: int | Preprocessing) -> Float[np.ndarray, "size size 3"]:
    """Standardised colours, upright, on white where it is transparent."""
    with reading(path), Image.open(path) as image:
        return colours_of(ImageOps.exif_transpose(image), size)


def colours_of(image: Image.Image, size: int | Preprocessing) -> Float[np.ndarray, "size size 3"]:
    if image.mode == "F":
        raise ValueError("it holds floats, whose range is unknown; save it with 8 or 16 bits")
    if image.mode.startswith("I"):
        levels = np.asarray(image)
        if levels.min() < 0 or levels.max() >= 2**16:
            raise ValueError("it holds levels outside 0 to 65535; save it with 8 or 16 bits")
        # Pillow would clip 16 bits to 8, not scale them. Levels under 256 are 8 bits, stored wide.
        image = Image.fromarray((levels // (257 if levels.max() > 255 else 1)).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return (size if isinstance(size, Preprocessing) else Preprocessing(size))(image.convert("RGB"))
