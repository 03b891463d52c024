"""Host threads, for work that releases Python's lock: compiled programs, BLAS and decoders."""

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import jax

T = TypeVar("T")
R = TypeVar("R")

# Each thread holds a batch, and XLA has threads of its own.
_MOST_THREADS = 8


def in_threads(
    function: Callable[[T], R], items: Iterable[T], threads: int | None = None
) -> Iterator[R]:
    """`map(function, items)`, in order, working at most `threads` + 1 items ahead.

    By default there is a thread for each core: XLA alone keeps few cores busy on a small batch.
    """
    import joblib

    threads = threads or min(joblib.cpu_count(), _MOST_THREADS)
    x64, device = jax.enable_x64.value, jax.default_device.value

    def work(item: T) -> R:
        # These settings belong to the thread that made them.
        with jax.enable_x64(x64), jax.default_device(device):
            return function(item)

    pending: collections.deque[Future[R]] = collections.deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
