"""An encoder is its whole recipe: hard inputs 77 to 79. The vectors are their publishers' own."""

import json
import runpy
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import jaxpretrain as jp
from jaxpretrain.encoders import hub, load_bert, load_resnet
from jaxpretrain.encoders.image_settings import image_preprocessing
from jaxpretrain.recipes.teachers import given_teacher
from jaxpretrain.storage.images import read_image
from jaxpretrain.tables.columns.embedders import load_embedder
from jaxpretrain.tables.columns.encoder import ColumnEncoder

PUBLISHED = Path(__file__).parents[2] / "encoders" / "published"
make = runpy.run_path(PUBLISHED / "make.py")
VECTORS, TEXTS, WHOLE, POOLING = (
    np.load(PUBLISHED / "vectors.npz"),
    make["TEXTS"],
    make["WHOLE"],
    make["POOLING"],
)
NOTES = pd.DataFrame({"note": TEXTS})


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXPRETRAIN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def from_the_hub(name):
    try:
        return load_embedder(name)
    except ValueError as error:
        if "Could not fetch" not in str(error):
            raise
        pytest.skip("Hugging Face cannot be reached")


def test_hard_input_77_each_setting_gives_the_vectors_of_sentence_transformers(tmp_path):
    # One cache serves them all, and they share their weights.
    for name, changes in make["VARIANTS"].items():
        folder = make["variant"](changes, tmp_path / name)
        np.testing.assert_allclose(
            load_embedder(str(folder))(TEXTS), VECTORS[name], 0, 1e-5, err_msg=name
        )
    bert, variables, tokenize = load_bert(tmp_path / "prompt")
    np.testing.assert_allclose(bert.apply(variables, tokenize(TEXTS)), VECTORS["prompt"], 0, 1e-5)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({POOLING: {"pooling_mode": ["mean", "lasttoken"]}}, "lasttoken"),
        ({POOLING: {"include_prompt": False}, **make["VARIANTS"]["prompt"]}, "include_prompt"),
        (
            {"sentence_bert_config.json": {"processing_kwargs": {"text": {"max_length": 4}}}},
            "processing_kwargs",
        ),
        ({"config.json": {"is_decoder": True}}, "is_decoder"),
        ({"tokenizer_config.json": {"padding_side": "left"}}, "padding_side"),
        ({WHOLE: {"model_type": "CrossEncoder"}}, "CrossEncoder"),
    ],
)
def test_hard_input_77_what_is_not_implemented_is_refused_by_name(changes, named, tmp_path):
    with pytest.raises(ValueError, match=named):
        load_embedder(str(make["variant"](changes, tmp_path / "bert")))


@pytest.mark.parametrize("change", ["pooling", "tokenizer", "prompt"])
def test_hard_input_78_the_same_weights_under_another_recipe_are_refused(change, tmp_path):
    folder = make["variant"](make["VARIANTS"]["one pooling"], tmp_path / "bert")
    jp.io.save_model(ColumnEncoder.fit(NOTES, embed={"note": folder}), tmp_path / "model")
    fitted = jp.io.load_model(tmp_path / "model")
    np.testing.assert_allclose(fitted.transform(NOTES), VECTORS["one pooling"], 0, 1e-5)
    if change == "pooling":
        (folder / "modules.json").unlink()
    elif change == "tokenizer":
        (folder / "tokenizer.json").write_text(
            (folder / "tokenizer.json").read_text().replace("fig", "fog")
        )
    else:
        (folder / WHOLE).write_text(json.dumps(make["VARIANTS"]["prompt"][WHOLE]))
    with pytest.raises(
        ValueError, match=f"not those that this model was fitted with: .*{change} was"
    ):
        fitted.transform(NOTES)


def test_a_folder_is_known_for_e5_by_its_name_or_its_card(tmp_path):
    named, carded = (make["variant"]({}, tmp_path / name) for name in ("my-e5-small", "encoder"))
    (carded / "README.md").write_text("---\nlicense: mit\n---\n\n# E5-small-v2\n")
    for folder in (named, carded):
        np.testing.assert_allclose(load_embedder(str(folder))(TEXTS), VECTORS["prompt"], 0, 1e-5)


def test_a_damaged_vector_in_the_cache_is_computed_again(cache):
    embed = load_embedder(str(PUBLISHED / "bert"))
    embed(TEXTS)
    with sqlite3.connect(next(cache.glob("*.sqlite"))) as database:
        for key, stored in database.execute("SELECT key, vector FROM vectors").fetchall():
            damaged = stored[:3] + bytes([stored[3] ^ 128]) + stored[4:]
            database.execute("UPDATE vectors SET vector = ? WHERE key = ?", (damaged, key))
    np.testing.assert_allclose(embed(TEXTS), VECTORS["as saved"], 0, 1e-5)


@pytest.mark.slow
def test_e5_gets_its_prefix_and_its_revision_is_recorded():
    from_the_hub(name := "intfloat/e5-small-v2")
    fitted = ColumnEncoder.fit(NOTES, embed={"note": name})
    np.testing.assert_allclose(fitted.transform(NOTES), VECTORS["e5"], 0, 1e-4)
    (column,) = fitted.columns
    assert (len(column.revision), column.location) == (40, f"{name}@{column.revision}")
    assert hub.require(column.location, hub.WEIGHTS) == hub.require(name, hub.WEIGHTS)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "microsoft/resnet-50"])
def test_hard_input_79_photographs_get_their_publishers_vectors(name, tmp_path):
    paths = [str(tmp_path / f"{number}.png") for number in range(2)]
    for image, path in zip(make["photographs"](), paths, strict=True):
        image.save(path)
    np.testing.assert_allclose(from_the_hub(name)(paths), VECTORS[name], 0, 1e-4)
    teacher = given_teacher(jp.recipes.Recipe("sketch", name))
    ((_, taught),) = teacher.embed(list(map(Path, paths)), read_image)
    np.testing.assert_allclose(taught, VECTORS[name], 0, 1e-4)


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"model_type": "resnet", "downsample_in_bottleneck": True}, "downsample_in_bottleneck"),
        ({"model_type": "resnet", "hidden_act": "gelu"}, "hidden_act"),
        ({"architecture": "resnetaa50"}, "resnetaa50"),
        ({"architecture": "resnet50", "model_args": {"output_stride": 8}}, "output_stride"),
    ],
)
def test_hard_input_79_a_variant_of_resnet_is_refused_by_name(config, named, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    for load in (load_embedder, load_resnet):
        with pytest.raises(ValueError, match=named):
            load(str(tmp_path))


def test_a_crop_that_is_not_implemented_is_refused_by_name(tmp_path):
    config = {"architecture": "resnet18", "pretrained_cfg": {"crop_mode": "border"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="crop_mode 'border'"):
        image_preprocessing(tmp_path)


@pytest.mark.parametrize("dtype", [np.int32, np.uint16])
def test_hard_input_79_levels_up_to_255_are_as_bright_in_any_type(dtype, tmp_path):
    levels = np.arange(256).reshape(16, 16)
    Image.fromarray(levels.astype(dtype)).save(tmp_path / "wide.tiff")
    Image.fromarray(levels.astype(np.uint8)).save(tmp_path / "narrow.png")
    np.testing.assert_array_equal(
        *(read_image(tmp_path / n, 8) for n in ("wide.tiff", "narrow.png"))
    )
