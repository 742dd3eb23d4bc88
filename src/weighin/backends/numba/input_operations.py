"""The kernel's operations that update cached pre-activations for the replaced input columns."""

from weighin.backends.numba.layout import (
    GROUP_SIZE,
    ActivationCode,
    FeatureColumns,
    Instruction,
    LevelTable,
    LinearPath,
    Replacements,
    get_lower_bound,
)
from weighin.backends.numba.simd import count_lanes, load_scalar, load_vector, store_vector
from weighin.core.arrays import FloatArray, IntArray
from weighin.core.compilation import compile_helper
from weighin.network.activations import maximum


@compile_helper
def replace_one_column(
    rows: IntArray,
    donors: IntArray,
    values: FloatArray,
    instruction: Instruction,
    parameters: FloatArray,
    path: LinearPath,
    target: FloatArray,
) -> None:
    """Replace the same column in every pair, and record the `path` that this traces."""
    unit_count, lower_bound = instruction.unit_count, get_lower_bound(instruction.activation)
    preactivations, row_offsets, deltas, weights_offset = path
    for first in range(0, len(rows), GROUP_SIZE):
        row, stop = load_scalar(rows, first), min(first + GROUP_SIZE, len(rows))
        has_one_row = stop == first + GROUP_SIZE and load_scalar(rows, stop - 1) == row
        is_linear = has_one_row and instruction.activation == ActivationCode.RELU
        row_offsets[first // GROUP_SIZE] = row * unit_count if is_linear else -1
        for pair in range(first, stop):
            donor_value = load_scalar(values, load_scalar(donors, pair))
            deltas[pair] = donor_value - load_scalar(values, load_scalar(rows, pair))
        if not has_one_row:
            for pair in range(first, stop):
                for unit in range(0, unit_count, count_lanes(target)):
                    z = load_vector(preactivations, load_scalar(rows, pair) * unit_count + unit, 1)
                    weights = load_vector(parameters, weights_offset + unit, 1)
                    z = z + load_scalar(deltas, pair) * weights
                    store_vector(target, pair * unit_count + unit, maximum(z, lower_bound))
            continue
        for unit in range(0, unit_count, count_lanes(target)):
            baseline = load_vector(preactivations, row * unit_count + unit, 1)
            weights = load_vector(parameters, weights_offset + unit, 1)
            for member in range(GROUP_SIZE):
                z = baseline + load_scalar(deltas, first + member) * weights
                store_vector(target, (first + member) * unit_count + unit, maximum(z, lower_bound))


@compile_helper
def replace_two_columns(
    preactivations: FloatArray,
    rows: IntArray,
    donors: IntArray,
    values: tuple[FloatArray, FloatArray],
    weights: tuple[FloatArray, FloatArray],
    instruction: Instruction,
    deltas: FloatArray,
    target: FloatArray,
) -> None:
    """Replace the same two columns in every pair. `deltas` is scratch memory for two groups."""
    unit_count, lower_bound = instruction.unit_count, get_lower_bound(instruction.activation)
    for first in range(0, len(rows), GROUP_SIZE):
        member_count, first_row = min(GROUP_SIZE, len(rows) - first), load_scalar(rows, first)
        for member in range(member_count):
            row, donor = load_scalar(rows, first + member), load_scalar(donors, first + member)
            deltas[member] = load_scalar(values[0], donor) - load_scalar(values[0], row)
            deltas[GROUP_SIZE + member] = load_scalar(values[1], donor) - load_scalar(
                values[1], row
            )
        is_full = member_count == GROUP_SIZE
        has_one_row = is_full and load_scalar(rows, first + GROUP_SIZE - 1) == first_row
        for unit in range(0, unit_count, count_lanes(target)):
            first_weights = load_vector(weights[0], unit, 1)
            second_weights = load_vector(weights[1], unit, 1)
            offset = first * unit_count + unit
            if has_one_row:
                baseline = load_vector(preactivations, first_row * unit_count + unit, 1)
                for member in range(GROUP_SIZE):
                    z = baseline + load_scalar(deltas, member) * first_weights
                    z = z + load_scalar(deltas, GROUP_SIZE + member) * second_weights
                    store_vector(target, offset + member * unit_count, maximum(z, lower_bound))
                continue
            for member in range(member_count):
                row = load_scalar(rows, first + member)
                z = load_vector(preactivations, row * unit_count + unit, 1)
                z = z + load_scalar(deltas, member) * first_weights
                z = z + load_scalar(deltas, GROUP_SIZE + member) * second_weights
                store_vector(target, offset + member * unit_count, maximum(z, lower_bound))


@compile_helper
def replace_features(
    preactivations: FloatArray,
    is_cumulative: bool,
    replacements: Replacements,
    first_pair: int,
    pair_count: int,
    inputs: FloatArray,
    feature_columns: FeatureColumns,
    levels: LevelTable,
    instruction: Instruction,
    weights: FloatArray,
    target: FloatArray,
) -> None:
    """Replace a feature with any number of columns, which may differ from pair to pair."""
    rows, donors, features = replacements
    unit_count, lower_bound = instruction.unit_count, get_lower_bound(instruction.activation)
    row_count, lane_count = inputs.shape[1], count_lanes(target)
    contributions = levels.contributions[instruction.operand * levels.level_count :]
    for pair in range(pair_count):
        row, donor = load_scalar(rows, first_pair + pair), load_scalar(donors, first_pair + pair)
        feature = load_scalar(features, (len(features) > 1) * (first_pair + pair))
        # The first update reads the cache. Later ones read what the previous update wrote.
        current = preactivations
        current_offset = (first_pair + pair if is_cumulative else row) * unit_count
        updated = preactivations if is_cumulative else target
        updated_offset = current_offset if is_cumulative else pair * unit_count
        slot = load_scalar(levels.feature_slots, feature)
        start = load_scalar(feature_columns.offsets, feature)
        stop = load_scalar(feature_columns.offsets, feature + 1)
        if slot >= 0:
            row_level = load_scalar(levels.level_indices, slot * row_count + row)
            donor_level = load_scalar(levels.level_indices, slot * row_count + donor)
            for unit in range(0, unit_count, lane_count):
                added = load_vector(contributions, donor_level * unit_count + unit, 1)
                removed = load_vector(contributions, row_level * unit_count + unit, 1)
                z = load_vector(current, current_offset + unit, 1) + (added - removed)
                store_vector(updated, updated_offset + unit, z)
            current, current_offset = updated, updated_offset
            start = stop
        for position in range(start, stop):
            column = load_scalar(feature_columns.columns, position)
            column_offset = column * row_count
            donor_value = load_scalar(inputs, column_offset + donor)
            delta = donor_value - load_scalar(inputs, column_offset + row)
            if delta != 0:
                for unit in range(0, unit_count, lane_count):
                    z = load_vector(current, current_offset + unit, 1)
                    z = z + delta * load_vector(weights, column * unit_count + unit, 1)
                    store_vector(updated, updated_offset + unit, z)
                current, current_offset = updated, updated_offset
        for unit in range(0, unit_count, lane_count):
            z = load_vector(current, current_offset + unit, 1)
            store_vector(target, pair * unit_count + unit, maximum(z, lower_bound))
