"""The symbolic equivalent of each supported ONNX operator."""

from dataclasses import dataclass
from math import erf
from typing import Any

import numpy as np

from weighin.core.arrays import Array
from weighin.models.containers import list_inputs
from weighin.models.onnx.tracing.structure import ModelProto, NodeProto, get_attributes
from weighin.network.activations import SOFTPLUS_THRESHOLD, softplus
from weighin.network.tracing.builder import GraphBuilder
from weighin.network.tracing.errors import UnsupportedModelError
from weighin.network.tracing.symbolic_tensor import (
    SymbolicTensor,
    negate_operand,
    trace_rearrangement,
)

# A symbolic tensor, a constant array, `None` for an omitted input, or an `UnsupportedModelError`.
# An error propagates like a value, since it matters only if it reaches an output.
type NodeValue = Any

_DEFAULT_EPSILON = 1e-5
_STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
_ACTIVATIONS = {
    "Relu": "relu", "Selu": "selu", "Tanh": "tanh", "Sigmoid": "sigmoid", "Softplus": "softplus",
    "Swish": "silu", "Mish": "mish",
}  # fmt: skip
# The attributes of `_ACTIVATIONS`, at the only values that a `Network` implements.
_DEFAULT_ATTRIBUTES = {"Selu": {"alpha": 1.673263, "gamma": 1.050701}, "Swish": {"alpha": 1.0}}
_IDENTITY_OPERATORS = {"Identity", "Dropout"}
_REARRANGEMENTS = {
    "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Split", "Gather", "Transpose",
    "ArrayFeatureExtractor",
}  # fmt: skip


class _OverflowGuard(UnsupportedModelError):
    """The condition `tensor > threshold`, which is supported only to bypass a softplus."""

    def __init__(self, node: NodeProto, tensor: SymbolicTensor) -> None:
        super().__init__(*_build_unsupported_error(node).args)
        self.tensor = tensor


