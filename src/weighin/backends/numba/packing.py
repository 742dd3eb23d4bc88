"""Translate a `Network` to the kernel's instructions and memory layout."""

from dataclasses import replace
from typing import Any

import numpy as np

from weighin.backends.numba.layout import ActivationCode, Instruction, Operation, Program
from weighin.backends.numba.packed_network import InputProjection, PackedNetwork, allocate_aligned
from weighin.backends.numba.simd import PANEL_REGISTERS, REGISTER_BYTES
from weighin.core.arrays import FloatArray
from weighin.network.graph import Layer, Network, WeightsBySource, get_diagonal_factors

_MAX_L1_WEIGHT_BYTES = 24_000  # hidden weights up to this size stay in the L1 cache
_SMALL_TILE_GROUP_COUNT = 8
_LARGE_TILE_GROUP_COUNT = 24


def pack_network(network: Network) -> PackedNetwork:
    layers, incoming_weights = _ensure_single_source_output(network)
    builder = _ProgramBuilder(network.dtype, _allocate_tiles(layers, incoming_weights))
    for depth, layer in enumerate(layers[:-1], 1):
        builder.add_hidden_layer(depth, layer, incoming_weights[depth - 1])
    builder.add_output_layer(layers[-1], incoming_weights[-1])
    hidden_weight_bytes = sum(
        weights.nbytes
        for weights_by_source in incoming_weights
        for source, weights in weights_by_source.items()
        if source
    )
    fits_l1_cache = hidden_weight_bytes < _MAX_L1_WEIGHT_BYTES
    return PackedNetwork(
        program=builder.build_program(),
        input_projections=builder.input_projections,
        output_count=network.widths[-1],
        groups_per_tile=_SMALL_TILE_GROUP_COUNT if fits_l1_cache else _LARGE_TILE_GROUP_COUNT,
    )


def _ensure_single_source_output(network: Network) -> tuple[list[Layer], list[WeightsBySource]]:
    """Append an identity layer if necessary, because OUTPUT reads a single hidden layer."""
    layers, incoming_weights = list(network.layers), list(network.incoming_weights)
    if 0 in incoming_weights[-1] or len(incoming_weights[-1]) > 1:
        identity = np.eye(network.widths[-1], dtype=network.dtype)
        layers[-1] = replace(layers[-1], activation="identity")
        layers.append(Layer(identity, np.zeros_like(identity[0])))
        incoming_weights.append({len(incoming_weights): identity})
    return layers, incoming_weights


def _allocate_tiles(layers: list[Layer], incoming_weights: list[WeightsBySource]) -> list[int]:
    """Assign a tile to each layer's output, reusing those that no later layer reads."""
    last_readers = {
        source: depth
        for depth, layer in enumerate(layers, 1)
        for source in (*incoming_weights[depth - 1], *(layer.sources or ()))
    }
    tiles = [0]
    for depth in range(1, len(layers)):
        live_tiles = {
            tiles[source] for source in range(1, depth) if last_readers.get(source, 0) >= depth
        }
        tiles.append(min(set(range(depth)) - live_tiles))
    return tiles


