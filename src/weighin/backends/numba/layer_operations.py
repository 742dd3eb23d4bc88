"""The kernel's operations on hidden and output layers.

A tile holds `pair_count` rows of activations. The accumulators of a group's five pairs are separate
variables, so that they stay in registers.
"""

from collections.abc import Callable
from math import sqrt

import numpy as np

from weighin.backends.numba.layout import (
    GROUP_SIZE,
    MASK_BITS,
    ActivationCode,
    Instruction,
    LinearPath,
    get_lower_bound,
)
from weighin.backends.numba.simd import (
    PANEL_REGISTERS,
    compute_nonzero_mask,
    count_lanes,
    count_trailing_zeros,
    load_scalar,
    load_vector,
    store_vector,
    sum_lanes,
)
from weighin.core.arrays import FloatArray, IntArray
from weighin.core.compilation import compile_helper
from weighin.network import activations
from weighin.network.activations import maximum

_LINEAR_UNITS, _NONLINEAR_UNITS = 0, 1  # along the second axis of `Workspace.unit_masks`


@compile_helper
def apply_activation(
    tile: FloatArray, pair_count: int, instruction: Instruction, parameters: FloatArray
) -> None:
    activation, unit_count = instruction.activation, instruction.unit_count
    if activation <= ActivationCode.RELU:  # already applied as a lower bound
        return
    for pair in range(pair_count):
        for unit in range(0, unit_count, count_lanes(tile)):
            z = load_vector(tile, pair * unit_count + unit, 1)
            slope = load_vector(parameters, instruction.slope_offset + unit, 1)
            if activation == ActivationCode.TANH:
                z = activations.tanh(z, slope)
            elif activation == ActivationCode.SIGMOID:
                z = activations.sigmoid(z, slope)
            elif activation == ActivationCode.LEAKY_RELU:
                z = activations.leaky_relu(z, slope)
            elif activation == ActivationCode.GELU:
                z = activations.gelu(z, slope)
            elif activation == ActivationCode.SILU:
                z = activations.silu(z, slope)
            elif activation == ActivationCode.ELU:
                z = activations.elu(z, slope)
            elif activation == ActivationCode.SELU:
                z = activations.selu(z, slope)
            elif activation == ActivationCode.GELU_TANH:
                z = activations.gelu_tanh(z, slope)
            elif activation == ActivationCode.MISH:
                z = activations.mish(z, slope)
            else:
                z = activations.softplus(z, slope)
            store_vector(tile, pair * unit_count + unit, z)


