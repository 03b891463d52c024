"""Fashion-MNIST as a table of paths, through ResNet-18, at 50 labels: accuracy in %."""

import argparse
import tempfile
import warnings
from collections.abc import Iterator

import pandas as pd
from PIL import Image
from sklearn.preprocessing import StandardScaler, normalize

from benchmarks.fashion import PACKAGED, read_split
from benchmarks.suite import LABELED_ONLY, OURS, as_table, ours, pretrained_on
from benchmarks.text import logistic
from benchmarks.tools import Row, mean_and_error
from jaxpretrain.tables.columns.embedders import load_embedder

RESNET, IMAGES, LABELS, DRAWS = "timm/resnet18.a1_in1k", 2000, 50, 8


def run(options: argparse.Namespace) -> Iterator[Row]:
    warnings.simplefilter("ignore")
    if not PACKAGED.exists():
        print("Skipped: install Debian's dataset-fashion-mnist.")
        return
    images, labels = (
        part[: 100 if options.quick else IMAGES] for part in read_split(PACKAGED, "t10k")
    )
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/{number}.png" for number in range(len(images))]
        for path, image in zip(paths, images, strict=True):
            Image.fromarray(image).save(path)
        table = as_table("fashion", {"photo": paths}, labels, True)
        pretrained = pretrained_on(table, embed={"photo": RESNET})
        rows = list(ours(table, [LABELS], DRAWS, (OURS, LABELED_ONLY), pretrained))
        vectors = load_embedder(RESNET)(paths)
    standardised = StandardScaler().fit(vectors[: table.split]).transform(vectors)
    forms = {"as they are": vectors, "unit": normalize(vectors), "standardised": standardised}
    for name, x in forms.items():
        for C in (0.1, 1, 100):
            rows += logistic(table, x, f"logistic, {name}, C={C}", [LABELS], DRAWS, C)
    for learner, scores in pd.DataFrame(rows).groupby("learner", sort=False)["score"]:
        yield {"learner": learner, "accuracy": mean_and_error(scores)}
