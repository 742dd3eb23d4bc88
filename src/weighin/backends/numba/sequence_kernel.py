"""The compiled loop over all steps of a sequential replacement, which never takes the GIL."""

from inspect import unwrap
from typing import NamedTuple

import numpy as np

from weighin.backends.numba.kernel import run_forward_pass
from weighin.backends.numba.layout import (
    FeatureColumns,
    LevelTable,
    Program,
    Replacements,
    Workspace,
)
from weighin.backends.numba.packed_network import PackedNetwork, PreactivationCache
from weighin.core.arrays import FloatArray, IntArray
from weighin.core.compilation import compile_helper, compile_kernel
from weighin.evaluation.perturbations import SequentialReplacement

_run_forward_pass = compile_helper(unwrap(run_forward_pass))


class _TileBuffers(NamedTuple):
    """Scratch memory for the pairs of one tile, which stays in the CPU cache for all steps."""

    preactivations: FloatArray
    order_indices: IntArray  # (pair,), into the feature orders
    features: IntArray  # (pair,)
    outputs: FloatArray  # (output, pair)


def compute_step_outputs(
    packed: PackedNetwork,
    cache: PreactivationCache,
    inputs: FloatArray,
    feature_columns: FeatureColumns,
    levels: LevelTable,
    perturbation: SequentialReplacement,
    step_count: int,
) -> FloatArray:
    """Return the last layer's pre-activations, of shape (output_count, step_count * pair_count)."""
    (rows, donors), workspace = perturbation.pairs.flattened, packed.get_workspace()
    tile_size = len(workspace.deltas)
    buffers = _TileBuffers(
        packed.allocate_cache(tile_size).flattened,
        np.empty(tile_size, np.int32),
        np.empty(tile_size, np.int32),
        np.empty((packed.output_count, tile_size)),
    )
    outputs = np.empty((packed.output_count, step_count, len(rows)))
    _run_steps(
        cache.flattened,
        np.array([layer.shape[1] for layer in cache.by_layer]),
        rows,
        donors,
        np.ascontiguousarray(perturbation.feature_orders, np.int32),
        inputs,
        feature_columns,
        levels,
        packed.program,
        workspace,
        buffers,
        outputs,
    )
    return outputs.reshape(packed.output_count, -1)


@compile_kernel
def _run_steps(
    preactivations: FloatArray,
    unit_counts: IntArray,
    rows: IntArray,
    donors: IntArray,
    feature_orders: IntArray,
    inputs: FloatArray,
    feature_columns: FeatureColumns,
    levels: LevelTable,
    program: Program,
    workspace: Workspace,
    buffers: _TileBuffers,
    outputs: FloatArray,
) -> None:
    repeat_count, tile_size = len(rows) // len(feature_orders), len(buffers.features)
    for start in range(0, len(rows), tile_size):
        stop = min(start + tile_size, len(rows))
        tile = Replacements(rows[start:stop], donors[start:stop], buffers.features[: stop - start])
        _gather_rows(
            preactivations, inputs.shape[1], unit_counts, tile.rows, buffers.preactivations
        )
        for pair in range(stop - start):
            buffers.order_indices[pair] = (start + pair) // repeat_count
        for step in range(outputs.shape[1]):
            for pair in range(stop - start):
                tile.features[pair] = feature_orders[buffers.order_indices[pair], step]
            _run_forward_pass(
                buffers.preactivations,
                True,
                tile,
                inputs,
                feature_columns,
                levels,
                program,
                workspace,
                buffers.outputs,
            )
            for output in range(len(outputs)):
                for pair in range(start, stop):
                    outputs[output, step, pair] = buffers.outputs[output, pair - start]


@compile_helper
def _gather_rows(
    source: FloatArray, row_count: int, unit_counts: IntArray, rows: IntArray, target: FloatArray
) -> None:
    """Copy `rows` of each layer from one flattened `PreactivationCache` to another."""
    source_offset = target_offset = 0
    for layer in range(len(unit_counts)):
        unit_count = unit_counts[layer]
        for pair in range(len(rows)):
            values = source[source_offset + rows[pair] * unit_count :]
            copied_values = target[target_offset + pair * unit_count :]
            for unit in range(unit_count):
                copied_values[unit] = values[unit]
        source_offset += row_count * unit_count
        target_offset += len(rows) * unit_count
