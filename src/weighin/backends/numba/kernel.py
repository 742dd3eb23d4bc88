"""The compiled forward pass, for rows in which one feature is taken from a donor row.

(Row, donor) pairs pass through the network one tile at a time, so activations never leave the
cache, and in groups of five, so accumulators stay in registers.

The pairs of a group usually share their row, and have nearly the same active ReLU units. A unit
that is inactive in all five is skipped. A first-layer unit that is active in all five is linear in
the replaced value, so it costs two products (an intercept and a slope) instead of five.
"""

from weighin.backends.numba.input_operations import (
    replace_features,
    replace_one_column,
    replace_two_columns,
)
from weighin.backends.numba.layer_operations import (
    apply_activation,
    apply_dense,
    apply_layer_norm,
    apply_output_layer,
    apply_product,
    apply_scale,
)
from weighin.backends.numba.layout import (
    FeatureColumns,
    LevelTable,
    LinearPath,
    Operation,
    Program,
    Replacements,
    Workspace,
    read_instruction,
)
from weighin.core.arrays import FloatArray
from weighin.core.compilation import compile_kernel


@compile_kernel
def run_forward_pass(
    preactivations: FloatArray,
    is_cumulative: bool,
    replacements: Replacements,
    inputs: FloatArray,
    feature_columns: FeatureColumns,
    levels: LevelTable,
    program: Program,
    workspace: Workspace,
    outputs: FloatArray,
) -> None:
    """Write the last layer's pre-activations to `outputs`, of shape (output_count, pair_count).

    `inputs` has shape (column_count, row_count). `preactivations` is the flattened contribution of
    the inputs to each layer, for each row. If `is_cumulative`, it has an entry for each pair
    instead, and is updated in place, so that the replacement persists in the next call.
    """
    instructions, parameters = program
    feature = replacements.features[0]
    start, stop = feature_columns.offsets[feature], feature_columns.offsets[feature + 1]
    column_count = 0 if is_cumulative else stop - start
    first_column = feature_columns.columns[start] if column_count else 0
    second_column = feature_columns.columns[start + 1] if column_count == 2 else 0
    total_pair_count, tile_size = len(replacements.rows), len(workspace.deltas)
    cached_row_count = total_pair_count if is_cumulative else inputs.shape[1]

    for first_pair in range(0, total_pair_count, tile_size):
        pair_count = min(tile_size, total_pair_count - first_pair)
        rows = replacements.rows[first_pair : first_pair + pair_count]
        donors = replacements.donors[first_pair : first_pair + pair_count]
        for index in range(len(instructions)):
            instruction = read_instruction(instructions, index)
            operation = instruction.operation
            source = workspace.tiles[instruction.source_tile]
            target = workspace.tiles[instruction.target_tile]
            input_index = -1  # the last row of `row_offsets` is all -1, which disables the path
            if operation == Operation.INPUT:
                input_index = index
            elif operation == Operation.DENSE and column_count == 1:
                input_index = instruction.operand
            input_instruction = read_instruction(instructions, input_index)
            path = LinearPath(
                preactivations[input_instruction.operand * cached_row_count :],
                workspace.row_offsets[input_index],
                workspace.deltas,
                input_instruction.weights_offset + first_column * input_instruction.unit_count,
            )
            if operation == Operation.INPUT and column_count == 1:
                values = inputs[first_column]
                replace_one_column(rows, donors, values, instruction, parameters, path, target)
            elif operation == Operation.INPUT and column_count == 2:
                second_offset = instruction.weights_offset + second_column * instruction.unit_count
                replace_two_columns(
                    path.preactivations,
                    rows,
                    donors,
                    (inputs[first_column], inputs[second_column]),
                    (parameters[path.weights_offset :], parameters[second_offset:]),
                    instruction,
                    workspace.deltas,
                    target,
                )
            elif operation == Operation.INPUT:
                replace_features(
                    path.preactivations,
                    is_cumulative,
                    replacements,
                    first_pair,
                    pair_count,
                    inputs,
                    feature_columns,
                    levels,
                    instruction,
                    parameters[instruction.weights_offset :],
                    target,
                )
            elif operation == Operation.DENSE:
                unit_masks = workspace.unit_masks
                apply_dense(source, pair_count, instruction, parameters, path, unit_masks, target)
            elif operation == Operation.SCALE:
                apply_scale(source, pair_count, instruction, parameters, target)
            elif operation == Operation.PRODUCT:
                second_source = workspace.tiles[instruction.operand]
                apply_product(source, second_source, pair_count * instruction.unit_count, target)
            elif operation == Operation.NORMALIZE:
                factors = workspace.norm_factors
                apply_layer_norm(target, pair_count, instruction, parameters, factors)
            else:
                apply_output_layer(source, pair_count, instruction, parameters, outputs, first_pair)
            apply_activation(target, pair_count, instruction, parameters)
