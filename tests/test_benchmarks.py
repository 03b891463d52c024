"""Every suite of benchmarks/, once and tiny, on data and models that are written here."""

import contextlib
import gzip
import io
import json
import re
import runpy
import shutil
import sys
import time
from pathlib import Path

import jax
import joblib
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from flax import traverse_util

import jaxpretrain as jp
from benchmarks import commands
from benchmarks.__main__ import SUITES, main
from benchmarks.fashion import RESNET
from jaxpretrain.encoders.weights import _published_name

ROOT = Path(__file__).parents[1]
BERT = "sentence-transformers/all-MiniLM-L6-v2"


def write_tables(folder, rng):
    """Of the shape of `commands.TINY`, so that the default learner compiles once."""
    x = pd.DataFrame(rng.normal(size=(120, 4))).add_prefix("x")
    topic = np.arange(120) % 2
    known = json.loads((folder / BERT / "tokenizer.json").read_text())["model"]["vocab"]
    words = np.array([word for word in known if word.isalpha()][:8]).reshape(2, 4)
    texts = [" ".join(rng.choice(words[own], 12)) for own in topic]
    for name, table in {
        "regression": x.assign(target=x["x0"] + 0.1 * rng.normal(size=120)),
        "classification": x.assign(target=x["x0"] > 0),
        "text": pd.DataFrame({"text": texts, "target": topic}),
    }.items():
        (folder / name).mkdir()
        table.to_parquet(folder / name / "tiny.parquet")


def write_pairs(folder, rng):
    y = np.arange(120) % 2
    views = {"pix": rng.normal(size=(120, 50)), "fou": rng.normal(size=(120, 4))}
    (folder / "pairs").mkdir()
    np.savez(folder / "pairs/mfeat.npz", y=y, **{k: v + 3 * y[:, None] for k, v in views.items()})
    # Four alphabets of one character each, whose pen paths point four ways.
    y, drawer = np.divmod(np.arange(80), 20)
    way = np.c_[np.cos(y * np.pi / 2), np.sin(y * np.pi / 2), 0 * y]
    strokes = np.arange(8)[:, None] * way[:, None] + 0.05 * rng.normal(size=(80, 8, 3))
    arrays = {"image": rng.integers(256, size=(80, 8, 8)), "strokes": strokes}
    np.savez(folder / "pairs/omniglot.npz", **arrays, y=y, alphabet=y, drawer=drawer + 1)


def write_fashion(folder, rng):
    """Each class is a bright band at its own height."""
    y = np.arange(200, dtype=np.uint8) % 10
    x = 200 * (np.arange(28) // 2.8 == y[:, None])[..., None] + rng.integers(20, size=(200, 28, 28))
    for split in ("train", "t10k"):
        for name, header, array in (("images-idx3", 16, x), ("labels-idx1", 8, y)):
            content = bytes(header) + array.astype(np.uint8).tobytes()
            (folder / f"{split}-{name}-ubyte.gz").write_bytes(gzip.compress(content, 1))


def write_resnet(folder, rng):
    shapes = jax.eval_shape(jp.encoders.ResNet().init, jax.random.key(0), np.zeros((1, 8, 8, 3)))
    tensors = {}
    for path, leaf in traverse_util.flatten_dict(shapes).items():
        tensor = np.full(leaf.shape, path[-1] in ("scale", "var"), np.float32)
        if leaf.ndim == 4:
            tensor = rng.standard_normal(np.take(leaf.shape, [3, 2, 0, 1]), np.float32)
            tensor /= tensor[0].size ** 0.5
        tensors[_published_name(*path[1:])] = tensor
    folder.mkdir(parents=True)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    config = {"architecture": "resnet18", "input_size": [3, 32, 32]}
    (folder / "config.json").write_text(json.dumps(config))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    shutil.copytree(ROOT / "tests/encoders/published/bert", folder / BERT)
    write_resnet(folder / RESNET, rng)
    for write in (write_tables, write_pairs, write_fashion):
        write(folder, rng)
    return folder


def in_this_process(kind, code, *arguments, **_):
    """In place of `commands.fresh`, whose every process would compile its programs again."""
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()) as output, pytest.MonkeyPatch.context() as patch:
        if kind == "-c":
            exec(code, {})
        else:
            patch.setattr(sys, "argv", [code, *arguments])
            patch.setattr("jax.config.update", lambda *_: None)
            with pytest.raises(SystemExit, match=r"^0?$"):
                runpy.run_module(code, run_name="__main__")
    return time.perf_counter() - start, output.getvalue()


def score(cell):
    return float(re.match(r"[\d.]+", cell)[0])


def agree(rows, tolerance):
    return len(rows) > 1 and np.ptp(rows["answer"]) < tolerance


