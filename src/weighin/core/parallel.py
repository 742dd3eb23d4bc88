"""A thread pool that returns results in submission order, so thread count never changes them."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import cache

from weighin.core.errors import WeighinError
from weighin.core.option_names import format_option
from weighin.core.process_settings import limit_blas_threads


def resolve_thread_count(n_jobs: int | None) -> int:
    """Interpret `n_jobs` as joblib does (-1 is all cores), except that `None` is all cores too."""
    if n_jobs is not None and (not hasattr(n_jobs, "__index__") or n_jobs == 0):
        raise WeighinError(
            f"{format_option('n_jobs')} must be a positive integer, or -1 for all cores; "
            f"got {n_jobs!r}.",
            code="invalid_n_jobs",
        )
    core_count = count_available_cores()
    if n_jobs is None:
        return core_count
    return max(1, int(n_jobs if n_jobs > 0 else core_count + 1 + n_jobs))


@cache
def count_available_cores() -> int:
    """Count the cores within the process's affinity mask and its container's CPU quota."""
    from joblib import cpu_count

    return int(cpu_count())


@dataclass(frozen=True)
class ThreadPool:
    thread_count: int
    executor: ThreadPoolExecutor | None
    # Long-running tasks poll this event, so that Ctrl-C takes effect promptly.
    cancelled: threading.Event = field(default_factory=threading.Event)

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        if self.executor is None:
            return map(function, items)
        context = copy_context()  # has the prediction meter, and the spelling of options
        return self.executor.map(lambda item: context.copy().run(function, item), items)


@contextmanager
def open_thread_pool(thread_count: int, *, single_threaded_blas: bool) -> Iterator[ThreadPool]:
    pool = ThreadPool(thread_count, ThreadPoolExecutor(thread_count) if thread_count > 1 else None)
    with limit_blas_threads() if single_threaded_blas else nullcontext():
        try:
            yield pool
        finally:
            pool.cancelled.set()
            if pool.executor:
                pool.executor.shutdown(cancel_futures=True)
