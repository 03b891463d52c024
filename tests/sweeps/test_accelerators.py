import inspect
import json
import re
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from jax.extend.core import jaxpr_as_fun
from typer.testing import CliRunner

import jaxpretrain as jp
from jaxpretrain import problems
from jaxpretrain.cli import app
from jaxpretrain.cli.benchmark import run
from jaxpretrain.core.protocols import LossOptions
from jaxpretrain.native.library import path_in_use
from jaxpretrain.sweeps.chunks import Cell
from jaxpretrain.sweeps.throughput import measure_throughput
from jaxpretrain.sweeps.throughput.cells import cell_program
from jaxpretrain.sweeps.throughput.workloads import WORKLOADS
from jaxpretrain.sweeps.trials import LEARNERS, as_learner

X = np.zeros((80, 40), np.float32)


def workload(name):
    sizes = {size: 64 if size != "seeds" else 2 for size in WORKLOADS[name].sizes}
    return WORKLOADS[name].build(jax.local_devices()[:1], **sizes)[:2]


def sweep(problem):
    cell = Cell(problem, as_learner("pretrained"), 200, 30)
    return cell_program(cell, jax.local_devices()[:1]), (
        problem,
        cell.learner,
        np.zeros(2, np.uint32),
    )


def fit(model):
    def fit_and_score(x):
        params = jp.solve(jax.random.key(0), model, x).params
        return model.transform(params, x), LossOptions(model).has_loss and model.loss(
            params, jp.Batch(x, x[:, 0])
        )

    return jax.jit(fit_and_score), (X,)


def lowered(function, arguments, platforms):
    leaves, tree = jax.tree.flatten(arguments)
    with jax.default_device("gpu"):  # for an accelerator's chunks and decompositions
        traced = jax.make_jaxpr(lambda *leaves: function(*tree.unflatten(leaves)))(*leaves)
    flat = jax.jit(jaxpr_as_fun(traced))
    return jax.export.export(flat, platforms=platforms)(*leaves).mlir_module()


HOT_PATHS = {
    **{name: lambda name=name: workload(name) for name in WORKLOADS},
    "truncated-sweep": lambda: sweep(
        problems.FactorProblem(64, 3, head="truncated", level=4.0, solver="adam")
    ),
    "mixture-sweep": lambda: sweep(problems.MixtureProblem()),
    "contrastive-sweep": lambda: sweep(problems.ContrastiveProblem()),
    "factor-analysis": lambda: fit(jp.Factor(3, "diagonal", mean=True)),
    "missing-cells": lambda: fit(jp.Factor(3, "diagonal", missing=True)),
    "ensemble": lambda: fit(jp.Ensemble()),
    "likelihood": lambda: (jax.jit(jp.Factor(2).log_probs), (jp.FactorParams(X[:2].T), X)),
    "moments": lambda: (jax.jit(jp.Batch.moments), (jp.Batch(X, X[:, 0]),)),
}
NETWORKS = ("contrastive", "distillation", "vae", "contrastive-sweep")


@pytest.mark.slow
@pytest.mark.parametrize("name", HOT_PATHS)
def test_a_hot_path_lowers_for_cuda_and_tpu_and_only_networks_follow_the_users_precision(name):
    def inexact_products():
        text = lowered(*HOT_PATHS[name](), ("cuda", "tpu"))
        products = re.findall(r"stablehlo\.dot_general.*", text)
        assert "lapack_" not in text
        assert any("[HIGHEST, HIGHEST]" in line for line in products)
        return [line for line in products if "[HIGHEST, HIGHEST]" not in line]

    if name not in NETWORKS:
        assert not inexact_products()
        return
    assert inexact_products()
    with jax.default_matmul_precision("highest"):
        assert not inexact_products()


def test_a_convolutional_training_step_lowers_too(key):
    model, solver = jp.InfoNCE(jp.encoders.ResNet(), views=jp.Crop()), jp.Training()
    batch = jp.Batch(np.zeros((2, 32, 32, 3), np.float32), np.ones(2, np.float32))
    step = jax.jit(
        lambda: solver.update(model, solver.begin(model, batch, key, None), batch, key)[0].loss
    )
    assert "convolution" in jax.export.export(step, platforms=("cuda", "tpu"))().mlir_module()


@pytest.mark.slow
def test_the_commands_run_small_and_leave_the_callers_programs_compiled(
    tmp_path, monkeypatch, compilations
):
    monkeypatch.setattr("jax.config.update", lambda *_: None)
    double = jax.jit(lambda x: 2 * x)
    double(X)
    for line in (
        "benchmark run --only factor-sweep --scale 0.004 --repeats 2 --no-scaling",
        "reproduce --only negative --effort 0.02",
    ):
        result = CliRunner().invoke(app, [*line.split(), "--out", str(tmp_path)])
        assert result.exit_code == 0, result.exception
    rows = jp.io.load_throughput(tmp_path)["rows"]
    assert [row["workload"] for row in rows] == ["matrix-product", "factor-sweep"]
    assert pd.read_csv(tmp_path / "claims.csv")["verdict"].tolist() == ["holds", "loose"]
    compilations.clear()
    double(X)
    assert not compilations


