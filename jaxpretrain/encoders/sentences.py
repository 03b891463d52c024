"""Published BERT weights and their tokenizers, in the layout of sentence-transformers."""

import hashlib
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxpretrain.core.struct import PyTree
from jaxpretrain.encoders import hub
from jaxpretrain.encoders.bert import BERT
from jaxpretrain.encoders.text_settings import TextSettings, text_settings
from jaxpretrain.storage.files import PathLike

_DENSE = {"mixed": "attention.output.dense", "inner": "intermediate.dense", "outer": "output.dense"}
_NORMS = {"mixed_norm": "attention.output.LayerNorm", "outer_norm": "output.LayerNorm"}
# Text beyond this many characters for each allowed token is not even tokenized.
_CHARACTERS_A_TOKEN = 100


class Tokenizer(NamedTuple):
    """Called on texts, it gives token numbers (rows, longest), padded with -1."""

    encode: Callable[[list[str]], list[list[int]]]
    settings: TextSettings
    checksum: str  # of the vocabulary and the rules

    def lists(self, texts: Sequence[str]) -> tuple[list[list[int]], int]:
        """Each text's tokens, and how many were cut short. The opening and closing tokens stay."""
        most, start = self.settings.most_tokens, self.settings.prompt + self.settings.prefix
        reach = _CHARACTERS_A_TOKEN * most
        texts = [start + text.strip() for text in texts]
        if self.settings.cuts_the_start:
            whole = self.encode([text[-reach:] for text in texts])
            cut = [[ids[0], *ids[1:][1 - most :]] for ids in whole]
        else:
            whole = self.encode([text[:reach] for text in texts])
            cut = [ids if len(ids) <= most else [*ids[: most - 1], ids[-1]] for ids in whole]
        return cut, sum(len(ids) > most for ids in whole)

    def __call__(self, texts: Sequence[str]) -> Int[np.ndarray, "rows length"]:
        lists, _ = self.lists(texts)
        return pad_tokens(lists, len(lists), max(map(len, lists)))


def pad_tokens(lists: list[list[int]], rows: int, length: int) -> Int[np.ndarray, "rows length"]:
    tokens = np.full((rows, length), -1, np.int32)
    for row, ids in zip(tokens, lists, strict=False):
        row[: len(ids)] = ids
    return tokens


def load_bert(source: PathLike) -> tuple[BERT, PyTree, Tokenizer]:
    """Return a BERT, its variables and its tokenizer: `bert.apply(variables, tokenize(texts))`.

    The model's own prompt, length limit, pooling, normalisation and width are followed, and an e5
    model gets its prefix. It needs the extra `hub`.

    Args:
        source: a name on Hugging Face, or a folder with config.json, tokenizer.json and
            model.safetensors.

    >>> bert, variables, tokenize = load_bert("intfloat/e5-small-v2")  # doctest: +SKIP
    """
    bert, tokenizer = bert_and_tokenizer(source, text_settings(source))
    return bert, bert_variables(source, bert), tokenizer


def bert_and_tokenizer(source: PathLike, settings: TextSettings) -> tuple[BERT, Tokenizer]:
    config = hub.read_json(source, "config.json")
    sizes = "vocab_size hidden_size num_hidden_layers num_attention_heads intermediate_size"
    bert = BERT(
        *(config[name] for name in sizes.split()),
        config["max_position_embeddings"],
        config.get("layer_norm_eps", 1e-12),
        settings.pooling[0] if len(settings.pooling) == 1 else settings.pooling,
        settings.normalise,
        settings.kept,
    )  # type: ignore[call-arg]
    return bert, _tokenizer(source, settings)


def _tokenizer(source: PathLike, settings: TextSettings) -> Tokenizer:
    try:
        import tokenizers
    except ImportError as error:
        raise ValueError(f"Embedding text needs the extra `hub`. {hub.INSTALL_HUB}") from error
    hub.require(source, "tokenizer.json")
    rules = hub.read_json(source, "tokenizer.json") | {"padding": None, "truncation": None}
    if (rules.get("normalizer") or {}).get("type") == "BertNormalizer":
        rules["normalizer"] |= settings.normaliser or {}
    loaded = tokenizers.Tokenizer.from_str(json.dumps(rules))
    # From version 1.0 of the library, only a compiled tokenizer encodes.
    tokenizer: Any = getattr(loaded, "compile", lambda: loaded)()

    def encode(texts: list[str]) -> list[list[int]]:
        texts = [text.lower() for text in texts] if settings.lower_case else texts
        # Half of an emoji, a lone surrogate, cannot be passed on.
        valid = [text.encode(errors="replace").decode() for text in texts]
        return [list(map(int, encoding.ids)) for encoding in tokenizer.encode_batch(valid)]

    checksum = hashlib.sha256(json.dumps(rules, sort_keys=True).encode()).hexdigest()
    return Tokenizer(encode, settings, checksum)


def bert_variables(source: PathLike, bert: BERT) -> PyTree:
    stored = {name.removeprefix("bert."): t for name, t in hub.read_tensors(source).items()}

    def tensor(name: str) -> np.ndarray:
        older = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        if (found := stored.get(name, stored.get(older))) is None:
            raise ValueError(f"{source} is not a plain BERT: {name} is missing.")
        return np.asarray(found, np.float32)

    def stacked(*parts: str, first: str = "kernel") -> dict[str, np.ndarray]:
        def of_layer(layer: int, kind: str) -> np.ndarray:
            return np.concatenate([tensor(f"encoder.layer.{layer}.{p}.{kind}") for p in parts]).T

        return {
            ours: np.stack([of_layer(layer, theirs) for layer in range(bert.layers)])
            for ours, theirs in ((first, "weight"), ("bias", "bias"))
        }

    layers = {"attention": stacked(*(f"attention.self.{p}" for p in ("query", "key", "value")))}
    layers |= {ours: stacked(theirs) for ours, theirs in _DENSE.items()}
    layers |= {ours: stacked(theirs, first="scale") for ours, theirs in _NORMS.items()}
    words, positions, segments, scale = (
        tensor(f"embeddings.{name}.weight")
        for name in ("word_embeddings", "position_embeddings", "token_type_embeddings", "LayerNorm")
    )
    norm = {"scale": scale, "bias": tensor("embeddings.LayerNorm.bias")}
    # A single text is all in the first segment, so that embedding joins the positions'.
    tables = {"words": words, "positions": positions + segments[0]}
    return {"params": tables | {"norm": norm, "layers": layers}}
