"""Perturbed predictions from a model that is called on batches of modified rows."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from weighin.backends.deduplication import DeduplicatingPredictor
from weighin.core.arrays import Array, BoolArray, FloatArray, IntArray
from weighin.data.table import Table
from weighin.evaluation.perturbations import FeatureSelection, RowPairs, SequentialReplacement
from weighin.metrics.links import OutputLink
from weighin.models.bound_model import BoundModel

_ROUNDING_MULTIPLE = 8  # of the outputs' machine epsilon
_ROUNDING_PREVIEW_PAIR_COUNT = 64

# Overwrites some columns of a copy of `rows` with the values of `donors`.
type _ColumnReplacer = Callable[[Table, IntArray, IntArray], Table]


class ChunkedPredictor(DeduplicatingPredictor):
    """Calls a model in chunks of at most `batch_size` rows, and suppresses its rounding noise."""

    def __init__(self, model: BoundModel, link: OutputLink, batch_size: int) -> None:
        self.model = model
        self._link = link
        self._batch_size = batch_size
        self._output_epsilon = 0.0

    def _split_into_chunks(self, *arrays: Array) -> Iterator[tuple[Array, ...]]:
        row_count, size = len(arrays[0]), self._batch_size
        # Chunks of equal size are fastest, but each of them would be padded to a bucket.
        sections = (
            range(size, row_count, size)
            if self.model.settings.uses_buckets
            else -(-row_count // size)
        )
        return zip(*(np.array_split(array, sections) for array in arrays), strict=True)

    def _predict_in_chunks(self, predict: Callable[..., Array], *arrays: Array) -> FloatArray:
        # The outputs are copied, because a model may reuse its output buffer.
        chunks = [np.array(predict(*chunk)) for chunk in self._split_into_chunks(*arrays)]
        outputs = np.concatenate(chunks)
        if outputs.dtype.kind == "f":
            self._output_epsilon = float(np.finfo(outputs.dtype).eps)
        outputs = np.asfortranarray(outputs.reshape(len(outputs), -1), np.float64)
        return np.asarray(self._link(outputs))

    def _is_rounding_noise(self, deltas: FloatArray) -> BoolArray:
        """A framework rounds differently in each batch, but an unused feature must score 0."""
        magnitudes = np.abs(self.baseline_predictions).max(axis=0)
        return np.asarray(np.abs(deltas) <= _ROUNDING_MULTIPLE * self._output_epsilon * magnitudes)

    def _suppress_rounding_noise(self, predictions: FloatArray, rows: IntArray) -> FloatArray:
        """Return the baseline predictions if `predictions` differ from them only by rounding."""
        preview = slice(_ROUNDING_PREVIEW_PAIR_COUNT)
        preview_deltas = predictions[preview] - self.baseline_predictions[rows[preview]]
        if not self._is_rounding_noise(preview_deltas).all():
            return predictions
        baseline = self.baseline_predictions[rows]
        return baseline if self._is_rounding_noise(predictions - baseline).all() else predictions


class BlackBoxPredictor(ChunkedPredictor):
    def __init__(self, model: BoundModel, encoded: Table, link: OutputLink) -> None:
        super().__init__(model, link, model.choose_batch_size(encoded))
        self._encoded = encoded
        padding = model.padding
        self._donor_values = (
            padding.fill_padded_steps(encoded.values) if padding else encoded.values
        )
        self._padding_mask = padding.compute_mask(encoded.values) if padding else None
        self._can_reuse_input = not (
            encoded.is_frame or model.accepts_frames or model.remaining_steps
        )
        self.baseline_predictions = self._predict_in_chunks(
            self._predict_unperturbed, np.arange(len(encoded))
        )

    def predict_sequence(self, perturbation: SequentialReplacement) -> Iterator[FloatArray]:
        pairs, orders = perturbation.pairs, perturbation.feature_orders
        rows, donors = pairs.flattened
        # The step at which each column is replaced, as (pair, column).
        column_steps = np.argsort(orders, axis=1)[:, self.model.column_to_feature]
        column_steps = np.repeat(column_steps.astype(np.int32), pairs.repeat_count, axis=0)
        previous = self.baseline_predictions[rows]
        for step in range(orders.shape[1]):
            current = self._predict_in_chunks(
                self._predict_masked, rows, donors, column_steps <= step
            )
            previous = np.where(self._is_rounding_noise(current - previous), previous, current)
            yield previous

    def _predict_unperturbed(self, rows: IntArray) -> Array:
        """Predict, and also detect whether the model modifies its input."""
        inputs = self._encoded.take(rows)
        outputs = self.model.predict(inputs)
        if self._can_reuse_input:
            self._can_reuse_input = np.array_equal(inputs.values, self._encoded.take(rows).values)
        return outputs

    def _predict_pairs(
        self, features: FeatureSelection, rows: IntArray, donors: IntArray
    ) -> FloatArray:
        replace_columns = self._create_column_replacer(self.model.get_columns(features))

        def predict_chunk(chunk_rows: IntArray, chunk_donors: IntArray) -> Array:
            inputs = self._encoded.take(chunk_rows)
            return self.model.predict(replace_columns(inputs, chunk_rows, chunk_donors))

        predictions = self._predict_in_chunks(predict_chunk, rows, donors)
        return self._suppress_rounding_noise(predictions, rows)

    def _predict_all_pairs(self, features: FeatureSelection, pairs: RowPairs) -> FloatArray:
        """Copy the rows once for all repeats, if a single repeat nearly fills a model batch."""
        if not self._can_reuse_input or len(pairs.rows) < self._batch_size // 2:
            return super()._predict_all_pairs(features, pairs)
        replace_columns = self._create_column_replacer(self.model.get_columns(features))

        def predict_chunk(rows: IntArray, donors: IntArray) -> Array:
            inputs = self._encoded.take(rows)
            repeats = [
                np.array(self.model.predict(replace_columns(inputs, rows, repeat_donors)))
                for repeat_donors in donors.T
            ]
            return np.stack(repeats, axis=1).reshape(donors.size, -1)

        predictions = self._predict_in_chunks(predict_chunk, pairs.rows, pairs.donors)
        return self._suppress_rounding_noise(predictions, pairs.flattened[0])

    def _create_column_replacer(self, columns: IntArray) -> _ColumnReplacer:
        if self._encoded.is_frame:
            column_list = columns.tolist()
            return lambda inputs, rows, donors: self._encoded.copy_donor_values(
                inputs, dict.fromkeys(column_list, donors)
            )
        selection, donor_values = _to_slice(columns), self._donor_values.take(columns, axis=1)

        def replace_columns(inputs: Table, rows: IntArray, donors: IntArray) -> Table:
            values = donor_values.take(donors, axis=0)
            if self._padding_mask is not None:
                is_padding = self._padding_mask[np.ix_(rows, columns)]
                values = np.where(is_padding, inputs.values[:, selection], values)
            inputs.values[:, selection] = values
            return inputs

        return replace_columns

    def _predict_masked(self, rows: IntArray, donors: IntArray, is_replaced: BoolArray) -> Array:
        if self._encoded.is_frame:
            source_rows = np.where(is_replaced.T, donors, rows)
            return self.model.predict(
                self._encoded.take_with_donors(rows, dict(enumerate(source_rows)))
            )
        inputs = self._encoded.take(rows)
        if self._padding_mask is not None:
            is_replaced = is_replaced & ~self._padding_mask[rows]
        np.copyto(inputs.values, self._donor_values[donors], where=is_replaced)
        return self.model.predict(inputs)

    def _get_comparable_values(self, columns: IntArray, max_row_count: int | None = None) -> Array:
        table = Table(self._donor_values, ())
        if max_row_count is not None:
            table = table.take(np.arange(min(len(table), max_row_count)))
        if not table.is_frame and table.values.dtype.kind in "bf":
            return np.asarray(table.values[:, columns].T)
        codes = [_factorize_column(table.get_column(column)) for column in columns]
        return np.array(codes).reshape(len(columns), len(table))


def _factorize_column(column: pd.Series) -> IntArray:
    try:
        return np.asarray(pd.factorize(column)[0])
    except TypeError:  # unhashable elements, such as lists
        return np.arange(len(column))


def _to_slice(columns: IntArray) -> slice | IntArray:
    """Convert evenly spaced indices to a slice, which NumPy copies several times faster."""
    strides = set(np.diff(columns).tolist()) or {1}
    return slice(columns[0], columns[-1] + 1, strides.pop()) if len(strides) == 1 else columns
