"""Converts traced nodes to a `Network`, fusing linear nodes where that saves multiplications."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from weighin.core.arrays import FloatArray, IntArray
from weighin.network.activations import (
    ELEMENTWISE_ACTIVATIONS,
    LAYER_OPERATIONS,
    OUTPUT_ACTIVATIONS,
)
from weighin.network.graph import Layer, Network, OutputTransform, get_diagonal_factors
from weighin.network.input_mapping import InputMapping, Lookup
from weighin.network.tracing.builder import GraphBuilder
from weighin.network.tracing.errors import UnsupportedModelError
from weighin.network.tracing.nodes import INPUT_KIND, LINEAR_KIND, AffineMap, InputScaler, Node
from weighin.network.tracing.symbolic_tensor import SymbolicTensor

type NodesByIndex = dict[int, Node]


@dataclass(frozen=True, eq=False)
class TracedNetwork:
    network: Network
    input_mapping: InputMapping | None  # `None` for a single numeric input
    input_shapes: tuple[tuple[int, ...], ...]


def lower_graph(
    builder: GraphBuilder,
    heads: Sequence[SymbolicTensor],
    input_names: tuple[str, ...] | None = None,
) -> TracedNetwork:
    """Build the network that computes the concatenated `heads` from the inputs of `builder`."""
    if builder.is_float64 is None:
        raise UnsupportedModelError("it has no dense layer")
    output_node, output_transforms = _build_output_node(builder, heads)
    nodes = {
        index: replace(node, weights=dict(node.weights))
        for index, node in enumerate([*builder.nodes, output_node])
    }
    _simplify_nodes(nodes, (LINEAR_KIND,))
    input_nodes = [node for node in nodes.values() if node.kind == INPUT_KIND]
    has_single_numeric_input = len(builder.input_shapes) == len(input_nodes) == 1
    is_plain = has_single_numeric_input and _is_sequential(nodes)
    if not is_plain:
        _simplify_nodes(nodes, (LINEAR_KIND, "identity"))

    lookups = tuple(node.lookup for node in input_nodes if node.lookup)
    numeric_columns = _find_numeric_columns(nodes, lookups)
    input_units = np.concatenate([numeric_columns, *(node.units for node in input_nodes[1:])])
    scalers = [builder.input_scalers.get(unit, InputScaler()) for unit in input_units.tolist()]
    scale, shift = np.array(scalers).T
    dtype = np.float64 if builder.is_float64 else np.float32
    layers = _build_layers(nodes, numeric_columns, scale, shift)
    network = Network(
        tuple(layer.astype(dtype) for layer in layers), endings=output_transforms, is_plain=is_plain
    )
    if (scale != 1).any() or shift.any():
        network = replace(network, scale=scale, shift=shift)
    input_mapping = None
    if not has_single_numeric_input:
        input_mapping = InputMapping(input_names, builder.input_shapes, numeric_columns, lookups)
    return TracedNetwork(network, input_mapping, builder.input_shapes)


def _is_sequential(nodes: NodesByIndex) -> bool:
    return all(
        list(nodes[index].weights) == [previous] and nodes[index].kind != "layer_norm"
        for previous, index in pairwise(nodes)
    )


def _find_numeric_columns(nodes: NodesByIndex, lookups: Sequence[Lookup]) -> IntArray:
    """Return all input columns except those that are used only as category codes."""
    has_weights = np.any(
        [node.weights[0].any(axis=1) for node in nodes.values() if 0 in node.weights], axis=0
    )
    is_code = np.isin(np.arange(nodes[0].width), [lookup.column for lookup in lookups])
    return np.flatnonzero(has_weights | ~is_code)


def _build_output_node(
    builder: GraphBuilder, heads: Sequence[SymbolicTensor]
) -> tuple[Node, tuple[OutputTransform, ...]]:
    """Concatenate the heads' preactivations. Their activations are applied later, in float64."""
    affine_maps, transforms = zip(*(_split_head(builder, head) for head in heads), strict=True)
    weights = {}
    for source in sorted({source for affine_map in affine_maps for source in affine_map.weights}):
        source_width = builder.nodes[source].width
        blocks = [
            head_weights.get(source, np.zeros((source_width, len(head_bias))))
            for head_weights, head_bias in affine_maps
        ]
        weights[source] = np.hstack(blocks)
    bias = np.concatenate([affine_map.bias for affine_map in affine_maps])
    node = Node("identity", np.zeros((1, len(bias))), weights, bias)
    first = transforms[0]
    if len(transforms) == 1 and (first.scale == 1).all() and not first.shift.any():
        return replace(node, kind=first.activation, slope=first.slope), ()
    return node, transforms


