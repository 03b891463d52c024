"""Record what a release offers and stores. The results stay as they are ever after.

Run with that release first on the path: python record.py FOLDER
"""

import enum
import importlib
import inspect
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import typer.main

import jaxpretrain as jp
from jaxpretrain.cli import app
from jaxpretrain.sklearn import (
    FactorAnalysis,
    GaussianMixture,
    PretrainedClassifier,
    PretrainedRegressor,
)

PACKAGES = """comparison encoders heads inference io losses models models.factor models.mixture
plots problems recipes reproduction sklearn solvers streams sweeps theory throughput"""
NAMED_IN_DOCS = {"core.lapack": "cholesky eigh inverse log_determinant qr svd triangle"}


def parameters(function):
    try:
        listed = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return [[p.name, p.kind.name, p.default is not p.empty] for p in listed]


def describe(value):
    if not inspect.isclass(value):
        return {"parameters": parameters(value) if callable(value) else None}
    ours = [base for base in value.__mro__ if base.__module__.startswith("jaxpretrain")]
    names = sorted({name for base in ours for name in vars(base) if name[0] != "_"})
    members = {name: getattr(value, name) for name in names if "_request" not in name}
    return {
        "parameters": None if issubclass(value, enum.Enum | Exception) else parameters(value),
        "members": {
            n: parameters(m) if inspect.isfunction(m) else None for n, m in members.items()
        },
    }


def flags(command, path=""):
    for name, child in getattr(command, "commands", {}).items():
        yield from flags(child, f"{path} {name}".strip())
    if not hasattr(command, "commands"):
        yield path, {flag: p.required for p in command.params for flag in p.opts + p.secondary_opts}


def surface():
    names = {}
    for package in ["", *PACKAGES.split(), *NAMED_IN_DOCS]:
        module = importlib.import_module(f"jaxpretrain.{package}".rstrip("."))
        for name in NAMED_IN_DOCS.get(package, "").split() or module.__all__:
            names[f"{module.__name__}:{name}"] = describe(getattr(module, name))
    return {"names": names, "commands": dict(flags(typer.main.get_command(app)))}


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


def store_by_commands(folder):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"size": rng.normal(size=24), "side": rng.choice(["up", "down"], 24)})
    table["price"] = (2 * table["size"] + (table["side"] == "up")).where(table.index < 16)
    table.loc[3, "size"] = np.nan
    table.to_csv(folder / "table.csv", index=False)
    for line in (
        "fit table.csv --target price --out table.model",
        "predict table.model table.csv --out predictions.csv",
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
    lines = json.dumps(surface(), separators=(",", ":")).replace('},"', '},\n"')
    (folder / "surface.json").write_text(lines + "\n")
    store_estimators(folder)
    store_by_commands(folder)
