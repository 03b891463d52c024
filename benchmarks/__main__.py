"""python -m benchmarks [SUITE ...]: print tables, and write them with the hardware and versions."""

import argparse
import os
import pkgutil
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import joblib

# Each suite is a function from the options to the rows of a table. Its docstring is the title.
SPEED = {
    "commands": "commands.run",
    "jax": "beside_jax.run",
    "w1": "speed.factor_sweep",
    "w2": "speed.mixture_em",
    "w3": "speed.factor_analysis",
    "w4": "speed.contrastive",
    "mixture": "speed.mixture_sweep",
    "optax": "speed.optax_sweep",
    "vae": "speed.vae_sweep",
    "wide": "speed.wide_mixture",
}
SUITES = SPEED | {
    "accelerator": "accelerator.run",
    # docs/benchmarks.md and docs/default-learner.md
    "optimum": "density.optimum",
    "likelihood": "density.likelihood",
    "suite": "tables.suite",
    "ablation": "tables.ablation",
    "text": "embedded.text",
    "images": "embedded.images",
    "score": "labels.score",
    "recheck": "labels.recheck",
    "proxy": "labels.proxy",
    "encoders": "text_encoders.run",
    # docs/distillation-results.md
    "fashion": "fashion.run",
    "mfeat": "paired_tables.run",
    "omniglot": "pen_paths.run",
    # docs/studies.md
    "study-memory": "studies.memory",
    # docs/optax.md, docs/inference.md, docs/density.md and docs/surveys.md
    "solvers": "simulations.solvers",
    "sources": "simulations.sources",
    "coverage": "simulations.coverage",
    "flats": "density.flats",
    "surveys": "surveys.run",
    "classes": "latent_classes.speed",
    "class-optimum": "latent_classes.optimum",
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(SPEED), help=", ".join(SUITES))
    parser.add_argument("--out", type=Path, default=Path("out/benchmarks"))
    parser.add_argument("--data", type=Path, help="a folder of tables: see docs/benchmarks.md")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    parser.add_argument(
        "--part", help="of the suite accelerator: sweeps, fits, networks or mixtures"
    )
    options = parser.parse_args(arguments)
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite {', '.join(unknown)}; choose among {', '.join(SUITES)}")

    # PyTorch needs room on the same card.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    if "JAX_NUM_CPU_DEVICES" not in os.environ:
        jax.config.update("jax_num_cpu_devices", joblib.cpu_count())
    for name in options.suites:
        # Many fits are stopped early on purpose, and would warn of it.
        with warnings.catch_warnings(action="ignore"):
            run_suite(name, options)


def run_suite(name: str, options: argparse.Namespace) -> None:
    import jax

    from benchmarks.tools import markdown
    from jaxpretrain.runtime.versions import environment
    from jaxpretrain.storage.files import write_json, write_text
    from jaxpretrain.sweeps.throughput.measure import describe_host

    suite, rows = pkgutil.resolve_name(f"benchmarks.{SUITES[name]}"), []
    machine = describe_host(jax.default_backend()) | environment()
    for row in suite(options):
        rows.append(row)
        print(f"{name}: {row}", file=sys.stderr)
        # After every row, so that a run that is cut short leaves what it has measured.
        result = {"format_version": 1, "quick": options.quick, **machine, "rows": rows}
        write_json(options.out / f"{name}.json", result)
    table = f"\n{name}: {suite.__doc__}\n\n{markdown(rows)}\n"
    print(table, flush=True)
    write_text(options.out / f"{name}.md", table)


if __name__ == "__main__":
    main()
