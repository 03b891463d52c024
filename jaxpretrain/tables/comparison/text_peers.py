"""The usual recipes for text and images: a linear model on TF-IDF, or on the encoder's vectors."""

import dataclasses
from typing import cast

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from jaxpretrain.tables.columns.cells import read_words
from jaxpretrain.tables.columns.detection import is_free_text
from jaxpretrain.tables.columns.text import Text
from jaxpretrain.tables.columns.vectors import Embedded
from jaxpretrain.tables.comparison.peers import Peer, from_estimator, standardising_steps
from jaxpretrain.tables.encoding import EncodedTable

# A vector of length 1 needs a weak penalty. Standardised columns are shrunk to feel that of C=1.
_C = 100


def on_vectors(encoded: EncodedTable, classes: int | None) -> Peer | None:
    """A learner on the default features, if an outside encoder gave some of them."""
    if "vector" not in encoded.encoding.encoder.kinds:
        return None

    def scaler() -> BaseEstimator:
        ordinary = "columns", _shrunk_columns(), encoded.encoding.ordinary
        return ColumnTransformer([ordinary], remainder="passthrough")

    return dataclasses.replace(_linear(classes), scaler=scaler)


def on_tfidf(encoded: EncodedTable, classes: int | None) -> Peer | None:
    """A learner whose only feature is the row's position, by which it looks the texts up."""
    table, ordinary = cast(pd.DataFrame, encoded.table), encoded.encoding.ordinary
    texts = {
        f"text {at}": read_words(table.iloc[:, at]).fillna("").to_numpy()
        for at, column in enumerate(encoded.encoding.encoder.columns)
        if isinstance(column, Text)
        or (isinstance(column, Embedded) and is_free_text(table.iloc[:, at]))
    }
    if not texts:
        return None

    def look_up(positions: np.ndarray) -> pd.DataFrame:
        rows = positions[:, 0].astype(int)
        columns = pd.DataFrame(encoded.features(rows)[:, ordinary]).rename(columns=str)
        return columns.assign(**{name: cells[rows] for name, cells in texts.items()})

    def scaler() -> BaseEstimator:
        # Character n-grams beat words on most tables, and serve every language.
        settings = {"sublinear_tf": True, "analyzer": "char_wb", "ngram_range": (2, 4)}
        parts = [(name, TfidfVectorizer(**settings), name) for name in texts]
        joined = ColumnTransformer(parts, remainder=_shrunk_columns(), sparse_threshold=1)
        return make_pipeline(FunctionTransformer(look_up), joined)

    return dataclasses.replace(_linear(classes), scaler=scaler)


def _linear(classes: int | None) -> Peer:
    logistic = LogisticRegression(C=_C, class_weight="balanced", max_iter=200)
    return from_estimator(logistic if classes else RidgeCV(np.geomspace(1e-4, 1e3, 30)), classes)


def _shrunk_columns() -> BaseEstimator:
    return make_pipeline(*standardising_steps(), FunctionTransformer(lambda x: x / _C**0.5))