def _split_head(builder: GraphBuilder, head: SymbolicTensor) -> tuple[AffineMap, OutputTransform]:
    """Split `head` into its preactivations and the transform that follows them."""
    elements, node = head.flatten(), builder.get_source_node(head)
    is_complete = np.array_equal(elements.units, node.units)
    if node.kind in ELEMENTWISE_ACTIVATIONS or (node.kind in OUTPUT_ACTIVATIONS and is_complete):
        selected = elements.units - node.first_unit
        weights = {source: matrix[:, selected] for source, matrix in node.weights.items()}
        slope = np.asarray(node.slope)[selected] if np.size(node.slope) > 1 else node.slope
        transform = OutputTransform(elements.size, node.kind, slope, elements.scale, elements.shift)
        return AffineMap(weights, node.bias[selected]), transform
    width = elements.size
    transform = OutputTransform(width, "identity", 0.0, np.ones(width), np.zeros(width))
    return builder.build_affine_map(elements), transform


def _simplify_nodes(nodes: NodesByIndex, fusable_kinds: tuple[str, ...]) -> None:
    """Remove unreachable nodes, and fuse nodes of `fusable_kinds` into their consumers."""
    output_index = max(nodes)
    reachable = {0, output_index}
    for index in reversed(list(nodes)):
        if index in reachable:
            reachable.update(nodes[index].weights, nodes[index].factors)
        else:
            del nodes[index]
    factors = {factor for node in nodes.values() for factor in node.factors}
    for index, node in list(nodes.items()):
        if node.kind not in fusable_kinds or index == output_index or index in factors:
            continue
        consumers = [consumer for consumer in nodes.values() if index in consumer.weights]
        fused_maps = [_fuse_source(consumer, index, node) for consumer in consumers]
        current_maps = [member.affine_map for member in (node, *consumers)]
        if _count_multiplications(nodes, fused_maps) <= _count_multiplications(nodes, current_maps):
            for consumer, fused_map in zip(consumers, fused_maps, strict=True):
                consumer.weights, consumer.bias = fused_map
            del nodes[index]


def _fuse_source(consumer: Node, source_index: int, source: Node) -> AffineMap:
    """Return the affine map of `consumer` with the linear node `source` substituted."""
    weights = dict(consumer.weights)
    outgoing = weights.pop(source_index)
    rows = np.abs(outgoing).argmax(axis=0)
    factors = outgoing[rows, np.arange(len(rows))]
    is_selection = np.count_nonzero(outgoing) == np.count_nonzero(factors)
    for index, matrix in source.weights.items():
        composed = matrix[:, rows] * factors if is_selection else matrix @ outgoing
        weights[index] = weights.get(index, 0) + composed
    return AffineMap(weights, consumer.bias + source.bias @ outgoing)


def _count_multiplications(nodes: NodesByIndex, affine_maps: Sequence[AffineMap]) -> int:
    """Count the multiplications per prediction, except those of the cached input terms."""
    return sum(
        matrix.size if get_diagonal_factors(matrix) is None else len(matrix)
        for affine_map in affine_maps
        for source, matrix in affine_map.weights.items()
        if nodes[source].kind != INPUT_KIND
    )


def _build_layers(
    nodes: NodesByIndex, numeric_columns: IntArray, scale: FloatArray, shift: FloatArray
) -> Iterator[Layer]:
    """Yield a layer for each node that is not an input, with the input scaler factored out."""
    input_indices = [index for index, node in nodes.items() if node.kind == INPUT_KIND]
    layer_indices = [index for index in nodes if index not in input_indices]
    source_by_node = {index: source for source, index in enumerate(layer_indices, 1)}
    for index in layer_indices:
        node = nodes[index]
        activation = "identity" if node.kind == LINEAR_KIND else node.kind
        if activation in ("softmax", "log_softmax") and index != max(nodes):
            raise UnsupportedModelError("it has a softmax in a hidden layer")
        if activation not in LAYER_OPERATIONS:
            raise UnsupportedModelError(f"its operation {node.name!r} is an unknown activation")
        weights = {
            source_by_node[source]: node.weights[source]
            for source in sorted(node.weights)
            if source in source_by_node
        }
        bias = node.bias
        if not node.factors and (not weights or len(weights) < len(node.weights)):
            blocks = [
                node.weights.get(source, np.zeros((nodes[source].width, len(bias))))
                for source in input_indices
            ]
            input_weights = np.vstack([blocks[0][numeric_columns], *blocks[1:]]) / scale[:, None]
            weights = {0: input_weights} | weights
            bias = bias - shift @ input_weights
        sources = tuple(source_by_node[factor] for factor in node.factors) or tuple(weights)
        matrix = np.vstack(list(weights.values())) if weights else np.zeros((0, len(bias)))
        yield Layer(matrix, bias, activation, node.slope, sources, node.name)
