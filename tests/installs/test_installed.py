"""A short run of every command and public module, for each set of versions that CI installs.

It imports nothing of the other tests, so that it can run against a wheel from an empty folder.
"""

import importlib
import json
import os
import pkgutil
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import typer.main
from typer.testing import CliRunner

import jaxpretrain as jp
from jaxpretrain import sklearn
from jaxpretrain.cli import app
from jaxpretrain.native import library

SMALL = "--m 60 --n 12 --seeds 2 --learners pretrained"
# In order: some read what others wrote. Each is followed by a file that it must write.
COMMANDS = {
    "fit table.csv --target price --out model": "model",
    "predict model table.csv --out predicted.csv": "predicted.csv",
    "suggest table.csv --target price --count 3 --out next.csv": "next.csv",
    "estimate table.csv --target price --out mean.json": "mean.json",
    "compare table.csv --target price --budgets 20 --baselines linear --out c": "c/report.html",
    f"sweep factor --dim 6 --rank 2 {SMALL} --out factor": "factor/risk.png",
    f"sweep mixture --dim 2 --components 2 {SMALL} --out mixture": "mixture/trials.csv",
    f"sweep factor-mixture --dim 4 --components 2 --rank 1 {SMALL} --out fm": "fm/trials.csv",
    f"sweep contrastive --dim 3 {SMALL} --out contrastive": "contrastive/trials.csv",
    f"sweep distill --dim 6 --steps 3 {SMALL} --out distill": "distill/trials.csv",
    f"sweep nonlinear --dim 4 --steps 3 {SMALL} --out nonlinear": "nonlinear/trials.csv",
    f"sweep sequence --length 4 --steps 3 {SMALL} --out sequence": "sequence/trials.csv",
    "reproduce --only negative --effort 0.01 --out claims": "claims/claims.csv",
    "benchmark run --only factor-fit --scale 0.01 --no-scaling --out b": "b/throughput.json",
    "benchmark compare b b --out both": "both/machines.csv",
    "scenes audio --pairs 6 --labels 1 --out scenes": "scenes/pairs",
    "distill audio scenes --network conv --size 8 --epochs 1 --no-baseline --out d": "d/run.json",
}


def names(command, path=""):
    children = getattr(command, "commands", {})
    return [n for name, c in children.items() for n in names(c, f"{path}{name} ")] or [path]


def test_every_command_runs(tmp_path, monkeypatch):
    listed = names(typer.main.get_command(app))
    assert not [name for name in listed if not any(line.startswith(name) for line in COMMANDS)]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": rng.normal(size=90), "side": rng.choice(["up", "down"], 90)})
    table["day"] = pd.date_range("2020-01-01", periods=90)
    price = 2 * table["size"] + (table["side"] == "up")
    table.assign(price=price.where(rng.permutation(90) < 40)).to_csv("table.csv", index=False)
    for line, written in COMMANDS.items():
        monkeypatch.setattr(sys, "argv", ["jaxpretrain", *line.split()])
        CliRunner().invoke(app, line.split(), catch_exceptions=False)
        assert Path(written).exists(), line
    assert np.corrcoef(pd.read_csv("predicted.csv")["prediction"], price)[0, 1] > 0.95
    assert json.loads(Path("mean.json").read_text())["format_version"] == 1
    assert (pd.read_csv("contrastive/trials.csv")["status"] == "converged").all()


def test_every_module_and_exported_name_loads():
    modules = [found.name for found in pkgutil.walk_packages(jp.__path__, "jaxpretrain.")]
    assert len(modules) > 100
    for module in map(importlib.import_module, ["jaxpretrain", *modules]):
        for name in getattr(module, "__all__", ()):
            assert getattr(module, name) is not None


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet"])
def test_other_formats_are_read(suffix, tmp_path):
    table = pd.DataFrame({"a": [1.5, 2.5, 4.0], "b": [3.0, 4.0, 1.0]})
    path = tmp_path / f"table{suffix}"
    (table.to_excel if suffix == ".xlsx" else table.to_parquet)(path, index=False)
    assert jp.io.read_table(path).numbers("a").tolist() == [1.5, 2.5, 4.0]


def test_the_other_estimators_fit_and_are_saved(tmp_path):
    x = np.random.default_rng(0).normal(size=(60, 3)) + 8 * (np.arange(60) % 2)[:, None]
    mixture = sklearn.GaussianMixture(2, covariance_type="spherical").fit(iter(np.split(x, 2)))
    np.testing.assert_allclose(mixture.weights_, 0.5)
    factors = sklearn.FactorAnalysis(1, noise="isotropic").fit(x)
    np.testing.assert_allclose(np.abs(factors.components_), 4, atol=0.3)
    distiller = sklearn.CrossModalDistiller(teacher="precomputed", hidden=(4,), max_iter=2)
    jp.io.save_model(distiller.fit(x, x), tmp_path / "model")
    assert jp.io.load_model(tmp_path / "model").transform(x).shape == (60, 32)


def test_a_likelihood_streams_by_optax():
    x = np.random.default_rng(0).normal(size=(60, 3)) * [3, 1, 1]
    streamed = jp.solve_stream(jax.random.key(0), jp.Factor(1), [x], jp.Optax(), progress=False)
    exact = jp.solve(jax.random.key(0), jp.Factor(1), x)
    assert streamed.loss == pytest.approx(float(exact.loss), abs=1e-4)


def test_nnx_works_or_says_why_not():
    try:
        importlib.import_module("flax.nnx")
    except (ImportError, AttributeError):
        with pytest.raises(ImportError, match=r"cannot load flax\.nnx .* or write the encoder"):
            jp.encoders.FromNNX(lambda rngs: None)
    else:
        encoder = jp.encoders.FromNNX(lambda rngs: sys.modules["flax.nnx"].Linear(3, 2, rngs=rngs))
        x = jax.numpy.ones((4, 3))
        assert encoder.apply(encoder.init(jax.random.key(0), x), x).shape == (4, 2)


def test_the_kernel_runs_if_and_only_if_there_was_a_compiler():
    assert (library.path_in_use() != "jax") == bool(shutil.which(os.environ.get("CXX", "c++")))
