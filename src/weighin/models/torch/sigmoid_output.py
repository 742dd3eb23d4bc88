"""Observe whether the outputs of a PyTorch module come from a sigmoid or a softmax."""

from collections.abc import Callable
from typing import Any

import torch

from weighin.core.arrays import Array
from weighin.data.conversion import to_numpy
from weighin.models.capabilities import HeadNames, ModelInputs, ModelOutputs
from weighin.models.outputs import stack_outputs
from weighin.models.sigmoid_output import are_recorded_values

_SIGMOID_FUNCTIONS = (
    torch.sigmoid,
    torch.Tensor.sigmoid,
    torch.special.expit,
    torch.softmax,
    torch.Tensor.softmax,
    torch.nn.functional.softmax,
    torch.ops.aten.sigmoid.default,  # in an exported program
    torch.ops.aten.softmax.int,
)


class _SigmoidRecorder(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.results: list[Array] = []

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        if function in _SIGMOID_FUNCTIONS and result.is_floating_point():
            self.results.append(to_numpy(result).copy())
        return result


def has_sigmoid_output(
    predict: Callable[[ModelInputs], ModelOutputs], inputs: ModelInputs, heads: HeadNames
) -> bool:
    with _SigmoidRecorder() as recorder:
        result = predict(inputs)
    return are_recorded_values(stack_outputs(result, heads), recorder.results)
