"""The objective: an encoding of the targets, a link, and a metric that compares the two."""

from dataclasses import dataclass

import numpy as np

from weighin.core.arrays import Array, BoolArray, FloatArray, IntArray
from weighin.core.target_types import TargetType
from weighin.data.conversion import infer_array_dtype
from weighin.data.row_batch import RowBatch
from weighin.data.table import Table
from weighin.metrics.base import Metric
from weighin.metrics.builtin import predict_classes
from weighin.metrics.links import OutputLink
from weighin.metrics.output_spec import OutputSpec
from weighin.models.padding import Padding


@dataclass(frozen=True, eq=False)
class Objective:
    output_spec: OutputSpec  # as the metric reads it; has all classes even with a `focus_class`
    metric: Metric
    focus_class: int | None = None  # only the rows of this class are scored
    padding: Padding | None = None  # of a sequence output, whose padded steps are not scored
    target_columns: IntArray | None = None  # of `y`, if it has extra columns or another order
    fixed_constant_prediction: FloatArray | None = None  # if predictions differ in scale from `y`
    output_scales: FloatArray | None = None  # by which the metric multiplies each output's loss

    @property
    def link(self) -> OutputLink:
        return self.output_spec.link

    @property
    def output_names(self) -> tuple[str, ...]:
        """The name of each term of the metric."""
        spec = self.output_spec
        return spec.labels if spec.is_multi_head else spec.output_names

    @property
    def is_by_class(self) -> bool:
        """Whether a change in the score can be attributed to each true class."""
        return self._is_multiclass and self.metric.is_row_mean and self.output_spec.step_count == 1

    def encode_targets(self, y: Array, table: Table) -> FloatArray:
        """Encode `y` like the predictions for `table`, with NaN at padded steps."""
        if self.target_columns is not None:
            y = infer_array_dtype(y[:, self.target_columns])
        row_count = len(y)
        y_by_step = y.reshape(row_count * self.output_spec.step_count, -1)
        if self.padding is None:
            return self.output_spec.encode_targets(y_by_step).reshape(row_count, -1)
        is_unpadded = ~self.padding.find_padded_steps(table.values).ravel()
        encoded = self.output_spec.encode_targets(y_by_step[is_unpadded])
        y_true = np.full((len(is_unpadded), encoded.shape[1]), np.nan)
        y_true[is_unpadded] = encoded
        return y_true.reshape(row_count, -1)

    def compute_constant_prediction(self, batch: RowBatch) -> FloatArray:
        """Return the best prediction that ignores the input, of shape (output_count,)."""
        if self.fixed_constant_prediction is not None:
            return self.fixed_constant_prediction
        step_count = self.output_spec.step_count
        y_true = batch.y_true.reshape(len(batch) * step_count, -1)
        weights = None if batch.weights is None else batch.weights.repeat(step_count)
        if self.padding is not None:
            is_unpadded = ~np.isnan(y_true[:, 0])
            y_true = y_true[is_unpadded]
            weights = None if weights is None else weights[is_unpadded]
        if self.metric.is_minimized_by_median:
            constant = np.quantile(y_true, 0.5, axis=0, weights=weights, method="inverted_cdf")
        else:
            constant = np.average(y_true, axis=0, weights=weights)
        return np.tile(constant, step_count)

    def get_scored_mask(self, batch: RowBatch) -> BoolArray | None:
        return None if self.focus_class is None else batch.y_true[:, self.focus_class] > 0

    def get_row_weights(self, batch: RowBatch) -> FloatArray | None:
        """Return the sample weights, with 0 for the rows that are not scored."""
        is_scored = self.get_scored_mask(batch)
        return batch.weights if is_scored is None else is_scored * batch.effective_weights

    def compute_weighted_score(self, batch: RowBatch, predictions: FloatArray) -> float:
        """Return the score times the total weight. `predictions` may be one row for all."""
        weights = self.get_row_weights(batch)
        total_weight = len(batch) if weights is None else float(weights.sum())
        if not total_weight:
            return 0.0
        predictions = np.broadcast_to(predictions, (len(batch), predictions.shape[-1]))
        return total_weight * self.metric.evaluate(batch.y_true, predictions, weights)

    def count_classes(self, values: FloatArray) -> IntArray:
        """Count the rows of each class in targets or predictions. Regression has no counts."""
        if not self.output_spec.is_classification:
            return np.zeros(0)
        column_count = values.shape[1] // self.output_spec.step_count
        values = np.asfortranarray(values.reshape(-1, column_count))
        if column_count == 1:
            return np.array([(values > 0.5).sum(), (values <= 0.5).sum()])
        return np.asarray(predict_classes(values, self._is_multiclass).sum(axis=0))

    @property
    def _is_multiclass(self) -> bool:
        return self.output_spec.target_type == TargetType.MULTICLASS
