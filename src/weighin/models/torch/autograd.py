"""Reverse-mode differentiation, for PyTorch modules and for Keras on the PyTorch back end."""

from collections.abc import Callable
from typing import Any

import torch

from weighin.models.jacobians import GradientsByOutput


def compute_gradients(function: Callable[..., Any], inputs: list[Any]) -> GradientsByOutput:
    """Differentiate each column of `function(*inputs)` with respect to each input."""
    # cuDNN's recurrent layers have no backward pass in evaluation mode.
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.backends.cudnn.flags(enabled=False),
    ):
        leaves = [tensor.clone().requires_grad_() for tensor in inputs]
        outputs = function(*(leaf.clone() for leaf in leaves))  # a model may overwrite its input
        if not (leaves and outputs.requires_grad):
            return [[None] * len(leaves)] * int(outputs.shape[1])
        return [
            torch.autograd.grad(column.sum(), leaves, retain_graph=True, allow_unused=True)
            for column in outputs.unbind(dim=1)
        ]
