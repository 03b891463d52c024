"""Record what a release stores. The results stay as they are ever after.

Run with that release first on the path: python record.py FOLDER
"""

import pickle
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jaxpretrain as jp
from jaxpretrain.sklearn import (
    FactorAnalysis,
    GaussianMixture,
    LatentClass,
    MixtureOfFactors,
    PretrainedClassifier,
    PretrainedRegressor,
)


def store_estimators(folder):
    rng = np.random.default_rng(0)
    classes = np.arange(40) % 2
    x = pd.DataFrame(rng.normal(size=(40, 3)) + 4 * classes[:, None], columns=list("abc"))
    values = x["a"] - x["b"] + 0.1 * rng.normal(size=40)
    factor, mixture = jp.Factor(1, "diagonal", True), jp.Mixture(2, "full", "learned")
    frozen = jp.Frozen(jp.Factor(1), jp.FactorParams(np.ones((3, 1))))
    fits = {
        "linear": PretrainedRegressor(factor, jp.Linear(0.1, True)).fit(x, values),
        "truncated": PretrainedRegressor(jp.Raw(), jp.Truncated(4.0, starts=2)).fit(x, values),
        "ridge": PretrainedRegressor(frozen).fit(x, values),
        "logistic": PretrainedClassifier(mixture).fit(x, np.array(["no", "yes"])[classes]),
        "clusters": PretrainedClassifier(jp.Mixture(2), jp.ClusterLabels()).fit(x, classes),
        "kernel": PretrainedClassifier(jp.Raw(), jp.KernelClassifier()).fit(x, classes),
    }
    for name, fit in fits.items():
        jp.io.save_model(fit, folder / f"{name}.model")
    densities = {"factors": FactorAnalysis(1).fit(x), "mixture": GaussianMixture(2).fit(x)}
    (folder / "estimators.pickle").write_bytes(pickle.dumps(fits | densities))
    answers = {name: fit.predict(x) for name, fit in fits.items()}
    answers |= {name: fit.score_samples(x) for name, fit in densities.items()}
    x.assign(**answers).to_csv(folder / "answers.csv", index=False)


def mixed_table(rows=48):
    """Numbers with missing cells, a category and a date; the last rows lie outside the others."""
    rng = np.random.default_rng(2)
    table = pd.DataFrame(rng.normal(size=(rows, 2)).round(3), columns=["a", "b"])
    table["side"] = rng.choice(["up", "down", "level"], rows)
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows), "D")
    table.loc[::9, "b"] = np.nan
    table.loc[rows - 4 :, "a"] *= 6
    return table


def answers_of(fit, x):
    """Everything that a default estimator says about rows, side by side."""
    if hasattr(fit, "predict_proba"):
        return fit.predict_proba(x)
    answers = *fit.predict(x, return_std=True), fit.predict_interval(x, 0.8)
    return np.column_stack([answer.reshape(len(x), -1) for answer in answers])


def store_default_learners(folder):
    x = mixed_table()
    seen, price = x[:40], np.exp(x["a"][:40] + (x["side"][:40] == "up"))
    hidden = np.arange(40) >= 14
    labels = {
        "regressor": price.mask(hidden),
        "two-targets": np.column_stack([price.mask(hidden), (-x["a"][:40]).mask(hidden)]),
        "classifier": np.where(hidden, None, np.where(price > 1, "dear", "cheap")),
        "five-classes": np.where(hidden, -1, price.rank().to_numpy(int) % 5),
    }
    answers = {}
    for name, y in labels.items():
        kind = PretrainedClassifier if "class" in name else PretrainedRegressor
        fit = kind(random_state=0).fit(seen, y)
        jp.io.save_model(fit, folder / f"{name}.model")
        answers[name], answers[f"{name} importances"] = answers_of(fit, x), fit.feature_importances_
        if name in ("regressor", "classifier"):
            (folder / f"{name}.pickle").write_bytes(pickle.dumps(fit))
    z = x[["a", "b"]].fillna(0).to_numpy("f")
    head = jp.GaussianProcess(inducing_points=8, steps=20)
    alone = jp.TwoPhase(jp.Raw(), head).fit(jax.random.key(0), z, z[:14], z[:14, 0] ** 2)
    jp.io.save_model(alone, folder / "head-alone.model")
    answers["head-alone"] = np.column_stack([alone.predict(z), alone.predict_interval(z)])
    answers["head-alone left out"] = alone.left_out
    items = x[["a", "b", "side"]]
    densities = {
        "latent-class": (LatentClass(2, random_state=0).fit(items), items),
        "factor-mixture": (MixtureOfFactors(2, 1, random_state=0).fit(z), z),
        "oblimin": (FactorAnalysis(2, rotation="oblimin").fit(np.c_[z, z**2, z**3]), None),
    }
    for name, (fit, rows) in densities.items():
        jp.io.save_model(fit, folder / f"{name}.model")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(fit))
        answers[name] = fit.score_samples(np.c_[z, z**2, z**3] if rows is None else rows)
    np.savez(folder / "default-answers.npz", **answers)


def store_by_commands(folder):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"size": rng.normal(size=24), "side": rng.choice(["up", "down"], 24)})
    table["price"] = (2 * table["size"] + (table["side"] == "up")).where(table.index < 16)
    table.loc[3, "size"] = np.nan
    table.to_csv(folder / "table.csv", index=False)
    for line in (
        "fit table.csv --target price --out table.model",
        "predict table.model table.csv --out predictions.csv",
        "estimate table.csv --target price --out estimate.json",
        "compare table.csv --target price --budgets 4,8 --draws 5 --out comparison",
        "sweep factor --dim 6 --rank 2 --m 50 --n 10 --noise 0.5,1 --seeds 3 --out sweep",
        "benchmark run --only factor-fit --scale 0.01 --repeats 2 --no-scaling --out throughput",
        "scenes sketch --pairs 6 --labels 1 --out scenes",
        "distill sketch scenes --network conv --size 8 --epochs 1 --out distilled",
    ):
        subprocess.run([sys.executable, "-m", "jaxpretrain", *line.split()], cwd=folder, check=True)
    learners = {"own": jp.TwoPhase(jp.Factor(1), jp.Linear(0.1), jp.Optax(), jp.Exact())}
    problem = jp.problems.FactorProblem(6, 2)
    jp.sweep(problem, m=50, n=10, seeds=3, learners=learners, out=folder / "own-learner")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True)
    store_estimators(folder)
    store_default_learners(folder)
    store_by_commands(folder)
