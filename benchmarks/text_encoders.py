"""Published text encoders, as we run them and as their own libraries do."""

import functools
import os
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator

import numpy as np

from benchmarks.embedded import read_texts
from benchmarks.tables import Dataset
from benchmarks.tools import Row, at_best_threads, installed, published, timed
from jaxpretrain.sklearn import PretrainedClassifier
from jaxpretrain.tables.columns.embedders import load_embedder
from jaxpretrain.tables.columns.vectors import GOOD_MODEL

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MODELS = (GOOD_MODEL, MULTILINGUAL, "intfloat/e5-small-v2")
AWKWARD = ["Größe: 5 €", "這是一個句子。", "🙂 fine", "word " * 900]
LABELS, TEXTS_A_TABLE = 50, 100


def throughput(model: str, texts: list[str]) -> Row:
    embedder = load_embedder(model)
    # `compute` passes the cache of vectors by.
    ours = timed(lambda: list(embedder.compute(texts)), 1)
    row = {"model": model, "texts/s": len(texts) / ours.seconds}
    row["compiling, s"] = ours.first_call_extra
    if not installed("sentence_transformers"):
        return row
    from sentence_transformers import SentenceTransformer

    # e5's card asks for a prefix, which that library leaves to its caller.
    prompt = "query: " if "/e5-" in model else None
    encode = functools.partial(SentenceTransformer(model).encode, prompt=prompt)
    theirs = at_best_threads(lambda: timed(lambda: encode(texts), 1))
    gap = np.abs(embedder(texts + AWKWARD) - encode(texts + AWKWARD)).max()
    return row | {
        "sentence-transformers' texts/s": len(texts) / theirs.seconds,
        "largest difference": float(gap),
    }


def beside_setfit(table: Dataset) -> Row:
    """Each is timed from the texts to predictions for the test rows, with no vector cached."""
    import datasets
    from setfit import SetFitModel, Trainer, TrainingArguments

    rows, train, test = table.draw(LABELS, 0), table.x[: table.split], table.x[table.split :]
    truth, y = table.y[table.split :], np.full(table.split, -1)
    y[rows] = table.y[rows]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["JAXPRETRAIN_CACHE"], start = folder, time.perf_counter()
        ours = PretrainedClassifier(embed=GOOD_MODEL, random_state=0).fit(train, y).predict(test)
        middle = time.perf_counter()
        model = SetFitModel.from_pretrained(GOOD_MODEL)
        # The 20 pairs of each kind for a label that SetFit's paper uses.
        settings = TrainingArguments(
            folder, num_iterations=20, save_strategy="no", report_to="none"
        )
        columns = {"text": train["text"].iloc[rows].tolist(), "label": y[rows]}
        labeled = datasets.Dataset.from_dict(columns)
        Trainer(model, settings, labeled).train()
        theirs = np.asarray(model.predict(test["text"].tolist()))
    return {
        "table": table.name,
        "accuracy": 100 * np.mean(ours == truth),
        "seconds": middle - start,
        "SetFit's accuracy": 100 * np.mean(theirs == truth),
        "SetFit's seconds": time.perf_counter() - middle,
    }


def run(options: Namespace) -> Iterator[Row]:
    """Our BERT beside sentence-transformers, and the default learner beside SetFit."""
    first = slice(1 if options.quick else None)
    tables = list(read_texts(options.data))[first]
    texts = [text for table in tables for text in table.x["text"][:TEXTS_A_TABLE]]
    if tables:
        yield from (throughput(published(options.data, model), texts) for model in MODELS[first])
    if tables and installed("setfit"):
        yield from map(beside_setfit, tables)
