"""`jaxpretrain sweep`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from jaxpretrain.cli.common import check_writable, parse_list, print_table, start_jax, whole_number

app = typer.Typer(
    help="Simulate excess risk over sizes, settings, learners and seeds. "
    "--m, --n and each of a problem's options take a list, such as 20,50,100.",
    no_args_is_help=True,
)


def _option(text: str) -> Any:
    return typer.Option(help=text, metavar="LIST", show_default=False)


Unlabeled = Annotated[str, typer.Option(help="Unlabeled rows.", metavar="LIST")]
Labeled = Annotated[str, typer.Option(help="Labeled rows.", metavar="LIST")]
Seeds = Annotated[int, typer.Option(help="Trials for each learner and setting.")]
Learners = Annotated[str, typer.Option(help="Which to run.", metavar="LIST")]
Out = Annotated[Path, typer.Option(help="The folder for trials.csv, summary.csv and risk.png.")]
Chunk = Annotated[int | None, typer.Option(help="Seeds run together on one device.")]
Float64 = Annotated[bool, typer.Option("--float64", help="Compute in double precision.")]
HeadName = Annotated[str | None, _option("least-squares (default), ridge or truncated.")]
Bound = Annotated[str | None, _option("The paper's D, imposed on the learner. Default none.")]

_ALL = "pretrained,supervised,oracle"
_WHOLE = {"dim", "rank", "components", "classes", "hidden", "steps"}
_WORDS = {"head", "draw", "loss"}


@app.command()
def factor(
    out: Out,
    m: Unlabeled = "10000",
    n: Labeled = "20,50,100",
    seeds: Seeds = 200,
    learners: Learners = _ALL,
    dim: Annotated[str | None, _option("Columns, d. Default 100.")] = None,
    rank: Annotated[str | None, _option("Factors, r. Default 5.")] = None,
    signal: Annotated[str | None, _option("Every singular value of B. Default 2.")] = None,
    noise: Annotated[str | None, _option("The deviation of y's noise. Default 0.5.")] = None,
    head: HeadName = None,
    bound: Bound = None,
    draw: Annotated[str | None, _option("moments (default), or the slower rows.")] = None,
    chunk: Chunk = None,
    float64: Float64 = False,
) -> None:
    """Regression on the factors of x = Bz + noise."""
    _run("FactorProblem", **locals())


@app.command()
def mixture(
    out: Out,
    m: Unlabeled = "10000",
    n: Labeled = "20,50,100",
    seeds: Seeds = 200,
    learners: Learners = _ALL,
    dim: Annotated[str | None, _option("Columns, d. Default 50.")] = None,
    components: Annotated[str | None, _option("Clusters, K. Default 10.")] = None,
    separation: Annotated[str | None, _option("Between the nearest centres. Default 5.")] = None,
    noise: Annotated[str | None, _option("The chance of a wrong label. Default 0.1.")] = None,
    classes: Annotated[str | None, _option("Default 2.")] = None,
    chunk: Chunk = None,
    float64: Float64 = False,
) -> None:
    """Classification by the clusters of a Gaussian mixture."""
    _run("MixtureProblem", **locals())


@app.command()
def contrastive(
    out: Out,
    m: Unlabeled = "20000",
    n: Labeled = "20,50,100",
    seeds: Seeds = 100,
    learners: Learners = _ALL,
    dim: Annotated[str | None, _option("Columns, d. Default 20.")] = None,
    rank: Annotated[str | None, _option("The encoder's width, r. Default 2.")] = None,
    hidden: Annotated[str | None, _option("Its tanh units. Default 0, which is linear.")] = None,
    gain: Annotated[str | None, _option("The scale of the true encoder. Default 2.")] = None,
    signal: Annotated[str | None, _option("The norm of beta. Default 2.")] = None,
    noise: Annotated[str | None, _option("The deviation of y's noise. Default 1.")] = None,
    penalty: Annotated[str | None, _option("On the encoder's weights. Default 1e-4.")] = None,
    head: HeadName = None,
    bound: Bound = None,
    chunk: Chunk = None,
    float64: Float64 = False,
) -> None:
    """Regression on an encoder learned from pairs marked alike or unlike."""
    _run("ContrastiveProblem", **locals())


@app.command()
def distill(
    out: Out,
    m: Unlabeled = "2000",
    n: Labeled = "20,50,100",
    seeds: Seeds = 100,
    learners: Learners = _ALL,
    gap: Annotated[str | None, _option("Between the modalities, 0 to 1. Default 0.2.")] = None,
    loss: Annotated[str | None, _option("cmd (default) or cmc.")] = None,
    dim: Annotated[str | None, _option("The target's columns, d. Default 50.")] = None,
    rank: Annotated[str | None, _option("The embeddings' width, r. Default 3.")] = None,
    teacher_noise: Annotated[str | None, _option("In the teacher's rows. Default 0.5.")] = None,
    noise: Annotated[str | None, _option("The deviation of y's noise. Default 0.5.")] = None,
    temperature: Annotated[str | None, _option("Default 0.5.")] = None,
    steps: Annotated[str | None, _option("Of the student's training. Default 600.")] = None,
    chunk: Chunk = None,
    float64: Float64 = False,
) -> None:
    """Regression on a student taught by another modality. --m counts pairs."""
    _run("DistillationProblem", **locals())


def _run(
    kind: str,
    out: Path,
    m: str,
    n: str,
    seeds: int,
    learners: str,
    chunk: int | None,
    float64: bool,
    **options: str | None,
) -> None:
    sizes = parse_list("--m", m, whole_number), parse_list("--n", n, whole_number)
    settings: dict[str, list[Any]] = {}
    for name, text in options.items():
        if text is not None:
            convert = whole_number if name in _WHOLE else str.lower if name in _WORDS else float
            settings[name] = parse_list(f"--{name.replace('_', '-')}", text, convert)
    check_writable(out)
    start_jax(device_a_core=True, float64=float64)
    from jaxpretrain import io, problems, sweeps

    result = sweeps.sweep(
        getattr(problems, kind)(**{name: values[0] for name, values in settings.items()}),
        m=sizes[0],
        n=sizes[1],
        seeds=seeds,
        learners=parse_list("--learners", learners, str.lower),
        vary={name: values for name, values in settings.items() if len(values) > 1},
        chunk=chunk,
    )
    io.save_sweep(result, out)
    summary = result.summary().rename(columns={"mean": "excess_risk"})
    for name in ("excess_risk", "standard_error"):
        summary[name] = summary[name].map("{:.4g}".format)
    if "predicted" in summary:
        summary["predicted"] = summary["predicted"].map("{:.4g}".format).replace("nan", "")
    print_table(summary.columns, summary.itertuples(index=False))
    print(f"Wrote trials.csv, summary.csv, settings.json and risk.png in {out}")
