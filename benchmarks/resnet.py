"""Loaded ResNets beside their PyTorch originals: the largest difference in any pooled feature."""

import argparse
from collections.abc import Iterator

import jax
import numpy as np
from sklearn.datasets import load_sample_images

import jaxpretrain as jp
from benchmarks.tools import Row


def run(options: argparse.Namespace) -> Iterator[Row]:
    import timm
    import torch
    from transformers import ResNetModel

    photos = np.stack([image[100:324, 200:424] for image in load_sample_images().images]) / 255
    x = ((photos - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype(np.float32)
    for name in ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "microsoft/resnet-50"):
        with torch.no_grad():
            pixels = torch.tensor(x).permute(0, 3, 1, 2)
            if name.startswith("timm"):
                original = timm.create_model(f"hf_hub:{name}", pretrained=True, num_classes=0)
                theirs = original.eval()(pixels).numpy()
            else:
                theirs = ResNetModel.from_pretrained(name)(pixels).pooler_output.flatten(1).numpy()
        encoder, variables = jp.encoders.load_resnet(name)
        with jax.default_matmul_precision("highest"):
            ours = jax.jit(encoder.apply)(variables, x)
        yield {
            "weights": name,
            "largest feature": float(theirs.max()),
            "largest difference": float(np.abs(ours - theirs).max()),
        }
