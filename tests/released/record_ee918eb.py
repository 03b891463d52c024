"""Record what ee918eb stores beyond what record.py does. The results stay as they are ever after.

Run with that release first on the path: python record_ee918eb.py FOLDER
"""

import contextlib
import json
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
from PIL import Image
from sklearn.datasets import load_sample_images

import jaxpretrain as jp
from jaxpretrain.sklearn import CrossModalDistiller, PretrainedRegressor

STREAMED_ROWS = np.random.default_rng(0).normal(size=(200, 4)).astype("f")


def command(line):
    subprocess.run([sys.executable, "-m", "jaxpretrain", *line.split()], check=True)


def orders(rows=160):
    """Cells that a spreadsheet rewrites, and a few amounts that lie far out."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"order": [f"{at:04}" for at in range(rows)]})
    table["size"] = rng.normal(size=rows).round(3)
    table["amount"] = np.where(np.arange(rows) % 40 == 7, 99999, rng.integers(10, 200, rows))
    table["shop"] = rng.choice(["café", "store"], rows)
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, rows), "D")
    return table, np.where(table["size"] + 0.3 * rng.normal(size=rows) > 0, "late", "early")


def store_label_files_and_a_default_model():
    table, truth = orders()
    table.to_csv("orders.csv", index=False)
    start = "suggest orders.csv --target state --count"
    for name, flags in {
        "suggested": "8",
        "random": "30 --random --labels suggested.csv",
        "by-id": "12 --random --id order --seed 1",
    }.items():
        command(f"{start} {flags} --out {name}.csv")
        rows = pd.read_csv(f"{name}.csv", dtype=str)
        rows.assign(state=truth[rows["order"].astype(int)]).to_csv(f"{name}.csv", index=False)
    labeled = "orders.csv --target state --labels suggested.csv --labels random.csv"
    command(f"fit {labeled} --out default.model")
    command("predict default.model orders.csv --out default-predictions.csv")
    command(f"estimate {labeled} --out estimate.json")
    command(f"{start} 5 --random --seed 2 --out unfilled.csv")


def write_photographs(folder):
    """Crops of scikit-learn's two photographs, none of them square."""
    photographs = load_sample_images().images
    for at in range(24):
        crop = photographs[at % 2][5 * at : 5 * at + 260, 10 * at : 10 * at + 380]
        Image.fromarray(crop).save(folder / f"{at}.png")


def store_embedded_models():
    from tests.tables.columns.test_embedding import FRUIT, TOOLS, write_bert

    # ee918eb ignored these settings, and a model that it fitted must go on ignoring them.
    write_bert(Path("bert"))
    ignored = {"prompts": {"query": "saw saw "}, "default_prompt_name": "query", "truncate_dim": 6}
    Path("bert/config_sentence_transformers.json").write_text(json.dumps(ignored))
    rng, kinds = np.random.default_rng(0), np.arange(24) % 2
    labels = np.where(np.arange(24) < 10, np.array(["first", "second"])[kinds], None)
    texts = [" ".join(rng.choice([FRUIT, TOOLS][kind], 5)) for kind in kinds]
    pd.DataFrame({"note": texts, "y": labels}).to_csv("notes.csv", index=False)
    paths = [f"{at}.png" for at in range(24)]
    pd.DataFrame({"photo": paths, "y": labels}).to_csv("photos.csv", index=False)
    write_photographs(Path())
    for name, table, encoder in (
        ("bert", "notes", "note=bert"),
        ("e5", "notes", "note=intfloat/e5-small-v2"),
        ("resnet", "photos", "photo=timm/resnet18.a1_in1k"),
    ):
        command(f"fit {table}.csv --target y --embed {encoder} --out {name}.model")
        command(f"predict {name}.model {table}.csv --out {name}-predictions.csv")
    for path in paths:
        Path(path).unlink()


def train(steps, folder):
    solver = jp.Training(steps, 25, learning_rate=optax.constant_schedule(0.05))
    key, model = jax.random.key(0), jp.Factor(1)
    return jp.train_stream(key, model, STREAMED_ROWS, solver, checkpoint=folder, progress=False)


def store_runs():
    stopped, unbroken = train(20, "checkpoint"), train(40, None)
    np.savez("checkpoint.npz", stopped=stopped.params.loadings, unbroken=unbroken.params.loadings)
    command("sweep factor --dim 6 --rank 2 --m 50 --n 10 --noise 0.5,1 --seeds 3 --out sweep")


def answers_of(fits):
    x = STREAMED_ROWS[:30]
    return {
        "process": fits["process"].predict_interval(3 * x),
        "distiller": fits["distiller"].transform(x),
        "table": fits["table"].predict(jp.io.read_table("orders.csv"))["prediction"],
    }


def store_pickle():
    """With JAX's arrays, flax's modules, a function and a random state in it."""
    x, (table, _) = STREAMED_ROWS[:30], orders()
    process = jp.TwoPhase(jp.Raw(), jp.GaussianProcess(inducing_points=8, steps=4))
    distiller = CrossModalDistiller(teacher="precomputed", hidden=(4,), max_iter=2)
    seed = np.random.RandomState(0)
    regressor = PretrainedRegressor(
        jp.Raw(), jp.Linear(0.1), head_solver=jp.Optax(), random_state=seed
    )
    fits = {
        "process": process.fit(jax.random.key(0), x, x[:14], x[:14, 0] ** 2),
        "distiller": distiller.fit(x, x[:, :2]),
        "table": jp.io.TableModel.around(regressor.fit(table[["size", "shop"]], table["amount"])),
    }
    Path("fits.pickle").write_bytes(pickle.dumps(fits, protocol=5))
    np.savez("fits.npz", **answers_of(fits))


def sweep_own_learners():
    """With so many solvers that the fingerprint holds one digest of them all."""
    learners = {
        "linear": jp.TwoPhase(jp.Raw(), jp.Linear(0.1)),
        "process": jp.TwoPhase(jp.Raw(), jp.GaussianProcess(steps=2, inducing_points=8)),
    }
    vary = {"linear__head_solver": [jp.Optax(tol=1 / size) for size in range(2, 46)]}
    grid = {"m": 50, "n": 10, "seeds": 1, "chunk": 1, "learners": learners, "vary": vary}
    return jp.sweep(jp.problems.FactorProblem(6, 2), out="own-learners", progress=False, **grid)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    with contextlib.chdir(sys.argv[1]):
        store_runs()
        store_label_files_and_a_default_model()
        store_embedded_models()
        store_pickle()
        sweep_own_learners()