def factor_risks_match_theory(rows):
    # The formula of FactorRisk gives 0.05167, and one trial's risk has a deviation of 0.036.
    trials = rows["method"].str.extract("(rows|scikit|NumPy)")[0]
    trials = trials.map({"rows": 2, "scikit": 2, "NumPy": 20}).fillna(256)
    return len(rows) == 6 and all(abs(rows["answer"] - 0.05167) < 3 * 0.036 / trials**0.5)


def plain_jax_gives_our_answers(rows):
    answers = rows.groupby(level=0)["answer"]
    return answers.size().tolist() == [4, 2, 2, 2] and all(answers.max() < 1.5 * answers.min())


# What each suite's table must show. Its first column is the index.
CHECKS = {
    "commands": lambda rows: len(rows) == 4 and all(rows["units"] > 0),
    "jax": plain_jax_gives_our_answers,
    "w1": factor_risks_match_theory,
    "w2": lambda rows: agree(rows[rows["method"] != "torchgmm"], 1e-3),
    "w3": lambda rows: agree(rows, 1e-3),
    "w4": lambda rows: all(abs(rows["answer"] - np.log(2)) < 0.05),
    "mixture": lambda rows: len(rows) == 5 and rows["answer"].iloc[0] < 0.05,
    "optax": lambda rows: all(rows["answer"].between(0.005, 0.1)),
    "vae": lambda rows: all(rows["answer"].between(40, 60)),
    "wide": lambda rows: list(rows["answer"]) == [1, 1],
    "accelerator": lambda rows: rows.index.nunique() >= 6 and all(np.isfinite(rows["answer"])),
    "optimum": lambda rows: rows[["GaussianMixture", "jp.Mixture"]].values.tolist() == [[1, 1]],
    "likelihood": lambda rows: rows.loc["wine", "rank 2"] > -1e-6,
    "suite": lambda rows: all(rows.loc[["**regression**", "**classification**"], "default"] > 80),
    "ablation": lambda rows: (
        len(rows) == 1 and (rows[["classification", "regression"]].abs() < 20).all(axis=None)
    ),
    "text": lambda rows: (
        len(rows.columns) == 7
        and all(rows["TF-IDF of characters"] > 90)
        and all(rows["default"] > 60)
    ),
    "score": lambda rows: (
        all(rows.loc[["regression", "classification"], "printed"] > 80)
        and rows.loc["coin flips", "printed"] < 70
    ),
    "recheck": lambda rows: rows.query("method == 'default'").loc["texts", "found"] >= 2,
    "proxy": lambda rows: len(rows) == 6 and rows.loc["wrong on hard texts", "default"].min() > 60,
    "images": lambda rows: score(rows.loc["default", "accuracy"]) > 80,
    "encoders": lambda rows: rows["texts/s"].iloc[0] > 0,
    "fashion": lambda rows: (
        len(rows) == 8 and score(rows.loc["logistic on blurred pixels", "accuracy"]) > 80
    ),
    "mfeat": lambda rows: len(rows.columns) == 5 and all(rows.loc["fou"].map(score) > 80),
    "omniglot": lambda rows: len(rows) == 5 and rows["accuracy"].map(score).max() > 80,
    "solvers": lambda rows: agree(rows.assign(answer=rows["excess risk"].map(score)), 1e-3),
    "sources": lambda rows: all(rows["tuned"].map(score) < rows["equal"].map(score)),
    "coverage": lambda rows: rows["valid"].iloc[0] > 15 and score(rows["a loading"].iloc[0]) > 75,
    "flats": lambda rows: rows.loc[6.0, "mean index"] > 0.9,
    "surveys": lambda rows: len(rows) == 4 and rows["covered, %"].max() > 80,
    "classes": lambda rows: len(rows) == 2 and rows["our mean statistic"].iloc[1] > 0,
    "study-memory": lambda rows: list(rows.index) == [2, 16] and rows["peak, GB"].min() > 0.01,
    "class-optimum": lambda rows: -12 < rows["ours"].iloc[0] < -6,
}


@pytest.mark.slow
@pytest.mark.parametrize("suite", SUITES)
def test_a_suite_runs(suite, data, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", str(jax.local_device_count()))
    monkeypatch.setattr(commands, "fresh", in_this_process)
    folder = data / "pairs" if suite in ("mfeat", "omniglot") else data
    with joblib.parallel_config("sequential"):
        main([suite, "--quick", "--data", str(folder), "--out", str(tmp_path)])
    result = json.loads((tmp_path / f"{suite}.json").read_text())
    assert {"processor", "cores", "jax"} <= set(result)
    rows = pd.DataFrame(result["rows"])
    assert CHECKS[suite](rows.set_index(rows.columns[0])), (tmp_path / f"{suite}.md").read_text()


def test_a_fresh_process_starts_with_an_empty_cache():
    listing = "import os; print(os.listdir(os.environ['JAX_COMPILATION_CACHE_DIR']))"
    assert commands.fresh("-c", listing)[1] == "[]\n"


def test_the_docs_name_every_suite():
    text = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    assert not [suite for suite in SUITES if not re.search(rf"[` ]{suite}`", text)]
