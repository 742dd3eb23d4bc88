"""Numba decorators for kernels that release the GIL and are cached on disk."""

import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, cast
from zlib import crc32

from numba import njit
from numba.core import event

# Kernels allocate nothing, so they need no reference counting.
_NUMBA_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
# Numba invalidates its cache only when a kernel's own file changes, so the cache key includes a
# checksum of the other files that kernels inline.
_INLINED_SOURCES = (
    "backends/numba/input_operations.py",
    "backends/numba/kernel.py",
    "backends/numba/layer_operations.py",
    "backends/numba/layout.py",
    "backends/numba/simd.py",
    "core/compilation.py",
    "network/activations.py",
    "stats/robust_loss.py",
)
_SOURCE_CHECKSUM = crc32(
    b"".join((Path(__file__).parents[1] / name).read_bytes() for name in _INLINED_SOURCES)
)


def compile_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on its first call, as an entry point from Python."""
    function.__qualname__ += f"_{_SOURCE_CHECKSUM:x}"
    try:
        kernel = njit(cache=True, **_NUMBA_OPTIONS)(function)
    except RuntimeError:  # no cache directory is writable
        kernel = njit(**_NUMBA_OPTIONS)(function)

    @wraps(function)
    def call_kernel(*arguments: Any) -> Any:
        try:
            return kernel(*arguments)
        except Exception:  # kernels raise nothing, so the cache is corrupt; recompiling clears it
            kernel.recompile()
            return kernel(*arguments)

    return cast(F, call_kernel)


def compile_helper[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` for calls from kernels only."""
    return cast(F, njit(no_cpython_wrapper=True, **_NUMBA_OPTIONS)(function))


class _CompilationListener(event.Listener):  # type: ignore[misc]
    has_reported = False

    def on_start(self, compile_event: Any) -> None:
        module_name = compile_event.data["dispatcher"].__module__
        if not self.has_reported and module_name.startswith("weighin."):
            self.has_reported = True
            print("weighin: compiling for this processor (once; a few seconds)", file=sys.stderr)

    def on_end(self, compile_event: Any) -> None:
        pass


event.register("numba:compile", _CompilationListener())
