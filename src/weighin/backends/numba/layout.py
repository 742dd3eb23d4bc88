"""The data structures and operation codes that the kernel shares with the Python side."""

from enum import IntEnum
from math import inf
from typing import NamedTuple

from weighin.core.arrays import FloatArray, IntArray
from weighin.core.compilation import compile_helper

GROUP_SIZE = 5  # pairs whose accumulators stay in registers together
MASK_BITS = 64


class Operation(IntEnum):
    INPUT = 0  # updates cached pre-activations for the replaced columns
    DENSE = 1
    SCALE = 2  # a diagonal weight matrix
    PRODUCT = 3
    NORMALIZE = 4
    OUTPUT = 5


class ActivationCode(IntEnum):
    """The element-wise activations, under their names in upper case."""

    IDENTITY = 0
    RELU = 1
    LEAKY_RELU = 2
    ELU = 3
    SELU = 4
    SIGMOID = 5
    TANH = 6
    SILU = 7
    GELU = 8
    GELU_TANH = 9
    SOFTPLUS = 10
    MISH = 11


class Instruction(NamedTuple):
    """One step of the forward pass, from one tile to another.

    Widths are padded to whole registers. The first three offsets index `Program.parameters`.
    """

    operation: int
    activation: int
    input_count: int
    unit_count: int
    weights_offset: int
    bias_offset: int
    slope_offset: int
    source_tile: int
    target_tile: int
    accumulates: int  # whether it adds to the target tile, instead of overwriting it
    # INPUT: the offset of its cached pre-activations, in units.
    # DENSE: the index of the INPUT instruction that alone produces its source, or -1.
    # PRODUCT: the second source tile.
    # NORMALIZE: whether the mean remains to be subtracted.
    operand: int


class Program(NamedTuple):
    instructions: IntArray  # (instruction_count, field of `Instruction`)
    parameters: FloatArray  # all weights, biases and slopes


class Replacements(NamedTuple):
    """For each pair, `rows` takes the feature in `features` from `donors`."""

    rows: IntArray  # equal rows are adjacent
    donors: IntArray
    features: IntArray  # or a single element for all pairs


class FeatureColumns(NamedTuple):
    """Feature `j` has the encoded columns `columns[offsets[j] : offsets[j + 1]]`."""

    offsets: IntArray
    columns: IntArray


class LevelTable(NamedTuple):
    """The contribution of each level of a multi-column feature to the cached pre-activations."""

    feature_slots: IntArray  # (feature_count,); -1 for a feature that is not in the table
    level_indices: IntArray  # (slot, row), flattened
    contributions: FloatArray  # laid out like cached pre-activations, with one row per level
    level_count: int


class Workspace(NamedTuple):
    """Scratch memory for one thread."""

    tiles: FloatArray  # (tile, pair * unit)
    unit_masks: IntArray  # (group, 2, word): the linear units, and the other active units
    row_offsets: IntArray  # (instruction, group); see `LinearPath`
    deltas: FloatArray  # (pair,)
    norm_factors: FloatArray  # (pair,)


class LinearPath(NamedTuple):
    """A first layer's pre-activations, as a linear function of a single replaced column."""

    preactivations: FloatArray
    # Where each group's row starts in `preactivations`; -1 if the shortcut does not apply to it.
    row_offsets: IntArray
    deltas: FloatArray  # each pair's change in the column
    weights_offset: int  # of the column's weights in `Program.parameters`


@compile_helper
def read_instruction(instructions: IntArray, index: int) -> Instruction:
    row = instructions[index]
    return Instruction(
        row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8], row[9], row[10]
    )


@compile_helper
def get_lower_bound(activation: int) -> float:
    """Return the bound that applies ReLU when pre-activations are stored."""
    return 0.0 if activation == ActivationCode.RELU else -inf
