"""`jaxpretrain benchmark`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from jaxpretrain import io
from jaxpretrain.cli import outputs
from jaxpretrain.cli.common import parse_list, print_table, start_jax
from jaxpretrain.storage.outputs import replacing

app = typer.Typer(help="Measure a CPU, GPU or TPU, and compare machines.", no_args_is_help=True)

# Spelt out, so that --help need not import JAX.
_WORKLOADS = (
    "em-diagonal,em-full,factor-fit,factor-sweep,optax-sweep,default-learner,contrastive,"
    "distillation,vae"
)


@app.command()
def run(
    out: Annotated[Path, typer.Option(help="The folder for throughput.json and throughput.png.")],
    backend: Annotated[str | None, typer.Option(help="cpu, gpu or tpu. Default JAX's.")] = None,
    only: Annotated[str, typer.Option(help="Which workloads.", metavar="LIST")] = _WORKLOADS,
    scale: Annotated[float, typer.Option(help="Multiplies rows and seeds. Try 30 on a GPU.")] = 1.0,
    repeats: Annotated[int, typer.Option(help="Timed runs (2 or more), after a warm-up.")] = 5,
    scaling: Annotated[bool, typer.Option(help="Vary m, d, seeds and devices too.")] = True,
    force: outputs.Force = False,
) -> None:
    """Time the hot paths, beside a matrix product."""
    # Without the cache, so that the compile times are real.
    start_jax(device_a_core=True, cache=False)
    from jaxpretrain.reports.throughput import machine_name
    from jaxpretrain.sweeps.throughput import measure_throughput

    written = [out / "throughput.json", out / "throughput.png"]
    with replacing(written, outputs.BENCHMARK_RUN, force=force):
        result = measure_throughput(
            backend and backend.lower(),
            parse_list("--only", only, str.lower),
            scale=scale,
            repeats=repeats,
            scaling=scaling,
            keep=lambda so_far: io.save_throughput(so_far, out, plot=False),
        )
        io.save_throughput(result, out)
    print(machine_name(result))
    print_table(
        ["workload", "sizes", "rate", "spread", "GFLOP/s", "of product", "compile s", "peak MB"],
        [
            [
                row["workload"],
                _sizes(row),
                f"{row['rate']:,.{2 * (row['rate'] < 100)}f} {row['unit']}/s",
                f"{(row['slowest'] - row['fastest']) / row['seconds']:.0%}",
                f"{row['flops'] / 1e9:,.1f}" if row["flops"] else "",
                f"{row['share_of_product']:.0%}" if row["flops"] else "",
                f"{row['compile_seconds']:.1f}",
                f"{row['peak_bytes'] / 1e6:,.1f}",
            ]
            for row in result["rows"]
        ],
    )
    print(f"Wrote throughput.json and throughput.png in {out}")


@app.command()
def compare(
    files: Annotated[list[Path], typer.Argument(help="throughput.json files, or their folders.")],
    out: Annotated[Path, typer.Option(help="The folder for machines.csv and machines.png.")],
    force: outputs.Force = False,
) -> None:
    """Set the results of several machines side by side, as rates and as ratios to the first."""
    written = [out / "machines.csv", out / "machines.png"]
    with replacing(written, outputs.BENCHMARK_COMPARE, [f for f in files if f.is_file()], force):
        _set_side_by_side(files, out)


def _set_side_by_side(files: list[Path], out: Path) -> None:
    import pandas as pd

    from jaxpretrain import plots
    from jaxpretrain.reports.throughput import machine_name
    from jaxpretrain.storage.files import write_csv, write_figure

    results = {}
    for number, path in enumerate(files, 1):
        result = io.load_throughput(path)
        label = path.resolve().parent.name if path.name == "throughput.json" else path.name
        results[f"{number}: {label} ({machine_name(result)})"] = result
    rates: dict[tuple[str, ...], dict[str, float]] = {}
    for name, result in results.items():
        for row in result["rows"]:
            # Only equal sizes share a line. Each machine uses all its devices.
            if row["varied"] != "devices":
                line = row["workload"], _sizes(row, ("m", "d", "seeds")), f"{row['unit']}/s"
                rates.setdefault(line, {})[name] = row["rate"]
    table = pd.DataFrame(rates.values(), columns=list(results))
    for number, name in enumerate(list(results)[1:], 2):
        table[f"{number} over 1"] = table[name] / table.iloc[:, 0]
    lines = pd.DataFrame(rates.keys(), columns=["workload", "sizes", "unit"])
    write_csv(out / "machines.csv", lines.join(table))
    write_figure(out / "machines.png", plots.throughput(results))
    shown = table.map(lambda value: f"{value:,.{2 * (value < 100)}f}", na_action="ignore")
    print_table([*lines, *table], lines.join(shown.fillna("")).itertuples(index=False))
    print(f"Wrote machines.csv and machines.png in {out}")


def _sizes(row: dict[str, Any], names: tuple[str, ...] = ("m", "d", "seeds", "devices")) -> str:
    return " ".join(f"{name}={row[name]}" for name in names if name in row)
