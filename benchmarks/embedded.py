"""The default learner on texts and images, through a pretrained encoder."""

import itertools
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler, normalize

from benchmarks.fashion import RESNET, find_fashion, read_split
from benchmarks.tables import (
    BUDGETS,
    DRAWS,
    LABELED_ONLY,
    OURS,
    Dataset,
    as_dataset,
    ours,
    pretrained_on,
)
from benchmarks.tools import Row, mean_and_error, published
from jaxpretrain.tables.columns.embedders import load_embedder
from jaxpretrain.tables.columns.vectors import GOOD_MODEL

# These two chose no setting.
UNSEEN = ("banking", "questions")
TFIDF = {"words": {}, "characters": {"analyzer": "char_wb", "ngram_range": (2, 5)}}


def read_texts(folder: Path | None) -> Iterator[Dataset]:
    """Parquet files with the columns `text` and `target`, in the folder text."""
    if folder is None:
        print("Skipped: give --data a folder that holds text/*.parquet.")
    for path in sorted((folder / "text").glob("*.parquet")) if folder else ():
        frame = pd.read_parquet(path)
        yield as_dataset(path.stem, frame[["text"]], frame["target"], True, path.stem in UNSEEN)


def logistic(
    table: Dataset, x: np.ndarray, name: str, budgets: Sequence[int], draws: int, C: float = 100
) -> Iterator[Row]:
    for budget, draw in itertools.product(budgets, range(draws)):
        rows = table.draw(budget, draw)
        fit = LogisticRegression(C=C, class_weight="balanced").fit(x[rows], table.y[rows])
        score = 100 * fit.score(x[table.split :], table.y[table.split :])
        yield {"learner": name, "budget": budget, "score": score}


def trials(table: Dataset, model: str, budgets: Sequence[int], draws: int) -> Iterator[Row]:
    texts, embedded = table.x["text"], pretrained_on(table, embed=model)
    yield from ours(table, budgets, draws, (OURS, LABELED_ONLY), embedded)
    vectors = load_embedder(model)(texts.tolist())
    yield from logistic(table, vectors, "vectors, logistic", budgets, draws)
    yield from (row | {"learner": "no encoder"} for row in ours(table, budgets, draws, [OURS]))
    for name, settings in TFIDF.items():
        tfidf = TfidfVectorizer(sublinear_tf=True, **settings).fit(texts[: table.split])
        yield from logistic(table, tfidf.transform(texts), f"TF-IDF of {name}", budgets, draws)


def text(options: Namespace) -> Iterator[Row]:
    """Texts at 20, 50 and 100 labels, with all-MiniLM-L6-v2 and with no encoder: accuracy in %."""
    sizes = (BUDGETS[:1], 1) if options.quick else (BUDGETS, DRAWS)
    rows = [
        row | {"table": table.name + ", unseen" * table.held_back}
        for table in read_texts(options.data)
        for row in trials(table, published(options.data, GOOD_MODEL), *sizes)
    ]
    if not rows:
        return
    found = pd.DataFrame(rows)
    everything = pd.concat([found.assign(table="**all**"), found])
    both = pd.concat([everything.assign(budget="mean"), everything])
    means = both.pivot_table("score", ["table", "budget"], "learner", sort=False)
    yield from means.round(1).reset_index().to_dict("records")


IMAGES, IMAGE_LABELS, IMAGE_DRAWS = 2000, 50, 8


def images(options: Namespace) -> Iterator[Row]:
    """Fashion-MNIST as a table of paths, through ResNet-18, at 50 labels: accuracy in %."""
    if not (source := find_fashion(options.data)):
        return
    count, draws = (100, 2) if options.quick else (IMAGES, IMAGE_DRAWS)
    images, labels = (part[:count] for part in read_split(source, "t10k"))
    model = published(options.data, RESNET)
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/{number}.png" for number in range(len(images))]
        for path, image in zip(paths, images, strict=True):
            Image.fromarray(image).save(path)
        table = as_dataset("fashion", {"photo": paths}, labels, True)
        pretrained = pretrained_on(table, embed={"photo": model})
        rows = list(ours(table, [IMAGE_LABELS], draws, (OURS, LABELED_ONLY), pretrained))
        vectors = load_embedder(model)(paths)
    standardised = StandardScaler().fit(vectors[: table.split]).transform(vectors)
    forms = {"as they are": vectors, "unit": normalize(vectors), "standardised": standardised}
    for name, x in forms.items():
        for C in (0.1, 1, 100):
            rows += logistic(table, x, f"logistic, {name}, C={C}", [IMAGE_LABELS], draws, C)
    for learner, scores in pd.DataFrame(rows).groupby("learner", sort=False)["score"]:
        yield {"learner": learner, "accuracy": mean_and_error(scores)}
