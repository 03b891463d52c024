"""`jaxpretrain sweep`."""

import dataclasses
import functools
import inspect
import re
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand
from typer.main import get_command

from jaxpretrain.cli import outputs
from jaxpretrain.cli.common import (
    join_cluster,
    options_of,
    parse_list,
    print_table,
    start_jax,
    whole_number,
    with_options,
)
from jaxpretrain.storage.outputs import check_writable, replacing

app = typer.Typer(
    help="Simulate excess risk over sizes, settings, learners and seeds. "
    "--m, --n and each of a problem's options take a list, such as 20,50,100.",
    no_args_is_help=True,
)


_ALL = "pretrained,supervised,oracle"
# How many of `_run`'s options come before the problem's own in the help.
_LEADING = 6


def _run(
    kind: str,
    out: Annotated[
        Path,
        typer.Option(help="The folder for the results. A rerun carries on, or adds to them."),
    ],
    m: Annotated[str, typer.Option(help="Unlabeled rows.", metavar="LIST")],
    seeds: Annotated[int, typer.Option(help="Trials for each learner and setting.")],
    n: Annotated[str, typer.Option(help="Labeled rows.", metavar="LIST")] = "20,50,100",
    learners: Annotated[
        str,
        typer.Option(
            help="Among pretrained, supervised, oracle, joint, finetuned and scratch.",
            metavar="LIST",
        ),
    ] = _ALL,
    metrics: Annotated[
        str | None,
        typer.Option(
            help="More columns: steps, pretraining_steps, head_steps, subspace_error, coverage, "
            "validation_risk.",
            metavar="LIST",
        ),
    ] = None,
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
    force: outputs.Force = False,
    **options: str | None,
) -> None:
    sizes = parse_list("--m", m, whole_number), parse_list("--n", n, whole_number)
    converters = {field.name: _converter(field) for field in dataclasses.fields(_class(kind))}
    settings = {
        name: parse_list(_flag(name), text, converters[name])
        for name, text in options.items()
        if text is not None
    }
    check_writable(out)
    start_jax(device_a_core=True, float64=float64)
    leader = join_cluster(cluster, coordinator, processes, process)
    from jaxpretrain import io, sweeps

    written = [out / name for name in ("trials.csv", "summary.csv", "settings.json", "risk.png")]
    with replacing(written if leader else [], outputs.SWEEP, force=force) as foreign:
        if out / "settings.json" in foreign and not outputs.SWEEP.has_form(out / "settings.json"):
            (out / "settings.json").unlink()  # the sweep would take it for its own, damaged
        result = sweeps.sweep(
            _class(kind)(**{name: values[0] for name, values in settings.items()}),
            m=sizes[0],
            n=sizes[1],
            seeds=seeds,
            learners=parse_list("--learners", learners, str.lower),
            vary={name: values for name, values in settings.items() if len(values) > 1},
            metrics=metrics and parse_list("--metrics", metrics, str.lower),
            chunk=chunk,
            out=out,
        )
        if not leader:
            return
        io.save_sweep(result, out)
    summary = result.summary().rename(columns={"mean": "excess_risk"})
    extra = result.settings.get("metrics", [])
    summary = summary.drop(columns=[f"{name}_se" for name in extra])
    for name in ("excess_risk", "standard_error"):
        summary[name] = summary[name].map("{:.4g}".format)
    for name in summary.columns.intersection(["predicted", *extra]):
        summary[name] = summary[name].map("{:.4g}".format).replace("nan", "")
    print_table(summary.columns, summary.itertuples(index=False))
    print(f"Wrote trials.csv, summary.csv, settings.json and risk.png in {out}")


def _class(kind: str) -> Any:
    from jaxpretrain import problems

    return getattr(problems, kind)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _converter(field: dataclasses.Field) -> Callable[[str], Any]:
    kinds = {field.type, *typing.get_args(field.type)}
    whole = int in kinds or type(field.default) is int
    return str.lower if str in kinds else whole_number if whole else float


def _options(kind: str) -> list[inspect.Parameter]:
    """An option for each field of the problem, with the words of its docstring's Attributes."""
    lines = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", inspect.getdoc(_class(kind)) or "", re.M)
    words = {name: " ".join(text.replace("`", "").split()) for name, text in lines}
    options = []
    for field in dataclasses.fields(_class(kind)):
        text = re.sub(r"^[a-z](?=[a-z])", lambda first: first[0].upper(), words[field.name])
        text += "" if field.default is None else f" Default {field.default}."
        kind_of = Annotated[str | None, typer.Option(help=text, metavar="LIST")]
        keyword = inspect.Parameter.KEYWORD_ONLY
        options.append(inspect.Parameter(field.name, keyword, default=None, annotation=kind_of))
    return options


def _register(name: str, kind: str, summary: str, **defaults: Any) -> None:
    def command(**options: Any) -> None:
        _run(kind, **options)

    @functools.cache
    def whole() -> Any:
        shared = [o.replace(default=defaults.get(o.name, o.default)) for o in options_of(_run)[1:]]
        options = [*shared[:_LEADING], *_options(kind), *shared[_LEADING:]]
        holder = typer.Typer(add_completion=False, rich_markup_mode=None)
        holder.command(name, help=summary)(with_options(command, options))
        return get_command(holder)

    class StandIn(TyperCommand):
        """Builds the command only when it is used, since the problem's fields need JAX."""

        params = property(lambda _: whole().params, lambda *_: None)

        def make_context(self, *arguments: Any, **options: Any) -> Any:
            return whole().make_context(*arguments, **options)

    app.command(name, cls=StandIn, help=summary)(lambda: None)


_register(
    "factor", "FactorProblem", "Regression on the factors of x = Bz + noise.", m="10000", seeds=200
)
_register(
    "mixture",
    "MixtureProblem",
    "Classification by the clusters of a Gaussian mixture.",
    m="10000",
    seeds=200,
)
_register(
    "contrastive",
    "ContrastiveProblem",
    "Regression on an encoder learned from pairs marked alike or unlike.",
    m="20000",
    seeds=100,
)
_register(
    "nonlinear",
    "NonlinearProblem",
    "Regression on the factors of a nonlinear model, which a VAE learns.",
    m="2000",
    seeds=32,
)
_register(
    "sequence",
    "HiddenMarkovProblem",
    "Classification of token sequences by a hidden state, which a language model learns.",
    m="3000",
    seeds=16,
    learners="pretrained,scratch,supervised,oracle",
)
_register(
    "distill",
    "DistillationProblem",
    "Regression on a student taught by another modality. --m counts pairs.",
    m="2000",
    seeds=100,
)
_register(
    "factor-mixture",
    "FactorMixtureProblem",
    "Regression on the factors of clusters that lie near flats.",
    m="2000",
    seeds=100,
)