class _ProgramBuilder:
    def __init__(self, dtype: np.dtype[Any], tiles: list[int]) -> None:
        self.input_projections: list[InputProjection] = []
        self._dtype = dtype
        self._tiles = tiles
        self._lane_count = REGISTER_BYTES // dtype.itemsize
        self._parameters: list[FloatArray] = []
        self._instructions: list[Instruction] = []
        # For each layer whose only source is the input, the index of its instruction.
        self._input_instructions: dict[int, int] = {}

    def add_hidden_layer(self, depth: int, layer: Layer, sources: WeightsBySource) -> None:
        target_tile = self._tiles[depth]
        diagonals = {
            source: get_diagonal_factors(weights) if source else None
            for source, weights in sources.items()
        }
        is_dense = all(factors is None for factors in diagonals.values())
        if layer.activation == "layer_norm" and is_dense:  # centering is linear, so it folds in
            layer = replace(layer, bias=layer.bias - layer.bias.mean())
            sources = {
                source: weights - weights.mean(axis=1, keepdims=True)
                for source, weights in sources.items()
            }
        if layer.activation == "product":
            first, second = (self._tiles[source] for source in layer.sources or ())
            self._add(Operation.PRODUCT, layer, np.zeros((1, 0)), first, target_tile, second)
        if list(sources) == [0]:
            self._input_instructions[depth] = len(self._instructions)
        for index, (source, weights) in enumerate(sources.items()):
            # The first term adds the bias, and the last one applies the activation.
            term = replace(layer, bias=np.zeros_like(layer.bias)) if index else layer
            if index < len(sources) - 1:
                term = replace(term, activation="identity")
            operation = Operation.DENSE if source else Operation.INPUT
            if (factors := diagonals[source]) is not None:
                operation, weights = Operation.SCALE, factors[None]
            operand = self._input_instructions.get(source, -1)
            self._add(
                operation, term, weights, self._tiles[source], target_tile, operand, index > 0
            )
        if layer.activation == "layer_norm":
            unit_mask = np.ones((1, len(layer.bias)))
            self._add(Operation.NORMALIZE, layer, unit_mask, target_tile, target_tile, not is_dense)

    def add_output_layer(self, layer: Layer, sources: WeightsBySource) -> None:
        ((source, weights),) = sources.items()
        linear_layer = replace(layer, activation="identity")
        self._add(Operation.OUTPUT, linear_layer, weights, self._tiles[source], target_tile=0)

    def build_program(self) -> Program:
        parameters = allocate_aligned((self._count_parameters(),), self._dtype)
        np.concatenate([array.ravel() for array in self._parameters], out=parameters)
        return Program(np.array(self._instructions, np.int64), parameters)

    def _add(
        self,
        operation: Operation,
        layer: Layer,
        weights: FloatArray,
        source_tile: int,
        target_tile: int,
        operand: int = 0,
        accumulates: bool = False,
    ) -> None:
        unit_count, input_count = self._round_up(len(layer.bias)), len(weights)
        if operation in (Operation.DENSE, Operation.OUTPUT):
            input_count = self._round_up(input_count)
        weights = _pad_parameters(
            weights.astype(self._dtype, copy=False), (input_count, unit_count)
        )
        bias = _pad_parameters(layer.bias, (unit_count,))
        slopes = np.broadcast_to(layer.slope, layer.bias.shape).astype(self._dtype)
        match operation:
            case Operation.INPUT:
                operand = sum(len(projection.bias) for projection in self.input_projections)
                self.input_projections.append(InputProjection(weights, bias))
            case Operation.DENSE:
                weights = _arrange_in_panels(weights, self._lane_count)
            case Operation.OUTPUT:
                weights = weights.T
            case Operation.NORMALIZE:
                input_count = len(layer.bias)
        offset = self._count_parameters()
        self._parameters += [weights, bias, _pad_parameters(slopes, (unit_count,))]
        # "layer_norm" and "product" are operations, and have no activation code.
        activation = ActivationCode.__members__.get(
            layer.activation.upper(), ActivationCode.IDENTITY
        )
        self._instructions.append(
            Instruction(
                operation=operation,
                activation=activation,
                input_count=input_count,
                unit_count=unit_count,
                weights_offset=offset,
                bias_offset=offset + weights.size,
                slope_offset=offset + weights.size + unit_count,
                source_tile=source_tile,
                target_tile=target_tile,
                accumulates=accumulates,
                operand=operand,
            )
        )

    def _round_up(self, width: int) -> int:
        return int(-(-width // self._lane_count) * self._lane_count)

    def _count_parameters(self) -> int:
        return sum(array.size for array in self._parameters)


def _pad_parameters(values: FloatArray, shape: tuple[int, ...]) -> FloatArray:
    padded = np.zeros(shape, values.dtype)
    # Weight decay leaves tiny weights, whose subnormal products are a hundred times slower.
    min_magnitude = np.finfo(values.dtype).tiny ** 0.75
    padded[tuple(map(slice, values.shape))] = np.where(np.abs(values) < min_magnitude, 0, values)
    return padded


def _arrange_in_panels(weights: FloatArray, lane_count: int) -> FloatArray:
    """Make each panel of units contiguous, with the panel widths that the kernel uses."""
    panels, unit = [], 0
    while remaining_registers := (weights.shape[1] - unit) // lane_count:
        register_count = next(n for n in (PANEL_REGISTERS, 2, 1) if n <= remaining_registers)
        panels.append(weights[:, unit : unit + register_count * lane_count].ravel())
        unit += register_count * lane_count
    return np.concatenate(panels)
