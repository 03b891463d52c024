"""A reproduction's folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from jaxpretrain import plots
from jaxpretrain.runtime.versions import environment
from jaxpretrain.storage.files import PathLike, write_csv, write_figure, write_json
from jaxpretrain.sweeps.reproduction import Claim

FORMAT_VERSION = 1
_COLUMNS = (
    "claim",
    "predicted",
    "measured",
    "standard_error",
    "verdict",
    "relation",
    "quantity",
    "note",
)


def save_claims(results: Mapping[str, Sequence[Claim]], folder: PathLike) -> None:
    """Write claims.csv, settings.json, and each experiment's figure, and return nothing.

    >>> claims = jp.reproduce(["negative"], effort=0.02, progress=False)
    >>> jp.io.save_claims(claims, "claims")
    """
    folder = Path(folder)
    rows = [
        {name: getattr(claim, name) for name in _COLUMNS}
        for claims in results.values()
        for claim in claims
    ]
    write_csv(folder / "claims.csv", pd.DataFrame(rows))
    settings = {"experiments": list(results), "environment": environment()}
    write_json(folder / "settings.json", {"format_version": FORMAT_VERSION, **settings})
    for name, claims in results.items():
        write_figure(folder / f"{name}.png", plots.rates(claims))
