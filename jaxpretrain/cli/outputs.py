"""Each command's `--force`, and the form by which it knows its own earlier output."""

import csv
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from jaxpretrain.storage.outputs import Writer

Force = Annotated[
    bool, typer.Option("--force", help="Replace files that this command did not write.")
]

_ESTIMATE_KEYS = """format_version target rows beyond_table suggested_labels skipped_rows
skipped_lines columns estimate low high labels_only labels_worth labels lacking level classes
warnings by differences assumption notes"""
_PREDICTED = r"(?:prediction|low|high)(?: \d+)?|probability .*"


def _writer(command: str, has_form: Callable[[Path], bool]) -> Writer:
    def readable_and_has_form(path: Path) -> bool:
        try:
            return has_form(path)
        except (OSError, ValueError, LookupError, TypeError, csv.Error):
            return False

    return Writer(command, readable_and_has_form)


def _keys(path: Path) -> set[str]:
    with path.open("rb") as file:
        # A large table is not read whole only to find that it is no JSON.
        return set(json.loads(b"{" + file.read())) if file.read(1) == b"{" else set()


def _header(path: Path) -> list[str]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return next(csv.reader(file), [])


def _folder_of(command: str, marker: str, key: str) -> Writer:
    """The files of a folder are the command's if its JSON file `marker` is."""
    return _writer(command, lambda path: {"format_version", key} <= _keys(path.parent / marker))


def _is_model_of_a_table(path: Path) -> bool:
    import safetensors

    from jaxpretrain.storage.migrations.models import stored_kind

    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
    except safetensors.SafetensorError:
        return False
    kind = stored_kind(json.loads(metadata["content"]), int(metadata["format_version"]))
    return kind == {"ours": "TableModel"}


def _is_estimate(path: Path) -> bool:
    return {"format_version", "labels_only"} <= _keys(path) <= set(_ESTIMATE_KEYS.split())


def predict(identifier: str | None) -> Writer:
    """Predictions have no other column than that of `--id`, and each is its row's likeliest."""

    def has_form(path: Path) -> bool:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = csv.reader(file)
            header = next(rows, [])
            last = -1 - (header[-1] == "labeled")
            named = header[0].removesuffix(" (as given)").casefold()
            first = int(header[0] != "prediction" and named == (identifier or "").casefold())
            own = all(re.fullmatch(_PREDICTED, name, re.DOTALL) for name in header[first:last])
            return (
                own
                and (header[first], header[last]) == ("prediction", "line")
                and all(_is_prediction(dict(zip(header, row, strict=True))) for row in rows)
            )

    return _writer("predict", has_form)


def _is_prediction(row: dict[str, str]) -> bool:
    chances = {name: float(cell) for name, cell in row.items() if name.startswith("probability ")}
    chosen = f"probability {row['prediction'].removeprefix(chr(39))}"
    return row["line"].isdigit() and (not chances or chances[chosen] == max(chances.values()))


FIT = _writer("fit", _is_model_of_a_table)
FIT_REPORT = _writer("fit", lambda path: {"format_version", "class_weight"} <= _keys(path))
ESTIMATE = _writer("estimate", _is_estimate)
COMPARE = _folder_of("compare", "summary.json", "verdict")
SWEEP = _folder_of("sweep", "settings.json", "grid")
REPRODUCE = _folder_of("reproduce", "settings.json", "experiments")
DISTILL = _folder_of("distill", "run.json", "settings")
BENCHMARK_RUN = _folder_of("benchmark run", "throughput.json", "machine")
BENCHMARK_COMPARE = _writer(
    "benchmark compare",
    lambda path: _header(path.parent / "machines.csv")[:3] == ["workload", "sizes", "unit"],
)
