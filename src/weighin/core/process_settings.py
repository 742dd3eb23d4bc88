"""Process-wide settings that concurrent calls share, and that the last call restores."""

import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import lru_cache, partial
from typing import Any

from threadpoolctl import ThreadpoolController


class ReferenceCountedContext:
    def __init__(self, create_context: Callable[[], AbstractContextManager[Any]]) -> None:
        self._create_context, self._reference_count = create_context, 0
        self._lock, self._exit_stack = threading.Lock(), ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._reference_count:
                self._exit_stack.enter_context(self._create_context())
            self._reference_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._reference_count -= 1
                if not self._reference_count:
                    self._exit_stack.close()


@lru_cache(maxsize=1)
def _get_blas_controller(has_scipy_blas: bool) -> Any:
    """The argument is only a cache key: importing `scipy.linalg` loads a second BLAS library."""
    return ThreadpoolController().select(user_api="blas")


@lru_cache(maxsize=1)
def _get_openmp_controller(module_count: int) -> Any:
    """The argument is only a cache key: any import may load an OpenMP library."""
    return ThreadpoolController().select(user_api="openmp")


def limit_openmp_threads(max_count: int) -> AbstractContextManager[Any]:
    """Limit the OpenMP threads that the calling thread starts, which default to all cores."""
    controller = _get_openmp_controller(len(sys.modules))
    counts = [library["num_threads"] for library in controller.info()]
    limit: AbstractContextManager[Any] = controller.limit(limits=min([max_count, *counts]))
    return limit


@contextmanager
def _set_single_blas_thread() -> Iterator[None]:
    controller = _get_blas_controller("scipy.linalg" in sys.modules)
    limit = controller.limit(limits=1)
    # Only the thread that set a limit may restore it, until that thread exits a `with` block.
    with controller.limit(limits=1):
        pass
    try:
        yield
    finally:
        with limit:
            pass


# BLAS threads compete with the worker threads, and busy-wait for 0.1 s after each call.
limit_blas_threads = ReferenceCountedContext(_set_single_blas_thread)
suppress_warnings = ReferenceCountedContext(partial(warnings.catch_warnings, action="ignore"))
