"""A multilayer perceptron with backpropagation, and its training set."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from weighin.core.arrays import Array, FloatArray
from weighin.core.target_types import TargetType
from weighin.network.activations import DEFAULT_SLOPES, DERIVATIVES, OUTPUT_ACTIVATIONS
from weighin.network.graph import Layer, Network
from weighin.training.config import TrainingConfig
from weighin.training.encoder import DesignMatrix
from weighin.training.losses import (
    OUTPUT_ACTIVATION_NAMES,
    compute_loss_gradients,
    compute_output_offset,
)


@dataclass(frozen=True, eq=False)
class TrainingSet:
    X: DesignMatrix  # standardized or indicator columns
    Y: FloatArray  # (row_count, target_count)
    weights: FloatArray | None

    def __len__(self) -> int:
        return len(self.Y)

    def take(self, rows: Array) -> TrainingSet:
        """Select rows by indices or by a mask."""
        weights = None if self.weights is None else self.weights[rows]
        return TrainingSet(self.X[rows], self.Y[rows], weights)


class LayerParameters(NamedTuple):
    weights: FloatArray
    bias: FloatArray


class MLP:
    """An architecture with its parameters in one flat vector, so an update is a few array calls."""

    def __init__(
        self, training_set: TrainingSet, target_type: TargetType, config: TrainingConfig
    ) -> None:
        self.target_type = target_type
        self._activation = config.activation
        self._slope = DEFAULT_SLOPES.get(config.activation, 0.0)
        self._output_offset = compute_output_offset(target_type, training_set.Y)
        layer_sizes = (training_set.X.shape[1], *config.hidden_sizes, len(self._output_offset))
        self._weight_shapes = list(pairwise(layer_sizes))
        self.parameter_count = sum(
            (fan_in + 1) * fan_out for fan_in, fan_out in self._weight_shapes
        )

    def split_parameters(self, parameters: FloatArray) -> list[LayerParameters]:
        """Return each layer's weights and bias as views into `parameters`."""
        layers = []
        start = 0
        for fan_in, fan_out in self._weight_shapes:
            bias_start = start + fan_in * fan_out
            weights = parameters[start:bias_start].reshape(fan_in, fan_out)
            start = bias_start + fan_out
            layers.append(LayerParameters(weights, parameters[bias_start:start]))
        return layers

    def initialize_parameters(self, rng: np.random.Generator, dtype: DTypeLike) -> FloatArray:
        parameters = np.zeros(self.parameter_count, dtype)
        for weights, _ in self.split_parameters(parameters):
            weights[:] = rng.standard_normal(weights.shape) / (2 * len(weights) ** 0.5)
        return parameters

    def build_network(self, parameters: FloatArray) -> Network:
        """Return a network that holds a float32 copy of `parameters`."""
        *hidden, output = self.split_parameters(parameters.astype(np.float32))
        layers = [Layer(weights, bias, self._activation, self._slope) for weights, bias in hidden]
        output_activation = OUTPUT_ACTIVATION_NAMES[self.target_type]
        layers.append(Layer(output.weights, output.bias + self._output_offset, output_activation))
        return Network(tuple(layers))

    def backpropagate(
        self,
        layers: list[LayerParameters],
        X: DesignMatrix,
        Y: FloatArray,
        out: list[LayerParameters],
        row_weights: FloatArray | float = 1,
    ) -> FloatArray:
        """Write the gradient of the mean loss to `out`, and return the output preactivations.

        `row_weights` is a scalar or has shape (row_count, 1).
        """
        activations, preactivations = [X], []
        for weights, bias in layers:
            preactivation = activations[-1] @ weights
            preactivation += bias
            preactivations.append(preactivation)
            if len(preactivations) < len(layers):
                activations.append(OUTPUT_ACTIVATIONS[self._activation](preactivation, self._slope))
        preactivations[-1] += self._output_offset

        deltas = compute_loss_gradients(self.target_type, Y, preactivations[-1])
        deltas *= row_weights
        deltas /= len(Y)
        ones = np.ones(len(Y), X.dtype)
        for depth in reversed(range(len(layers))):
            out[depth].weights[:] = activations[depth].T @ deltas
            np.dot(ones, deltas, out=out[depth].bias)
            if depth:
                deltas = np.dot(deltas, layers[depth].weights.T)
                derivative = DERIVATIVES[self._activation]
                deltas *= derivative(preactivations[depth - 1], activations[depth], self._slope)
        return np.asarray(preactivations[-1])


def predict_design_matrix(network: Network, X: DesignMatrix) -> FloatArray:
    """Run a network from `MLP.build_network` on a dense or sparse matrix."""
    first_layer = network.layers[0]
    return network.predict_from_input_terms({0: X @ first_layer.weights + first_layer.bias})
