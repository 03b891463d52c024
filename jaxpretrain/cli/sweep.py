"""`jaxpretrain sweep`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxpretrain.cli.common import (
    check_writable,
    join_cluster,
    options_of,
    parse_list,
    print_table,
    start_jax,
    whole_number,
    with_options,
)

app = typer.Typer(
    help="Simulate excess risk over sizes, settings, learners and seeds. "
    "--m, --n and each of a problem's options take a list, such as 20,50,100.",
    no_args_is_help=True,
)


def _option(text: str) -> Any:
    return typer.Option(help=text, metavar="LIST", show_default=False)


HeadName = Annotated[str | None, _option("least-squares (default), ridge or truncated.")]
Bound = Annotated[str | None, _option("The paper's D, imposed on the learner. Default none.")]

_ALL = "pretrained,supervised,oracle"
_WHOLE = {"dim", "rank", "components", "classes", "hidden", "steps"}
_WORDS = {"head", "draw", "loss"}


def _run(
    kind: str,
    out: Annotated[
        Path, typer.Option(help="The folder for the results. A rerun carries on there.")
    ],
    m: Annotated[str, typer.Option(help="Unlabeled rows.", metavar="LIST")],
    seeds: Annotated[int, typer.Option(help="Trials for each learner and setting.")],
    n: Annotated[str, typer.Option(help="Labeled rows.", metavar="LIST")] = "20,50,100",
    learners: Annotated[str, typer.Option(help="Which to run.", metavar="LIST")] = _ALL,
    chunk: Annotated[int | None, typer.Option(help="Seeds run together on one device.")] = None,
    float64: Annotated[bool, typer.Option("--float64", help="Use double precision.")] = False,
    cluster: Annotated[
        bool, typer.Option("--cluster", help="Share the sweep with a Slurm job or a TPU pod.")
    ] = False,
    coordinator: Annotated[
        str | None, typer.Option(help="Or share it by hand: the HOST:PORT of process 0.")
    ] = None,
    processes: Annotated[int | None, typer.Option(help="With --coordinator: how many.")] = None,
    process: Annotated[int | None, typer.Option(help="With --coordinator: which, from 0.")] = None,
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
    leader = join_cluster(cluster, coordinator, processes, process)
    from jaxpretrain import io, problems
    from jaxpretrain.experiments import sweeps

    result = sweeps.sweep(
        getattr(problems, kind)(**{name: values[0] for name, values in settings.items()}),
        m=sizes[0],
        n=sizes[1],
        seeds=seeds,
        learners=parse_list("--learners", learners, str.lower),
        vary={name: values for name, values in settings.items() if len(values) > 1},
        chunk=chunk,
        out=out,
    )
    if not leader:
        return
    io.save_sweep(result, out)
    summary = result.summary().rename(columns={"mean": "excess_risk"})
    for name in ("excess_risk", "standard_error"):
        summary[name] = summary[name].map("{:.4g}".format)
    if "predicted" in summary:
        summary["predicted"] = summary["predicted"].map("{:.4g}".format).replace("nan", "")
    print_table(summary.columns, summary.itertuples(index=False))
    print(f"Wrote trials.csv, summary.csv, settings.json and risk.png in {out}")


def _problem(kind: str, **defaults: Any) -> Callable[[Callable[..., None]], None]:
    """Make a command of `_run`'s options and those of the decorated function, which has no body."""

    def register(own: Callable[..., None]) -> None:
        def command(**options: Any) -> None:
            _run(kind, **options)

        shared = [o.replace(default=defaults.get(o.name, o.default)) for o in options_of(_run)[1:]]
        options = [*shared[:5], *options_of(own), *shared[5:]]
        app.command(own.__name__, help=own.__doc__)(with_options(command, options))

    return register


@_problem("FactorProblem", m="10000", seeds=200)
def factor(
    dim: Annotated[str | None, _option("Columns, d. Default 100.")] = None,
    rank: Annotated[str | None, _option("Factors, r. Default 5.")] = None,
    signal: Annotated[str | None, _option("Every singular value of B. Default 2.")] = None,
    noise: Annotated[str | None, _option("The deviation of y's noise. Default 0.5.")] = None,
    head: HeadName = None,
    bound: Bound = None,
    draw: Annotated[str | None, _option("moments (default), or the slower rows.")] = None,
) -> None:
    """Regression on the factors of x = Bz + noise."""


@_problem("MixtureProblem", m="10000", seeds=200)
def mixture(
    dim: Annotated[str | None, _option("Columns, d. Default 50.")] = None,
    components: Annotated[str | None, _option("Clusters, K. Default 10.")] = None,
    separation: Annotated[str | None, _option("Between the nearest centres. Default 5.")] = None,
    noise: Annotated[str | None, _option("The chance of a wrong label. Default 0.1.")] = None,
    classes: Annotated[str | None, _option("Default 2.")] = None,
) -> None:
    """Classification by the clusters of a Gaussian mixture."""


@_problem("ContrastiveProblem", m="20000", seeds=100)
def contrastive(
    dim: Annotated[str | None, _option("Columns, d. Default 20.")] = None,
    rank: Annotated[str | None, _option("The encoder's width, r. Default 2.")] = None,
    hidden: Annotated[str | None, _option("Its tanh units. Default 0, which is linear.")] = None,
    gain: Annotated[str | None, _option("The scale of the true encoder. Default 2.")] = None,
    signal: Annotated[str | None, _option("The norm of beta. Default 2.")] = None,
    noise: Annotated[str | None, _option("The deviation of y's noise. Default 1.")] = None,
    penalty: Annotated[str | None, _option("On the encoder's weights. Default 1e-4.")] = None,
    head: HeadName = None,
    bound: Bound = None,
) -> None:
    """Regression on an encoder learned from pairs marked alike or unlike."""


@_problem("DistillationProblem", m="2000", seeds=100)
def distill(
    gap: Annotated[str | None, _option("Between the modalities, 0 to 1. Default 0.2.")] = None,
    loss: Annotated[str | None, _option("cmd (default) or cmc.")] = None,
    dim: Annotated[str | None, _option("The target's columns, d. Default 50.")] = None,
    rank: Annotated[str | None, _option("The embeddings' width, r. Default 3.")] = None,
    teacher_noise: Annotated[str | None, _option("In the teacher's rows. Default 0.5.")] = None,
    noise: Annotated[str | None, _option("The deviation of y's noise. Default 0.5.")] = None,
    temperature: Annotated[str | None, _option("Default 0.5.")] = None,
    steps: Annotated[str | None, _option("Of the student's training. Default 600.")] = None,
) -> None:
    """Regression on a student taught by another modality. --m counts pairs."""
