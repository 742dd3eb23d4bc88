"""The back end for a model that cannot be traced, and that runs in its own framework."""

import numpy as np

from weighin.backends.base import BatchPredictor, EncodedRows, SingleModelBackend
from weighin.backends.black_box.predictor import BlackBoxPredictor
from weighin.backends.black_box.sparse_predictor import SparsePredictor, can_stay_sparse
from weighin.core.arrays import Array, FloatArray
from weighin.core.errors import WeighinError, wrap_errors
from weighin.core.prediction_meter import charge_predictions
from weighin.data.row_batch import RowBatch
from weighin.data.table import Table
from weighin.evaluation.perturbations import IntegrationPath
from weighin.metrics.links import IDENTITY_LINK, OutputLink
from weighin.models.bound_model import BoundModel
from weighin.models.capabilities import SupportsJacobian

_BACKWARD_PASS_MEMORY_RATIO = 4
# Finite-difference steps, in standard deviations of the column.
_FLOAT32_STEP = 1e-2
_FLOAT64_STEP = 1e-3
# The greatest ratio of the second to the first difference at which a function counts as smooth.
_MAX_CURVATURE_RATIO = 0.5
_MAX_VERIFICATION_CURVATURE_RATIO = 0.2
_VERIFICATION_PREDICTION_COUNT = 2048
_VERIFICATION_ROW_COUNT_BOUNDS = (2, 48)
_VERIFICATION_TOLERANCE = 0.05
_MIN_RELATIVE_NOISE = 4e-7


