from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from jax.test_util import check_grads

from jaxpretrain import encoders


def picture():
    rows, columns, channels = np.indices((1, 64, 56, 3))[1:]
    return np.sin(rows * (channels + 1) / 7 + (columns / 9) ** 2).astype(np.float32)


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "microsoft/resnet-50"])
def test_published_resnets_give_pytorchs_features(name):
    """The stored features are timm's and transformers' own, on `picture()`."""
    expected = np.load(Path(__file__).parent / "pytorch-features.npz")[name]
    try:
        encoder, variables = encoders.load_resnet(name)
    except ValueError as error:
        if "Could not fetch" not in str(error):
            raise
        pytest.skip("Hugging Face cannot be reached")
    with jax.default_matmul_precision("highest"):
        features = jax.jit(encoder.apply)(variables, picture())
    assert expected.max() > 0.5
    np.testing.assert_allclose(features, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("depth", "width", "features", "millions"),
    [(18, 1, 512, 11.2), (50, 1, 2048, 23.5), (50, 2, 4096, 93.9), (50, 4, 8192, 375.4)],
)
def test_resnets_have_the_published_sizes(key, depth, width, features, millions):
    encoder = encoders.ResNet(depth, width)
    output, variables = jax.eval_shape(encoder.init_with_output, key, picture())
    count = sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))
    assert (output.shape, round(count / 1e6, 1)) == ((1, features), millions)


def test_other_files_are_refused_with_the_cause(tmp_path):
    safetensors.numpy.save_file({"other": np.zeros(3)}, tmp_path / "model.safetensors")
    (tmp_path / "weights.pth").write_bytes(b"\x80\x02 a pickle")
    for source, message in (
        (tmp_path, "not a plain ResNet-18 or ResNet-50"),
        (tmp_path / "weights.pth", "not a safetensors file"),
        ("folder/absent.safetensors", "There is no file"),
    ):
        with pytest.raises(ValueError, match=message):
            encoders.load_resnet(source)


def test_frames_are_pooled_by_their_mean(key, rng):
    videos, image = rng.normal(size=(2, 3, 5)).astype(np.float32), encoders.MLP([4, 2])
    variables = image.init(key, videos[0])
    pooled = encoders.FramePool(image).apply({"params": {"encoder": variables["params"]}}, videos)
    np.testing.assert_allclose(pooled, image.apply(variables, videos).mean(axis=1), atol=1e-6)


def test_an_mlps_derivatives_match_finite_differences(key, rng, float64):
    x, encoder = rng.normal(size=(5, 3)), encoders.MLP([4, 2])
    check_grads(jax.jit(encoder.apply), (encoder.init(key, x), x), order=2)
