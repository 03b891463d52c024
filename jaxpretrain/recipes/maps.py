"""Depth maps and masks: the numbers that a file stores, never a brightness made from them.

Pillow stretches few bits to 8 and cuts 16-bit colour down to 8, so each format has its own reader.
"""

import struct
from pathlib import Path

import numpy as np
from jaxtyping import Shaped
from PIL import ExifTags, Image

Stored = Shaped[np.ndarray, "height width *channels"]

# For each EXIF orientation: whether to swap the axes, and then the step down and across.
_UPRIGHT = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1)}
_UPRIGHT |= {7: (1, -1, -1), 8: (1, -1, 1)}
# PNG's colour types.
_GREY, _RGB, _GREY_ALPHA, _RGBA = 0, 2, 4, 6


def stored_values(path: Path) -> Stored:
    """The file's samples, upright and without opacity. Those of a palette are its indices."""
    readers = {".png": _png, ".tif": _tiff, ".tiff": _tiff, ".pgm": _netpbm, ".npy": _array}
    if (reader := readers.get(path.suffix.lower())) is None:
        raise ValueError(f"a depth map or a mask must be one of {', '.join(readers)}")
    values, orientation = reader(path)
    swap, down, across = _UPRIGHT.get(orientation, (0, 1, 1))
    return (values.swapaxes(0, 1) if swap else values)[::down, ::across]


def _png(path: Path) -> tuple[Stored, int]:
    data = path.read_bytes()
    if not data.startswith(b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR"):
        raise ValueError("it is not a PNG file")
    bits, kind, _, _, interlaced = data[24:29]
    with Image.open(path) as image:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        if bits == 16 and kind != _GREY:
            values = _png_16_bit_colour(data, image.size, kind, interlaced)
        elif bits < 8 and kind == _GREY:
            values = np.asarray(image.convert("L")) // (255 // (2**bits - 1))
        else:
            values = np.asarray(image)
    return values[..., :-1] if kind in (_GREY_ALPHA, _RGBA) else values, orientation


def _png_16_bit_colour(data: bytes, size: tuple[int, int], kind: int, interlaced: int) -> Stored:
    """Pillow's decoder keeps one byte of each sample, so it runs once for each byte."""
    chunks, at = [], 8
    while data[at + 4 : at + 8] not in (b"IEND", b""):
        length, name = struct.unpack_from(">I4s", data, at)
        if name == b"IDAT":
            chunks.append(data[at + 8 : at + 8 + length])
        at += length + 12

    def decoded(mode: str, layout: str) -> Stored:
        image = Image.frombytes(mode, size, b"".join(chunks), "zip", layout, interlaced)
        return np.asarray(image)

    if kind == _GREY_ALPHA:  # four bytes a pixel, like 8-bit RGBA
        return decoded("RGBA", "RGBA").view(">u2")
    mode = "RGB" if kind == _RGB else "RGBA"
    return decoded(mode, f"{mode};16B").astype(np.uint16) << 8 | decoded(mode, f"{mode};16L")


def _tiff(path: Path) -> tuple[Stored, int]:
    import imagecodecs  # noqa: F401 - without it, tifffile fails on most compressed files
    import tifffile

    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        if (count := sum(not other.aspage().is_reduced for other in file.pages)) > 1:
            raise ValueError(f"it holds {count} images, not one")
        values = np.moveaxis(page.asarray(), [*map(page.axes.index, "YX")], (0, 1))
        if page.extrasamples in ((1,), (2,)):  # opacity
            values = values[..., :-1]
        return values, page.tags.valueof("Orientation", 1)


def _netpbm(path: Path) -> tuple[Stored, int]:
    import netpbmfile

    with netpbmfile.NetpbmFile(path) as file:
        if file.frames > 1:
            raise ValueError(f"it holds {file.frames} images, not one")
        return file.asarray(), 1


def _array(path: Path) -> tuple[Stored, int]:
    values = np.load(path, allow_pickle=False)
    if values.ndim < 2:
        raise ValueError(f"its shape is {values.shape}, not (height, width)")
    return values, 1
