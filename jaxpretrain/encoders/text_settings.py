"""All that a text model's publisher says of how a text becomes a vector, the weights aside."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from jaxpretrain.encoders import hub
from jaxpretrain.encoders.bert import POOLINGS
from jaxpretrain.encoders.hub import read_json, require_settings
from jaxpretrain.storage.files import PathLike

# The older flags, in the order in which sentence-transformers joins their vectors.
_POOLING_FLAGS = {"cls_token": "cls", "max_tokens": "max", "mean_tokens": "mean"}
_NETWORK = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute"}
_TRANSFORMER = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_READ = ("max_seq_length", "do_lower_case")
# These change only the speed, or only queries and documents that are embedded as such.
_HARMLESS = ("unpad_inputs", "query_length", "document_length")
_ON_THE_POOLED = dict.fromkeys(["module_input_name", "module_output_name"], "sentence_embedding")
_E5_PREFIX = "query: "
_E5 = r"(?i)(?<![a-z0-9])e5(?:[-_](?:small|base|large)|$)"


class TextSettings(NamedTuple):
    """How a text becomes tokens, and the tokens' states a vector.

    Attributes:
        pooling: one or more ways, whose vectors are joined.
        prompt: put before each text, by the model's own settings.
        prefix: likewise, by its model card.
        kept: how many coordinates are kept, or None for all.
        normaliser: what tokenizer_config.json overrides in tokenizer.json.
    """

    pooling: tuple[str, ...]
    normalise: bool
    most_tokens: int
    lower_case: bool
    prompt: str = ""
    prefix: str = ""
    kept: int | None = None
    cuts_the_start: bool = False
    normaliser: dict[str, Any] | None = None


def basic_settings(source: PathLike) -> TextSettings:
    """Those of the network and its pooling."""
    hub.require(source, "config.json")
    config = read_json(source, "config.json")
    require_settings(source, {"model_type": "none"} | config, _NETWORK)
    modules = _modules(source)
    pooling = _pooling(_module_settings(source, "Pooling"))
    if others := {*modules, *pooling} - {"Transformer", "Pooling", "Normalize", *POOLINGS}:
        raise ValueError(
            f"{source} ends in {', '.join(sorted(others))}, which is not supported. Pass a "
            "function as embed=."
        )
    own, positions = (
        read_json(source, "sentence_bert_config.json"),
        config["max_position_embeddings"],
    )
    most_tokens = min(own.get("max_seq_length") or positions, positions)
    return TextSettings(
        pooling, "Normalize" in modules, most_tokens, bool(own.get("do_lower_case"))
    )


def text_settings(source: PathLike) -> TextSettings:
    """All of them. One that would change the vectors and is not implemented is refused by name."""
    basic = basic_settings(source)
    own, tokenizer, whole = (
        read_json(source, f"{name}.json")
        for name in ("sentence_bert_config", "tokenizer_config", "config_sentence_transformers")
    )
    unknown = {name: None for name in own if name not in (*_READ, *_HARMLESS)}
    require_settings(source, own, unknown | _TRANSFORMER)
    require_settings(
        source, read_json(source, "config.json"), {"is_decoder": False, "auto_map": None}
    )
    require_settings(source, tokenizer, {"padding_side": "right", "split_special_tokens": False})
    require_settings(source, whole, {"model_type": "SentenceTransformer"})
    require_settings(source, _module_settings(source, "Normalize"), _ON_THE_POOLED)
    prompt = (whole.get("prompts") or {}).get(whole.get("default_prompt_name")) or ""
    prefix = _E5_PREFIX if not prompt and _is_e5(source) else ""
    if prompt or prefix:
        require_settings(source, _module_settings(source, "Pooling"), {"include_prompt": True})
    limit = None if own.get("max_seq_length") else tokenizer.get("model_max_length")
    return basic._replace(
        most_tokens=int(min(basic.most_tokens, limit or basic.most_tokens)),
        prompt=prompt,
        prefix=prefix,
        kept=whole.get("truncate_dim"),
        cuts_the_start=tokenizer.get("truncation_side") == "left",
        normaliser=_normaliser(tokenizer),
    )


def _modules(source: PathLike) -> dict[str, str]:
    return {m["type"].rpartition(".")[2]: m["path"] for m in read_json(source, "modules.json")}


def _module_settings(source: PathLike, module: str) -> dict[str, Any]:
    folder = _modules(source).get(module)
    if folder and module == "Pooling":
        hub.require(source, f"{folder}/config.json")
    return read_json(source, f"{folder}/config.json") if folder else {}


def _pooling(settings: dict[str, Any]) -> tuple[str, ...]:
    if named := settings.get("pooling_mode"):
        return (named,) if isinstance(named, str) else tuple(named)
    flags = [k.removeprefix("pooling_mode_") for k, on in settings.items() if "mode_" in k and on]
    known = [way for flag, way in _POOLING_FLAGS.items() if flag in flags]
    return (*known, *(flag for flag in flags if flag not in _POOLING_FLAGS)) or ("mean",)


def _normaliser(tokenizer: dict[str, Any]) -> dict[str, Any] | None:
    """transformers builds BERT's own tokenizer from these, whatever tokenizer.json says."""
    if not tokenizer.get("tokenizer_class", "Bert").startswith("Bert"):
        return None
    names = {"do_lower_case": "lowercase", "tokenize_chinese_chars": "handle_chinese_chars"}
    names |= {"strip_accents": "strip_accents"}
    return {ours: tokenizer[theirs] for theirs, ours in names.items() if theirs in tokenizer}


def _is_e5(source: PathLike) -> bool:
    """By its name, or in a folder by the title of its model card. No settings file says so."""
    card = Path(source, "README.md")
    titles = re.findall(rb"(?m)^# (\S+)", card.read_bytes())[:1] if card.is_file() else []
    return any(re.search(_E5, name) for name in (str(source), *map(repr, titles)))
