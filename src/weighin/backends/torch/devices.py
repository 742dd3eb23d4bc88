"""Validate a device, and copy rows to it."""

import os
from functools import cache

import numpy as np
import torch

from weighin.core.arrays import Array, IntArray
from weighin.core.errors import WeighinError
from weighin.core.option_names import format_option
from weighin.data.table import Table

_DEFAULT_FREE_BYTES = 2**32  # for a device that does not report its memory
_MAX_RESIDENT_FRACTION = 0.25  # of the free memory; a larger table is copied batch by batch


def check_device(device: str) -> None:
    """Raise `WeighinError` unless `device` can hold the float64 sums."""
    try:
        torch.zeros(1, dtype=torch.float64, device=device).item()
    except Exception as error:  # the type depends on the device and on the PyTorch build
        raise WeighinError(
            f"The device {device!r} is not available, or lacks float64 "
            f"({str(error).splitlines()[0]}). Pass {format_option('device=cpu')}, or omit it.",
            code="device_unavailable",
        ) from error


def count_free_bytes(device: torch.device) -> int:
    """Include the memory that PyTorch has cached but does not use."""
    if device.type != "cuda":
        return _DEFAULT_FREE_BYTES
    statistics = torch.cuda.memory_stats_as_nested_dict(device)
    reserved, allocated = (
        statistics[name]["all"]["current"] for name in ("reserved_bytes", "allocated_bytes")
    )
    return int(torch.cuda.mem_get_info(device)[0] + reserved - allocated)


def to_tensor(values: Array | torch.Tensor, device: torch.device) -> torch.Tensor:
    if isinstance(values, np.ndarray):
        # PyTorch cannot index unsigned integers, and warns of read-only memory.
        dtype = np.int64 if values.dtype.kind == "u" else None
        values = torch.from_numpy(np.require(values, dtype, ["C_CONTIGUOUS", "WRITEABLE"]))
    return values.to(device)


class ResidentTable:
    """Keeps the most recently used table on the device, so that its rows are copied once."""

    def __init__(self, device: torch.device, free_bytes: int) -> None:
        self._device, self._max_bytes = device, _MAX_RESIDENT_FRACTION * free_bytes
        self._resident: tuple[Table, torch.Tensor] | None = None

    def take_rows(self, table: Table, row_indices: IntArray) -> torch.Tensor:
        """Return a copy of rows of a numeric table."""
        resident = self._resident
        if resident is None or resident[0] is not table:
            if not self._should_load(table, len(row_indices)):
                return to_tensor(table.take(row_indices).to_numeric_array(), self._device)
            values = table.to_numeric_array() if table.tensor is None else table.tensor
            self._resident = resident = table, to_tensor(values, self._device)
        return resident[1].index_select(0, to_tensor(row_indices, self._device))

    def _should_load(self, table: Table, requested_row_count: int) -> bool:
        if table.tensor is not None and table.tensor.device.type == self._device.type:
            return True
        is_small = 8 * len(table) * table.column_count <= self._max_bytes
        return is_small and not table.is_sparse and 16 * requested_row_count >= len(table)


@cache
def can_run_kernels(device: torch.device) -> bool:
    """Triton's interpreter runs the kernels on any device, for tests."""
    if device.type != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
        return False
    try:
        from weighin.backends.torch.kernels import write_one

        flag = torch.zeros(1, device=device)
        with torch.cuda.device_of(flag):
            write_one[1,](flag)
        return bool(flag.item())
    except Exception:  # Triton, its C compiler, or support for this GPU is missing
        return False
