"""The back end for a `Network`, with compiled predictions and analytic gradients."""

import threading
from collections.abc import Callable
from functools import partial

import numpy as np

from weighin.backends.base import BatchPredictor, EncodedRows, SingleModelBackend
from weighin.backends.black_box.backend import BlackBoxBackend
from weighin.backends.black_box.predictor import BlackBoxPredictor
from weighin.backends.black_box.sparse_predictor import SparsePredictor, can_stay_sparse
from weighin.backends.lazy_property import lazy_property
from weighin.backends.numba.packed_network import PackedNetwork
from weighin.backends.numba.packing import pack_network
from weighin.backends.numba.predictor import KernelPredictor
from weighin.core.arrays import Array, FloatArray, IntArray
from weighin.core.errors import WeighinError
from weighin.core.option_names import format_option
from weighin.core.prediction_meter import charge_predictions, suspend_meter
from weighin.core.process_settings import limit_blas_threads
from weighin.data.row_batch import RowBatch
from weighin.data.table import Table
from weighin.evaluation.perturbations import IntegrationPath
from weighin.metrics.links import IDENTITY_LINK, OutputLink
from weighin.models.bound_model import BoundModel
from weighin.models.comparison import matches_reference
from weighin.models.network_verification import (
    MISMATCH_REASON,
    reject_network,
    verify_deferred_rows,
)
from weighin.network.gradients import (
    JacobianFunction,
    OutputFunction,
    compute_path_gradients,
    estimate_jacobian,
)
from weighin.network.graph import Network

_FIXED_COST_PER_PREDICTION = 400  # in multiplications


class NumbaBackend(SingleModelBackend):
    default_prediction_budget = 500_000_000

    def __init__(self, model: BoundModel, network: Network) -> None:
        super().__init__(model)
        self._network = network
        self._model_lock = threading.Lock()  # the user's model may not be thread-safe
        # The products with the inputs are cached, so only the hidden weights count.
        self.multiplications_per_prediction = _FIXED_COST_PER_PREDICTION + sum(
            weights.size
            for weights_by_source in network.incoming_weights
            for source, weights in weights_by_source.items()
            if source
        )

    @lazy_property
    def is_kernel_verified(self) -> bool:
        """Whether the kernel agrees with the network, on the rows that verified the network."""
        rows = self.model.verification_rows
        assert rows is not None
        with suspend_meter():
            kernel = KernelPredictor(self.model, self._network, self._packed, rows, IDENTITY_LINK)
            return matches_reference(kernel.baseline_predictions, self.predict_encoded(rows), 0.0)

    def create_predictor(self, batch: RowBatch, link: OutputLink) -> BatchPredictor:
        return self._predict_verified(
            batch.table,
            batch.row_indices,
            lambda: self._create_network_predictor(batch, link),
            lambda black_box: black_box.create_predictor(batch, link),
        )

    def predict_outputs(self, table: Table, row_indices: IntArray) -> Array:
        return self._predict_verified(
            table,
            row_indices,
            partial(super().predict_outputs, table, row_indices),
            lambda black_box: black_box.predict_outputs(table, row_indices),
        )

    def predict_encoded(self, encoded: Table) -> Array:
        return self._predict_inputs(encoded.to_numeric_array())

    def predict_at(self, rows: EncodedRows, link: OutputLink, points: FloatArray) -> FloatArray:
        return np.asarray(link(self._predict_inputs(points)))

    def compute_gradients(
        self, rows: EncodedRows, link: OutputLink, path: IntegrationPath, column_stds: FloatArray
    ) -> FloatArray:
        self.model.check_finite(~np.isfinite(path.end))
        point_count = len(path.end) * len(path.quadrature_nodes)
        if self.model.deferred_verification is not None:
            if self._find_mismatch(rows.batch.table, rows.batch.row_indices):
                raise _build_mismatch_error()
            point_count -= len(path.end)
        charge_predictions(point_count)
        return self._compute_path_gradients(link, path)

    def _compute_path_gradients(self, link: OutputLink, path: IntegrationPath) -> FloatArray:
        return compute_path_gradients(
            self._network,
            self._select_output_function(link),
            start=path.start,
            end=path.end,
            quadrature_nodes=path.quadrature_nodes,
            quadrature_weights=path.quadrature_weights,
        )

    @lazy_property
    def _packed(self) -> PackedNetwork:
        return pack_network(self._network)

    def _predict_verified[R](
        self,
        table: Table,
        row_indices: IntArray,
        use_network: Callable[[], R],
        use_black_box: Callable[[BlackBoxBackend], R],
    ) -> R:
        """Predict each row once, with the network unless a deferred verification rejects it."""
        if self.model.deferred_verification is None:
            return use_network()
        if black_box := self._find_mismatch(table, row_indices):
            return use_black_box(black_box)
        with suspend_meter():
            return use_network()

    def _find_mismatch(self, table: Table, row_indices: IntArray) -> BlackBoxBackend | None:
        """Return the user's model as a black box, if the network differs from it on these rows."""
        deferred = self.model.deferred_verification
        assert deferred is not None
        with self._model_lock:
            if self._matches_rows(table, row_indices):
                return None
        return self._create_black_box(reject_network(deferred.reference))

    def _matches_rows(self, table: Table, row_indices: IntArray) -> bool:
        assert self.model.deferred_verification is not None
        return verify_deferred_rows(self.model.deferred_verification, table, row_indices)

    def _create_black_box(self, model: BoundModel) -> BlackBoxBackend:
        return BlackBoxBackend(model)

    def _create_network_predictor(self, batch: RowBatch, link: OutputLink) -> BatchPredictor:
        if can_stay_sparse(self.model, batch):
            return SparsePredictor(self.model, batch, link)
        encoded = self.encode_batch(batch)
        if not self.is_kernel_verified:
            return BlackBoxPredictor(self.model, encoded, link)
        return KernelPredictor(self.model, self._network, self._packed, encoded, link)

    def _predict_inputs(self, inputs: Array) -> FloatArray:
        self.model.check_finite(~np.isfinite(inputs))
        charge_predictions(len(inputs))
        with limit_blas_threads():
            return self.model.transform_outputs(self._network.predict(inputs).astype(np.float64))

    def _select_output_function(self, link: OutputLink) -> OutputFunction | JacobianFunction:
        """Describe the function from the last layer's pre-activations to the linked predictions.

        It is usually the identity or a softmax, whose Jacobians have closed forms.
        """
        if self.model.adapter.output_transform is None:
            match self._network.final_activation:
                case "identity" if link.is_identity:
                    return OutputFunction.IDENTITY
                case "softmax" if link.is_identity:
                    return OutputFunction.SOFTMAX
                case "identity" | "log_softmax" if link.is_softmax:
                    return OutputFunction.SOFTMAX
                case "log_softmax" if link.is_exponential:
                    return OutputFunction.SOFTMAX

        def compute_predictions(preactivations: FloatArray) -> FloatArray:
            outputs = self.model.transform_outputs(self._network.ended(preactivations))
            return np.asarray(link(outputs))

        return partial(estimate_jacobian, compute_predictions)


def _build_mismatch_error() -> WeighinError:
    """Gradients that were already summed may refer to other columns than a black box has."""
    return WeighinError(
        f"The model cannot be differentiated as a network: {MISMATCH_REASON} for some rows. Omit "
        f"{format_option('budget')} and {format_option('timeout')}, to evaluate it as a black box.",
        code="network_mismatch",
    )
