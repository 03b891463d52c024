"""Image files, as the arrays that published networks take."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageOps

# What published ImageNet weights expect.
_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # decoders raise many kinds
        raise ValueError(f"Cannot read {path}: {error}. Repair or remove it.") from error


def read_image(path: Path, size: int) -> Float[np.ndarray, "size size 3"]:
    """Standardised colours, upright, on white where it is transparent."""
    with naming(path), Image.open(path) as image:
        return colours_of(ImageOps.exif_transpose(image), size)


def colours_of(image: Image.Image, size: int) -> Float[np.ndarray, "size size 3"]:
    if image.mode == "F":
        raise ValueError("it holds floats, whose range is unknown; save it with 8 or 16 bits")
    if image.mode.startswith("I"):
        levels = np.asarray(image)
        if levels.min() < 0 or levels.max() >= 2**16:
            raise ValueError("it holds levels outside 0 to 65535; save it with 8 or 16 bits")
        # Pillow would clip 16 bits to 8, not scale them.
        image = Image.fromarray((levels // 257).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    pixels = image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR)
    return (np.asarray(pixels, np.float32) / 255 - _MEAN) / _DEVIATION