def test_an_absent_backend_is_an_error_and_leaves_no_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("jax.config.update", lambda *_: None)
    absent = "gpu" if jax.default_backend() == "tpu" else "tpu"
    with pytest.raises(ValueError, match=f"finds no {absent} here"):
        measure_throughput(absent)
    words = ["benchmark", "run", "--backend", absent, "--out", str(tmp_path / "new")]
    assert "finds no" in str(CliRunner().invoke(app, words).exception)
    assert not list(tmp_path.iterdir())


def test_the_command_runs_every_workload_by_default():
    assert inspect.signature(run).parameters["only"].default.split(",") == list(WORKLOADS)[1:]


def test_machines_are_measured_and_set_side_by_side(tmp_path, capsys):
    kept, small = [], {"scale": 0.01, "repeats": 2, "scaling": False}
    result = measure_throughput(
        None, ["factor-fit"], **small, keep=lambda so_far: kept.append(len(so_far["rows"]))
    )
    assert kept == [1, 2]
    assert result["machine"]["kernel"] == path_in_use() or jax.default_backend() != "cpu"
    assert "factor-fit (2 of 2)" in capsys.readouterr().err
    product, row = result["rows"]
    assert row["flops"] * row["seconds"] == pytest.approx(2 * 1024 * 128**2)
    assert row["share_of_product"] == pytest.approx(row["flops"] / product["flops"])
    assert row["peak_bytes"] >= 4 * 1024 * 128 / jax.local_device_count()
    jp.io.save_throughput(result, tmp_path / "a")
    row["rate"] *= 3
    jp.io.save_throughput(result, tmp_path / "b")
    words = ["benchmark", "compare", f"{tmp_path}/a", f"{tmp_path}/b/throughput.json"]
    assert CliRunner().invoke(app, [*words, "--out", str(tmp_path)]).exit_code == 0
    assert pd.read_csv(tmp_path / "machines.csv")["2 over 1"].tolist() == pytest.approx([1, 3])
    for content, message in (({"format_version": 2}, "newer"), ({"format_version": 1}, "is not a")):
        (tmp_path / "other.json").write_text(json.dumps(content))
        with pytest.raises(ValueError, match=message):
            jp.io.load_throughput(tmp_path / "other.json")


@pytest.mark.parametrize("rate", [0.03, 1.3, 2e7])
def test_a_plot_of_throughput_labels_each_tick_with_its_value(rate):
    row = {"workload": "slow", "varied": None, "unit": "fits", "seeds": 4, "rate": rate}
    row |= dict.fromkeys(("seconds", "slowest", "fastest"), 1.0)
    (axes,) = jp.plots.throughput({"here": {"rows": [row]}}).axes
    shown = [float(label.get_text().replace(",", "")) for label in axes.get_yticklabels()]
    assert shown == pytest.approx(axes.get_yticks())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "n"),
    [
        (problems.FactorProblem(), 50),
        (problems.FactorProblem(), 100),
        (problems.MixtureProblem(), 50),
        (problems.FactorMixtureProblem(), 50),
        (problems.ContrastiveProblem(), 50),
        (problems.NonlinearProblem(), 50),
        (problems.DistillationProblem(), 50),
    ],
    ids=lambda value: value if isinstance(value, int) else type(value).__name__,
)
def test_no_default_sweep_holds_a_decomposition_that_a_gpu_takes_one_at_a_time(problem, n):
    cells = [Cell(problem, as_learner(name), 1000, n) for name in LEARNERS]
    seeds, devices = np.zeros(2, np.uint32), jax.local_devices()[:1]
    text = "".join(
        lowered(cell_program(cell, devices), (problem, cell.learner, seeds), ["cuda"])
        for cell in cells
    )
    calls = re.findall(r"custom_call @cu\w+?_(\w+)_ffi.*?: \(tensor<([\dx]+)xf", text)
    assert calls
    for routine, shape in calls:
        sides = list(map(int, shape.split("x")))[-2:]
        assert routine != "orgqr", shape
        assert not routine.startswith("gesvd") or max(sides) <= 32, shape


@pytest.mark.slow
def test_importing_the_plots_and_their_workloads_leaves_the_devices_to_be_chosen():
    script = "import jax, jaxpretrain.plots; jax.config.update('jax_num_cpu_devices', 3)"
    subprocess.run([sys.executable, "-c", script], check=True)
