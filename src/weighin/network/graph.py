"""A network as a directed acyclic graph of dense layers. A sequential MLP is the simplest case."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from weighin.core.arrays import FloatArray
from weighin.core.errors import WeighinError, wrap_errors
from weighin.network.activations import (
    DEFAULT_SLOPES,
    ELEMENTWISE_ACTIVATIONS,
    LAYER_OPERATIONS,
    OUTPUT_ACTIVATIONS,
    resolve_activation,
)

# Weight matrices by source index: 0 is the network's input, and 1 is its first layer.
type WeightsBySource = dict[int, FloatArray]


@dataclass(frozen=True, eq=False)
class Layer:
    """A dense layer with an activation.

    There are two special activations: "layer_norm" standardizes each row's preactivations, and
    "product" multiplies its two sources elementwise and has no weights.
    """

    weights: FloatArray  # (input_count, unit_count), with the sources' units concatenated
    bias: FloatArray
    activation: str = "identity"
    # The slope of leaky_relu (per unit for PReLU), the alpha of elu, or the epsilon of layer_norm.
    slope: FloatArray | float = 0.0
    sources: tuple[int, ...] | None = None  # source indices; `None` means the previous layer
    name: str = ""  # in the user's model

    def astype(self, dtype: DTypeLike) -> Layer:
        return replace(
            self,
            weights=self.weights.astype(dtype),
            bias=self.bias.astype(dtype),
            slope=np.asarray(self.slope, dtype),
        )

    def activate(self, preactivations: FloatArray) -> FloatArray:
        outputs: FloatArray = LAYER_OPERATIONS[self.activation](preactivations, self.slope)
        return outputs


@dataclass(frozen=True, eq=False)
class OutputTransform:
    """The activation and affine transform of `width` consecutive units of the last layer."""

    width: int
    activation: str
    slope: FloatArray | float
    scale: FloatArray
    shift: FloatArray

    def apply(self, preactivations: FloatArray) -> FloatArray:
        outputs = OUTPUT_ACTIVATIONS[self.activation](preactivations, self.slope)
        return np.asarray(outputs * self.scale + self.shift)


class ForwardPass(NamedTuple):
    preactivations: list[FloatArray]  # of every layer
    activations: list[FloatArray]  # of the hidden layers


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """A feed-forward network that applies `layers` to `X * scale + shift`.

    Create one with `Network.from_weights`, and pass it as the model of any method.

    The input scaler is not folded into the first layer, so that weight methods read that layer as
    it was trained, and float32 keeps its precision on inputs that are far from zero.

    Attributes
    ----------
    layers : tuple of Layer
        The dense layers in evaluation order. Each has `weights` of shape (n_inputs, n_units), a
        `bias` vector and the name of its `activation`.
    scale : array or None
        The factor of each input column. It applies only if `shift` is set too.
    shift : array or None
        The offset that is added to each input column after `scale`.
    endings : tuple of OutputTransform
        The `activation`, `scale` and `shift` of each consecutive block of `width` output units.
        Unless it is empty, it replaces the activation of the last layer.
    is_plain : bool
        Whether the layers form a single sequence. If so, weight methods count a linear hidden
        layer as hidden units; otherwise they fold it into the layers that follow it.
    """

    layers: tuple[Layer, ...]
    scale: FloatArray | None = None
    shift: FloatArray | None = None
    endings: tuple[OutputTransform, ...] = ()
    is_plain: bool = True

    @classmethod
    def from_weights(
        cls,
        weights: Sequence[ArrayLike],
        biases: Sequence[ArrayLike | None] | None = None,
        activation: str | Sequence[str] = "relu",
        output_activation: str = "identity",
    ) -> Network:
        """Create a sequential network from its weight matrices.

        Parameters
        ----------
        weights : sequence of arrays
            One matrix per layer, of shape (n_inputs, n_units).
        biases : sequence of arrays, optional
            One vector per layer. The default is zeros.
        activation : str or sequence of str, default "relu"
            The activation of all hidden layers, or one name per hidden layer.
        output_activation : str, default "identity"
            The activation of the last layer.

        Returns
        -------
        Network
            A model that every method accepts.

        Examples
        --------
        >>> import weighin as wi
        >>> wi.Network.from_weights([[[1, -1]], [1, 1]]).predict([[-3]]).tolist()
        [[3.0]]
        """
        matrices = _validate_matrices(weights)
        hidden_count = len(matrices) - 1
        names = [activation] * hidden_count if isinstance(activation, str) else list(activation)
        bias_vectors = [None] * len(matrices) if biases is None else list(biases)
        if len(names) != hidden_count or len(bias_vectors) != len(matrices):
            raise WeighinError(
                f"{len(matrices)} weight matrices require {len(matrices)} bias vectors and "
                f"{hidden_count} hidden activations; got {len(bias_vectors)} and {len(names)}.",
                code="layer_count_mismatch",
            )
        names = [resolve_activation(name, ELEMENTWISE_ACTIVATIONS) for name in names]
        names.append(resolve_activation(output_activation, OUTPUT_ACTIVATIONS))
        return cls(tuple(map(_build_layer, matrices, bias_vectors, names)))

    @property
    def widths(self) -> tuple[int, ...]:
        """The number of inputs, followed by the number of units in each layer."""
        return (len(self.layers[0].weights), *(len(layer.bias) for layer in self.layers))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.layers[0].weights.dtype

    @cached_property
    def incoming_weights(self) -> list[WeightsBySource]:
        """The weights of each layer, split by source."""
        layer_weights, widths = [], self.widths
        for depth, layer in enumerate(self.layers):
            sources = () if layer.activation == "product" else layer.sources or (depth,)
            boundaries = np.cumsum([widths[source] for source in sources], dtype=int)
            matrices = np.split(layer.weights, boundaries[:-1])
            layer_weights.append(dict(zip(sources, matrices, strict=False)))
        return layer_weights

    @property
    def product_layer(self) -> Layer | None:
        """The first layer that multiplies two sources, as in a gated linear unit."""
        return next((layer for layer in self.layers if layer.activation == "product"), None)

    @property
    def final_activation(self) -> str | None:
        return None if self.endings else self.layers[-1].activation

    def scaled(self, X: ArrayLike) -> FloatArray:
        """Apply the input scaler to `X`.

        Parameters
        ----------
        X : array
            The inputs, of shape (n_rows, n_inputs).

        Returns
        -------
        array
            `X * scale + shift`, or `X` if there is no scaler, in the dtype of the weights.
        """
        inputs = np.asarray(X)
        if self.scale is None or self.shift is None:
            return inputs.astype(self.dtype, copy=False)
        # Embeddings and one-hot columns come last and are rarely scaled, so they are only copied.
        stop = np.flatnonzero((self.scale != 1) | (self.shift != 0)).max(initial=-1) + 1
        scaled_inputs = np.empty(inputs.shape, self.dtype)
        scaled_inputs[..., :stop] = inputs[..., :stop] * self.scale[:stop] + self.shift[:stop]
        scaled_inputs[..., stop:] = inputs[..., stop:]
        return scaled_inputs

    def compute_input_terms(self, X: ArrayLike) -> dict[int, FloatArray]:
        """Compute the bias plus the contribution of `X` for each layer connected to the inputs."""
        inputs = self.scaled(X)
        return {
            depth: inputs @ weights[0] + self.layers[depth].bias
            for depth, weights in enumerate(self.incoming_weights)
            if 0 in weights
        }

    def forward(self, from_inputs: Mapping[int, FloatArray]) -> ForwardPass:
        """Compute the preactivations of all layers and the activations of the hidden layers.

        Parameters
        ----------
        from_inputs : dict of int to array
            For each layer that is connected to the inputs, by its index in `layers`: the scaled
            inputs times their weights, plus the bias. In a sequential network, that is layer 0.

        Returns
        -------
        tuple
            Two lists of arrays of shape (n_rows, n_units): the preactivations of all layers, and
            the activations of the hidden layers.

        Examples
        --------
        >>> import weighin as wi
        >>> network = wi.Network.from_weights([[[1, -1]], [1, 1]])
        >>> layer = network.layers[0]
        >>> input_term = network.scaled([[-3]]) @ layer.weights + layer.bias
        >>> preactivations, activations = network.forward({0: input_term})
        >>> activations[0].tolist(), network.ended(preactivations[-1]).tolist()
        ([[0.0, 3.0]], [[3.0]])
        """
        preactivations: list[FloatArray] = []
        activations: list[FloatArray] = []
        for depth, layer in enumerate(self.layers):
            weights = self.incoming_weights[depth]
            total: Any = from_inputs.get(depth)
            if layer.activation == "product":
                first, second = layer.sources or ()
                total = activations[first - 1] * activations[second - 1]
            for source in weights.keys() - {0}:
                term = activations[source - 1] @ weights[source]
                term += layer.bias if total is None else total
                total = term
            preactivations.append(total)
            if depth < len(self.layers) - 1:
                activations.append(layer.activate(total))
        return ForwardPass(preactivations, activations)

    def ended(self, sums: FloatArray) -> FloatArray:
        """Apply the output activation, or `endings`, to the preactivations of the last layer.

        Parameters
        ----------
        sums : array
            The last of the preactivations that `forward` returns, of shape (n_rows, n_outputs).

        Returns
        -------
        array
            The outputs, of the same shape.
        """
        if not self.endings:
            return self.layers[-1].activate(sums)
        boundaries = np.cumsum([transform.width for transform in self.endings])[:-1]
        blocks = zip(self.endings, np.split(sums, boundaries, axis=1), strict=True)
        return np.hstack([transform.apply(block) for transform, block in blocks])

    def predict_from_input_terms(self, input_terms: Mapping[int, FloatArray]) -> FloatArray:
        """Compute the outputs from the result of `compute_input_terms`."""
        return self.ended(self.forward(input_terms).preactivations[-1])

    def predict(self, X: ArrayLike) -> FloatArray:
        """Compute the outputs of the network.

        Parameters
        ----------
        X : array
            The inputs before scaling, of shape (n_rows, n_inputs).

        Returns
        -------
        array
            The outputs after the output activation, of shape (n_rows, n_outputs).
        """
        return self.predict_from_input_terms(self.compute_input_terms(X))

    def __repr__(self) -> str:
        names = ", ".join(layer.activation for layer in self.layers)
        return f"Network({'-'.join(map(str, self.widths))}; {names}; {self.dtype})"


def get_diagonal_factors(matrix: FloatArray) -> FloatArray | None:
    """Return the diagonal of a diagonal `matrix`, such as that of a skip connection, or `None`."""
    factors = matrix.diagonal()
    is_square = matrix.shape[0] == matrix.shape[1] > 1
    return factors if is_square and np.count_nonzero(matrix) == np.count_nonzero(factors) else None


def _validate_matrices(weights: Sequence[ArrayLike]) -> list[FloatArray]:
    with wrap_errors(
        "weights must be a list of numeric matrices, one per layer", code="invalid_weights"
    ):
        arrays = [np.asarray(matrix) for matrix in weights]
        is_float32 = all(array.dtype == np.float32 for array in arrays)
        arrays = [array.astype(np.float32 if is_float32 else np.float64) for array in arrays]
    if arrays and arrays[-1].ndim == 1:
        arrays[-1] = arrays[-1][:, None]
    shapes = [array.shape for array in arrays]
    are_matrices = bool(shapes) and all(len(shape) == 2 and min(shape) > 0 for shape in shapes)
    if not are_matrices or any(first[1] != second[0] for first, second in pairwise(shapes)):
        raise WeighinError(
            f"weights has shapes {shapes}, but the row count of each matrix must equal the column "
            "count of the previous one. Pass one matrix of shape (n_inputs, n_units) per layer; "
            "transpose matrices from MATLAB and PyTorch.",
            code="weight_shape_mismatch",
        )
    return arrays


def _build_layer(weights: FloatArray, bias: ArrayLike | None, activation: str) -> Layer:
    unit_count = weights.shape[1]
    bias_vector = np.array(np.zeros(unit_count) if bias is None else bias, weights.dtype).ravel()
    if len(bias_vector) != unit_count:
        raise WeighinError(
            f"A layer of {unit_count} units requires {unit_count} biases; got {len(bias_vector)}.",
            code="bias_shape_mismatch",
        )
    if not (np.isfinite(weights).all() and np.isfinite(bias_vector).all()):
        raise WeighinError(
            "The weights or biases contain NaN or infinity. Retrain the network.",
            code="non_finite_weights",
        )
    return Layer(weights, bias_vector, activation, DEFAULT_SLOPES.get(activation, 0.0))
