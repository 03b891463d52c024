"""python -m benchmarks [SUITE ...]: print tables, and write them with the hardware and versions."""

import argparse
import importlib
import os
import sys
from pathlib import Path

import joblib

SUITES = {
    "commands": "commands",
    "w1": "factor_sweep",
    "w2": "mixture_em",
    "w3": "factor_analysis",
    "w4": "contrastive",
    "mixture": "mixture_sweep",
    "optax": "optax_sweep",
    "vae": "vae_sweep",
    "wide": "wide_mixture",
    "first-call": "first_call",
    "accelerator": "accelerator",
    "scaling": "scaling",
    "optimum": "optimum",
    "memory": "memory",
    "likelihood": "likelihood",
    "labels": "few_labels",
    "suite": "suite",
    "text": "text",
    "encoders": "text_encoders",
    "images": "image_paths",
    "ablation": "ablation",
    "many-labels": "many_labels",
    "limits": "limits",
    "compare": "compare_time",
    "verdicts": "verdicts",
    "labelling": "labelling",
    "resnet": "resnet",
    "mfeat": "paired_tables",
    "omniglot": "pen_paths",
    "solvers": "solvers",
    "sources": "sources",
    "coverage": "coverage",
    "classes": "latent_classes",
    "class-optimum": "latent_optimum",
    "surveys": "surveys",
    "flats": "flats",
    "recipes": "recipes",
    "fashion": "fashion",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(SUITES)[:10], help=", ".join(SUITES))
    parser.add_argument("--out", type=Path, default=Path("out/benchmarks"))
    parser.add_argument("--data", type=Path, help="a folder of .npz tables: see docs/benchmarks.md")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    parser.add_argument(
        "--part", help="of the suite accelerator: sweeps, fits, networks or mixtures"
    )
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite {', '.join(unknown)}; choose among {', '.join(SUITES)}")

    # PyTorch needs room on the same card.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    if "JAX_NUM_CPU_DEVICES" not in os.environ:
        jax.config.update("jax_num_cpu_devices", joblib.cpu_count())
    from benchmarks.tools import markdown
    from jaxpretrain.runtime.versions import environment
    from jaxpretrain.storage.files import write_json, write_text
    from jaxpretrain.sweeps.throughput.measure import describe_host

    machine = describe_host(jax.default_backend())
    print(machine | environment())
    summary = []
    for suite in options.suites:
        module = importlib.import_module(f"benchmarks.{SUITES[suite]}")
        rows: list[dict] = []
        result = {"format_version": 1, "quick": options.quick, **machine, **environment()}
        for row in module.run(options):
            (summary if "target" in row and "ratio" in row else rows).append(row)
            print(f"{suite}: {row}", file=sys.stderr)
            # After every row, so that a run that is cut short leaves what it has measured.
            write_json(options.out / f"{suite}.json", result | {"rows": rows})
        table = f"\n{suite}: {module.__doc__}\n\n{markdown(rows)}\n"
        print(table, flush=True)
        write_text(options.out / f"{suite}.md", table)
    if summary:
        print(markdown(summary))
        write_text(options.out / "summary.md", markdown(summary) + "\n")


if __name__ == "__main__":
    main()