class BlackBoxBackend(SingleModelBackend):
    default_prediction_budget = 10_000_000

    def __init__(self, model: BoundModel) -> None:
        super().__init__(model)
        has_jacobian = model.adapter.get_capability(SupportsJacobian) is not None
        self.has_exact_gradients = has_jacobian and not (
            model.remaining_steps or model.accepts_frames
        )
        self._is_autodiff_verified = False

    def create_predictor(self, batch: RowBatch, link: OutputLink) -> BatchPredictor:
        if can_stay_sparse(self.model, batch):
            return SparsePredictor(self.model, batch, link)
        return self._create_dense_predictor(self.encode_batch(batch), link)

    def predict_encoded(self, encoded: Table) -> Array:
        return self.model.predict(encoded)

    def predict_at(self, rows: EncodedRows, link: OutputLink, points: FloatArray) -> FloatArray:
        return self._predict_points(rows.table, link, points)

    def compute_gradients(
        self, rows: EncodedRows, link: OutputLink, path: IntegrationPath, column_stds: FloatArray
    ) -> FloatArray:
        encoded = rows.table
        if self.has_exact_gradients and not self._is_autodiff_verified:
            self.has_exact_gradients = self._is_autodiff_correct(encoded, column_stds)
            self._is_autodiff_verified = True
        max_row_count = self.model.choose_batch_size(encoded) // _BACKWARD_PASS_MEMORY_RATIO
        nodes_per_chunk = max(1, max_row_count // len(encoded))
        mean_gradients = np.zeros(())
        for start in range(0, len(path.quadrature_nodes), nodes_per_chunk):
            chunk = slice(start, start + nodes_per_chunk)
            nodes = path.quadrature_nodes[chunk]
            points = path.start + nodes[:, None, None] * (path.end - path.start)
            points = points.reshape(-1, encoded.column_count)
            tiled = _tile_rows(encoded, len(nodes))
            if self.has_exact_gradients:
                gradients = self._compute_autodiff_gradients(tiled, link, points)
            else:
                gradients = self._estimate_gradients(tiled, link, points, column_stds)
            by_node = gradients.reshape(len(nodes), len(encoded), *gradients.shape[1:])
            mean_gradients = mean_gradients + np.tensordot(
                path.quadrature_weights[chunk], by_node, 1
            )
        return mean_gradients

    def _create_dense_predictor(self, encoded: Table, link: OutputLink) -> BatchPredictor:
        return BlackBoxPredictor(self.model, encoded, link)

    def _predict_points(self, encoded: Table, link: OutputLink, points: FloatArray) -> FloatArray:
        outputs = self.model.predict(encoded.with_float_values(points))
        return np.asarray(link(outputs.reshape(len(encoded), -1).astype(np.float64)))

    def _compute_autodiff_gradients(
        self, encoded: Table, link: OutputLink, points: FloatArray
    ) -> FloatArray:
        differentiator = self.model.adapter.get_capability(SupportsJacobian)
        assert differentiator is not None
        inputs, jacobians = encoded.with_float_values(points), []
        with wrap_errors("The model's framework cannot differentiate it", code="autodiff_failed"):
            for chunk, row_count in self.model.iter_chunks(inputs):
                charge_predictions(len(chunk))
                by_input = differentiator.compute_jacobian(
                    chunk.to_model_input(), self.model.settings.heads
                )
                flattened = [jacobian.reshape(*jacobian.shape[:2], -1) for jacobian in by_input]
                jacobians.append(np.concatenate(flattened, axis=2)[:row_count])
        outputs = self.model.predict(inputs).reshape(len(inputs), -1)
        link_jacobian = link.compute_jacobian(outputs).transpose(1, 0, 2)
        return np.asarray(link_jacobian @ np.concatenate(jacobians))

    def _is_autodiff_correct(self, encoded: Table, column_stds: FloatArray) -> bool:
        """Compare with finite differences, since a detached branch is missing from the gradient."""
        column_count = encoded.column_count
        max_row_count = np.clip(
            _VERIFICATION_PREDICTION_COUNT // column_count, *_VERIFICATION_ROW_COUNT_BOUNDS
        )
        sample = encoded.take(np.arange(min(len(encoded), max_row_count)))
        points = sample.to_float_matrix()
        try:
            gradients = self._compute_autodiff_gradients(sample, IDENTITY_LINK, points)
            columns = np.flatnonzero(gradients.any(axis=(0, 1)) & (column_stds > 0))
            columns = columns[:_VERIFICATION_PREDICTION_COUNT]
            if not len(columns):
                return True
            step_sizes = _FLOAT32_STEP * column_stds[columns]
            steps = np.zeros((len(columns), 1, column_count))
            steps[np.arange(len(columns)), 0, columns] = step_sizes
            rows = _tile_rows(sample, len(columns))
            baseline = self._predict_points(sample, IDENTITY_LINK, points)
            shifted = [
                self._predict_points(
                    rows, IDENTITY_LINK, (points + sign * steps).reshape(len(rows), -1)
                )
                for sign in (1, -1)
            ]
        except WeighinError:
            return False
        forward, backward = np.array(shifted).reshape(2, -1, *baseline.shape) - baseline
        observed = (forward - backward) / 2  # (column, row, output)
        expected = gradients.transpose(2, 0, 1)[columns] * step_sizes[:, None, None]
        max_curvature = _MAX_VERIFICATION_CURVATURE_RATIO * np.abs(forward - backward)
        is_smooth = np.abs(forward + backward) <= max_curvature
        errors = (np.abs(observed - expected) * is_smooth).sum(axis=(1, 2))
        relative_noise = max(_MIN_RELATIVE_NOISE, 2 * self.model.epsilon)
        noise = relative_noise * np.abs(baseline).max(axis=0).sum() * len(sample)
        tolerances = _VERIFICATION_TOLERANCE * np.abs(observed).sum(axis=(1, 2)) + noise
        return bool((errors <= tolerances).all())

    def _estimate_gradients(
        self, encoded: Table, link: OutputLink, points: FloatArray, column_stds: FloatArray
    ) -> FloatArray:
        """Use central differences, with NaN for a column in which the model is not smooth."""
        baseline = self._predict_points(encoded, link, points)
        output_dtype = self.model.predict(encoded.take(np.arange(2) % len(encoded))).dtype
        relative_step = _FLOAT32_STEP if output_dtype.itemsize < 8 else _FLOAT64_STEP
        gradients = np.zeros((*baseline.shape, encoded.column_count))
        for column in np.flatnonzero(column_stds > 0):
            step = np.zeros(encoded.column_count)
            step[column] = column_stds[column] * relative_step
            try:
                forward = self._predict_points(encoded, link, points + step) - baseline
                backward = baseline - self._predict_points(encoded, link, points - step)
            except WeighinError:  # the model accepts only the values that it was trained on
                gradients[:, :, column] = np.nan
                continue
            max_curvature = _MAX_CURVATURE_RATIO * np.abs(forward + backward).sum()
            is_smooth = np.abs(forward - backward).sum() <= max_curvature
            gradients[:, :, column] = (
                (forward + backward) / (2 * step[column]) if is_smooth else np.nan
            )
        return gradients


def _tile_rows(table: Table, copy_count: int) -> Table:
    return table.take(np.tile(np.arange(len(table)), copy_count))
