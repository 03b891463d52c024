"""The `jaxpretrain` command. Each command imports JAX only when it runs, so `--help` is quick."""

import gc
import sys

import typer

# The modules that are imported by their own names add their commands to those of tables.
from jaxpretrain.cli import benchmark, distill, reproduce, sweep, tables
from jaxpretrain.cli import compare as compare
from jaxpretrain.cli import estimate as estimate
from jaxpretrain.cli import fit_predict as fit_predict
from jaxpretrain.cli import labelling as labelling
from jaxpretrain.cli.interrupts import end_soon_after_interrupt

app = typer.Typer(
    help="Pretrain on unlabeled rows, fit a head on few labels, and measure what that gains.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(tables.app)
app.add_typer(distill.app)
app.add_typer(reproduce.app)
app.add_typer(sweep.app, name="sweep")
app.add_typer(benchmark.app, name="benchmark")


def main() -> None:
    end_soon_after_interrupt()
    # Tracing makes millions of objects that stay alive, and each collection would visit them all.
    gc.set_threshold(100_000)
    try:
        app(prog_name="jaxpretrain")
    except (ValueError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # spares the collections at exit
