"""Progress bars, driven from the host: callbacks would break export and the compilation cache."""

import contextlib
import threading
from collections.abc import Callable, Iterator

_LOG_LINES = 10

Advance = Callable[[int], None]


@contextlib.contextmanager
def progress_bar(title: str, total: int | None, shown: bool) -> Iterator[Advance]:
    """Yield a function that takes the amount just done. Writes to standard error."""
    with progress_bars(shown) as new_bar:
        yield new_bar(title, total)


@contextlib.contextmanager
def progress_bars(shown: bool) -> Iterator[Callable[[str, int | None], Advance]]:
    """Yield a function from a title and a total to one more bar, which any thread may advance."""
    if not shown:
        yield lambda title, total: lambda done: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bars:
        lock, ended = threading.Lock(), threading.Event()

        def new_bar(title: str, total: int | None) -> Advance:
            task, stride = bars.add_task(title, total=total), max(1, (total or 0) // _LOG_LINES)

            def advance(done: int) -> None:
                with lock:
                    before = int(bars.tasks[task].completed)
                    bars.advance(task, done)
                # A log file cannot show a bar, so it gets a line now and then.
                due = (before + done) // stride > before // stride and not ended.is_set()
                if due and not console.is_terminal:
                    console.print(f"{title}: {before + done}" + (f" of {total}" if total else ""))

            return advance

        try:
            yield new_bar
        finally:
            ended.set()
