"""Pretrained encoders in a table, with a tiny BERT that is written here."""

import json

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from scipy import special
from sklearn.linear_model import LogisticRegression
from typer.testing import CliRunner

import jaxpretrain as jp
from jaxpretrain.cli import app
from jaxpretrain.encoders import load_bert
from jaxpretrain.sklearn import PretrainedClassifier
from jaxpretrain.storage import vectors as cache
from jaxpretrain.tables.columns import embedders
from jaxpretrain.tables.columns.encoder import ColumnEncoder

FRUIT, TOOLS = ["apple", "pear", "plum", "fig"], ["saw", "drill", "nail", "axe"]
WORDS = ["[UNK]", "[CLS]", "[SEP]", *FRUIT, *TOOLS]
WIDTH, HEADS, MOST_TOKENS = 8, 2, 12


def write_bert(folder, seed=0, pooling="mean_tokens", **config):
    rng, tensors = np.random.default_rng(seed), {}
    shapes = {f"attention.self.{part}": (WIDTH, WIDTH) for part in ("query", "key", "value")}
    shapes |= {"attention.output.dense": (WIDTH, WIDTH), "intermediate.dense": (16, WIDTH)}
    shapes |= {"output.dense": (WIDTH, 16)}
    shapes |= dict.fromkeys(["attention.output.LayerNorm", "output.LayerNorm"], (WIDTH,))
    shapes = {f"encoder.layer.{at}.{name}": s for at in range(2) for name, s in shapes.items()}
    for name, shape in (shapes | {"embeddings.LayerNorm": (WIDTH,)}).items():
        tensors[f"{name}.weight"] = 0.2 * rng.normal(size=shape) + (len(shape) == 1)
        tensors[f"{name}.bias"] = 0.1 * rng.normal(size=shape[0])
    for name, rows in {"word": len(WORDS), "position": 16, "token_type": 2}.items():
        tensors[f"embeddings.{name}_embeddings.weight"] = 0.3 * rng.normal(size=(rows, WIDTH))
    tensors["embeddings.word_embeddings.weight"][3:, 0] += np.repeat([1, -1], 4)
    (folder / "pool").mkdir(parents=True, exist_ok=True)
    narrow = {name: np.float32(tensor) for name, tensor in tensors.items()}
    safetensors.numpy.save_file(narrow, folder / "model.safetensors")
    sizes = {"vocab_size": len(WORDS), "hidden_size": WIDTH, "intermediate_size": 16}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": HEADS, "max_position_embeddings": 16}
    vocabulary = {word: at for at, word in enumerate(WORDS)}
    files = {
        "config.json": {"model_type": "bert", **sizes, **config},
        "modules.json": [
            {"type": "a.Pooling", "path": "pool"},
            {"type": "a.Normalize", "path": ""},
        ],
        "pool/config.json": {f"pooling_mode_{pooling}": True},
        "sentence_bert_config.json": {"max_seq_length": MOST_TOKENS},
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [],
            "pre_tokenizer": {"type": "Whitespace"},
            "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
            "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return tensors


def states_by_hand(tensors, text):
    def dense(name, x):
        return x @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        return x * tensors[f"{name}.LayerNorm.weight"] + tensors[f"{name}.LayerNorm.bias"]

    ids = [1, *[WORDS.index(w) if w in WORDS else 0 for w in text.split()][: MOST_TOKENS - 2], 2]
    word, position, segment = (
        tensors[f"embeddings.{n}_embeddings.weight"] for n in ("word", "position", "token_type")
    )
    x = norm("embeddings", word[ids] + position[: len(ids)] + segment[0])
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        parts = (dense(f"{layer}.attention.self.{p}", x) for p in ("query", "key", "value"))
        heads = zip(*(np.split(part, HEADS, 1) for part in parts), strict=True)
        mixed = np.hstack([special.softmax(q @ k.T / 2, 1) @ v for q, k, v in heads])
        x = norm(f"{layer}.attention.output", x + dense(f"{layer}.attention.output.dense", mixed))
        inner = dense(f"{layer}.intermediate.dense", x)
        x = norm(f"{layer}.output", x + dense(f"{layer}.output.dense", inner * special.ndtr(inner)))
    return x


@pytest.fixture
def bert(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXPRETRAIN_CACHE", str(tmp_path / "cache"))
    write_bert(tmp_path / "bert")
    return tmp_path / "bert"


@pytest.fixture
def embedded(monkeypatch):
    """The texts that have gone through the network."""
    seen, compute = [], embedders.TextEmbedder.compute
    monkeypatch.setattr(
        embedders.TextEmbedder, "compute", lambda self, c: seen.extend(c) or compute(self, c)
    )
    return seen


@pytest.fixture
def table(rng):
    kinds = np.arange(120) % 2
    texts = [" ".join(rng.choice([FRUIT, TOOLS][kind], 5)) for kind in kinds]
    truth = np.array(["fruit", "tool"])[kinds]
    labels = np.where(np.arange(120) < 30, truth, None)
    return pd.DataFrame({"note": texts, "size": rng.normal(size=120), "y": labels}), truth


@pytest.mark.parametrize("pooling", ["mean_tokens", "cls_token", "max_tokens"])
def test_bert_equals_a_forward_pass_by_hand(tmp_path, pooling):
    tensors = write_bert(tmp_path, pooling=pooling)
    texts = ["fig", "saw kiwi nail", "plum axe " * 20]
    pool = {"mean": lambda x: x.mean(0), "cls": lambda x: x[0], "max": lambda x: x.max(0)}
    expected = np.array([pool[pooling.split("_")[0]](states_by_hand(tensors, t)) for t in texts])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    network, variables, tokenize = load_bert(tmp_path)
    np.testing.assert_allclose(network.apply(variables, tokenize(texts)), expected, atol=1e-5)
    np.testing.assert_allclose(embedders.load_embedder(str(tmp_path))(texts), expected, atol=1e-5)


def test_another_architecture_is_refused_by_name(tmp_path, table):
    write_bert(tmp_path, model_type="mpnet")
    with pytest.raises(ValueError, match="model_type 'mpnet'"):
        ColumnEncoder.fit(table[0], embed=tmp_path)


def test_awkward_cells_are_embedded_and_long_ones_counted(bert):
    cells = pd.DataFrame(
        {"note": pd.Series([None, "🙂", "fig " * 10**5, "saw", " "], dtype=object)}
    )
    encoder = ColumnEncoder.fit(cells, embed={"note": bert})
    lengths = np.linalg.norm(encoder.transform(cells), axis=1)
    np.testing.assert_allclose(lengths, [0, 1, 1, 1, 0], atol=1e-6)
    assert encoder.warnings == ["In 'note', 1 text(s) were cut short at the encoder's 12 tokens."]


def test_free_text_without_an_encoder_gets_a_note_that_names_one(table):
    (note,) = ColumnEncoder.fit(table[0][["note"]]).notes
    assert "'note'" in note
    assert "--embed sentence-transformers/all-MiniLM-L6-v2" in note


def test_the_cache_drops_the_least_recently_used_vectors(bert, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 2**17)
    for number in range(100):
        cache.write_vectors({bytes([number]): np.full(1000, number)})
        assert cache.read_vectors([b"\0"])
    kept = cache.read_vectors([bytes([number]) for number in range(100)])
    assert 10 < len(kept) < 2**17 / 4000
    assert kept[b"\x63"][0] == 99


@pytest.mark.slow
def test_the_commands_embed_nothing_twice_and_refuse_other_weights(bert, table, embedded, tmp_path):
    def run(*words, out):
        return CliRunner().invoke(app, [*map(str, words), "--out", tmp_path / out])

    table[0].to_csv(path := tmp_path / "t.csv", index=False)
    asked = path, "--target", "y", "--embed", bert
    assert "vectors of 8 numbers" in run("suggest", *asked, "--count", 5, out="a.csv").output
    assert sorted(embedded) == sorted(set(table[0]["note"]))
    embedded.clear()
    assert run("suggest", *asked, "--count", 5, out="b.csv").exit_code == 0
    assert "Leading columns: 'note'" in run("fit", *asked, out="m").output
    assert not embedded
    bert.rename(moved := tmp_path / "moved")
    assert "Pass --embed" in str(run("predict", tmp_path / "m", path, out="p.csv").exception)
    predicting = "predict", tmp_path / "m", path, "--embed", moved
    assert run(*predicting, out="p.csv").exit_code == 0
    assert np.mean(pd.read_csv(tmp_path / "p.csv")["prediction"] == table[1]) > 0.95
    write_bert(moved, seed=1)
    assert "not those that this model was fitted with" in str(run(*predicting, out="q").exception)


@pytest.mark.slow
def test_compare_names_three_sources_of_gain(bert, table):
    X, baselines = table[0].drop(columns="y"), ["linear on TF-IDF", "linear on vectors"]
    settings = {"budgets": [10], "draws": 2, "baselines": baselines, "progress": False}
    result = jp.compare(X, table[0]["y"], embed=bert, **settings)
    assert list(result.parts) == [
        f"From the {s}" for s in ("outside encoder", "unlabeled rows", "head")
    ]
    tfidf, vectors = (result.curves[name]["score"][0] for name in baselines)
    assert min(tfidf, vectors) > 0.85
    assert result.summary()["from_encoder"]["mean"] == pytest.approx(vectors - tfidf)


@pytest.mark.slow
def test_own_vectors_are_one_block_whose_clusters_save_labels(rng):
    classes = np.arange(250) % 5
    x = 0.45 * rng.normal(size=(5, 64))[classes] + rng.normal(size=(250, 64))
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    ours = PretrainedClassifier(random_state=0).fit(x, np.where(np.arange(250) < 10, classes, -1))
    assert ours.encoder_.vectors == ((0, 64),)
    theirs = LogisticRegression(C=100).fit(x[:10], classes[:10])
    assert ours.score(x, classes) > theirs.score(x, classes) + 0.15


def test_a_function_serves_as_an_encoder_and_is_checked(table):
    notes = table[0][["note"]]
    encoder = ColumnEncoder.fit(notes, embed=lambda texts: [[len(text), 1] for text in texts])
    np.testing.assert_array_equal(encoder.transform(notes)[:, 0], notes["note"].str.len())
    with pytest.raises(ValueError, match="a row of finite numbers for each cell"):
        ColumnEncoder.fit(notes, embed=lambda texts: [len(text) for text in texts])
    with pytest.raises(ValueError, match="No column looks like free text"):
        ColumnEncoder.fit(table[0][["size"]], embed=len)
