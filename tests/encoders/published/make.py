"""Record what sentence-transformers, timm and transformers compute: python make.py

It needs the extra `peers`. `bert` is a tiny model as sentence-transformers 6.3 saves it.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

HERE = Path(__file__).parent
WORDS = ["apple", "Pear", "plúm", "fig", "saw", "DRILL", "nail", "axe", "query"]
TEXTS = [" ".join(np.random.default_rng(n).choice(WORDS, n)) for n in (1, 7, 19, 30, 700)]
WHOLE, POOLING = "config_sentence_transformers.json", "1_Pooling/config.json"
VARIANTS = {
    "as saved": {},
    "prompt": {WHOLE: {"prompts": {"query": "query: "}, "default_prompt_name": "query"}},
    "truncate_dim": {WHOLE: {"truncate_dim": 5}},
    "poolings": {POOLING: {"pooling_mode": ["max", "cls", "mean"]}},
    "one pooling": {POOLING: {"pooling_mode": ["cls"]}},
    "left": {"tokenizer_config.json": {"truncation_side": "left"}},
    "cased": {"tokenizer_config.json": {"do_lower_case": False}},
    "shorter": {"sentence_bert_config.json": {"max_seq_length": 9}},
}


def variant(changes, folder):
    shutil.copytree(HERE / "bert", folder)
    for name, change in changes.items():
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | change))
    return folder


def photographs():
    """scikit-learn's two, one of them upright and of odd sides."""
    first, second = load_sample_images().images
    return [Image.fromarray(first), Image.fromarray(second[:, 150:451])]


def record():
    import timm
    import torch
    import transformers
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.base.modules import Normalize

    work, found = Path(tempfile.mkdtemp()), {}
    vocabulary = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        ":",
        "pear",
        "plum",
        "drill",
        *WORDS,
    ]
    transformers.BertTokenizer({w: at for at, w in enumerate(vocabulary)}).save_pretrained(work)
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=8,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=16,
        max_position_embeddings=64,
        initializer_range=0.3,
    )
    transformers.BertModel(config).save_pretrained(work)
    model = SentenceTransformer(str(work))
    model.append(Normalize())
    model.max_seq_length = 24
    model.save(str(HERE / "bert"), create_model_card=False)
    for name, changes in VARIANTS.items():
        found[name] = SentenceTransformer(str(variant(changes, work / name))).encode(TEXTS)
    found["e5"] = SentenceTransformer("intfloat/e5-small-v2").encode(TEXTS, prompt="query: ")

    torch.set_grad_enabled(False)
    name = "timm/resnet18.a1_in1k"
    network = timm.create_model(f"hf_hub:{name}", pretrained=True, num_classes=0).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    found[name] = network(torch.stack(list(map(prepare, photographs())))).numpy()
    name = "microsoft/resnet-50"
    inputs = transformers.ConvNextImageProcessorPil.from_pretrained(name)(photographs())
    pixels = torch.tensor(np.array(inputs["pixel_values"]))
    found[name] = (
        transformers.AutoModel.from_pretrained(name)(pixels).pooler_output[..., 0, 0].numpy()
    )
    np.savez(HERE / "vectors.npz", **found)


if __name__ == "__main__":
    record()
