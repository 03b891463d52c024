import shutil

import av
import numpy as np
import pytest
from PIL import Image
from scipy.io import wavfile

from jaxpretrain import recipes
from jaxpretrain.recipes import media
from jaxpretrain.recipes.folders import read_folder
from jaxpretrain.recipes.teachers import given_teacher, in_source_order
from jaxpretrain.storage.images import read_image


def scenes(task, root):
    recipes.write_scenes(task, root, pairs=3, labels=1, tests=1, progress=False)
    return lambda **settings: read_folder(root, recipes.Recipe(task, size=16, **settings), False)


def write_video(path, levels):
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", rate=12, width=16, height=16)
        for level in levels:
            image = Image.new("RGB", (16, 16), (level,) * 3)
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("task", ["sketch", "depth", "audio"])
def test_the_scenes_need_no_extra(tmp_path, task, without_media):
    assert len(scenes(task, tmp_path)().sources) == 3


@pytest.mark.parametrize(
    ("task", "old", "suffix"),
    [
        ("depth", "pairs/target/scene00001.png", ".tif"),
        ("depth", "test/labels/scene00001.png", ".pgm"),
        ("audio", "pairs/target/scene00001.wav", ".flac"),
        ("audio", "sources/test/star/scene00003", ".mp4"),
    ],
)
def test_a_missing_extra_is_named_before_the_files_are_checked(
    tmp_path, monkeypatch, task, old, suffix, without_media
):
    read, old = scenes(task, tmp_path), tmp_path / old
    shutil.rmtree(old) if old.is_dir() else old.unlink()
    old.with_suffix(suffix).touch()
    monkeypatch.delattr("jaxpretrain.recipes.folders.read_all")
    install = r"-m pip install av tifffile imagecodecs netpbmfile`\.$"
    with pytest.raises(ValueError, match=rf"{suffix} needs .* {install}"):
        read()


def test_targets_find_their_source_whatever_the_case_and_the_litter(tmp_path):
    read = scenes("sketch", tmp_path)
    (tmp_path / "pairs/target/scene00001-2.png").rename(tmp_path / "pairs/target/SCENE00001_10.PNG")
    (tmp_path / "test/star").rename(tmp_path / "test/Star")
    (tmp_path / "train").rename(tmp_path / "Train")
    for name in (".DS_Store", "Thumbs.db", "._scene00001.jpg", "notes.txt"):
        (tmp_path / "pairs/source" / name).write_text("litter")
    folder = read()
    sources = [folder.sources.paths[number].stem for number in folder.group]
    assert sources == [path.stem[:10].lower() for path in folder.targets.paths]
    assert [folder.classes[y] for y in folder.test.y] == [
        path.parent.name.lower() for path in folder.test.x.paths
    ]


@pytest.mark.parametrize(
    ("task", "path", "change", "message"),
    [
        ("sketch", "pairs/source/scene00001.jpg", "delete", "no source: .*scene00001-1.png"),
        ("depth", "pairs/target/scene00002.png", "delete", "no target: .*scene00002.jpg"),
        ("depth", "test/labels/scene00003.png", "delete", "no partner: .*target/scene00003.png"),
        ("depth", "train/labels/scene00000.png", "shrink", r"differ in size: .*\(64, 64\).*\(9, 9"),
        ("sketch", "pairs/target/scene00000-1.png", "cut", "Cannot read .*scene00000-1.png"),
        ("audio", "pairs/source/scene00000/3.png", "cut", "Cannot read .*scene00000/3.png"),
        ("sketch", "pairs/source/scene00001.png", "add", "one name: .*scene00001.jpg"),
        ("sketch", "pairs/source/extra.heic", "add", "another kind: .*extra.heic"),
        ("sketch", "train/loose.png", "add", "no class: .*loose.png"),
        ("sketch", "test/squre/a.png", "add", "classes are not in .*squre"),
        ("sketch", "test", "delete", "must be one folder .*test"),
    ],
)
def test_a_faulty_folder_is_refused_with_the_files_named(tmp_path, task, path, change, message):
    read, path = scenes(task, tmp_path), tmp_path / path
    if change == "delete":
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    elif change == "cut":
        path.write_bytes(path.read_bytes()[:90])
    else:
        path.parent.mkdir(exist_ok=True)
        Image.new("L", (9, 9)).save(path, "png")
    with pytest.raises(ValueError, match=message):
        read()


def test_embeddings_are_matched_by_name(tmp_path):
    folder, path = scenes("depth", tmp_path / "data")(), tmp_path / "embeddings.npz"
    recipe = recipes.Recipe("depth", teacher=path)
    np.savez(path, **{"scene00002": [2, 2], "Scene00000.jpg": [0, 0], "scene00001": [[1, 1]]})
    assert in_source_order(given_teacher(recipe), folder, path).tolist() == [[0, 0], [1, 1], [2, 2]]
    np.savez(path, scene00000=[0, 0])
    with pytest.raises(ValueError, match="no array for: scene00001, scene00002"):
        in_source_order(given_teacher(recipe), folder, path)