@compile_helper
def _classify_units(
    tile: FloatArray, pair_count: int, unit_count: int, row_offsets: IntArray, unit_masks: IntArray
) -> None:
    """For each group, mark the units that are linear in its pairs, and the other active units."""
    for group in range((pair_count + GROUP_SIZE - 1) // GROUP_SIZE):
        for word in range((unit_count + MASK_BITS - 1) // MASK_BITS):
            active_bits = linear_bits = 0
            for lane in range(0, min(MASK_BITS, unit_count - MASK_BITS * word), count_lanes(tile)):
                offset = group * GROUP_SIZE * unit_count + MASK_BITS * word + lane
                active_in_any, active_in_all = 0, -1
                for member in range(GROUP_SIZE):
                    bits = compute_nonzero_mask(load_vector(tile, offset + member * unit_count, 1))
                    active_in_any |= bits
                    active_in_all &= bits
                active_bits |= active_in_any << lane
                linear_bits |= active_in_all << lane
            linear_bits = linear_bits if row_offsets[group] >= 0 else 0
            unit_masks[group, _LINEAR_UNITS, word] = linear_bits
            unit_masks[group, _NONLINEAR_UNITS, word] = active_bits & ~linear_bits


def _compile_panel(register_count: int) -> Callable[..., int]:
    """Compile the product for a panel of output units that is `register_count` registers wide."""

    @compile_helper
    def multiply_panel(
        source: FloatArray,
        pair_count: int,
        instruction: Instruction,
        parameters: FloatArray,
        path: LinearPath,
        unit_masks: IntArray,
        first_unit: int,
        target: FloatArray,
    ) -> int:
        """Return the first unit of the next panel."""
        input_count, unit_count = instruction.input_count, instruction.unit_count
        lower_bound = get_lower_bound(instruction.activation)
        panel_width = register_count * count_lanes(source)
        panel_offset = instruction.weights_offset + first_unit * input_count
        word_count = (input_count + MASK_BITS - 1) // MASK_BITS
        for group in range((pair_count + GROUP_SIZE - 1) // GROUP_SIZE):
            intercept = load_vector(
                parameters, instruction.bias_offset + first_unit, register_count
            )
            z0 = z1 = z2 = z3 = z4 = intercept
            first_pair, row_offset = group * GROUP_SIZE, path.row_offsets[group]
            if row_offset >= 0:
                slope = intercept * 0.0
                for word in range(word_count):
                    bits = unit_masks[group, _LINEAR_UNITS, word]
                    while bits:
                        unit = MASK_BITS * word + count_trailing_zeros(bits)
                        bits &= bits - 1
                        weights = load_vector(
                            parameters, panel_offset + unit * panel_width, register_count
                        )
                        preactivation = load_scalar(path.preactivations, row_offset + unit)
                        intercept = intercept + preactivation * weights
                        input_weight = load_scalar(parameters, path.weights_offset + unit)
                        slope = slope + input_weight * weights
                z0 = intercept + load_scalar(path.deltas, first_pair) * slope
                z1 = intercept + load_scalar(path.deltas, first_pair + 1) * slope
                z2 = intercept + load_scalar(path.deltas, first_pair + 2) * slope
                z3 = intercept + load_scalar(path.deltas, first_pair + 3) * slope
                z4 = intercept + load_scalar(path.deltas, first_pair + 4) * slope
            for word in range(word_count):
                bits = unit_masks[group, _NONLINEAR_UNITS, word]
                while bits:
                    unit = MASK_BITS * word + count_trailing_zeros(bits)
                    bits &= bits - 1
                    weights = load_vector(
                        parameters, panel_offset + unit * panel_width, register_count
                    )
                    offset = first_pair * input_count + unit
                    z0 = z0 + load_scalar(source, offset) * weights
                    z1 = z1 + load_scalar(source, offset + input_count) * weights
                    z2 = z2 + load_scalar(source, offset + 2 * input_count) * weights
                    z3 = z3 + load_scalar(source, offset + 3 * input_count) * weights
                    z4 = z4 + load_scalar(source, offset + 4 * input_count) * weights
            offset = first_pair * unit_count + first_unit
            if instruction.accumulates:
                z0 = z0 + load_vector(target, offset, register_count)
                z1 = z1 + load_vector(target, offset + unit_count, register_count)
                z2 = z2 + load_vector(target, offset + 2 * unit_count, register_count)
                z3 = z3 + load_vector(target, offset + 3 * unit_count, register_count)
                z4 = z4 + load_vector(target, offset + 4 * unit_count, register_count)
            store_vector(target, offset, maximum(z0, lower_bound))
            store_vector(target, offset + unit_count, maximum(z1, lower_bound))
            store_vector(target, offset + 2 * unit_count, maximum(z2, lower_bound))
            store_vector(target, offset + 3 * unit_count, maximum(z3, lower_bound))
            store_vector(target, offset + 4 * unit_count, maximum(z4, lower_bound))
        return int(first_unit + panel_width)

    return multiply_panel


_multiply_wide_panel = _compile_panel(PANEL_REGISTERS)
_multiply_double_panel = _compile_panel(2)
_multiply_single_panel = _compile_panel(1)


@compile_helper
def apply_dense(
    source: FloatArray,
    pair_count: int,
    instruction: Instruction,
    parameters: FloatArray,
    path: LinearPath,
    unit_masks: IntArray,
    target: FloatArray,
) -> None:
    _classify_units(source, pair_count, instruction.input_count, path.row_offsets, unit_masks)
    unit = int(np.intp(0))  # a literal 0 would compile each panel twice
    while unit < instruction.unit_count:
        remaining_registers = (instruction.unit_count - unit) // count_lanes(source)
        arguments = source, pair_count, instruction, parameters, path, unit_masks, unit, target
        if remaining_registers >= PANEL_REGISTERS:
            unit = _multiply_wide_panel(*arguments)
        elif remaining_registers >= 2:
            unit = _multiply_double_panel(*arguments)
        else:
            unit = _multiply_single_panel(*arguments)


@compile_helper
def apply_scale(
    source: FloatArray,
    pair_count: int,
    instruction: Instruction,
    parameters: FloatArray,
    target: FloatArray,
) -> None:
    """Apply a skip connection, or the gain of a normalization layer."""
    unit_count, lower_bound = instruction.unit_count, get_lower_bound(instruction.activation)
    for pair in range(pair_count):
        for unit in range(0, unit_count, count_lanes(source)):
            offset = pair * unit_count + unit
            if instruction.accumulates:
                z = load_vector(target, offset, 1)
            else:
                z = load_vector(parameters, instruction.bias_offset + unit, 1)
            weights = load_vector(parameters, instruction.weights_offset + unit, 1)
            z = z + load_vector(source, offset, 1) * weights
            store_vector(target, offset, maximum(z, lower_bound))


@compile_helper
def apply_product(
    first: FloatArray, second: FloatArray, element_count: int, target: FloatArray
) -> None:
    for offset in range(0, element_count, count_lanes(first)):
        store_vector(target, offset, load_vector(first, offset, 1) * load_vector(second, offset, 1))


@compile_helper
def apply_layer_norm(
    tile: FloatArray,
    pair_count: int,
    instruction: Instruction,
    parameters: FloatArray,
    factors: FloatArray,
) -> None:
    """Normalize `tile` in place. The weights are 1 for each real unit, and 0 for the padding."""
    unit_count, lane_count = instruction.unit_count, count_lanes(tile)
    unit_fraction = 1.0 / instruction.input_count
    zeros = load_vector(parameters, instruction.weights_offset, 1) * 0.0
    for pair in range(pair_count if instruction.operand else 0):
        sums = zeros
        for unit in range(0, unit_count, lane_count):
            sums = sums + load_vector(tile, pair * unit_count + unit, 1)
        mean = sum_lanes(sums) * unit_fraction
        for unit in range(0, unit_count, lane_count):
            offset = pair * unit_count + unit
            is_real_unit = load_vector(parameters, instruction.weights_offset + unit, 1)
            store_vector(tile, offset, load_vector(tile, offset, 1) - mean * is_real_unit)
    for pair in range(pair_count):
        squares = zeros
        for unit in range(0, unit_count, lane_count):
            z = load_vector(tile, pair * unit_count + unit, 1)
            squares = squares + z * z
        factors[pair] = sum_lanes(squares)
    epsilon = load_scalar(parameters, instruction.slope_offset)
    for pair in range(pair_count):  # a separate loop lets the processor pipeline the square roots
        factors[pair] = 1.0 / sqrt(factors[pair] * unit_fraction + epsilon)
    for pair in range(pair_count):
        factor = load_scalar(factors, pair)
        for unit in range(0, unit_count, lane_count):
            offset = pair * unit_count + unit
            store_vector(tile, offset, load_vector(tile, offset, 1) * factor)


@compile_helper
def apply_output_layer(
    source: FloatArray,
    pair_count: int,
    instruction: Instruction,
    parameters: FloatArray,
    outputs: FloatArray,
    first_pair: int,
) -> None:
    input_count = instruction.input_count
    for output in range(len(outputs)):
        weights_offset = instruction.weights_offset + output * input_count
        bias = load_scalar(parameters, instruction.bias_offset + output)
        for pair in range(0, pair_count, GROUP_SIZE):
            z0 = z1 = z2 = z3 = z4 = load_vector(parameters, weights_offset, 1) * 0.0
            for unit in range(0, input_count, count_lanes(source)):
                offset = pair * input_count + unit
                weights = load_vector(parameters, weights_offset + unit, 1)
                z0 = z0 + load_vector(source, offset, 1) * weights
                z1 = z1 + load_vector(source, offset + input_count, 1) * weights
                z2 = z2 + load_vector(source, offset + 2 * input_count, 1) * weights
                z3 = z3 + load_vector(source, offset + 3 * input_count, 1) * weights
                z4 = z4 + load_vector(source, offset + 4 * input_count, 1) * weights
            sums = (sum_lanes(z0), sum_lanes(z1), sum_lanes(z2), sum_lanes(z3), sum_lanes(z4))
            for member in range(GROUP_SIZE):
                if pair + member < pair_count:
                    outputs[output, first_pair + pair + member] = sums[member] + bias
