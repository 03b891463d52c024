"""All that a ResNet's publisher says of how an image becomes a vector, the weights aside."""

import math
from typing import Any

from PIL import Image

from jaxpretrain.encoders.hub import read_json, require_settings
from jaxpretrain.storage.files import PathLike
from jaxpretrain.storage.images import IMAGENET_DEVIATION, IMAGENET_MEAN, Preprocessing

# Variants that have a plain ResNet's weights, and compute something else with them.
_PLAIN = {
    "downsample_in_bottleneck": False,
    "downsample_in_first_stage": False,
    "hidden_act": "relu",
    "global_pool": "avg",
    "model_args": None,
    "auto_map": None,
}
_STEPS = {"do_resize": True, "do_rescale": True, "rescale_factor": 1 / 255, "do_center_crop": None}
_USUAL_CROP = 0.875
# From this size on, transformers' processor squashes an image and does not crop it.
_SQUASHED_FROM = 384


def check_is_plain(source: PathLike) -> None:
    config = read_json(source, "config.json")
    named = config.get("architecture")
    plain = {"architecture": named if named in ("resnet18", "resnet50") else "resnet50"}
    require_settings(source, config, plain | _PLAIN)


def image_preprocessing(source: PathLike, size: int | None = None) -> Preprocessing:
    """As timm or transformers prepares an image; for bare weights, as torchvision does.

    Args:
        size: the side of the result, if not the published one. The crop keeps its share.
    """
    config = read_json(source, "config.json")
    if "architecture" in config:
        return _of_timm(source, config.get("pretrained_cfg", config), size)
    if processor := read_json(source, "preprocessor_config.json"):
        return _of_transformers(source, processor, size)
    size = size or 224
    return Preprocessing(size, resized=int(size / _USUAL_CROP), keeps_shape=True)


def _of_timm(source: PathLike, settings: dict[str, Any], size: int | None) -> Preprocessing:
    own, mode = settings.get("input_size", [3, 224, 224])[1], settings.get("crop_mode")
    size = size or own
    resampling = settings.get("interpolation", "bicubic")
    known = resampling.upper() in Image.Resampling.__members__
    wanted = {"input_size": [3, own, own], "crop_mode": mode if mode == "squash" else "center"}
    require_settings(
        source, settings, wanted | {"interpolation": resampling if known else "bicubic"}
    )
    return Preprocessing(
        size,
        math.floor(size / (settings.get("crop_pct") or _USUAL_CROP)),
        mode != "squash",
        resampling.lower(),
        tuple(settings.get("mean", IMAGENET_MEAN)),
        tuple(settings.get("std", IMAGENET_DEVIATION)),
    )


def _of_transformers(source: PathLike, settings: dict[str, Any], size: int | None) -> Preprocessing:
    kind = settings.get("image_processor_type") or settings.get("feature_extractor_type")
    own = settings.get("size", _SQUASHED_FROM)
    own = own.get("shortest_edge") if isinstance(own, dict) else own
    if not (str(kind).startswith("ConvNext") and isinstance(own, int)):
        raise ValueError(
            f"{source} has the image processor {kind} with size {settings.get('size')}, and only "
            "ConvNext's with a shortest edge is supported. Pass a function as embed=."
        )
    require_settings(source, settings, _STEPS)
    size = size or own
    cropped, normalised = own < _SQUASHED_FROM, settings.get("do_normalize", True)
    return Preprocessing(
        size,
        int(size / (settings.get("crop_pct") or _USUAL_CROP)) if cropped else size,
        cropped,
        Image.Resampling(settings.get("resample", 3)).name.lower(),
        tuple(settings.get("image_mean", [0.5] * 3)) if normalised else (0.0,) * 3,
        tuple(settings.get("image_std", [0.5] * 3)) if normalised else (1.0,) * 3,
        rounds_down=True,
    )
