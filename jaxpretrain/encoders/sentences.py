"""Published BERT weights and their tokenizers, in the layout of sentence-transformers."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxpretrain.core.struct import PyTree
from jaxpretrain.encoders import hub
from jaxpretrain.encoders.bert import BERT
from jaxpretrain.storage.files import PathLike

_POOLINGS = {"mean_tokens": "mean", "cls_token": "cls", "max_tokens": "max"}
_DENSE = {"mixed": "attention.output.dense", "inner": "intermediate.dense", "outer": "output.dense"}
_NORMS = {"mixed_norm": "attention.output.LayerNorm", "outer_norm": "output.LayerNorm"}
# Text beyond this many characters for each allowed token is not even tokenized.
_CHARACTERS_A_TOKEN = 100


class Tokenizer(NamedTuple):
    """Called on texts, it gives token numbers (rows, longest), padded with -1."""

    encode: Callable[[list[str]], list[list[int]]]
    most_tokens: int

    def lists(self, texts: Sequence[str]) -> tuple[list[list[int]], int]:
        """Each text's tokens, and how many texts were cut short. The closing token stays."""
        most = self.most_tokens
        whole = self.encode([text.strip()[: _CHARACTERS_A_TOKEN * most] for text in texts])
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


def read_json(source: PathLike, name: str) -> dict:
    """One of a model's settings files. It is empty if the model has no such file."""
    if (path := hub.find(source, name)) is None:
        return {}
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{name} of {source} is not JSON. Fetch the model again.") from error


def load_bert(source: PathLike) -> tuple[BERT, PyTree, Tokenizer]:
    """Return a BERT, its variables and its tokenizer: `bert.apply(variables, tokenize(texts))`.

    The model's own pooling, normalisation and length limit are followed. It needs the extra `hub`.

    Args:
        source: a name on Hugging Face, or a folder with config.json, tokenizer.json and
            model.safetensors.

    >>> bert, variables, tokenize = load_bert("intfloat/e5-small-v2")  # doctest: +SKIP
    """
    bert, tokenizer = bert_and_tokenizer(source)
    return bert, bert_variables(source, bert), tokenizer


def bert_and_tokenizer(source: PathLike) -> tuple[BERT, Tokenizer]:
    hub.require(source, "config.json")
    config = read_json(source, "config.json")
    expected = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute"}
    for setting, wanted in expected.items():
        if (found := config.get(setting, None if wanted == "bert" else wanted)) != wanted:
            raise ValueError(
                f"{source} has {setting} {found!r}, and only {wanted!r} is supported. Use a BERT "
                "such as sentence-transformers/all-MiniLM-L6-v2, or pass a function as embed=."
            )
    modules = {m["type"].rpartition(".")[2]: m["path"] for m in read_json(source, "modules.json")}
    pooling = read_json(source, f"{modules['Pooling']}/config.json") if "Pooling" in modules else {}
    modes = [k.removeprefix("pooling_mode_") for k, on in pooling.items() if "mode_" in k and on]
    modes = modes or [pooling.get("pooling_mode", "mean")]
    known = {"Transformer", "Pooling", "Normalize", *_POOLINGS, *_POOLINGS.values()}
    if (others := {*modules, *modes} - known) or len(modes) > 1:
        raise ValueError(
            f"{source} ends in {', '.join(sorted(others or modes))}, which is not supported. Pass "
            "a function as embed=."
        )
    sizes = "vocab_size hidden_size num_hidden_layers num_attention_heads intermediate_size"
    bert = BERT(
        *(config[name] for name in sizes.split()),
        config["max_position_embeddings"],
        config.get("layer_norm_eps", 1e-12),
        _POOLINGS.get(modes[0], modes[0]),
        "Normalize" in modules,
    )  # type: ignore[call-arg]
    return bert, _tokenizer(source, bert.positions)


def _tokenizer(source: PathLike, positions: int) -> Tokenizer:
    try:
        import tokenizers
    except ImportError as error:
        raise ValueError(f"Embedding text needs the extra `hub`. {hub.INSTALL_HUB}") from error
    hub.require(source, "tokenizer.json")
    settings = read_json(source, "sentence_bert_config.json")
    unpadded = read_json(source, "tokenizer.json") | {"padding": None, "truncation": None}
    loaded = tokenizers.Tokenizer.from_str(json.dumps(unpadded))
    # From version 1.0 of the library, only a compiled tokenizer encodes.
    tokenizer: Any = getattr(loaded, "compile", lambda: loaded)()

    def encode(texts: list[str]) -> list[list[int]]:
        texts = [text.lower() for text in texts] if settings.get("do_lower_case") else texts
        # Half of an emoji, a lone surrogate, cannot be passed on.
        valid = [text.encode(errors="replace").decode() for text in texts]
        return [list(map(int, encoding.ids)) for encoding in tokenizer.encode_batch(valid)]

    return Tokenizer(encode, min(settings.get("max_seq_length") or positions, positions))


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
