"""The readers, and the save and load functions. Each loads from its home on first use."""

import importlib
from typing import Any

_HOMES = {
    "ReadOptions": "tables.reading.grids",
    "read_table": "tables.reading.files",
    "read_batches": "tables.reading.files",
    "to_dataset": "tables.reading.dataset",
    "TableModel": "sklearn.table_model",
    "save_model": "storage.models",
    "load_model": "storage.models",
    "convert_pickle": "storage.migrations.pickles",
    "save_comparison": "reports.comparison",
    "save_sweep": "reports.sweep",
    "load_sweep": "reports.sweep",
    "save_claims": "reports.claims",
    "save_throughput": "reports.throughput",
    "load_throughput": "reports.throughput",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"jaxpretrain.io has no {name!r}. It has {', '.join(__all__)}.")
    return getattr(importlib.import_module(f"jaxpretrain.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
