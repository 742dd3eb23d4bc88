"""Perturbed predictions for a sparse table, in which a replacement changes few rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from weighin.backends.black_box.predictor import BlackBoxPredictor, ChunkedPredictor
from weighin.backends.lazy_property import lazy_property
from weighin.core.arrays import Array, FloatArray, IntArray
from weighin.core.prediction_meter import charge_predictions
from weighin.data.row_batch import RowBatch
from weighin.evaluation.perturbations import FeatureSelection, RowPairs, SequentialReplacement
from weighin.metrics.links import OutputLink
from weighin.models.bound_model import BoundModel
from weighin.network.graph import Network

_SPARSE_BATCH_SIZE = 2**14


def can_stay_sparse(model: BoundModel, batch: RowBatch) -> bool:
    return batch.table.is_sparse and not model.precomputed_steps


class SparsePredictor(ChunkedPredictor):
    def __init__(self, model: BoundModel, batch: RowBatch, link: OutputLink) -> None:
        self._table = table = batch.table.subset(batch.row_indices)
        needs_dense_rows = not model.accepts_frames and model.network is None
        batch_size = model.choose_batch_size(table) if needs_dense_rows else _SPARSE_BATCH_SIZE
        super().__init__(model, link, batch_size)
        if model.network is not None:
            non_finite_columns = table.values.indices[~np.isfinite(table.values.data)]
            model.check_finite(np.isin(np.arange(table.column_count), non_finite_columns)[None])
        rows = np.arange(len(table))
        self.baseline_predictions = self._predict_replaced(np.empty(0, np.intp), rows, rows)

    def predict_sequence(self, perturbation: SequentialReplacement) -> Iterator[FloatArray]:
        """Use dense rows, because most of a row soon comes from its donor."""
        pairs = perturbation.pairs
        used_rows, positions = np.unique(np.c_[pairs.rows, pairs.donors], return_inverse=True)
        positions = positions.reshape(len(pairs.rows), -1)
        encoded = self.model.encode(self._table, used_rows)
        return BlackBoxPredictor(self.model, encoded, self._link).predict_sequence(
            replace(perturbation, pairs=RowPairs(positions[:, 0], positions[:, 1:]))
        )

    def _predict_pairs(
        self, features: FeatureSelection, rows: IntArray, donors: IntArray
    ) -> FloatArray:
        predictions = self._predict_replaced(self.model.get_columns(features), rows, donors)
        return self._suppress_rounding_noise(predictions, rows)

    def _predict_replaced(self, columns: IntArray, rows: IntArray, donors: IntArray) -> FloatArray:
        network = self.model.network
        predict = self._call_model if network is None else partial(self._run_network, network)
        return self._predict_in_chunks(partial(predict, columns), rows, donors)

    def _call_model(self, columns: IntArray, rows: IntArray, donors: IntArray) -> Array:
        row_values, donor_values = self._table.values[rows], self._table.values[donors]
        row_values.data[np.isin(row_values.indices, columns)] = 0
        donor_values.data[~np.isin(donor_values.indices, columns)] = 0
        inputs = self._table.with_values(row_values + donor_values)
        return self.model.predict(inputs if self.model.accepts_frames else inputs.to_array_table())

    def _run_network(
        self, network: Network, columns: IntArray, rows: IntArray, donors: IntArray
    ) -> Array:
        charge_predictions(len(rows))
        values = self._get_comparable_values(columns).astype(np.float64)
        deltas = (values[:, donors] - values[:, rows]).T
        input_terms = {
            depth: terms[rows] + deltas @ _get_raw_input_weights(network, depth, columns)
            for depth, terms in self._input_terms.items()
        }
        return self.model.transform_outputs(network.predict_from_input_terms(input_terms))

    @lazy_property
    def _input_terms(self) -> dict[int, FloatArray]:
        network = self.model.network
        assert network is not None
        intercepts = network.compute_input_terms(np.zeros((1, self._table.column_count)))
        return {
            depth: intercept
            + self._table.values @ _get_raw_input_weights(network, depth, slice(None))
            for depth, intercept in intercepts.items()
        }

    def _get_comparable_values(self, columns: IntArray, max_row_count: int | None = None) -> Array:
        return self._table.get_columns(columns)[:, :max_row_count]

    def _should_deduplicate(self, columns: IntArray) -> bool:
        return True


def _get_raw_input_weights(network: Network, depth: int, columns: IntArray | slice) -> FloatArray:
    """Return a layer's weights on `columns`, with the network's input scaling folded in."""
    weights = network.incoming_weights[depth][0][columns].astype(np.float64)
    return weights if network.scale is None else weights * network.scale[columns, None]
