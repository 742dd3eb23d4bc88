"""The graph of nodes that tracing records.

Every node is also evaluated on a few random probe rows, so that an activation that is written as
several primitive operations can be recognized from its values.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from weighin.core.arrays import FloatArray, IntArray
from weighin.core.seeding import create_rng
from weighin.network.activations import LAYER_OPERATIONS, identity
from weighin.network.input_mapping import Lookup
from weighin.network.tracing.errors import UnsupportedModelError
from weighin.network.tracing.symbolic_tensor import Constant, SymbolicTensor

PROBE_ROW_COUNT = 6
MAX_NODE_WIDTH = 8192  # limits memory, since the weights between nodes are dense matrices

# A node's kind is an activation name or one of these.
INPUT_KIND = "input"
LINEAR_KIND = "linear"  # unlike "identity", not a hidden layer of the user's model
UNKNOWN_KIND = "unknown"


class AffineMap(NamedTuple):
    weights: dict[int, FloatArray]  # by the index of the source node
    bias: FloatArray


class InputScaler(NamedTuple):
    scale: float = 1.0
    shift: float = 0.0


@dataclass(eq=False)
class Node:
    kind: str
    probe_values: FloatArray  # (PROBE_ROW_COUNT, width)
    weights: dict[int, FloatArray] = field(default_factory=dict)  # by the index of the source node
    bias: FloatArray = field(default_factory=lambda: np.zeros(0))
    slope: Constant = 0.0
    factors: tuple[int, ...] = ()  # the node indices that a product multiplies
    lookup: Lookup | None = None
    first_unit: int = 0
    name: str = ""

    @property
    def width(self) -> int:
        return int(self.probe_values.shape[1])

    @property
    def units(self) -> IntArray:
        return self.first_unit + np.arange(self.width)

    @property
    def affine_map(self) -> AffineMap:
        return AffineMap(self.weights, self.bias)


class NodeGraph:
    """Nodes in topological order. Node 0 holds the flattened inputs of the model."""

    def __init__(self, input_shapes: Sequence[tuple[int, ...]]) -> None:
        self.input_shapes = tuple(input_shapes)
        self.operation_name = ""  # of the operation being traced, for error messages
        self.rng = create_rng(0, "reading")
        boundaries = list(accumulate(map(prod, input_shapes), initial=0))
        self.nodes = [Node(INPUT_KIND, self.rng.standard_normal((PROBE_ROW_COUNT, boundaries[-1])))]
        self.input_scalers: dict[int, InputScaler] = {}  # by input unit, from its first use
        self.inputs = [
            SymbolicTensor.from_units(np.arange(start, stop).reshape(shape))
            for (start, stop), shape in zip(pairwise(boundaries), input_shapes, strict=True)
        ]

    def append_node(self, node: Node) -> SymbolicTensor:
        node.first_unit = self.nodes[-1].first_unit + self.nodes[-1].width
        node.name = self.operation_name
        self.nodes.append(node)
        return SymbolicTensor.from_units(node.units)

    def append_layer(
        self, kind: str, affine_map: AffineMap, slope: Constant = 0.0
    ) -> SymbolicTensor:
        activation = LAYER_OPERATIONS.get(kind, identity)
        probe_values = activation(self.evaluate_affine_map(affine_map), slope)
        return self.append_node(Node(kind, probe_values, *affine_map, slope))

    def build_affine_map(
        self, tensor: SymbolicTensor, weights: FloatArray | None = None
    ) -> AffineMap:
        """Express `tensor @ weights`, or `tensor` itself, as an affine map of node outputs."""
        elements = tensor.flatten()
        if weights is None and elements.size > MAX_NODE_WIDTH:
            raise UnsupportedModelError(
                f"its operation {self.operation_name!r} has more than {MAX_NODE_WIDTH} units"
            )
        node_indices, is_variable = self.find_node_indices(elements.units), elements.scale != 0
        output_count = elements.size if weights is None else weights.shape[1]
        weights_by_node = {}
        for node_index in np.unique(node_indices[is_variable]).tolist():
            node = self.nodes[node_index]
            positions = np.flatnonzero(is_variable & (node_indices == node_index))
            rows, scale = elements.units[positions] - node.first_unit, elements.scale[positions]
            matrix = np.zeros((node.width, output_count))
            if weights is None:
                matrix[rows, positions] = scale
            elif len(np.unique(rows)) == len(rows):
                matrix[rows] = scale[:, None] * weights[positions]
            else:
                np.add.at(matrix, rows, scale[:, None] * weights[positions])
            weights_by_node[node_index] = matrix
            if node.kind == INPUT_KIND:
                scalers = map(InputScaler, scale.tolist(), elements.shift[positions].tolist())
                units = elements.units[positions].tolist()
                self.input_scalers = dict(zip(units, scalers, strict=True)) | self.input_scalers
        bias = elements.shift if weights is None else elements.shift @ weights
        return AffineMap(weights_by_node, bias)

    def materialize_tensor(self, tensor: SymbolicTensor) -> int:
        """Return the index of a node whose outputs equal `tensor`, appending one if necessary."""
        node_index, elements = self.find_source_node(tensor), tensor.flatten()
        if node_index is not None:
            node = self.nodes[node_index]
            is_complete = np.array_equal(elements.units, node.units)
            if node.kind != INPUT_KIND and is_complete and elements.is_unscaled:
                return node_index
        self.append_layer(LINEAR_KIND, self.build_affine_map(tensor))
        return len(self.nodes) - 1

    def find_node_indices(self, units: IntArray) -> IntArray:
        first_units = [node.first_unit for node in self.nodes]
        return np.searchsorted(first_units, units, side="right") - 1

    def find_source_node(self, tensor: SymbolicTensor) -> int | None:
        """Return the index of the node that supplies all elements of `tensor`, if there is one."""
        node_indices = np.unique(self.find_node_indices(tensor.units.ravel()))
        return int(node_indices[0]) if len(node_indices) == 1 else None

    def get_source_node(self, tensor: SymbolicTensor) -> Node:
        """Return the node that supplies all elements of `tensor`, or else the input node."""
        return self.nodes[self.find_source_node(tensor) or 0]

    def find_input_indices(self, tensor: SymbolicTensor) -> list[int]:
        """Return the indices of the model inputs that supply elements of `tensor` directly."""
        return [
            index
            for index, model_input in enumerate(self.inputs)
            if np.isin(model_input.units, tensor.units).any()
        ]

    def evaluate_tensor(self, tensor: SymbolicTensor) -> FloatArray:
        """Evaluate the flattened `tensor` on the probe rows."""
        elements = tensor.flatten()
        unit_values = np.hstack([node.probe_values for node in self.nodes])
        return np.asarray(unit_values[:, elements.units] * elements.scale + elements.shift)

    def evaluate_affine_map(self, affine_map: AffineMap) -> FloatArray:
        """Evaluate `affine_map` on the probe rows."""
        terms = (
            self.nodes[source].probe_values @ matrix
            for source, matrix in affine_map.weights.items()
        )
        return np.asarray(sum(terms, np.zeros((PROBE_ROW_COUNT, 1))) + affine_map.bias)
