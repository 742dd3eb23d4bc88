"""Interpret what a model returns as named heads, and stack those into one array."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from weighin.core.arrays import Array
from weighin.core.errors import WeighinError
from weighin.data.conversion import has_numeric_dtype, to_frame, to_numpy
from weighin.models.capabilities import HeadNames, ModelOutputs


def get_named_outputs(result: ModelOutputs) -> dict[str, Any] | None:
    """Return the items of a dict, frame, list, tuple or record, or `None` for a single array."""
    if isinstance(result, Mapping):
        return {str(name): output for name, output in result.items()}
    frame = to_frame(result)
    if frame is not None:
        return {str(name): column for name, column in frame.items()}
    if isinstance(result, list | tuple):
        names = getattr(result, "_fields", range(len(result)))
        return {str(name): output for name, output in zip(names, result, strict=True)}
    is_record = is_dataclass(result) or hasattr(result, "logits")
    return dict(vars(result)) if is_record else None


def find_row_heads(result: ModelOutputs, row_count: int) -> dict[str, Array] | None:
    """Return the outputs with one prediction per row, which excludes losses and hidden states.

    Return `None` if `result` is a single array, or a list with one item per row.
    """
    outputs = get_named_outputs(result)
    if outputs is None or (isinstance(result, list | tuple) and len(result) == row_count):
        return None
    heads = {
        name: to_numpy(output)
        for name, output in outputs.items()
        if hasattr(output, "shape") and output.shape[:1] == (row_count,)
    }
    if not heads:
        raise WeighinError(
            f"None of the model's outputs has one prediction for each of the {row_count} rows.",
            code="no_row_output",
        )
    return heads


def select_heads(names: HeadNames, result: ModelOutputs) -> list[Any]:
    """Return the named heads of `result`, or `[result]` if `names` is `None`."""
    if names is None:
        return [result]
    outputs = get_named_outputs(result) or {}
    return [outputs[name] for name in names]


def stack_outputs(result: ModelOutputs, names: HeadNames = None) -> Array:
    """Return shape (row_count, output_count), with several heads concatenated along axis 1.

    A single head keeps its shape (row_count, step_count, output_count), if it has a step axis.
    """
    heads = [to_numpy(head) for head in select_heads(names, result)]
    if heads[0].ndim == 0:
        raise WeighinError(
            f"The model must return an array; got {type(result).__name__}.",
            code="non_array_output",
        )
    if len(heads) > 1:
        return np.hstack([head.reshape(len(head), -1) for head in heads])
    return heads[0].reshape(-1, 1) if heads[0].ndim < 2 else heads[0]


def check_outputs(outputs: Array, row_count: int) -> None:
    if len(outputs) != row_count:
        raise WeighinError(
            f"The model must return one prediction per row; got shape {outputs.shape} for "
            f"{row_count} rows.",
            code="output_row_count_mismatch",
        )
    if not has_numeric_dtype(outputs):
        raise WeighinError(
            f"The model must return numeric outputs; got labels of dtype {outputs.dtype}. Pass the "
            "model itself, or a function that returns probabilities.",
            code="non_numeric_output",
        )
    check_finite_outputs(bool(np.isfinite(outputs).all()))


def check_finite_outputs(is_finite: bool) -> None:
    if not is_finite:
        raise WeighinError(
            "The model predicts NaN or infinity for some rows. Check its input.",
            code="non_finite_output",
        )
