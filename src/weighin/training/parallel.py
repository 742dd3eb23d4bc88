"""Parallel fitting through joblib, whose Dask back end can distribute the fits to a cluster."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from joblib import Parallel, delayed

from weighin.core.option_names import bind_flag_names
from weighin.core.parallel import count_available_cores, resolve_thread_count
from weighin.core.process_settings import limit_blas_threads, limit_openmp_threads
from weighin.core.progress import open_progress_bar

# NumPy releases the GIL for each operation. If those take microseconds, further threads only queue
# for it, and each release becomes a context switch, which costs more than the operation.
_MAX_INTERPRETER_BOUND_FIT_COUNT = 2
_MIN_PARALLEL_STEP_MULTIPLICATIONS = 2**24
_interpreter_semaphore = threading.Semaphore(_MAX_INTERPRETER_BOUND_FIT_COUNT)
_thread_state = threading.local()


class _CancellationEvent(threading.Event):
    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Unpickle as a new event, which is never set in the other process."""
        return _CancellationEvent, ()


def check_cancelled() -> None:
    """Raise `InterruptedError` in a worker thread if its `run_fits` call has already exited."""
    event = getattr(_thread_state, "cancellation_event", None)
    if event is not None and event.is_set():
        raise InterruptedError


def limit_interpreter_bound_fits(step_multiplication_count: int) -> AbstractContextManager[object]:
    """Let only a few threads of this process at a time run short training steps."""
    is_short = step_multiplication_count < _MIN_PARALLEL_STEP_MULTIPLICATIONS
    return _interpreter_semaphore if is_short else nullcontext()


def run_fits[R](
    fit: Callable[..., R],
    argument_tuples: Sequence[tuple[Any, ...]],
    n_jobs: int | None,
    label: str,
    progress: bool | None,
) -> list[R]:
    """Return `fit(*arguments)` for each element of `argument_tuples`, in order."""
    cancellation_event = _CancellationEvent()
    worker_count = -1 if n_jobs is None else resolve_thread_count(n_jobs)
    concurrent_count = max(min(resolve_thread_count(n_jobs), len(argument_tuples)), 1)
    run_fit = partial(_run_cancellable, cancellation_event, concurrent_count, bind_flag_names(fit))
    results = []
    try:
        with (
            limit_blas_threads(),
            open_progress_bar(label, len(argument_tuples), progress) as advance,
        ):
            calls = map(delayed(run_fit), argument_tuples)
            for result in Parallel(worker_count, prefer="threads", return_as="generator")(calls):
                results.append(result)
                advance(1)
    finally:
        cancellation_event.set()
    return results


def _run_cancellable[R](
    cancellation_event: _CancellationEvent,
    concurrent_count: int,
    fit: Callable[..., R],
    arguments: tuple[Any, ...],
) -> R:
    _thread_state.cancellation_event = cancellation_event
    try:
        core_count = max(count_available_cores() // concurrent_count, 1)
        with limit_blas_threads(), limit_openmp_threads(core_count):
            return fit(*arguments)
    finally:
        _thread_state.cancellation_event = None
