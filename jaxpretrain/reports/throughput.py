"""Benchmark results on disk."""

from pathlib import Path
from typing import Any

from jaxpretrain import plots
from jaxpretrain.storage.files import PathLike, write_figure, write_json
from jaxpretrain.storage.folders import read_versioned

FORMAT_VERSION = 1
_TIMES = {"seconds", "fastest", "slowest", "rate", "flops"}
_FIELDS = {"workload", "unit", "varied", "devices", *_TIMES}


def machine_name(result: dict[str, Any]) -> str:
    machine = result["machine"]
    if machine["backend"] == "cpu":
        kernel = f", kernel {machine['kernel']}" if "kernel" in machine else ""
        return f"{machine['processor']}, {machine['cores']} cores{kernel}"
    return f"{len(machine['devices'])} x {machine['devices'][0]}"


def save_throughput(result: dict[str, Any], folder: PathLike, *, plot: bool = True) -> None:
    """Write throughput.json and, with `plot`, throughput.png, and return nothing.

    >>> from jaxpretrain.sweeps.throughput import measure_throughput
    >>> result = measure_throughput("cpu", [], scale=0.001, scaling=False, progress=False)
    >>> jp.io.save_throughput(result, "machine", plot=False)
    """
    write_json(Path(folder, "throughput.json"), {"format_version": FORMAT_VERSION, **result})
    if plot:
        figure = plots.throughput({machine_name(result): result})
        write_figure(Path(folder, "throughput.png"), figure)
    else:  # an older run's would pass for this one's
        Path(folder, "throughput.png").unlink(missing_ok=True)


def load_throughput(path: PathLike) -> dict[str, Any]:
    """Return the result in a throughput.json, or in the one in a folder.

    >>> from jaxpretrain.sweeps.throughput import measure_throughput
    >>> result = measure_throughput("cpu", [], scale=0.001, scaling=False, progress=False)
    >>> jp.io.save_throughput(result, "machine", plot=False)
    >>> jp.io.load_throughput("machine")["scale"]
    0.001
    """
    path = Path(path, "throughput.json") if Path(path).is_dir() else Path(path)
    if not path.exists():
        raise ValueError(f"There is no {path}. `jaxpretrain benchmark run` writes one.")
    result = read_versioned(path, FORMAT_VERSION)
    try:
        machine_name(result)
        whole = result["rows"] and all(row.keys() >= _FIELDS for row in result["rows"])
    except (KeyError, TypeError, AttributeError):
        whole = False
    if not whole:
        raise ValueError(f"{path} is not a result of `jaxpretrain benchmark run`.")
    return result
