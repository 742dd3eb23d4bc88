"""Read from an ONNX graph whether its outputs come from a sigmoid or a softmax."""

from collections.abc import Iterable
from typing import Any

_SIGMOID_OPERATORS = ("Sigmoid", "Softmax")
_SELECTION_OPERATORS = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Gather", "Slice")


def has_sigmoid_output(graph: Any, tensor_names: Iterable[str]) -> bool:
    producers = {name: node for node in graph.node for name in node.output}

    def is_sigmoid_result(name: str) -> bool:
        node = producers.get(name)
        while node is not None and node.op_type in _SELECTION_OPERATORS:
            node = producers.get(node.input[0])
        return node is not None and node.op_type in _SIGMOID_OPERATORS

    return all(map(is_sigmoid_result, tensor_names))