@dataclass(frozen=True, eq=False)
class NodeTracer:
    builder: GraphBuilder
    proto: ModelProto
    row_count: int

    def trace_node(self, node: NodeProto, inputs: list[NodeValue]) -> dict[str, NodeValue]:
        """Return the values of the outputs of `node`, by name."""
        self.builder.operation_name = node.name or node.op_type
        try:
            outputs = self._compute_outputs(node, inputs)
        except UnsupportedModelError as error:
            outputs = [error] * len(node.output)
        return dict(zip(node.output, outputs, strict=False))

    def _compute_outputs(self, node: NodeProto, inputs: list[NodeValue]) -> list[NodeValue]:
        if node.domain not in _STANDARD_DOMAINS:
            raise UnsupportedModelError(f"its node {node.name!r} is from the domain {node.domain}")
        if node.op_type == "Where" and self._is_guarded_softplus(*inputs):
            return [inputs[2]]
        for value in inputs:
            if isinstance(value, UnsupportedModelError):
                raise UnsupportedModelError(*value.args)  # an `_OverflowGuard` does not propagate
        if not any(isinstance(value, SymbolicTensor) for value in inputs):
            return self._evaluate_node(node, inputs)
        return list_inputs(self._trace_operator(node, inputs))

    def _is_guarded_softplus(self, condition: NodeValue, *branches: NodeValue) -> bool:
        """Recognize `Where(z > 20, z, softplus(z))`, the form in which PyTorch exports softplus."""
        are_symbolic = all(isinstance(branch, SymbolicTensor) for branch in branches)
        if not (isinstance(condition, _OverflowGuard) and are_symbolic):
            return False
        z, linear, nonlinear = map(self.builder.evaluate_tensor, (condition.tensor, *branches))
        is_softplus = self.builder.get_source_node(branches[1]).kind == "softplus"
        if not is_softplus or not z.shape == linear.shape == nonlinear.shape:
            return False
        return bool(np.allclose(linear, z) and np.allclose(nonlinear, softplus(z, 0.0)))

    def _evaluate_node(self, node: NodeProto, inputs: list[NodeValue]) -> list[Array]:
        """Run `node` on concrete arrays with the ONNX reference implementation."""
        from onnx.reference import ReferenceEvaluator

        opsets = {entry.domain: entry.version for entry in self.proto.opset_import}
        try:
            evaluator = ReferenceEvaluator(node, opsets=opsets)
            return list(evaluator.run(None, dict(zip(node.input, inputs, strict=False))))
        except Exception as error:
            raise _build_unsupported_error(node) from error

    def _trace_operator(self, node: NodeProto, inputs: list[NodeValue]) -> NodeValue:
        operator, attributes = node.op_type, get_attributes(node)
        x, *parameters = inputs
        if operator in ("Add", "Sub", "Mul", "Div"):
            return self._trace_arithmetic(node, x, parameters[0])
        if operator == "Concat":
            return self._trace_concatenation(node, inputs)
        is_constant = not isinstance(x, SymbolicTensor)
        if operator == "Gather" and is_constant and x.ndim == 2 and not attributes.get("axis"):
            return self.builder.apply_lookup(parameters[0], x, wraps_negative_codes=True)
        if operator == "CastLike" and is_constant:
            return x
        if operator == "CastLike":
            is_float = isinstance(parameters[0], SymbolicTensor)
            return x if is_float else self.builder.apply_cast(x, parameters[0].dtype.name)
        if is_constant or any(isinstance(value, SymbolicTensor) for value in parameters):
            raise _build_unsupported_error(node)
        if operator in _IDENTITY_OPERATORS:
            return x
        if operator == "Cast":
            from onnx.helper import tensor_dtype_to_np_dtype

            return self.builder.apply_cast(x, tensor_dtype_to_np_dtype(attributes["to"]).name)
        if operator == "Greater" and np.min(parameters[0]) >= SOFTPLUS_THRESHOLD:
            raise _OverflowGuard(node, x)
        if operator in _REARRANGEMENTS:
            return trace_rearrangement(
                [x],
                self.row_count,
                lambda indices: self._evaluate_node(node, [indices, *parameters]),
            )
        if operator == "Shape":
            return self._evaluate_node(node, [np.empty((self.row_count, *x.shape))])
        parameters += [None, None]  # for optional inputs
        output = self._trace_layer(operator, attributes, x, parameters)
        output = output or self._trace_activation(operator, attributes, x, parameters[0])
        if output is None:
            raise _build_unsupported_error(node)
        return output

    def _trace_concatenation(
        self, node: NodeProto, inputs: list[NodeValue]
    ) -> list[SymbolicTensor]:
        tensors = [
            value if isinstance(value, SymbolicTensor) else SymbolicTensor.from_constant(value[0])
            for value in inputs
        ]
        return trace_rearrangement(
            tensors, self.row_count, lambda *indices: self._evaluate_node(node, list(indices))
        )

    def _trace_layer(
        self,
        operator: str,
        attributes: dict[str, Any],
        x: SymbolicTensor,
        parameters: list[NodeValue],
    ) -> SymbolicTensor | None:
        builder = self.builder
        epsilon = attributes.get("epsilon", _DEFAULT_EPSILON)
        match operator:
            case "Gemm" | "MatMul" if not attributes.get("transA") and parameters[0].ndim <= 2:
                matrix, bias = parameters[:2]
                weights = matrix.T if attributes.get("transB") else matrix.reshape(len(matrix), -1)
                bias = None if bias is None else attributes.get("beta", 1.0) * bias
                return builder.apply_dense(x, attributes.get("alpha", 1.0) * weights, bias)
            case "Neg":
                return x.apply_affine(-1.0)
            case "Scaler":
                centered = x.apply_affine(shift=-np.array(attributes.get("offset", 0.0)))
                return centered.apply_affine(np.array(attributes.get("scale", 1.0)))
            case "BatchNormalization" if len(x.shape) == 1 and not attributes.get("training_mode"):
                gain, offset, mean, variance = parameters[:4]
                return x.normalize(mean, variance + epsilon, gain, offset)
            case "LayerNormalization":
                builder.check_last_axis(x, attributes.get("axis", -1))
                gain, offset = parameters[:2]
                normalized = builder.apply_activation(x, "layer_norm", epsilon)
                return normalized.normalize(0.0, 1.0, gain, offset)
            case "OneHot" if attributes.get("axis", -1) == -1:
                depth, (off_value, on_value) = parameters[:2]
                indicators = builder.apply_one_hot(
                    x, int(depth.item()), wraps_negative_codes=True, accepts_unknown_codes=True
                )
                return indicators.apply_affine(on_value - off_value, off_value)
            case "OneHotEncoder":
                strings = [text.decode() for text in attributes.get("cats_strings", ())]
                categories = strings or attributes["cats_int64s"]
                table = np.eye(len(categories) + 1, len(categories), dtype=np.float32)
                return builder.apply_lookup(x, table, categories)
            case "ReduceSum" | "ReduceMean":
                axes_input = parameters[0]
                axes = attributes.get("axes", ()) if axes_input is None else axes_input.tolist()
                keepdims = bool(attributes.get("keepdims", 1))
                return builder.apply_reduction(
                    x, tuple(axes), keepdims=keepdims, is_mean=operator == "ReduceMean"
                )
        return None

    def _trace_activation(
        self, operator: str, attributes: dict[str, Any], x: SymbolicTensor, parameter: NodeValue
    ) -> SymbolicTensor | None:
        builder = self.builder
        match operator:
            case _ if operator in _ACTIVATIONS and _has_default_attributes(operator, attributes):
                return builder.apply_activation(x, _ACTIVATIONS[operator])
            case "Softmax" | "LogSoftmax":
                builder.check_last_axis(x, attributes.get("axis", -1))
                name = "softmax" if operator == "Softmax" else "log_softmax"
                return builder.apply_activation(x, name)
            case "LeakyRelu":
                return builder.apply_activation(x, "leaky_relu", attributes.get("alpha"))
            case "PRelu":
                return builder.apply_activation(x, "leaky_relu", parameter)
            case "Elu":
                return builder.apply_activation(x, "elu", attributes.get("alpha"))
            case "Gelu":
                is_approximate = attributes.get("approximate") == b"tanh"
                return builder.apply_activation(x, "gelu_tanh" if is_approximate else "gelu")
            # These two occur in exported forms of GELU.
            case "Erf":
                return builder.apply_unknown_function(x, np.vectorize(erf))
            case "Pow" if parameter.size == 1 and parameter == 3:
                return builder.apply_unknown_function(x, lambda z: z**3)
        return None

    def _trace_arithmetic(
        self, node: NodeProto, first: NodeValue, second: NodeValue
    ) -> SymbolicTensor:
        match node.op_type:
            case "Div" if isinstance(second, SymbolicTensor):
                raise _build_unsupported_error(node)
            case "Div":
                return self.builder.multiply(first, 1 / second.astype(np.float64))
            case "Mul":
                return self.builder.multiply(first, second)
            case "Sub":
                return self.builder.add(first, negate_operand(second))
            case _:
                return self.builder.add(first, second)


def _has_default_attributes(operator: str, attributes: dict[str, Any]) -> bool:
    defaults = _DEFAULT_ATTRIBUTES.get(operator, {})
    return all(np.isclose(attributes.get(name, value), value) for name, value in defaults.items())


def _build_unsupported_error(node: NodeProto) -> UnsupportedModelError:
    return UnsupportedModelError(f"its node {node.name!r} is a {node.op_type}")
