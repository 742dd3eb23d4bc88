"""Convert a framework's gradients to the layout of `SupportsJacobian`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from weighin.core.arrays import Array

# Indexed by output, then by differentiable input. An entry is `None` if there is no gradient.
type GradientsByOutput = list[Sequence[Any]]


def substitute_inputs(
    inputs: Sequence[Any], input_indices: Sequence[int], replacements: Sequence[Any]
) -> list[Any]:
    replacement_by_index = dict(zip(input_indices, replacements, strict=True))
    return [replacement_by_index.get(index, tensor) for index, tensor in enumerate(inputs)]


def stack_jacobians(
    gradients: GradientsByOutput,
    differentiable_indices: list[int],
    inputs: Sequence[Any],
    convert: Callable[[Any], Array],
) -> list[Array]:
    """Return an array of shape (row_count, output_count, *row_shape) for each of `inputs`."""

    def get_gradient(output_gradients: Sequence[Any], input_index: int) -> Array:
        if input_index in differentiable_indices:
            gradient = output_gradients[differentiable_indices.index(input_index)]
            if gradient is not None:
                return convert(gradient)
        return np.zeros(tuple(inputs[input_index].shape))

    return [
        np.stack([get_gradient(output_gradients, index) for output_gradients in gradients], axis=1)
        for index in range(len(inputs))
    ]
