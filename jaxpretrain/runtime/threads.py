"""Host threads, for work that releases Python's lock: compiled programs, BLAS and decoders."""

import collections
import contextlib
import contextvars
import functools
import itertools
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax

T = TypeVar("T")
R = TypeVar("R")

# Each thread holds a batch, and XLA has threads of its own.
_MOST_THREADS = 8

_limits: list[Any] = []
_limits_lock = threading.Lock()


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """For small decompositions. After each, BLAS's idle threads spin, and take cores from JAX."""
    # The limit is process-wide. A stack restores the original one in whatever order threads leave.
    with _limits_lock:
        _limits.append(_thread_pools().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _limits_lock:
            _limits.pop().restore_original_limits()


@functools.cache
def _thread_pools() -> Any:
    """Found once: the search takes as long as a small fit."""
    import scipy.linalg  # noqa: F401 - loads the library that jaxlib borrows, so the limit finds it
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@functools.cache
def core_count() -> int:
    import joblib

    return joblib.cpu_count()


def thread_count() -> int:
    return min(core_count(), _MOST_THREADS)


def with_own_settings(function: Callable[..., R]) -> Callable[..., R]:
    """`function` for another thread to run, under the JAX settings that belong to this one."""
    x64, device = jax.enable_x64.value, jax.default_device.value

    def work(*arguments: object) -> R:
        with jax.enable_x64(x64), jax.default_device(device):
            return function(*arguments)

    return work


def in_threads(
    function: Callable[[T], R],
    items: Iterable[T],
    threads: int | None = None,
    ahead: int = 1,
    holds_lock: Callable[[T], bool] = lambda item: False,
) -> Iterator[R]:
    """`map(function, items)`, in order, working at most `threads` + `ahead` items ahead.

    By default there is a thread for each core: XLA alone keeps few cores busy on a small batch.

    Args:
        holds_lock: whether an item's work is mostly Python's. Such items get a few threads of their
            own, since they would otherwise fill all the threads and then take turns on one core.
    """
    threads = threads or thread_count()
    work = with_own_settings(function)
    pending: collections.deque[Future[R]] = collections.deque()
    pools, wait = (ThreadPoolExecutor(threads), ThreadPoolExecutor(-(-thread_count() // 2))), True
    try:
        for item in items:
            pool = pools[holds_lock(item)]
            pending.append(pool.submit(contextvars.copy_context().run, work, item))
            if len(pending) >= threads + ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except KeyboardInterrupt:
        wait = False
        raise
    finally:
        for future in pending:
            future.cancel()
        for pool in pools:
            pool.shutdown(wait)


def interleaved(sources: Sequence[Iterator[T]]) -> Generator[T, None, None]:
    """The items of all the sources as they come, with a thread for each source."""
    if len(sources) < 2:
        yield from itertools.chain(*sources)
        return
    ready = queue.SimpleQueue[tuple[int, Future[Any]]]()
    pool, wait, end = ThreadPoolExecutor(len(sources)), True, object()
    work = with_own_settings(lambda place: next(sources[place], end))

    def ask(place: int) -> None:
        future = pool.submit(contextvars.copy_context().run, work, place)
        future.add_done_callback(lambda done: ready.put((place, done)))

    try:
        for place in range(left := len(sources)):
            ask(place)
        while left:
            place, done = ready.get()
            if (item := done.result()) is end:
                left -= 1
            else:
                ask(place)
                yield item
    except KeyboardInterrupt:
        wait = False
        raise
    finally:
        pool.shutdown(wait, cancel_futures=True)
