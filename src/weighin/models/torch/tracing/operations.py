"""The symbolic equivalent of each supported PyTorch function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import torch

from weighin.core.arrays import IntArray
from weighin.data.conversion import to_numpy
from weighin.models.containers import list_inputs
from weighin.network.activations import SOFTPLUS_THRESHOLD
from weighin.network.tracing.builder import GraphBuilder
from weighin.network.tracing.errors import (
    LAYER_SHAPE_REASON,
    ShapeMismatchError,
    UnsupportedModelError,
)
from weighin.network.tracing.symbolic_tensor import (
    SymbolicTensor,
    negate_operand,
    trace_rearrangement,
)

type TraceResult = SymbolicTensor | list[SymbolicTensor]

_DEFAULT_EPSILON = 1e-5

# Names are lowercase without underscores, so that functions, methods and ATen operators match.
_ACTIVATIONS = {"relu", "selu", "silu", "tanh", "sigmoid", "mish"}
_CASTS = {"float", "double", "long", "int", "to", "tocopy", "type", "typeas"}
_IDENTITY_OPERATIONS = {
    "contiguous", "clone", "detach", "alias", "dropout", "alphadropout", "featuredropout",
    "requiresgrad", "cpu",
}  # fmt: skip
_REARRANGEMENTS = {
    "flatten", "unflatten", "view", "reshape", "squeeze", "unsqueeze", "getitem", "select", "slice",
    "narrow", "cat", "concat", "concatenate", "hstack", "columnstack", "stack", "split", "chunk",
    "splitwithsizes", "tensorsplit", "unbind", "permute", "transpose", "indexselect", "index",
}  # fmt: skip
_ARITHMETIC_OPERATIONS = {"add", "sub", "rsub", "mul", "div", "truediv", "neg"}
_COPYING_OPERATIONS = {
    "clone", "cat", "concat", "concatenate", "hstack", "columnstack", "stack", "indexselect",
}  # fmt: skip
_VIEW_OPERATIONS = (_CASTS | _IDENTITY_OPERATIONS | _REARRANGEMENTS) - _COPYING_OPERATIONS
# Their names without underscores equal those of tensor operations, but they return Python numbers.
_NUMBER_CONVERSIONS = ("__float__", "__int__", "__index__")
_SLOPE_KEYWORDS = {"leakyrelu": "negative_slope", "prelu": "weight", "elu": "alpha"}


@dataclass(frozen=True)
class FunctionCall:
    """An intercepted call with at least one argument that depends on the model's input."""

    name: str
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    find_symbolic: Callable[[object], Any]  # returns `None` for a constant
    row_count: int

    @property
    def function_name(self) -> str:
        return get_function_name(self.function)

    @property
    def is_builtin(self) -> bool:
        """Whether the function is PyTorch's own. A custom operator may have the same name."""
        if hasattr(self.function, "_qualified_op_name") or hasattr(self.function, "overloadpacket"):
            return str(self.function).startswith("aten.")
        return self.function_name in ("__get__", "__set__") or any(
            getattr(namespace, self.function_name, None) is self.function
            for namespace in (torch, torch.Tensor, torch.nn.functional)
        )

    @property
    def may_return_view(self) -> bool:
        """Whether the result may share memory with the first argument."""
        return self.name in _VIEW_OPERATIONS

    @property
    def is_aten(self) -> bool:
        """Whether the arguments are in ATen's order, as opposed to that of `nn.functional`."""
        is_builtin = self.function in (torch.batch_norm, torch.embedding)
        return is_builtin or hasattr(self.function, "overloadpacket")

    def build_unsupported_error(self) -> UnsupportedModelError:
        return UnsupportedModelError(f"its operation {self.name!r} is not supported")

    def get_constant(self, keyword: str, position: int, default: object = None) -> Any:
        """Return an argument that must not depend on the input, converting a tensor to NumPy."""
        is_positional = position < len(self.args)
        value = self.args[position] if is_positional else self.kwargs.get(keyword, default)
        if self.find_symbolic(value) is not None:
            raise UnsupportedModelError(
                f"its operation {self.name!r} has weights that depend on the input"
            )
        return to_numpy(value) if torch.is_tensor(value) else value


def get_function_name(function: Callable[..., Any]) -> str:
    """Return the name of `function`, without the overload of an ATen operator."""
    return str(getattr(function, "__name__", function)).partition(".")[0]


