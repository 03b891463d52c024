"""Our BERT beside sentence-transformers, and our default learner beside SetFit at 50 labels."""

import argparse
import functools
import os
import tempfile
import time
import warnings
from collections.abc import Iterator

import numpy as np

from benchmarks.suite import Table
from benchmarks.text import read_texts
from benchmarks.tools import Row, at_best_threads, installed, timed
from jaxpretrain.sklearn import PretrainedClassifier
from jaxpretrain.tables.columns.embedders import load_embedder
from jaxpretrain.tables.columns.vectors import GOOD_MODEL

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MODELS = (GOOD_MODEL, MULTILINGUAL, "intfloat/e5-small-v2")
AWKWARD = ["Größe: 5 €", "這是一個句子。", "🙂 fine", "word " * 900]
LABELS, TEXTS_A_TABLE = 50, 100


def beside_sentence_transformers(model: str, texts: list[str]) -> Row:
    from sentence_transformers import SentenceTransformer

    peer, embedder = SentenceTransformer(model), load_embedder(model)
    # e5's card asks for a prefix, which that library leaves to its caller.
    encode = functools.partial(peer.encode, prompt="query: " if "/e5-" in model else None)
    # `compute` passes the cache of vectors by.
    ours = timed(lambda: list(embedder.compute(texts)), 1)
    theirs = at_best_threads(lambda: timed(lambda: encode(texts), 1))
    gap = np.abs(embedder(texts + AWKWARD) - encode(texts + AWKWARD)).max()
    return {
        "model": model,
        "largest difference": float(gap),
        "texts/s": len(texts) / ours.seconds,
        "compiling, s": ours.first_call_extra,
        "sentence-transformers' texts/s": len(texts) / theirs.seconds,
    }


def beside_setfit(table: Table) -> Row:
    """Each is timed from the texts to predictions for the test rows, with no vector cached."""
    from datasets import Dataset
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
        labeled = Dataset.from_dict({"text": train["text"].iloc[rows].tolist(), "label": y[rows]})
        Trainer(model, settings, labeled).train()
        theirs = np.asarray(model.predict(test["text"].tolist()))
    return {
        "table": table.name,
        "accuracy": 100 * np.mean(ours == truth),
        "seconds": middle - start,
        "SetFit's accuracy": 100 * np.mean(theirs == truth),
        "SetFit's seconds": time.perf_counter() - middle,
    }


def run(options: argparse.Namespace) -> Iterator[Row]:
    warnings.simplefilter("ignore")
    tables = list(read_texts(options.data))[: 1 if options.quick else None]
    texts = [text for table in tables for text in table.x["text"][:TEXTS_A_TABLE]]
    if tables and installed("sentence_transformers"):
        yield from (beside_sentence_transformers(model, texts) for model in MODELS)
    if tables and installed("setfit"):
        yield from map(beside_setfit, tables)
