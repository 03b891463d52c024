"""What the commands share: JAX's settings, lists of values, and printed tables."""

import inspect
import os
import re
import socket
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

_UNBOUNDED = 10**9


def start_jax(*, device_a_core: bool = False, float64: bool = False, cache: bool = True) -> None:
    """Keep compiled programs between runs. The user's own JAX_* variables take precedence."""
    # JAX would take three quarters of a GPU's memory at once, and leave too little for another run.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    settings: dict[str, object] = {"jax_persistent_cache_min_compile_time_secs": 0.1}
    if not cache:
        jax.config.update("jax_enable_compilation_cache", False)
    elif "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        import platformdirs

        from jaxpretrain.storage.programs import keep_programs_in

        keep_programs_in(platformdirs.user_cache_path("jaxpretrain"))
    if float64:
        settings["jax_enable_x64"] = True
    if device_a_core and "device_count" not in os.environ.get("XLA_FLAGS", ""):
        import joblib

        settings["jax_num_cpu_devices"] = joblib.cpu_count()
    for name, value in settings.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)


def join_cluster(
    detect: bool, coordinator: str | None, processes: int | None, process: int | None
) -> bool:
    """Start `jax.distributed` if asked to, and say whether this is the process that reports."""
    import jax

    from jaxpretrain.runtime.cluster import join

    if (coordinator, processes, process) != (None, None, None):
        if not coordinator or process is None or not 0 <= process < (processes or 0):
            raise ValueError(
                "Give --coordinator HOST:PORT, --processes N, and --process from 0 to N - 1."
            )
        if not re.fullmatch(r".+:\d+", coordinator):
            raise ValueError(f"--coordinator takes HOST:PORT, not {coordinator!r}.")
        if process == 0:
            _check_can_listen(coordinator)
        join(
            coordinator_address=coordinator,
            num_processes=processes,
            process_id=process,
            cluster_detection_method="deactivate",
            # Otherwise it would listen on every interface.
            coordinator_bind_address=coordinator,
        )
    elif detect:
        try:
            join()
        except ValueError as error:
            raise ValueError("--cluster found no cluster. Use --coordinator instead.") from error
    return jax.process_index() == 0


def _check_can_listen(address: str) -> None:
    """JAX crashes on an address that it cannot take."""
    host, _, port = address.rpartition(":")
    try:
        family, *_, place = socket.getaddrinfo(host.strip("[]"), port)[0]
        socket.create_server(place, family=family).close()
    except OSError as error:
        raise ValueError(
            f"Process 0 cannot listen at {address}. Give --coordinator an address of this host, "
            "with a port that is free."
        ) from error


def options_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """The named parameters of `function`."""
    parameters = inspect.signature(function).parameters.values()
    return [p.replace(kind=p.KEYWORD_ONLY) for p in parameters if p.kind != p.VAR_KEYWORD]


def with_options(command: Any, options: Sequence[inspect.Parameter]) -> Any:
    """Show typer these options in place of the command's own, so that commands can share some."""
    command.__signature__ = inspect.Signature(options)
    command.__annotations__ = {option.name: option.annotation for option in options}
    return command


def parse_list(flag: str, text: str, convert: Callable[[str], T]) -> list[T]:
    try:
        return [convert(part.strip()) for part in text.split(",")]
    except ValueError:
        kind = "whole numbers" if convert is whole_number else "numbers"
        raise ValueError(f"{flag} takes {kind} separated by commas, not {text!r}.") from None


def whole_number(text: str) -> int:
    """Reads 10000, 10_000 and 1e4. "000" is refused: it is the tail of a number like 10,000."""
    if not float(text).is_integer() or text.startswith("00"):
        raise ValueError(text)
    return int(float(text))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Cells are never read as markup. A terminal folds long ones, and a pipe gets a line a row."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    def plain(cell: object) -> Text:
        # A line break or an escape code in a user's text would redraw the table.
        return Text(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(cell)))

    console = Console()
    columns = (Column(plain(name), overflow="fold") for name in header)
    rule = box.SIMPLE_HEAD if console.is_terminal else None
    table = Table(*columns, box=rule, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(plain, row))
    if console.is_terminal:
        console.print(table)
        return
    for line in console.render_lines(table, console.options.update_width(_UNBOUNDED), pad=False):
        print("".join(segment.text for segment in line).rstrip())