def trace_call(builder: GraphBuilder, call: FunctionCall) -> TraceResult:
    """Record `call` in `builder`, or raise `UnsupportedModelError`."""
    name = call.name
    has_output_argument = call.kwargs.get("out") is not None
    if not call.is_builtin or has_output_argument or call.function_name in _NUMBER_CONVERSIONS:
        raise call.build_unsupported_error()
    if name in _REARRANGEMENTS:
        return _trace_rearrangement(call)
    if name in _ARITHMETIC_OPERATIONS:
        return _trace_arithmetic(builder, call, name)
    if name[0] in "ir" and name[1:] in _ARITHMETIC_OPERATIONS:  # in-place or reflected operator
        return _trace_arithmetic(builder, call, name[1:])
    if name == "embedding":
        return _trace_embedding(builder, call)
    tensor: SymbolicTensor | None = call.find_symbolic(
        call.args[0] if call.args else call.kwargs.get("input")
    )
    if tensor is not None:
        if name in _IDENTITY_OPERATIONS:
            return tensor
        if name in _ACTIVATIONS:
            return builder.apply_activation(tensor, name)
        if name in _LAYER_TRACERS:
            return _LAYER_TRACERS[name](builder, call, tensor)
    raise call.build_unsupported_error()


def _trace_embedding(builder: GraphBuilder, call: FunctionCall) -> SymbolicTensor:
    codes_position, table_position = (1, 0) if call.is_aten else (0, 1)
    codes = call.find_symbolic(call.args[codes_position])
    if codes is None or call.kwargs.get("max_norm") is not None:
        raise call.build_unsupported_error()
    return builder.apply_lookup(codes, call.get_constant("weight", table_position))


def _trace_linear(builder: GraphBuilder, call: FunctionCall, x: SymbolicTensor) -> SymbolicTensor:
    weights = np.atleast_2d(call.get_constant("weight", 1)).T
    return builder.apply_dense(x, weights, call.get_constant("bias", 2))


def _trace_matmul(builder: GraphBuilder, call: FunctionCall, x: SymbolicTensor) -> SymbolicTensor:
    weights = call.get_constant("other", 1)
    if weights.ndim > 2:
        raise call.build_unsupported_error()
    outputs = builder.apply_dense(x, weights.reshape(len(weights), -1))
    return outputs if weights.ndim == 2 else outputs.rearrange(lambda elements: elements[..., 0])


def _trace_batch_norm(
    builder: GraphBuilder, call: FunctionCall, x: SymbolicTensor
) -> SymbolicTensor:
    keywords = ("running_mean", "running_var", "weight", "bias")
    positions = (3, 4, 1, 2) if call.is_aten else (1, 2, 3, 4)
    mean, variance, gain, offset = map(call.get_constant, keywords, positions)
    if mean is None or call.get_constant("training", 5):
        raise UnsupportedModelError("its batch normalization uses the statistics of each batch")
    variance = variance + call.get_constant("eps", 7, _DEFAULT_EPSILON)
    channel_shape = (-1, *[1] * (len(x.shape) - 1))
    return x.normalize(
        mean.reshape(channel_shape),
        variance.reshape(channel_shape),
        None if gain is None else gain.reshape(channel_shape),
        None if offset is None else offset.reshape(channel_shape),
    )


def _trace_layer_norm(
    builder: GraphBuilder, call: FunctionCall, x: SymbolicTensor
) -> SymbolicTensor:
    expected_size = prod(call.get_constant("normalized_shape", 1))
    if expected_size != x.size:
        reason = "its layer normalization is applied to each time step"
        if len(x.shape) == 1:
            raise ShapeMismatchError(reason, expected_size - x.size)
        raise UnsupportedModelError(reason)
    epsilon = call.get_constant("eps", 4, _DEFAULT_EPSILON)
    outputs = builder.apply_activation(x, "layer_norm", epsilon)
    return outputs.normalize(0.0, 1.0, call.get_constant("weight", 2), call.get_constant("bias", 3))


def _trace_parametric_activation(
    builder: GraphBuilder, call: FunctionCall, x: SymbolicTensor
) -> SymbolicTensor:
    scales = (call.get_constant("scale", 2, 1), call.get_constant("input_scale", 3, 1))
    if call.name == "elu" and call.is_aten and scales != (1, 1):
        raise call.build_unsupported_error()
    slope = call.get_constant(_SLOPE_KEYWORDS[call.name], 1)
    return builder.apply_activation(x, "elu" if call.name == "elu" else "leaky_relu", slope)


def _trace_cast(builder: GraphBuilder, call: FunctionCall, x: SymbolicTensor) -> SymbolicTensor:
    result = call.function(*call.args, **call.kwargs)
    if not torch.is_tensor(result):  # `x.type()` returns a string
        raise call.build_unsupported_error()
    return builder.apply_cast(x, str(result.dtype).removeprefix("torch."))


def _trace_softmax(builder: GraphBuilder, call: FunctionCall, x: SymbolicTensor) -> SymbolicTensor:
    axis = call.get_constant("dim", 1, call.kwargs.get("axis"))
    builder.check_last_axis(x, 1 if axis is None else axis)
    return builder.apply_activation(x, "softmax" if call.name == "softmax" else "log_softmax")


