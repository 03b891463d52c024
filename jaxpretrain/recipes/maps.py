"""Depth maps and masks: the numbers that a file stores, never a brightness made from them.

Pillow stretches few bits to 8 and cuts 16-bit colour down to 8, so each format has its own reader.
"""

from pathlib import Path

import numpy as np
from jaxtyping import Shaped
from PIL import ExifTags, Image

Stored = Shaped[np.ndarray, "height width *channels"]

# For each EXIF orientation: whether to swap the axes, and then the step down and across.
_UPRIGHT = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1)}
_UPRIGHT |= {7: (1, -1, -1), 8: (1, -1, 1)}


def stored_values(path: Path) -> Stored:
    """The file's samples, upright and without opacity. Those of a palette are its indices."""
    readers = {".png": _png, ".tif": _tiff, ".tiff": _tiff, ".pgm": _netpbm, ".npy": _array}
    if (reader := readers.get(path.suffix.lower())) is None:
        raise ValueError(f"a depth map or a mask must be one of {', '.join(readers)}")
    values, orientation = reader(path)
    swap, down, across = _UPRIGHT.get(orientation, (0, 1, 1))
    return (values.swapaxes(0, 1) if swap else values)[::down, ::across]


def _png(path: Path) -> tuple[Stored, int]:
    import png

    width, height, rows, header = png.Reader(bytes=path.read_bytes()).read()
    with Image.open(path) as image:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        # Pillow keeps these as they are, and pypng, in pure Python, is far slower.
        if header["bitdepth"] == 8 or (header["bitdepth"], header["planes"]) == (16, 1):
            values = np.atleast_3d(np.asarray(image))
        else:
            values = np.array(list(rows)).reshape(height, width, -1)
    return values[..., : -1 if header["alpha"] else None], orientation


def _tiff(path: Path) -> tuple[Stored, int]:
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
