"""Progress bars, driven from the host: callbacks would break export and the compilation cache."""

import contextlib
from collections.abc import Callable, Iterator

_LOG_LINES = 10


@contextlib.contextmanager
def progress_bar(title: str, total: int | None, shown: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the amount just done. Writes to standard error."""
    if not shown:
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(title, total=total)
        stride = max(1, (total or 0) // _LOG_LINES)

        def advance(done: int) -> None:
            before = int(bar.tasks[0].completed)
            bar.advance(task, done)
            # A log file cannot show a bar, so it gets a line now and then.
            if not console.is_terminal and (before + done) // stride > before // stride:
                console.print(f"{title}: {before + done}" + (f" of {total}" if total else ""))

        yield advance
