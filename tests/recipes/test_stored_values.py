"""A class number or a depth is never a brightness. PNG and PGM files are written here by hand."""

import struct
import zlib

import imagecodecs
import numpy as np
import png
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from scipy.io import wavfile

from jaxpretrain.recipes import media
from jaxpretrain.recipes.maps import stored_values
from jaxpretrain.storage.images import read_image

GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6
CHANNELS = {GREY: 1, RGB: 3, PALETTE: 1, GREY_ALPHA: 2, RGBA: 4}


def write_png(path, values, bits, kind):
    samples = np.repeat(np.array(values)[..., None], CHANNELS[kind], 2)
    if kind in (GREY_ALPHA, RGBA):
        samples[..., -1] = 2**bits - 1
    digits = samples[..., None] >> np.arange(bits)[::-1] & 1
    rows = b"".join(b"\0" + np.packbits(row.ravel()).tobytes() for row in digits)
    chunks = [(b"IHDR", struct.pack(">IIBBxxx", *samples.shape[1::-1], bits, kind))]
    chunks += [(b"PLTE", b"\x09\x63\xc8" * 2**bits)] * (kind == PALETTE)
    chunks += [(b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + b"".join(
            struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
            for name, data in chunks
        )
    )
    return path


def write_pgm(path, values, largest, text=False):
    values = np.array(values, ">u2" if largest > 255 else "u1")
    header = f"P{2 if text else 5}\n# a note\n{values.shape[1]} {len(values)}\n{largest}\n"
    body = " ".join(map(str, values.ravel())).encode() if text else values.tobytes()
    path.write_bytes(header.encode() + body)
    return path


def test_hard_input_32_a_masks_classes_are_not_stretched(tmp_path):
    classes = [[0, 1, 2]] * 3
    assert media.read_mask(write_pgm(tmp_path / "a.pgm", classes, 40), 3).tolist() == classes
    assert media.read_mask(write_png(tmp_path / "a.png", classes, 4, GREY), 3).tolist() == classes


def test_hard_input_33_depths_keep_their_order_and_ratios(tmp_path):
    near = np.array([[1000, 1001, 40000]] * 3)
    files = [(write_png(tmp_path / "a.png", near, 16, RGB), near)]
    far = np.array([[1000, 1001, 70000]] * 3)
    for index, depth in enumerate(
        (far.astype("i4"), (far + 2**31).astype("u4"), far + 2**40, far * 1e30)
    ):
        tifffile.imwrite(tmp_path / f"{index}.tif", depth, photometric="minisblack")
        files.append((tmp_path / f"{index}.tif", depth))
    for path, depth in files:
        read = media.read_depth(path, 3)[..., 0]
        np.testing.assert_allclose(read, (depth - depth.mean()) / depth.std(), atol=1e-6)
        assert read[0, 0] < read[0, 1]


@pytest.mark.parametrize(
    ("kind", "bits"),
    [(kind, bits) for kind in (GREY, PALETTE) for bits in (1, 2, 4, 8)]
    + [(kind, bits) for kind in (RGB, GREY_ALPHA, RGBA) for bits in (8, 16)]
    + [(GREY, 16)],
)
def test_every_kind_of_png_gives_its_samples(tmp_path, rng, kind, bits, without_media):
    values = rng.integers(2**bits, size=(3, 5))
    path = write_png(tmp_path / "a.png", values, bits, kind)
    np.testing.assert_array_equal(media.read_map(path), values)


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_16_bit_colour_survives_filters_interlacing_and_many_chunks(tmp_path, rng, channels):
    values = rng.integers(3000, size=(11, 9, channels)).cumsum(axis=0).astype("u2")
    (tmp_path / "filtered.png").write_bytes(imagecodecs.png_encode(values))
    kind = {"greyscale": channels == 2, "alpha": channels != 3}
    writer = png.Writer(9, 11, bitdepth=16, interlace=True, chunk_limit=64, **kind)
    with (tmp_path / "interlaced.png").open("wb") as file:
        writer.write(file, values.reshape(11, -1).tolist())
    for path in tmp_path.glob("*.png"):
        np.testing.assert_array_equal(stored_values(path), values[..., : 1 if channels == 2 else 3])
        path.write_bytes(path.read_bytes()[:-100])
        with pytest.raises(ValueError, match=r"Cannot read .*(truncated|not enough)"):
            media.read_map(path)


@given(largest=st.integers(1, 300) | st.integers(1, 65535), text=st.booleans())
def test_every_pgm_gives_its_samples(tmp_path, largest, text):
    values = np.random.default_rng(largest).integers(largest + 1, size=(3, 5))
    path = write_pgm(tmp_path / "a.PGM", values, largest, text)
    np.testing.assert_array_equal(media.read_map(path), values)


@pytest.mark.parametrize(
    ("dtype", "stack", "options"),
    [
        ("u1", None, {"photometric": "miniswhite"}),
        ("u1", None, {"bitspersample": 4}),
        ("u2", None, {"bitspersample": 12}),
        ("u1", None, {"colormap": np.ones((3, 256), "u2")}),
        ("i1", None, {}),
        ("i2", None, {"byteorder": ">", "compression": "lzw", "predictor": True}),
        ("f2", None, {}),
        ("f8", None, {"compression": "zlib", "predictor": True}),
        ("u2", 2, {"photometric": "rgb"}),
        ("u4", 0, {"photometric": "rgb", "planarconfig": "separate"}),
    ],
)
def test_every_kind_of_tiff_gives_its_samples(tmp_path, dtype, stack, options):
    values = (np.arange(10).reshape(2, 5) - 3 * (dtype[0] != "u")).astype(dtype)
    stored = values if stack is None else np.stack([values] * 3, stack)
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    np.testing.assert_array_equal(media.read_map(tmp_path / "a.tif"), values)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_map_is_turned_upright_as_its_image_would_be(tmp_path, orientation):
    values, exif = np.arange(6, dtype="u1").reshape(2, 3), Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(values).save(tmp_path / "a.png", exif=exif)
    tifffile.imwrite(tmp_path / "a.tif", values, extratags=[(0x0112, "H", 1, orientation)])
    with Image.open(tmp_path / "a.png") as image:
        upright = np.asarray(ImageOps.exif_transpose(image))
    for name in ("a.png", "a.tif"):
        np.testing.assert_array_equal(media.read_map(tmp_path / name), upright)


def test_what_is_not_one_exact_map_is_refused_by_name(tmp_path):
    tifffile.imwrite(tmp_path / "pages.tif", np.ones((2, 5, 6), "u1"))
    Image.new("L", (8, 8), 2).save(tmp_path / "lossy.png", "jpeg")
    (tmp_path / "cut.pgm").write_bytes(b"P5 3 3 40\n\1\2")
    np.save(tmp_path / "two.npy", np.arange(8).reshape(2, 2, 2))
    causes = {"pages.tif": "2 images", "lossy.png": "PNG", "cut.pgm": "", "two.npy": "one number"}
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=f"Cannot read .*{name}: .*{cause}"):
            media.read_mask(tmp_path / name, 8)
    tifffile.imwrite(tmp_path / "deep.tif", np.full((2, 2), 70000, "i4"))
    with pytest.raises(ValueError, match=r"deep\.tif: .*8 or 16 bits"):
        read_image(tmp_path / "deep.tif", 8)
    tifffile.imwrite(tmp_path / "huge.tif", np.full((2, 2), 2**31 + 1, "u4"))
    assert media.read_mask(tmp_path / "huge.tif", 2).min() > 1000


@pytest.mark.parametrize(
    ("channels", "dtype"), [(3, "u1"), (6, "i2"), (9, "i2"), (9, "f4"), (9, "i4"), (65, "i2")]
)
def test_every_channel_of_a_sound_is_heard(tmp_path, rng, channels, dtype):
    sound = rng.integers(-20, 20, (4410, channels))
    wavfile.write(tmp_path / "mono.wav", 44_100, (sound.mean(axis=1) / 128).astype("f4"))
    wavfile.write(tmp_path / "many.wav", 44_100, (sound + 128 * (dtype == "u1")).astype(dtype))
    one, many = (media.read_sound(tmp_path / name, 16) for name in ("mono.wav", "many.wav"))
    np.testing.assert_allclose(many, one, atol=1e-3)
