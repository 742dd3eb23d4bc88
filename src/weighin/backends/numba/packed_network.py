"""A network in the kernel's memory layout, and the buffers that running it requires."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np

from weighin.backends.lazy_property import lazy_property
from weighin.backends.numba.layout import GROUP_SIZE, MASK_BITS, Instruction, Program, Workspace
from weighin.core.arrays import FloatArray

_CACHE_LINE_BYTES = 64


class InputProjection(NamedTuple):
    """The weights from the inputs to one layer, padded to whole registers."""

    weights: FloatArray
    bias: FloatArray


class PreactivationCache(NamedTuple):
    """The contribution of the inputs to each layer that reads them."""

    flattened: FloatArray
    by_layer: list[FloatArray]  # views of `flattened`, each of shape (row, unit)


@dataclass(frozen=True, eq=False, kw_only=True)
class PackedNetwork:
    program: Program
    input_projections: Sequence[InputProjection]
    output_count: int
    groups_per_tile: int

    @property
    def cached_unit_count(self) -> int:
        return sum(len(projection.bias) for projection in self.input_projections)

    @lazy_property
    def max_input_weights(self) -> FloatArray:
        """The greatest absolute weight of each input column."""
        by_layer = [np.abs(weights).max(axis=1) for weights, _ in self.input_projections]
        return np.asarray(np.max(by_layer, axis=0))

    def allocate_cache(self, row_count: int) -> PreactivationCache:
        sizes = (row_count * len(projection.bias) for projection in self.input_projections)
        offsets = list(accumulate(sizes, initial=0))
        flattened = allocate_aligned((offsets[-1],), self.program.parameters.dtype)
        by_layer = [
            flattened[start:stop].reshape(row_count, -1) for start, stop in pairwise(offsets)
        ]
        return PreactivationCache(flattened, by_layer)

    def project_inputs(self, inputs: FloatArray) -> PreactivationCache:
        cache = self.allocate_cache(len(inputs))
        for projection, preactivations in zip(self.input_projections, cache.by_layer, strict=True):
            np.dot(inputs, projection.weights, out=preactivations)
            preactivations += projection.bias
        return cache

    def get_workspace(self) -> Workspace:
        """Return the calling thread's workspace."""
        if not hasattr(self._thread_state, "workspace"):
            self._thread_state.workspace = self._allocate_workspace()
        return cast(Workspace, self._thread_state.workspace)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_thread_state"}

    @lazy_property
    def _thread_state(self) -> threading.local:
        return threading.local()

    def _allocate_workspace(self) -> Workspace:
        instructions = [Instruction(*row) for row in self.program.instructions.tolist()]
        max_unit_count = max(instruction.unit_count for instruction in instructions)
        tile_count = max(instruction.target_tile for instruction in instructions) + 1
        pair_count, dtype = self.groups_per_tile * GROUP_SIZE, self.program.parameters.dtype
        tiles = allocate_aligned((tile_count, pair_count * max_unit_count), dtype)
        tiles.fill(0)  # the unused rows of a partial tile are computed too; avoid subnormal values
        return Workspace(
            tiles=tiles,
            unit_masks=np.empty(
                (self.groups_per_tile, 2, max_unit_count // MASK_BITS + 1), np.int64
            ),
            row_offsets=np.full((len(instructions), self.groups_per_tile), -1),
            deltas=np.empty(pair_count, dtype),
            norm_factors=np.empty(pair_count, dtype),
        )


def allocate_aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> FloatArray:
    """Allocate an array that starts on a cache line, so that no register load spans two lines."""
    byte_count = prod(shape) * dtype.itemsize
    buffer = np.empty(byte_count + _CACHE_LINE_BYTES, np.uint8)
    start = -buffer.__array_interface__["data"][0] % _CACHE_LINE_BYTES
    return buffer[start : start + byte_count].view(dtype).reshape(shape)
