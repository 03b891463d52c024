"""Published ResNet weights, in the layouts of timm, torchvision and transformers."""

import re

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from jaxpretrain.core.struct import PyTree
from jaxpretrain.encoders.hub import read_tensors
from jaxpretrain.encoders.image_settings import check_is_plain
from jaxpretrain.encoders.resnet import ResNet
from jaxpretrain.storage.files import PathLike

# From transformers' names to timm's, which are torchvision's too.
_RENAMES = (
    (r"^(module\.|resnet\.)", ""),
    (r"^embedder\.embedder\.", "layer.0."),
    (r"^encoder\.stages\.(\d)\.layers\.", lambda found: f"layer{int(found[1]) + 1}."),
    (r"layer\.(\d)\.convolution", lambda found: f"conv{int(found[1]) + 1}"),
    (r"layer\.(\d)\.normalization", lambda found: f"bn{int(found[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
)
_UNUSED = r"^(fc|classifier)\.|num_batches_tracked$"
_TENSORS = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}


def load_resnet(source: PathLike) -> tuple[ResNet, PyTree]:
    """Return a ResNet and its variables. `encoder.apply(variables, x)` gives pooled features.

    Args:
        source: a safetensors file, a folder with model.safetensors, or a name on Hugging Face such
            as "timm/resnet18.a1_in1k" or "microsoft/resnet-50", which needs the extra `hub`.

    Those two were trained with ImageNet's labels, unlike the paper's SimCLR teacher. They expect
    RGB in [0, 1], less (0.485, 0.456, 0.406), over (0.229, 0.224, 0.225). A variant whose
    config.json asks for another computation, such as resnetaa50, is refused by name.

    >>> encoder, variables = load_resnet("timm/resnet18.a1_in1k")  # doctest: +SKIP
    """
    check_is_plain(source)
    return as_plain_resnet(source)


def as_plain_resnet(source: PathLike) -> tuple[ResNet, PyTree]:
    """`load_resnet`, whatever the model's settings say."""
    stored = read_tensors(source)
    tensors = {_rename(name): t for name, t in stored.items() if not re.search(_UNUSED, name)}
    stem = tensors.get("conv1.weight", np.empty((64, 3)))
    encoder = ResNet(50 if "layer1.0.conv3.weight" in tensors else 18, max(1, len(stem) // 64))
    shapes = jax.eval_shape(encoder.init, jax.random.key(0), jnp.zeros((1, 32, 32, stem.shape[1])))
    other = f"{source} is not a plain ResNet-18 or ResNet-50"
    variables = {}
    for path, wanted in traverse_util.flatten_dict(shapes).items():
        tensor = tensors.pop(name := _published_name(*path[1:]), np.empty(0))
        tensor = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor
        if tensor.shape != wanted.shape:
            raise ValueError(f"{other}: {name} is missing, or has another shape.")
        variables[path] = jnp.asarray(tensor, jnp.float32)
    if tensors:
        raise ValueError(f"{other}: it also holds {min(tensors)}.")
    return encoder, traverse_util.unflatten_dict(variables)


def _rename(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
    return name


def _published_name(*path: str) -> str:
    *block, layer, kind, tensor = path
    prefix = ""
    if block:
        stage, index = map(int, re.findall(r"\d+", block[0]))
        prefix = f"layer{stage + 1}.{index}."
    if layer == "shortcut":
        return f"{prefix}downsample.{int(kind == 'norm')}.{_TENSORS[tensor]}"
    number = 1 if layer == "stem" else int(layer[-1]) + 1
    return f"{prefix}{'conv' if kind == 'conv' else 'bn'}{number}.{_TENSORS[tensor]}"
