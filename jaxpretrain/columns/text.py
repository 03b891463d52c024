"""Free text as features: the leading directions of its words' TF-IDF, learned without labels."""

import dataclasses
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

from jaxpretrain.columns.cells import Cells, Matrix, Name, read_words, sample
from jaxpretrain.columns.kinds import Kind
from jaxpretrain.columns.wide import leading_axes

# Chinese and Japanese have no spaces, so there each character counts as a word.
UNSPACED = "[\u3040-\u30ff\u4e00-\u9fff]"
_WORD = rf"{UNSPACED}|\w\w+"
_TOPICS, _MOST_WORDS, _MOST_TEXTS = 32, 20_000, 20_000


@dataclasses.dataclass(frozen=True)
class Text(Kind):
    """Latent semantic analysis (Deerwester et al., 1990): a truncated SVD of sublinear TF-IDF.

    Attributes:
        idf: each word's inverse document frequency.
        axes: from a text's weighted words to its features.
    """

    kind = "text"
    words: list[str]
    idf: Float[np.ndarray, " words"]
    axes: Float[np.ndarray, "words k"]

    @classmethod
    def fit(cls, name: Name, cells: Cells) -> Self | None:
        """None if hardly a word occurs in two texts."""
        texts = read_words(cells).dropna()
        texts = texts.iloc[sample(len(texts), _MOST_TEXTS)]
        counter = CountVectorizer(token_pattern=_WORD)
        try:
            counts = counter.fit_transform(texts)
        except ValueError:  # no word at all
            return None
        uses = np.bincount(counts.indices)
        shared = np.flatnonzero((uses > 1) & (uses < len(texts)))
        kept = np.sort(shared[np.argsort(-uses[shared], kind="stable")[:_MOST_WORDS]])
        if len(kept) < 2:
            return None
        idf = 1 + np.log((1 + len(texts)) / (1 + uses[kept]))
        axes = leading_axes(_weighted(counts[:, kept], idf), _TOPICS)
        return cls(name, counter.get_feature_names_out()[kept].tolist(), idf, axes)

    def read(self, cells: Cells) -> np.ndarray:
        return read_words(cells).to_numpy()

    def features(self, values: np.ndarray) -> Matrix:
        counter = CountVectorizer(token_pattern=_WORD, vocabulary=self.words)
        counts = counter.transform(np.where(pd.isna(values), "", values))
        return _weighted(counts, self.idf) @ self.axes

    @property
    def parts(self) -> list[int]:
        return [0] * self.axes.shape[1]


def _weighted(counts: sparse.csr_matrix, idf: Float[np.ndarray, " words"]) -> sparse.csr_matrix:
    weighted = counts.astype(float)
    weighted.data = (1 + np.log(weighted.data)) * idf[weighted.indices]
    return normalize(weighted)
