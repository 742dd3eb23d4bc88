"""The weights between a network's nonlinear units, which the weight methods read."""

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.core.errors import WeighinError
from weighin.network.activations import compute_layer_std
from weighin.network.graph import Network, WeightsBySource


def collapse_linear_layers(
    network: Network, inputs: FloatArray | None, row_weights: FloatArray | None = None
) -> list[WeightsBySource]:
    """Return the incoming weights of each nonlinear hidden layer, followed by the output layer's.

    Source indices refer to the returned layers. Layer normalization is linearized as centering
    followed by division by its mean standard deviation on `inputs`, or by 1 if `inputs` is `None`.
    """
    if product_layer := network.product_layer:
        raise WeighinError(
            f"Weight methods do not support the gate {product_layer.name!r}, because a product of "
            "two layers has no weights. Use permutation importance, which requires data and "
            "supports any model.",
            code="unsupported_gate",
        )
    preactivations = None
    if inputs is not None and any(layer.activation == "layer_norm" for layer in network.layers):
        preactivations = network.forward(network.compute_input_terms(inputs)).preactivations
    collapsed_layers: list[WeightsBySource] = []
    collapsed_indices = {0: 0}
    linear_layers: dict[int, WeightsBySource] = {}
    for depth, layer in enumerate(network.layers):
        weights = _compose_weights(
            network.incoming_weights[depth], linear_layers, collapsed_indices
        )
        is_hidden = depth < len(network.layers) - 1
        if layer.activation == "layer_norm":
            std = 1.0
            if preactivations is not None:
                row_stds = compute_layer_std(preactivations[depth], layer.slope)[:, 0]
                std = np.average(row_stds, weights=row_weights)
            linear_layers[depth + 1] = {
                source: (matrix - matrix.mean(axis=1, keepdims=True)) / std
                for source, matrix in weights.items()
            }
        elif layer.activation == "identity" and is_hidden and not network.is_plain:
            linear_layers[depth + 1] = weights
        else:
            collapsed_layers.append(weights)
            collapsed_indices[depth + 1] = len(collapsed_layers)
    if network.endings:
        scale = np.concatenate([transform.scale for transform in network.endings])
        collapsed_layers[-1] = {
            source: matrix * scale for source, matrix in collapsed_layers[-1].items()
        }
    return collapsed_layers


def _compose_weights(
    weights: WeightsBySource,
    linear_layers: dict[int, WeightsBySource],
    collapsed_indices: dict[int, int],
) -> WeightsBySource:
    """Compose a layer's `weights` with those of any linear layers among its sources."""
    composed: WeightsBySource = {}
    for source, matrix in weights.items():
        matrix = matrix.astype(np.float64)
        if source in linear_layers:
            terms = {index: upstream @ matrix for index, upstream in linear_layers[source].items()}
        else:
            terms = {collapsed_indices[source]: matrix}
        composed |= {index: composed.get(index, 0) + term for index, term in terms.items()}
    return composed
