"""A network from a file that may omit the activation functions, biases or input scaling."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from weighin.core.arrays import FloatArray
from weighin.core.errors import WeighinError
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.io.models.activation_options import ActivationOption, expand_activations
from weighin.models.base import InputMetadata, NetworkAdapter, NetworkStructure, OutputMetadata
from weighin.network.activations import DEFAULT_SLOPES, OUTPUT_ACTIVATIONS, resolve_activation
from weighin.network.graph import Layer, Network, WeightsBySource

_GENERIC_INPUT_NAME = re.compile(r"(?i)(i|in|input|x|v|var|w)?[ _]?\d+")
_PLACEHOLDER_ACTIVATION = "tanh"  # never evaluated; it marks a hidden layer as nonlinear


@dataclass(frozen=True, eq=False)
class PublishedWeights:
    """The parameters that a file specifies. Layers are numbered from 1; source 0 is the input."""

    incoming_weights: list[WeightsBySource]  # per layer, each of shape (fan_in, fan_out)
    biases: Sequence[FloatArray | None]
    input_names: tuple[str, ...] | None = None
    output_names: tuple[str, ...] | None = None
    activations: Sequence[str | None] = ()  # per layer; empty if the file declares none
    default_output_activation: str | None = "identity"  # `None` if the format has no default
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True, eq=False)
class PublishedModel:
    """A model that supports the weight methods, and the others if its activations are known."""

    network: Network
    input_names: tuple[str, ...] | None = None
    output_names: tuple[str, ...] | None = None
    prediction_error: str | None = None  # the reason why it cannot predict
    notes: tuple[Note, ...] = ()

    @property
    def weighin_model(self) -> NetworkAdapter:
        has_generic_names = all(map(_GENERIC_INPUT_NAME.fullmatch, self.input_names or ()))
        return NetworkAdapter(
            structure=NetworkStructure(network=self.network),
            inputs=InputMetadata(
                column_names=None if has_generic_names else self.input_names,
                display_names=self.input_names,
                may_lack_scaler=self.network.scale is None,
            ),
            outputs=OutputMetadata(names=self.output_names),
            prediction_error=self.prediction_error,
            notes=self.notes,
        )

    def predict(self, X: ArrayLike) -> FloatArray:
        if self.prediction_error:
            raise WeighinError(self.prediction_error, code="model_cannot_predict")
        return self.network.predict(X)


def build_published_model(
    weights: PublishedWeights, activation: ActivationOption, output_activation: str | None
) -> PublishedModel:
    """Build a model from `weights`. The options override the activations in the file."""
    layer_count = len(weights.incoming_weights)
    declared = list(weights.activations) or [None] * layer_count
    if len(declared) != layer_count:
        raise WeighinError(
            f"The file declares {len(declared)} activation functions, but contains the weights of "
            f"{layer_count} layers.",
            code="layer_count_mismatch",
        )
    hidden_activations = declared[:-1]
    if activation is not None:
        requested = expand_activations(activation, layer_count - 1)
        hidden_activations = [name or declared[index] for index, name in enumerate(requested)]
    activations = [name or _PLACEHOLDER_ACTIVATION for name in hidden_activations]
    output_activation = output_activation or declared[-1] or weights.default_output_activation
    activations.append(output_activation or "identity")
    layer_numbers = range(1, layer_count + 1)
    layers = map(_build_layer, weights.incoming_weights, weights.biases, activations, layer_numbers)

    prediction_error = _describe_missing_parts(
        hidden_activations, output_activation, weights.biases
    )
    network = Network(tuple(layers))
    return PublishedModel(
        network, weights.input_names, weights.output_names, prediction_error, weights.notes
    )


def _describe_missing_parts(
    hidden_activations: Sequence[str | None],
    output_activation: str | None,
    biases: Sequence[FloatArray | None],
) -> str | None:
    """Return the reason why the model cannot predict, if there is one."""
    if None in hidden_activations:
        example = format_option("activation='tanh'")
        return (
            "The file contains weights but no activation functions, so only the weight methods "
            f"apply. Pass the activation that the model was trained with, such as {example}."
        )
    if output_activation is None:
        example = format_option("output_activation='sigmoid'")
        return (
            "The file does not record the output units, so only the weight methods apply. Pass "
            f"{example} for nnet's default, 'identity' for linout=TRUE, or 'softmax' for "
            "softmax=TRUE or a factor of more than two levels."
        )
    if layer_numbers := [number for number, bias in enumerate(biases, 1) if bias is None]:
        return (
            f"The file contains no biases for layer {layer_numbers[0]}, so only the weight methods "
            "apply. Add them to the file, as zeros if the layer has none."
        )
    return None


def _build_layer(
    incoming_weights: WeightsBySource, bias: FloatArray | None, activation: str, layer_number: int
) -> Layer:
    activation = resolve_activation(activation, OUTPUT_ACTIVATIONS)
    sources = tuple(sorted(incoming_weights))
    weights = np.vstack([incoming_weights[source] for source in sources]).astype(np.float64)
    neuron_count = weights.shape[1]
    bias = np.zeros(neuron_count) if bias is None else np.ravel(bias).astype(np.float64)
    if len(bias) != neuron_count:
        raise WeighinError(
            f"Layer {layer_number} has {neuron_count} neurons but {len(bias)} biases.",
            code="bias_count_mismatch",
        )
    if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
        raise WeighinError(
            f"Layer {layer_number} has a missing or infinite weight or bias.",
            code="non_finite_weights",
        )
    is_sequential = sources == (layer_number - 1,)
    slope = DEFAULT_SLOPES.get(activation, 0.0)
    return Layer(weights, bias, activation, slope, None if is_sequential else sources)
