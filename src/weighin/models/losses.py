"""Losses and metrics of PyTorch and Keras, as functions of NumPy arrays."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from weighin.core.arrays import Array
from weighin.data.conversion import to_numpy
from weighin.models.introspection import is_instance_of


@dataclass(frozen=True)
class FrameworkLoss:
    """`compute(y_true, outputs)` takes the model's raw outputs, as the loss did in training."""

    name: str
    compute: Callable[[Array, Array], Array]  # returns a scalar, or a value for each row
    higher_is_better: bool | None


def find_framework_loss(scoring: Any) -> FrameworkLoss | None:
    """Wrap `scoring` if it is a loss or metric of a deep-learning framework."""
    name = getattr(scoring, "__name__", type(scoring).__name__)
    library = str(getattr(scoring, "__module__", "")).partition(".")[0]
    if any(is_instance_of(scoring, module, "Metric") for module in ("keras", "torchmetrics")):
        higher_is_better = getattr(scoring, "higher_is_better", None)
        return FrameworkLoss(name, partial(_compute_stateful_metric, scoring), higher_is_better)
    if is_instance_of(scoring, "keras", "Loss"):
        if scoring.reduction != "sum":
            scoring = _copy_with_reduction(scoring, None)
        return FrameworkLoss(name, partial(_compute_keras_loss, scoring), higher_is_better=False)
    if library == "keras":
        return FrameworkLoss(name, partial(_compute_keras_loss, scoring), higher_is_better=None)
    if library == "torch":
        if _is_mean_over_rows(scoring):
            scoring = _copy_with_reduction(scoring, "none")
        return FrameworkLoss(name, partial(_compute_torch_loss, scoring), higher_is_better=False)
    if is_instance_of(scoring, "torch.nn", "Module"):
        return FrameworkLoss(name, partial(_compute_torch_loss, scoring), higher_is_better=None)
    return None


def _is_mean_over_rows(loss: Any) -> bool:
    """With class weights, PyTorch divides by the sum of the weights instead of the row count."""
    return getattr(loss, "reduction", "") == "mean" and getattr(loss, "weight", None) is None


def _copy_with_reduction(loss: Any, reduction: str | None) -> Any:
    loss = copy.copy(loss)
    loss.reduction = reduction
    return loss


def _compute_keras_loss(loss: Any, y_true: Array, outputs: Array) -> Array:
    import keras

    return np.asarray(keras.ops.convert_to_numpy(loss(y_true, outputs)))


def _compute_torch_loss(loss: Any, y_true: Array, outputs: Array) -> Array:
    import torch

    buffers = list(loss.buffers()) if isinstance(loss, torch.nn.Module) else []
    predictions = torch.tensor(outputs).to(buffers[0]) if buffers else torch.tensor(outputs)
    targets = torch.tensor(y_true).to(predictions)
    with torch.no_grad():
        if y_true.shape[1] == 1 < outputs.shape[1] and not (y_true % 1).any():
            # The integers may be class indices. If the loss rejects that, they are values.
            with suppress(RuntimeError, IndexError, ValueError):
                return to_numpy(loss(predictions, targets[:, 0].long()))
        return to_numpy(loss(predictions, targets))


def _compute_stateful_metric(metric: Any, y_true: Array, outputs: Array) -> Array:
    """Evaluate a new copy of `metric`, because a metric accumulates state across calls."""
    if hasattr(metric, "get_config"):
        return _compute_keras_loss(metric.from_config(metric.get_config()), y_true, outputs)
    import torch

    metric = metric.clone().cpu()
    metric.reset()
    predictions, targets = (
        torch.tensor(array[:, 0] if array.shape[1] == 1 else array) for array in (outputs, y_true)
    )
    is_classification = "classification" in type(metric).__module__.split(".")
    return to_numpy(metric(predictions, targets.long() if is_classification else targets))
