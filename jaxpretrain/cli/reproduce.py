"""`jaxpretrain reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

from jaxpretrain import io
from jaxpretrain.cli import outputs
from jaxpretrain.cli.common import parse_list, print_table, start_jax
from jaxpretrain.storage.outputs import replacing

app = typer.Typer()


@app.command()
def reproduce(
    out: Annotated[Path, typer.Option(help="The folder for claims.csv and the figures.")],
    only: Annotated[
        str, typer.Option(help="Which experiments to run.")
    ] = "factor,mixture,contrastive,advantage,negative,distill",
    effort: Annotated[float, typer.Option(help="Scales the number of seeds.")] = 1.0,
    force: outputs.Force = False,
) -> None:
    """Test each claim of the two papers by simulation."""
    start_jax(device_a_core=True)
    from jaxpretrain.sweeps import reproduction

    experiments = parse_list("--only", only, str.lower)
    written = ["claims.csv", "settings.json", *(f"{name}.png" for name in experiments)]
    with replacing([out / name for name in written], outputs.REPRODUCE, force=force):
        results = reproduction.reproduce(experiments, effort=effort)
        io.save_claims(results, out)
    rows = [
        [
            c.claim,
            f"{c.relation} {c.predicted:.3g}",
            f"{c.measured:.3g}",
            f"{c.standard_error:.2g}",
            c.verdict,
        ]
        for claims in results.values()
        for c in claims
    ]
    print_table(["claim", "predicted", "measured", "standard error", "verdict"], rows)
    print(f"Wrote claims.csv and the figures in {out}")
