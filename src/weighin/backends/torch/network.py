"""A `Network` whose weights are tensors on a device."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from weighin.backends.torch.devices import to_tensor
from weighin.network.graph import Network, get_diagonal_factors

# PyTorch's own functions are single kernels, where the shared formulas would be several.
_ACTIVATIONS: dict[str, Callable[[Tensor, Any], Tensor]] = {
    "identity": lambda z, slope: z,
    "product": lambda z, slope: z,
    "relu": lambda z, slope: z.relu(),
    "leaky_relu": lambda z, slope: torch.where(z > 0, z, slope * z),
    "elu": lambda z, slope: torch.where(z > 0, z, slope * z.clamp(max=0).expm1()),
    "selu": lambda z, slope: functional.selu(z),
    "sigmoid": lambda z, slope: z.sigmoid(),
    "tanh": lambda z, slope: z.tanh(),
    "silu": lambda z, slope: functional.silu(z),
    "gelu": lambda z, slope: functional.gelu(z),
    "gelu_tanh": lambda z, slope: functional.gelu(z, approximate="tanh"),
    "softplus": lambda z, slope: functional.softplus(z, threshold=40),
    "mish": lambda z, slope: functional.mish(z),
    "softmax": lambda z, slope: z.softmax(-1),
    "log_softmax": lambda z, slope: z.log_softmax(-1),
    "exp": lambda z, slope: z.clamp(max=80).exp(),
    "layer_norm": lambda z, epsilon: functional.layer_norm(z, z.shape[-1:], eps=epsilon),
}


class DeviceLayer(NamedTuple):
    weights: dict[int, Tensor]  # by source; a vector stands for a diagonal matrix
    bias: Tensor
    activation: str
    slope: Tensor | float
    product_sources: tuple[int, ...]


class ForwardPass(NamedTuple):
    preactivations: list[Tensor]  # of every layer
    activations: list[Tensor]  # by source: the scaled inputs, and then the hidden layers


class DeviceNetwork:
    def __init__(self, network: Network, device: torch.device) -> None:
        self.host_network, self.device = network, device
        self.dtype = torch.float64 if network.dtype == np.float64 else torch.float32
        self.layers = list(map(self._load_layer, range(len(network.layers))))
        self._scaler = None
        if network.scale is not None and network.shift is not None:
            self._scaler = to_tensor(network.scale, device), to_tensor(network.shift, device)

    def scale_inputs(self, rows: Tensor) -> Tensor:
        if self._scaler is not None:
            rows = rows * self._scaler[0] + self._scaler[1]
        return rows.to(self.dtype)

    def run_forward_pass(self, rows: Tensor) -> ForwardPass:
        preactivations, activations = [], [self.scale_inputs(rows)]
        for layer in self.layers:
            total = layer.bias
            if layer.product_sources:
                total = (
                    activations[layer.product_sources[0]] * activations[layer.product_sources[1]]
                )
            for source, weights in layer.weights.items():
                add_product = torch.addmm if weights.ndim == 2 else torch.addcmul
                total = add_product(total, activations[source], weights)
            preactivations.append(total)
            if len(preactivations) < len(self.layers):
                activations.append(_ACTIVATIONS[layer.activation](total, layer.slope))
        return ForwardPass(preactivations, activations)

    def activate_outputs(self, preactivations: Tensor) -> Tensor:
        """The equivalent of `Network.ended`, in float64."""
        preactivations, endings = preactivations.double(), self.host_network.endings
        if not endings:
            return _ACTIVATIONS[self.layers[-1].activation](preactivations, self.layers[-1].slope)
        blocks = preactivations.split([ending.width for ending in endings], dim=1)
        outputs = []
        for ending, block in zip(endings, blocks, strict=True):
            slope, scale, shift = (
                to_tensor(np.array(values, np.float64), self.device)
                for values in (ending.slope, ending.scale, ending.shift)
            )
            outputs.append(_ACTIVATIONS[ending.activation](block, slope) * scale + shift)
        return torch.hstack(outputs)

    def predict(self, rows: Tensor) -> Tensor:
        return self.activate_outputs(self.run_forward_pass(rows).preactivations[-1])

    def _load_layer(self, depth: int) -> DeviceLayer:
        layer, weights = self.host_network.layers[depth], {}
        for source, matrix in self.host_network.incoming_weights[depth].items():
            is_candidate = source and not matrix[0, 1:].any()
            factors = get_diagonal_factors(matrix) if is_candidate else None
            weights[source] = self._load(matrix if factors is None else factors)
        slopes = np.unique(layer.slope)
        slope = self._load(layer.slope) if len(slopes) > 1 else float(slopes[0])
        sources = layer.sources if layer.activation == "product" else None
        return DeviceLayer(weights, self._load(layer.bias), layer.activation, slope, sources or ())

    def _load(self, values: Any) -> Tensor:
        return to_tensor(values, self.device).to(self.dtype)