def test_an_image_reads_alike_however_it_was_saved(tmp_path, rng):
    ink = rng.integers(2, size=(8, 8)).astype(np.uint8) * 255
    grey, turned = Image.fromarray(255 - ink), Image.Exif()
    turned[0x0112] = 6
    forms = {
        "grey.png": (grey, {}),
        "colour.bmp": (grey.convert("RGB"), {}),
        "palette.gif": (grey.convert("P"), {}),
        "deep.png": (Image.fromarray((255 - ink).astype(np.uint16) * 257), {}),
        "clear.png": (Image.fromarray(np.dstack([0 * ink] * 3 + [ink])), {}),
        "turned.png": (grey.rotate(90), {"exif": turned}),
    }
    expected = ((1 - ink / 255)[..., None] - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    for name, (image, options) in forms.items():
        image.save(tmp_path / name, **options)
        np.testing.assert_allclose(read_image(tmp_path / name, 8), expected, atol=1e-5)


def test_depth_is_free_of_its_unit_and_masks_keep_their_numbers(tmp_path, rng):
    depth = rng.integers(500, 5000, (8, 8)).astype(np.uint16) * (rng.random((8, 8)) > 0.2)
    Image.fromarray(depth).save(tmp_path / "mm.png")
    np.save(tmp_path / "metres.npy", np.where(depth, depth / 1000, np.nan))
    maps = [media.read_depth(tmp_path / name, 8) for name in ("mm.png", "metres.npy")]
    np.testing.assert_allclose(*maps, atol=1e-5)
    mask = Image.fromarray(np.uint8([[0, 3], [255, 1]]), "P")
    mask.putpalette(rng.integers(256, size=768).tolist())
    mask.save(tmp_path / "mask.png")
    assert media.read_mask(tmp_path / "mask.png", 2).tolist() == [[0, 3], [-1, 1]]
    mask.convert("RGB").save(tmp_path / "painted.png")
    with pytest.raises(ValueError, match=r"painted\.png.*not colours"):
        media.read_mask(tmp_path / "painted.png", 2)


@pytest.mark.parametrize(("rate", "channels", "dtype"), [(16_000, 1, "i2"), (44_100, 2, "f4")])
def test_a_tone_lies_at_its_pitch(tmp_path, rate, channels, dtype):
    wave = np.sin(2 * np.pi * 2250 * np.arange(rate) / rate) * (9000 if dtype == "i2" else 0.1)
    wavfile.write(tmp_path / "a.wav", rate, np.tile(wave[:, None], channels).astype(dtype))
    assert set(media.read_sound(tmp_path / "a.wav", 16)[..., 0].argmax(axis=0)) == {2250 // 500}


def test_a_plain_wav_gives_ffmpegs_samples_to_the_bit(tmp_path, rng):
    wavfile.write(path := tmp_path / "a.wav", 16_000, rng.integers(-(2**15), 2**15, 9001, "i2"))
    np.testing.assert_array_equal(media._plain_wav(path), media._resampled(path), strict=True)


def test_a_folder_of_frames_is_a_video_in_natural_order(tmp_path):
    read, clip = scenes("audio", tmp_path), tmp_path / "pairs/source/scene00001"
    shutil.rmtree(clip)
    clip.mkdir()
    for frame in range(23):
        Image.new("L", (8, 8), 10 * frame).save(clip / f"frame{frame}.png")
    videos = read().sources[[0, 1]]
    np.testing.assert_allclose(
        (videos[1, :, 0, 0, 0] * 0.229 + 0.485) * 255, 20 * np.arange(12), atol=1e-3
    )


def test_a_video_gives_evenly_spaced_frames_and_a_cut_one_is_refused(tmp_path):
    path = write_video(tmp_path / "a.mp4", range(0, 230, 10))
    levels = (media.read_video(path, 8)[:, 0, 0, 0] * 0.229 + 0.485) * 255
    np.testing.assert_allclose(levels, 20 * np.arange(12), atol=4)
    path.write_bytes(path.read_bytes()[:90])
    with pytest.raises(ValueError, match=r"Cannot read .*a\.mp4"):
        media.read_video(path, 8)


def test_a_playlist_cannot_reach_other_files(tmp_path):
    write_video(tmp_path / "scene00000.mp4", [0, 100])
    playlist = tmp_path / "list.mp4"
    playlist.write_text("ffconcat version 1.0\nfile scene00000.mp4\n")
    with pytest.raises(ValueError, match="Cannot read"):
        media.read_video(playlist, 8)


def test_black_and_white_masks_are_not_read_as_one_class(tmp_path):
    read = scenes("depth", tmp_path)
    for path in tmp_path.glob("*/labels/*"):
        Image.open(path).point(lambda value: 255 * (value > 0)).save(path)
    with pytest.raises(ValueError, match="255 means no label"):
        read()
