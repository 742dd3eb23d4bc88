"""The attributes, outputs and sequence layout that an ONNX graph declares."""

from typing import Any

# `onnx` is optional, and is imported only when a graph is read.
type ModelProto = Any
type GraphProto = Any
type NodeProto = Any

_SEQUENCE_OPERATORS = ("Conv", "LSTM", "GRU", "RNN")
_AXIS_PRESERVING_OPERATORS = ("Cast", "Identity", "Add", "Sub", "Mul", "Div", "BatchNormalization")
_LABEL_FORMATTING_OPERATORS = ("Cast", "Identity", "Reshape", "Squeeze", "Flatten")


def get_attributes(node: NodeProto) -> dict[str, Any]:
    from onnx.helper import get_attribute_value

    return {attribute.name: get_attribute_value(attribute) for attribute in node.attribute}


def map_output_values(graph: GraphProto) -> dict[str, str]:
    """Map each output name to the tensor that contains its values, which precedes any ZipMap."""
    zipmap_inputs = {
        node.output[0]: node.input[0] for node in graph.node if node.op_type == "ZipMap"
    }
    return {output.name: zipmap_inputs.get(output.name, output.name) for output in graph.output}


def find_zipmap_keys(graph: GraphProto) -> dict[str, list[Any]]:
    """Map the output of each ZipMap to its keys, in the order of the columns that it receives."""
    return {
        node.output[0]: [key.decode() if isinstance(key, bytes) else key for key in keys]
        for node in graph.node
        if node.op_type == "ZipMap"
        for keys in get_attributes(node).values()
    }


def is_argmax_label(graph: GraphProto, label_name: str, score_name: str) -> bool:
    """Return whether the graph computes `label_name` as the class with the highest score."""
    producers = {name: node for node in graph.node for name in node.output}

    def skip_nodes(name: str, operators: tuple[str, ...]) -> str:
        while name in producers and producers[name].op_type in operators:
            name = producers[name].input[0]
        return name

    node = producers.get(skip_nodes(label_name, _LABEL_FORMATTING_OPERATORS))
    if node is not None and node.op_type == "ArrayFeatureExtractor" and node.input[0] == "classes":
        node = producers.get(node.input[1])
    if node is None or node.op_type != "ArgMax":
        return False
    monotonic_operators = ("Identity", "Softmax")
    argmax_source = skip_nodes(node.input[0], monotonic_operators)
    return argmax_source == skip_nodes(score_name, monotonic_operators)


def find_feature_axis(graph: GraphProto) -> int | None:
    """Return the input axis that the first convolutional or recurrent node reads as channels."""
    axes_by_tensor = {graph.input[0].name: [0, 1, 2]}
    for node in graph.node:
        axes = next((axes_by_tensor[name] for name in node.input if name in axes_by_tensor), None)
        if axes is None:
            continue
        if node.op_type in _SEQUENCE_OPERATORS:
            return axes[1 if node.op_type == "Conv" else 2]
        if node.op_type == "Transpose":
            permutation = get_attributes(node).get("perm", ())
            if len(permutation) == len(axes):
                axes_by_tensor[node.output[0]] = [axes[axis] for axis in permutation]
        elif node.op_type in _AXIS_PRESERVING_OPERATORS:
            axes_by_tensor[node.output[0]] = axes
    return None
