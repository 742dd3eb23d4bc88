"""Exact input gradients of a `Network`, by backpropagation."""

from collections.abc import Callable
from enum import Enum, auto
from itertools import permutations

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.network.activations import DERIVATIVES, compute_layer_std, softmax
from weighin.network.graph import Network

_MAX_TILE_ELEMENT_COUNT = 2**17
_ABSOLUTE_STEP = 1e-5
_RELATIVE_STEP = 1e-6

# Maps the last layer's preactivations (row, unit) to the derivatives (output, row, unit).
type JacobianFunction = Callable[[FloatArray], FloatArray]


class OutputFunction(Enum):
    """Functions of the last layer's preactivations whose Jacobians have a cheap closed form."""

    IDENTITY = auto()
    SOFTMAX = auto()


def compute_path_gradients(
    network: Network,
    output_function: OutputFunction | JacobianFunction,
    *,
    start: FloatArray,
    end: FloatArray,
    quadrature_nodes: FloatArray,
    quadrature_weights: FloatArray,
) -> FloatArray:
    """Average the gradients from `start` to `end`, giving (row_count, output_count, column_count).

    `output_function` describes the whole map from the last layer's preactivations to the outputs,
    including the network's own output activation. The input terms are linear along the path, so
    the input weights are applied once per row, not once per quadrature node.
    """
    start_terms, end_terms = network.compute_input_terms(start), network.compute_input_terms(end)
    nodes = quadrature_nodes.astype(network.dtype)
    node_weights = quadrature_weights.astype(network.dtype)
    elements_per_row = len(nodes) * max(network.widths[1:]) * max(network.widths[-1] // 2, 1)
    tile_row_count = max(1, _MAX_TILE_ELEMENT_COUNT // elements_per_row)
    tiles = []
    for first_row in range(0, len(end), tile_row_count):
        rows = slice(first_row, first_row + tile_row_count)
        input_terms = {
            depth: _interpolate_terms(start_terms[depth][rows], end_terms[depth][rows], nodes)
            for depth in start_terms
        }
        term_gradients = _backpropagate(network, output_function, input_terms)
        tiles.append(
            sum(
                _multiply_last_axis(
                    _average_over_nodes(gradients, node_weights),
                    network.incoming_weights[depth][0].T,
                )
                for depth, gradients in term_gradients.items()
            )
        )
    input_gradients = np.concatenate(tiles, axis=1).transpose(1, 0, 2)
    scale = 1.0 if network.scale is None else network.scale
    return np.asarray(input_gradients * scale, np.float64)


def estimate_jacobian(
    function: Callable[[FloatArray], FloatArray], points: FloatArray
) -> FloatArray:
    """Differentiate a row-wise `function`, giving (output_count, row_count, input_count).

    Central differences in float64 are accurate to about ten digits.
    """
    points = np.asfortranarray(points, np.float64)
    derivatives = []
    for column in range(points.shape[1]):
        step = np.zeros_like(points)
        step[:, column] = _ABSOLUTE_STEP + _RELATIVE_STEP * np.abs(points[:, column])
        difference = function(points + step) - function(points - step)
        derivatives.append(difference.T / (2 * step[:, column]))
    return np.stack(derivatives, axis=2)


def _interpolate_terms(start: FloatArray, end: FloatArray, nodes: FloatArray) -> FloatArray:
    """Return the terms at all nodes, of shape (node_count * row_count, unit_count)."""
    terms: FloatArray = nodes[:, None, None] * (end - start)
    terms += start
    return terms.reshape(-1, terms.shape[2])


def _average_over_nodes(gradients: FloatArray, node_weights: FloatArray) -> FloatArray:
    output_count, _, unit_count = gradients.shape
    means: FloatArray = node_weights @ gradients.reshape(output_count, len(node_weights), -1)
    return means.reshape(output_count, -1, unit_count)


def _multiply_output_jacobian(
    output_function: OutputFunction | JacobianFunction,
    preactivations: FloatArray,
    matrix: FloatArray,
) -> FloatArray:
    """Multiply each row's output Jacobian by `matrix`, giving (output, row, matrix column)."""
    match output_function:
        case OutputFunction.IDENTITY:
            return np.repeat(matrix[:, None, :], len(preactivations), axis=1)
        case OutputFunction.SOFTMAX:
            probabilities = softmax(preactivations)
            # `matrix` is a transposed view. Inheriting its memory order would make the elementwise
            # operations strided, and every later reshape a copy.
            products: FloatArray = np.subtract(
                np.ascontiguousarray(matrix)[:, None, :], probabilities @ matrix, order="C"
            )
            products *= probabilities.T[:, :, None]
            return products
        case _:
            jacobian = output_function(preactivations).astype(matrix.dtype)
            return _multiply_last_axis(jacobian, matrix)


def _backpropagate(
    network: Network,
    output_function: OutputFunction | JacobianFunction,
    input_terms: dict[int, FloatArray],
) -> dict[int, FloatArray]:
    """Compute the gradient with respect to each input term, of shape (output, row, unit)."""
    preactivations, activations = network.forward(input_terms)
    last_depth = len(preactivations) - 1
    activation_gradients = {
        source: _multiply_output_jacobian(output_function, preactivations[-1], weights.T)
        for source, weights in network.incoming_weights[last_depth].items()
        if source
    }
    term_gradients = {}
    if last_depth in input_terms:
        identity = np.eye(network.widths[-1], dtype=network.dtype)
        term_gradients[last_depth] = _multiply_output_jacobian(
            output_function, preactivations[-1], identity
        )

    def accumulate_gradient(source: int, gradient: FloatArray) -> None:
        if source in activation_gradients:
            gradient = gradient + activation_gradients[source]
        activation_gradients[source] = gradient

    for depth in reversed(range(last_depth)):
        layer, outputs = network.layers[depth], activations[depth]
        gradient = activation_gradients.pop(depth + 1)
        if layer.activation == "product":
            for source, other_source in permutations(layer.sources or ()):
                accumulate_gradient(source, gradient * activations[other_source - 1])
        elif layer.activation == "layer_norm":
            projection = outputs * (gradient * outputs).mean(axis=2, keepdims=True)
            gradient = gradient - gradient.mean(axis=2, keepdims=True) - projection
            gradient /= compute_layer_std(preactivations[depth], layer.slope)
        else:
            gradient *= DERIVATIVES[layer.activation](preactivations[depth], outputs, layer.slope)
        for source, weights in network.incoming_weights[depth].items():
            if source:
                accumulate_gradient(source, _multiply_last_axis(gradient, weights.T))
            else:
                term_gradients[depth] = gradient
    return term_gradients


def _multiply_last_axis(values: FloatArray, matrix: FloatArray) -> FloatArray:
    """Compute `values @ matrix` for 3-D `values` with a single BLAS call."""
    products = np.dot(values.reshape(-1, values.shape[2]), matrix)
    return np.asarray(products.reshape(*values.shape[:2], -1))
