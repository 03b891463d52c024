"""Free text as features: the leading directions of its TF-IDF, learned without labels."""

import collections
import dataclasses
import functools
import re
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

from jaxpretrain.tables.columns.cells import Cells, Matrix, Name, read_words, sample
from jaxpretrain.tables.columns.kinds import Kind
from jaxpretrain.tables.columns.wide import leading_axes

# Chinese and Japanese have no spaces, so there each character counts as a word.
UNSPACED = "[\u3040-\u30ff\u4e00-\u9fff]"
_WORD = rf"{UNSPACED}|\w\w+"
_TOPICS, _MOST_TERMS, _MOST_TEXTS = 256, 2**14, 2**13


@dataclasses.dataclass(frozen=True)
class Text(Kind):
    """Latent semantic analysis (Deerwester et al., 1990): a truncated SVD of sublinear TF-IDF.

    Attributes:
        words: the terms that are counted.
        idf: each term's inverse document frequency.
        axes: from a text's weighted terms to its features.
        by_characters: whether the terms are character n-grams, and the features one embedding.
            If not, the terms are words, and each feature is a column of its own.
    """

    kind = "text"
    words: list[str]
    idf: Float[np.ndarray, " words"]
    axes: Float[np.ndarray, "words k"]
    by_characters: bool = True

    @classmethod
    def fit(cls, name: Name, cells: Cells) -> Self | None:
        """None if hardly a word occurs in two texts."""
        texts = read_words(cells).dropna()
        texts = texts.iloc[sample(len(texts), _MOST_TEXTS)]
        words = collections.Counter(w for text in texts for w in set(_words(text)))
        if sum(1 < uses < len(texts) for uses in words.values()) < 2:
            return None
        counter = CountVectorizer(analyzer=_ngrams)
        counts = counter.fit_transform(texts)
        uses = np.bincount(counts.indices)
        shared = np.flatnonzero((uses > 1) & (uses < len(texts)))
        if not len(kept := np.sort(shared[np.argsort(-uses[shared], kind="stable")[:_MOST_TERMS]])):
            return None
        idf = 1 + np.log((1 + len(texts)) / (1 + uses[kept]))
        axes = leading_axes(_weighted(counts[:, kept], idf), _TOPICS, iterations=3)
        return cls(name, counter.get_feature_names_out()[kept].tolist(), idf, axes)

    def read(self, cells: Cells) -> np.ndarray:
        return read_words(cells).to_numpy()

    def features(self, values: np.ndarray) -> Matrix:
        counter = CountVectorizer(
            analyzer=_ngrams if self.by_characters else _words, vocabulary=self.words
        )
        counts = counter.transform(np.where(pd.isna(values), "", values))
        return _weighted(counts, self.idf) @ self.axes

    @property
    def parts(self) -> list[int]:
        return [0] * self.axes.shape[1]

    @property
    def is_vector(self) -> bool:
        return self.by_characters


def _words(text: str) -> list[str]:
    return re.findall(_WORD, text.lower())


def _ngrams(text: str) -> list[str]:
    return [gram for word in _words(text) for gram in _ngrams_of_word(f" {word} ")]


@functools.lru_cache(2**16)
def _ngrams_of_word(word: str) -> list[str]:
    return [word[at : at + n] for n in (3, 4) for at in range(len(word) - n + 1)]


def _weighted(counts: sparse.csr_matrix, idf: Float[np.ndarray, " words"]) -> sparse.csr_matrix:
    weighted = counts.astype(float)
    weighted.data = (1 + np.log(weighted.data)) * idf[weighted.indices]
    return normalize(weighted)
