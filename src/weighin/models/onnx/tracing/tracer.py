"""Traces an ONNX graph, node by node."""

from typing import Any

from weighin.data.table import Table
from weighin.models.onnx.tracing.operators import NodeTracer
from weighin.models.onnx.tracing.structure import ModelProto
from weighin.network.tracing.builder import GraphBuilder
from weighin.network.tracing.errors import (
    SEQUENCE_OUTPUT_REASON,
    VARIABLE_LENGTH_REASON,
    UnsupportedModelError,
)
from weighin.network.tracing.lowering import TracedNetwork, lower_graph
from weighin.network.tracing.symbolic_tensor import SymbolicTensor

_DEFAULT_ROW_COUNT = 2


def trace_graph(
    proto: ModelProto, outputs: dict[str, str], sample: Table | None, heads: tuple[str, ...] | None
) -> TracedNetwork:
    """Trace `proto`. `outputs` maps the name of each head to the name of its tensor."""
    from onnx.numpy_helper import to_array

    values: dict[str, Any] = {tensor.name: to_array(tensor) for tensor in proto.graph.initializer}
    input_shapes = {  # a dynamic dimension is 0
        graph_input.name: [axis.dim_value for axis in graph_input.type.tensor_type.shape.dim]
        for graph_input in proto.graph.input
        if graph_input.name not in values
    }
    row_shapes = [tuple(shape[1:]) for shape in input_shapes.values()]
    if any(0 in shape for shape in row_shapes):
        if sample is None or len(row_shapes) > 1:
            raise UnsupportedModelError(VARIABLE_LENGTH_REASON)
        row_shapes = [sample.inputs[0].shape]
    first_shape = next(iter(input_shapes.values()))
    row_count = first_shape[0] if first_shape and first_shape[0] else _DEFAULT_ROW_COUNT

    builder = GraphBuilder(row_shapes)
    tracer = NodeTracer(builder, proto, row_count)
    values |= dict(zip(input_shapes, builder.inputs, strict=True))
    for node in proto.graph.node:
        values |= tracer.trace_node(node, [values.get(name) for name in node.input])

    tensors = [_require_symbolic(values[outputs[name]]) for name in heads or outputs]
    if len(outputs) == 1 and _is_binary_probability(builder, tensors[0]):
        tensors = [tensors[0].rearrange(lambda elements: elements[1:])]
    return lower_graph(builder, tensors, tuple(input_shapes))


def _is_binary_probability(builder: GraphBuilder, tensor: SymbolicTensor) -> bool:
    """Return whether `tensor` is (1 - p, p) for a sigmoid p, of which p suffices."""
    return (
        tensor.scale.tolist() == [-1, 1]
        and tensor.shift.tolist() == [1, 0]
        and tensor.units[0] == tensor.units[1]
        and builder.get_source_node(tensor).kind == "sigmoid"
    )


def _require_symbolic(value: object) -> SymbolicTensor:
    if isinstance(value, UnsupportedModelError):
        raise value
    if not isinstance(value, SymbolicTensor):
        raise UnsupportedModelError("one of its outputs does not depend on the input")
    if len(value.shape) > 1:
        raise UnsupportedModelError(SEQUENCE_OUTPUT_REASON)
    return value
