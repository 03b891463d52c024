"""Texts at 20, 50 and 100 labels, with all-MiniLM-L6-v2 and with no encoder: accuracy in %."""

import argparse
import itertools
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from benchmarks.suite import (
    BUDGETS,
    DRAWS,
    LABELED_ONLY,
    OURS,
    Table,
    as_table,
    ours,
    pretrained_on,
)
from benchmarks.tools import Row
from jaxpretrain.tables.columns.embedders import load_embedder
from jaxpretrain.tables.columns.vectors import GOOD_MODEL

# These two chose no setting.
UNSEEN = ("banking", "questions")
TFIDF = {"words": {}, "characters": {"analyzer": "char_wb", "ngram_range": (2, 5)}}


def read_texts(folder: Path | None) -> Iterator[Table]:
    """Parquet files with the columns `text` and `target`, in the folder text."""
    if folder is None:
        print("Skipped: give --data a folder that holds text/*.parquet.")
    for path in sorted((folder / "text").glob("*.parquet")) if folder else ():
        frame = pd.read_parquet(path)
        yield as_table(path.stem, frame[["text"]], frame["target"], True, path.stem in UNSEEN)


def logistic(
    table: Table, x: np.ndarray, name: str, budgets: Sequence[int], draws: int, C: float = 100
) -> Iterator[Row]:
    for budget, draw in itertools.product(budgets, range(draws)):
        rows = table.draw(budget, draw)
        fit = LogisticRegression(C=C, class_weight="balanced").fit(x[rows], table.y[rows])
        score = 100 * fit.score(x[table.split :], table.y[table.split :])
        yield {"learner": name, "budget": budget, "score": score}


def trials(table: Table, budgets: Sequence[int], draws: int) -> Iterator[Row]:
    texts, embedded = table.x["text"], pretrained_on(table, embed=GOOD_MODEL)
    yield from ours(table, budgets, draws, (OURS, LABELED_ONLY), embedded)
    vectors = load_embedder(GOOD_MODEL)(texts.tolist())
    yield from logistic(table, vectors, "vectors, logistic", budgets, draws)
    yield from (row | {"learner": "no encoder"} for row in ours(table, budgets, draws, [OURS]))
    for name, settings in TFIDF.items():
        tfidf = TfidfVectorizer(sublinear_tf=True, **settings).fit(texts[: table.split])
        yield from logistic(table, tfidf.transform(texts), f"TF-IDF of {name}", budgets, draws)


def run(options: argparse.Namespace) -> Iterator[Row]:
    warnings.simplefilter("ignore")
    sizes = (BUDGETS[:1], 1) if options.quick else (BUDGETS, DRAWS)
    rows = [
        row | {"table": table.name + ", unseen" * table.unseen}
        for table in read_texts(options.data)
        for row in trials(table, *sizes)
    ]
    if not rows:
        return
    found = pd.DataFrame(rows)
    everything = pd.concat([found.assign(table="**all**"), found])
    both = pd.concat([everything.assign(budget="mean"), everything])
    means = both.pivot_table("score", ["table", "budget"], "learner", sort=False)
    yield from means.round(1).reset_index().to_dict("records")
