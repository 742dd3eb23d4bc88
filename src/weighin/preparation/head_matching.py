"""Match a model's heads to the columns of `y`, by testing how well their outputs fit."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from weighin.core.arrays import Array, FloatArray
from weighin.core.errors import WeighinError, format_list
from weighin.data.conversion import infer_array_dtype
from weighin.metrics.output_inference import OutputObservations, infer_output_spec
from weighin.preparation.targets import TargetParts

# The z-score by which the positional assignment must outperform the swapped one. An ordered
# container is evidence itself, so there it is only rejected if it is significantly worse.
_MIN_ORDERED_Z_SCORE = -4.0
_MIN_UNORDERED_Z_SCORE = 2.0

type HeadOutputs = dict[str, Array]  # for a sample of rows


class HeadFit(NamedTuple):
    predictions: FloatArray
    y_true: FloatArray


def fit_head(outputs: Array, targets: Array) -> HeadFit | None:
    """Interpret `outputs` as predictions of `targets`, or return `None` if they cannot be."""
    outputs, y = outputs.reshape(len(outputs), -1).astype(np.float64), infer_array_dtype(targets)
    try:
        spec = infer_output_spec(OutputObservations(outputs), y, y)
        return HeadFit(spec.link(outputs), spec.encode_targets(y))
    except WeighinError:
        return None


def assign_columns_by_position(
    heads: HeadOutputs, parts: TargetParts | None, targets: Array
) -> TargetParts | None:
    if parts and len(parts) == len(heads):
        return dict(zip(heads, parts.values(), strict=True))
    output_widths = [outputs[0].size for outputs in heads.values()]
    for widths in (output_widths, [1] * len(heads)):
        if sum(widths) == targets.shape[1]:
            columns = np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1])
            return dict(zip(heads, columns, strict=True))
    return None


def check_column_assignment(
    heads: HeadOutputs, columns: TargetParts, targets: Array, is_ordered: bool
) -> None:
    """Raise `WeighinError` if two heads might belong to each other's targets."""
    min_z_score = _MIN_ORDERED_Z_SCORE if is_ordered else _MIN_UNORDERED_Z_SCORE
    for first, second in combinations(heads, 2):
        pairs = ((first, second), (second, first), (first, first), (second, second))
        fits = [fit_head(heads[head], targets[:, columns[part]]) for head, part in pairs]
        errors = [_compute_relative_errors(fit) for fit in fits if fit]
        if len(errors) < len(pairs):
            continue
        swap_penalties = errors[0] + errors[1] - errors[2] - errors[3]
        z_score = swap_penalties.mean() * len(targets) ** 0.5 / (swap_penalties.std() or np.inf)
        if swap_penalties.any() and z_score < min_z_score:
            raise WeighinError(
                f"It is ambiguous which part of y belongs to the output {first!r}, and which to "
                f"{second!r}. Pass y as a dict keyed by output name: {format_list(heads)}.",
                code="ambiguous_target_assignment",
            )


def _compute_relative_errors(fit: HeadFit) -> FloatArray:
    squared_errors = ((fit.predictions - fit.y_true) ** 2).mean(axis=1)
    return np.asarray(squared_errors / (fit.y_true.var(axis=0).mean() or 1))
