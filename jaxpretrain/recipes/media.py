"""Images, depth maps, videos and sounds, as arrays of one size."""

import contextlib
import re
import wave
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Int, Shaped
from PIL import Image

from jaxpretrain.recipes.maps import stored_values
from jaxpretrain.storage.images import Preprocessing, colours_of, read_image, reading

if TYPE_CHECKING:
    from av import AudioFrame

IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".pgm", ".ppm")
MAPS = (".png", ".tif", ".tiff", ".pgm", ".npy")
VIDEOS = (".mp4", ".mov", ".avi", ".mkv", ".webm", ".gif")
SOUNDS = (".wav", ".flac", ".mp3", ".ogg", ".m4a", ".opus", ".mp4")

FRAMES = 12
_SAMPLE_RATE, _WINDOW = 16_000, 512
_NO_LABEL = 255


def natural_order(path: Path) -> list[int | str]:
    """A sort key that puts frame2 before frame10."""
    parts = re.split(r"(\d+)", path.as_posix())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def read_map(path: Path) -> Shaped[np.ndarray, "height width"]:
    """One number a pixel, as stored."""
    with reading(path):
        values = stored_values(path)
        if values.ndim == 3:
            colours = values[..., :3]
            grey = np.broadcast_to(colours[..., :1], colours.shape)
            values = values[..., 0] if np.array_equal(colours, grey, equal_nan=True) else values
        if values.ndim != 2 or values.dtype.kind not in "biuf":
            raise ValueError("it must hold one number a pixel, not colours")
        return values


def _resized(values: np.ndarray, size: int, how: Image.Resampling) -> np.ndarray:
    return np.asarray(Image.fromarray(values.astype(np.float32)).resize((size, size), how))


def read_depth(path: Path, size: int) -> Float[np.ndarray, "size size 1"]:
    """Standardised so that the unit does not matter. 0 and NaN are holes."""
    stored = read_map(path)
    # float32 rounds whole numbers above 2^24, and squares those above 2^64 to infinity.
    largest = np.abs(stored[np.isfinite(stored)].astype(float)).max(initial=0)
    depth = stored.astype(np.float32 if largest <= 2**24 else float)
    seen = np.isfinite(depth) & (depth != 0)
    if not seen.any():
        raise ValueError(f"{path} has no depth in any pixel. Repair or remove it.")
    depth = np.where(seen, (depth - depth[seen].mean()) / (depth[seen].std() or 1), 0)
    return _resized(depth, size, Image.Resampling.BILINEAR)[..., None]


def read_mask(path: Path, size: int) -> Int[np.ndarray, "size size"]:
    """Class numbers, with -1 for 255 or a negative number, which mean no label."""
    mask = read_map(path).astype(float)
    if np.any(mask != np.round(mask)):
        raise ValueError(f"{path} must hold whole class numbers, with {_NO_LABEL} for no label.")
    # Clipped, so that a number too large to be a class does not wrap round into "no label".
    mask = _resized(mask.clip(-1, 2**30), size, Image.Resampling.NEAREST).astype(np.int32)
    return np.where((mask < 0) | (mask == _NO_LABEL), -1, mask)


def read_video(path: Path, size: int | Preprocessing) -> Float[np.ndarray, "12 size size 3"]:
    """Evenly spaced frames of a video, or of a folder of images."""

    def chosen(count: int) -> np.ndarray:
        if not count:
            raise ValueError("it has no frames")
        return np.linspace(0, count - 1, FRAMES).round().astype(int)

    if path.is_dir():
        frames = (f for f in path.glob("[!.]*") if f.suffix.lower() in IMAGES)
        files = sorted(frames, key=natural_order)
        return np.stack([read_image(files[index], size) for index in chosen(len(files))])
    with reading(path):
        # Counted in a first pass, so that a long video is never held whole.
        wanted = chosen(sum(1 for _ in _decoded(path, "video")))
        kept = {
            index: colours_of(frame.to_image().rotate(frame.rotation, expand=True), size)
            for index, frame in enumerate(_decoded(path, "video"))
            if index in wanted
        }
        return np.stack([kept[index] for index in wanted])


def read_sound(path: Path, size: int) -> Float[np.ndarray, "size size 1"]:
    """The standardised log spectrogram of the whole clip, in mono at 16 kHz."""
    with reading(path):
        samples = _plain_wav(path)
        samples = samples if len(samples) else _resampled(path)
    samples = np.pad(samples, (0, max(0, _WINDOW - len(samples))))
    windows = np.lib.stride_tricks.sliding_window_view(samples, _WINDOW)[:: _WINDOW // 2]
    power = np.abs(np.fft.rfft(windows * np.hanning(_WINDOW))).T ** 2
    power = _resized(power / (power.mean() or 1), size, Image.Resampling.BILINEAR)
    level = np.log(power + 1e-4)
    return ((level - level.mean()) / (level.std() or 1))[..., None]


def _plain_wav(path: Path) -> Float[np.ndarray, " samples"]:
    """The samples of a 16-bit mono WAV file at 16 kHz, as FFmpeg gives them; of others, none.

    Another resampler would make a sound's numbers depend on what is installed.
    """
    unfit = wave.Error, EOFError, RuntimeError, ValueError
    with contextlib.suppress(*unfit), wave.open(str(path)) as file:
        if (file.getsampwidth(), file.getnchannels(), file.getframerate()) == (2, 1, _SAMPLE_RATE):
            return np.frombuffer(file.readframes(file.getnframes()), np.int16) / np.float32(2**15)
    return np.empty(0)


def _resampled(path: Path) -> Float[np.ndarray, " samples"]:
    import av

    resampler = av.AudioResampler("flt", "mono", _SAMPLE_RATE)
    frames = (*map(_mixable, _decoded(path, "audio")), None)
    return np.hstack([p.to_ndarray()[0] for frame in frames for p in resampler.resample(frame)])


def _mixable(frame: "AudioFrame") -> "AudioFrame":
    """The mean of channels with no standard layout, which FFmpeg would refuse, or partly drop."""
    channels = frame.layout.nb_channels
    if channels <= 2 or not re.search("channels|ambisonic", frame.layout.name):
        return frame
    samples = frame.to_ndarray()
    samples = samples if frame.format.is_planar else samples.reshape(-1, channels).T
    silence = 128 if samples.dtype == np.uint8 else 0
    mean = samples.mean(axis=0, keepdims=True) - silence
    mono = type(frame).from_ndarray(mean.astype(np.float32), "flt", "mono")
    mono.sample_rate = frame.sample_rate
    return mono


def _decoded(path: Path, kind: str) -> Iterator[Any]:
    import av

    # A playlist under a video's name must not be able to reach other files or the network.
    only_this_file = {"protocol_whitelist": "none"}
    with path.open("rb") as file, av.open(file, "r", options=only_this_file) as container:
        if not getattr(container.streams, kind):
            raise ValueError(f"it has no {kind}")
        yield from container.decode(**{kind: 0})
