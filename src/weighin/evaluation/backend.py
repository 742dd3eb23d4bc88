"""The interface that every back end implements.

Predictions are float64 arrays of shape (pair_count, output_count) to which the link has been
applied. NumPy back ends store them in column-major order, so that loops run along the long axis.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np

from weighin.core.arrays import Array, DeviceArray, FloatArray, IntArray, get_namespace, to_host
from weighin.data.row_batch import RowBatch
from weighin.data.table import Table
from weighin.evaluation.perturbations import (
    FeatureReplacement,
    IntegrationPath,
    Perturbation,
    RowPairs,
    SeparateReplacements,
    SequentialReplacement,
)
from weighin.metrics.links import OutputLink
from weighin.models.bound_model import MAX_SIZE_CHECK_PREDICTION_COUNT, BoundModel


def stack_steps(sequence: Iterator[DeviceArray], step_count: int) -> DeviceArray:
    steps = [step.T for step in islice(sequence, step_count)]
    return get_namespace(steps[0]).stack(steps, axis=1)


def predict_each_feature(
    predict: Callable[[FeatureReplacement], DeviceArray], perturbation: SeparateReplacements
) -> DeviceArray:
    donors = to_host(perturbation.donors)
    rows = np.arange(donors.shape[1])
    by_feature = [
        predict(FeatureReplacement(index, RowPairs(rows, feature_donors))).T
        for index, feature_donors in zip(perturbation.feature_indices, donors, strict=True)
    ]
    xp = get_namespace(by_feature[0])
    return (by_feature[0] if len(by_feature) == 1 else xp.concat(by_feature, axis=1)).T


class Reducer[P: Perturbation, S](Protocol):
    """Reduces the predictions for a perturbation to statistics on the host."""

    def reduce(self, evaluator: BatchEvaluator, perturbation: P) -> S: ...


class BatchEvaluator(ABC):
    """A loaded batch of rows. Its methods may be called from several threads at once."""

    @property
    @abstractmethod
    def baseline_predictions(self) -> DeviceArray:
        """The predictions for the unperturbed rows."""

    @abstractmethod
    def predict_perturbed(self, perturbation: FeatureReplacement) -> DeviceArray: ...

    def predict_separately(self, perturbation: SeparateReplacements) -> DeviceArray:
        """A back end may override this to evaluate all features at once."""
        return predict_each_feature(self.predict_perturbed, perturbation)

    @property
    def raw_rows(self) -> DeviceArray | None:
        """The rows before preprocessing, if they are on a device."""
        return None

    @abstractmethod
    def predict_sequence(self, perturbation: SequentialReplacement) -> Iterator[DeviceArray]:
        """Yield the predictions after each step. Steps that are not consumed are not computed."""

    def predict_steps(self, perturbation: SequentialReplacement, step_count: int) -> DeviceArray:
        """Return the first `step_count` steps at once, as (output, step, pair)."""
        return stack_steps(self.predict_sequence(perturbation), step_count)

    def reduce_perturbed[P: Perturbation, S](self, perturbation: P, reducer: Reducer[P, S]) -> S:
        """Evaluate and reduce a perturbation. A back end may override this with a fused kernel."""
        return reducer.reduce(self, perturbation)

    @abstractmethod
    def compute_gradients(self, path: IntegrationPath, column_stds: FloatArray) -> FloatArray:
        """Average the gradients along `path`, giving (row_count, output_count, column_count).

        Columns are the encoded columns of the bound model. A gradient that does not exist is NaN.
        `column_stds` scales finite differences; a column where it is 0 may be left at 0.
        """

    @abstractmethod
    def predict_at(self, points: FloatArray) -> FloatArray:
        """Predict the rows with their numeric encoded columns replaced by `points`."""


class DeviceLimits(NamedTuple):
    """The amounts of work that fill a device without exhausting its memory."""

    batch_row_count: int
    task_prediction_count: int


class Backend(ABC):
    """Evaluates a bound model, or one bound model per cross-validation fold."""

    model: BoundModel  # of the first fold, for the properties that all folds share
    # `None` if the model runs in its own framework, which then manages the threads.
    multiplications_per_prediction: int | None = None
    default_prediction_budget: int
    model_count: int = 1  # that predict each perturbed row: the members of an ensemble
    # The most predictions that its checks make after preparation, for each model.
    check_prediction_count: int = MAX_SIZE_CHECK_PREDICTION_COUNT
    device_limits: DeviceLimits | None = None
    has_exact_gradients: bool = True  # otherwise they are finite differences

    @property
    def fold_backends(self) -> tuple[Backend, ...]:
        return (self,)

    @property
    def has_weights(self) -> bool:
        """Whether the weight methods apply: every model is a network without gated layers."""
        networks = (backend.model.network for backend in self.fold_backends)
        return all(network is not None and network.product_layer is None for network in networks)

    @abstractmethod
    def load_batch(self, batch: RowBatch, link: OutputLink) -> BatchEvaluator:
        """Create an evaluator, which defers all work, and any error, to its first use."""

    @abstractmethod
    def predict_encoded(self, encoded: Table) -> Array:
        """Return the raw outputs of `model` in their own shape. It may overwrite `encoded`."""

    def predict_outputs(self, table: Table, row_indices: IntArray) -> Array:
        """Return the raw outputs of `model` for rows of an unencoded table, in their own shape."""
        return self.predict_encoded(self.model.encode(table, row_indices))
