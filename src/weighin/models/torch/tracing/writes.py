"""Tracks in-place writes, which change every tensor that shares memory with their target."""

import re
from collections import Counter
from typing import Any

import torch

from weighin.models.containers import list_inputs
from weighin.models.torch.tracing.operations import FunctionCall

_IN_PLACE_NAME = re.compile(
    r".*[^_]_|__(set|setitem|i(add|sub|mul|(true|floor)?div|mod|pow|and|x?or|[lr]shift))__"
)


class WriteCounter:
    """Counts the writes to each storage."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._base_addresses: dict[int, int] = {}

    def add_view(self, placeholder: torch.Tensor, base: torch.Tensor) -> None:
        """Record that `placeholder`, which has its own storage, represents a view of `base`."""
        self._base_addresses[placeholder.untyped_storage().data_ptr()] = self._get_address(base)

    def add_write(self, tensor: torch.Tensor) -> None:
        self._counts[self._get_address(tensor)] += 1

    def get_count(self, tensor: torch.Tensor) -> int:
        return self._counts[self._get_address(tensor)] if self._counts else 0

    def _get_address(self, tensor: torch.Tensor) -> int:
        if tensor.layout != torch.strided:  # a sparse tensor has no storage
            return id(tensor)
        address: int = tensor.untyped_storage().data_ptr()
        return self._base_addresses.get(address, address)


def list_write_targets(call: FunctionCall) -> list[Any]:
    """List the tensors that `call` may overwrite. A custom operator may overwrite any argument."""
    arguments = [*call.args, *call.kwargs.values()]
    if call.is_builtin:
        is_in_place = _IN_PLACE_NAME.fullmatch(call.function_name) or call.kwargs.get("inplace")
        arguments = arguments[:1] if is_in_place else [call.kwargs.get("out")]
    return [item for value in arguments for item in list_inputs(value) if torch.is_tensor(item)]