def _trace_softplus(builder: GraphBuilder, call: FunctionCall, x: SymbolicTensor) -> SymbolicTensor:
    beta = call.get_constant("beta", 1, 1)
    if call.get_constant("threshold", 2, SOFTPLUS_THRESHOLD) < SOFTPLUS_THRESHOLD:
        raise call.build_unsupported_error()
    return builder.apply_activation(x.apply_affine(beta), "softplus").apply_affine(1 / beta)


def _trace_gelu(builder: GraphBuilder, call: FunctionCall, x: SymbolicTensor) -> SymbolicTensor:
    is_approximate = call.get_constant("approximate", 1) == "tanh"
    return builder.apply_activation(x, "gelu_tanh" if is_approximate else "gelu")


def _trace_glu(builder: GraphBuilder, call: FunctionCall, x: SymbolicTensor) -> SymbolicTensor:
    return builder.apply_glu(x, call.get_constant("dim", 1, -1))


def _trace_one_hot(builder: GraphBuilder, call: FunctionCall, x: SymbolicTensor) -> SymbolicTensor:
    return builder.apply_one_hot(x, call.get_constant("num_classes", 1, -1))


def _trace_reduction(
    builder: GraphBuilder, call: FunctionCall, x: SymbolicTensor
) -> SymbolicTensor:
    axes = tuple(np.atleast_1d(call.get_constant("dim", 1, 0) or 0).tolist())
    keepdims = call.get_constant("keepdim", 2, False)
    return builder.apply_reduction(x, axes, keepdims=keepdims, is_mean=call.name == "mean")


type LayerTracer = Callable[[GraphBuilder, FunctionCall, SymbolicTensor], SymbolicTensor]

_LAYER_TRACERS: dict[str, LayerTracer] = {
    "linear": _trace_linear,
    "batchnorm": _trace_batch_norm,
    "layernorm": _trace_layer_norm,
    "gelu": _trace_gelu,
    "softplus": _trace_softplus,
    **dict.fromkeys(("softmax", "logsoftmax"), _trace_softmax),
    **dict.fromkeys(_CASTS, _trace_cast),
    "glu": _trace_glu,
    "onehot": _trace_one_hot,
    **dict.fromkeys(("matmul", "mm"), _trace_matmul),
    **dict.fromkeys(_SLOPE_KEYWORDS, _trace_parametric_activation),
    **dict.fromkeys(("sum", "mean"), _trace_reduction),
}


def _trace_rearrangement(call: FunctionCall) -> TraceResult:
    operands, *other_args = call.args
    takes_sequence = isinstance(operands, list | tuple)
    other_arguments = (*other_args, *call.kwargs.values())
    other_values = (value for argument in other_arguments for value in list_inputs(argument))
    if any(call.find_symbolic(value) is not None for value in other_values):
        raise UnsupportedModelError(
            f"its operation {call.name!r} has indices that depend on the input"
        )
    # A constant that is concatenated to the input is the same in all rows.
    tensors = [
        call.find_symbolic(operand) or SymbolicTensor.from_constant(to_numpy(operand)[0])
        for operand in list_inputs(operands)
    ]
    returns_sequence = False

    def rearrange_indices(*index_batches: IntArray) -> list[IntArray]:
        nonlocal returns_sequence
        indices = [torch.from_numpy(batch) for batch in index_batches]
        try:
            result = call.function(
                indices if takes_sequence else indices[0], *other_args, **call.kwargs
            )
        except IndexError as error:
            raise ShapeMismatchError(LAYER_SHAPE_REASON, 1) from error
        returns_sequence = not torch.is_tensor(result)
        return [output.numpy() for output in list_inputs(result)]

    outputs = trace_rearrangement(tensors, call.row_count, rearrange_indices)
    return outputs if returns_sequence else outputs[0]


def _trace_arithmetic(builder: GraphBuilder, call: FunctionCall, operator: str) -> SymbolicTensor:
    has_options = call.kwargs.get("alpha", 1) != 1 or call.kwargs.get("rounding_mode")
    if has_options or len(call.args) != (1 if operator == "neg" else 2):
        raise call.build_unsupported_error()
    operands = [call.find_symbolic(argument) or to_numpy(argument) for argument in call.args]
    if operator == "neg":
        return builder.multiply(operands[0], -1.0)
    first, second = operands
    match operator:
        case "div" | "truediv":
            is_reflected = call.name.startswith("r")
            if isinstance(second, SymbolicTensor) or is_reflected:
                raise UnsupportedModelError("it divides by a value that depends on its input")
            return builder.multiply(first, 1 / np.asarray(second, np.float64))
        case "mul":
            return builder.multiply(first, second)
        case "sub":
            return builder.add(first, negate_operand(second))
        case "rsub":
            return builder.add(second, negate_operand(first))
        case _:
            return builder.add(first, second)
