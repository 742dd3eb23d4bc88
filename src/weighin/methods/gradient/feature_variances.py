"""The variance of each feature's linearized effect on the output, which sensitivity measures."""

from typing import NamedTuple

import numpy as np

from weighin.core.arrays import FloatArray, IntArray
from weighin.data.row_batch import RowBatch
from weighin.evaluation.perturbations import IntegrationPath
from weighin.methods.block_covariance import BlockCovariance, compute_block_covariance
from weighin.methods.feature_threads import map_features
from weighin.methods.gradient.model_gradients import ModelGradients
from weighin.methods.gradient.unit_sums import compute_mean_influence
from weighin.methods.scale_sample import ColumnMoments

_MAX_KNOT_COUNT = 200
BLOCK_PILOT_ROW_COUNT = 128


class _EncoderDerivative(NamedTuple):
    """The piecewise-constant derivative of a feature's encoded columns by its raw value."""

    raw_column: int
    encoded_columns: IntArray
    breakpoints: FloatArray
    derivatives: FloatArray  # (len(breakpoints) + 1, len(encoded_columns))

    def evaluate(self, batch: RowBatch) -> FloatArray:
        values = batch.get_float_column(self.raw_column)
        derivatives = self.derivatives.take(np.searchsorted(self.breakpoints, values), axis=0)
        return np.asarray(derivatives * np.isfinite(values)[:, None])


class _ColumnBlock(NamedTuple):
    """A categorical feature, a feature group or a sequence."""

    feature_index: int
    columns: IntArray
    covariance: BlockCovariance


class LinearizedEffects(NamedTuple):
    """Arrays of shape (row_count, output_count, feature_count)."""

    variances: FloatArray
    signed_gradients: FloatArray


class FeatureVariances:
    """Converts gradients by encoded column to the variance of each feature's linearized effect.

    For a numeric feature, that is its squared gradient times its variance. For a block of columns
    with gradient g and covariance C, it is g'Cg.
    """

    def __init__(self, gradients: ModelGradients) -> None:
        self._gradients = gradients
        self._blocks: list[_ColumnBlock] = []
        self._encoder_derivatives: list[_EncoderDerivative] = []
        model, sample = gradients.model, gradients.scale_sample
        raw_values = np.zeros((len(model.features), len(sample)))

        def get_raw_values(index: int) -> FloatArray | None:
            encoded = gradients.scale_points[:, model.feature_columns[index]]
            return model.get_numeric_values(index, sample, encoded)

        indices = range(len(model.features))
        by_feature = map_features(get_raw_values, indices, len(sample), gradients.setup.n_jobs)
        for index, columns, values in zip(indices, model.feature_columns, by_feature, strict=True):
            if values is None:
                moments = gradients.moments
                covariance = compute_block_covariance(
                    moments.deviations[:, columns], moments.row_fractions
                )
                self._blocks.append(_ColumnBlock(index, columns, covariance))
                continue
            raw_values[index] = values
            if model.adapter.preprocessing.steps:
                raw_column = model.features.columns[index][0]
                derivative = _estimate_encoder_derivative(
                    values, gradients.scale_points[:, columns]
                )
                self._encoder_derivatives.append(
                    _EncoderDerivative(raw_column, columns, *derivative)
                )
        self._raw_moments = ColumnMoments.from_values(raw_values.T, sample.effective_weights)
        # The gradients of a sequence's steps share a sign convention; those of other blocks do not.
        self._are_blocks_signed = len(sample.table.inputs[0].shape) > 1

    def compute_effects(self, batch: RowBatch, column_gradients: FloatArray) -> LinearizedEffects:
        """Convert gradients of shape (row, output, column), which this may overwrite."""
        for derivative in self._encoder_derivatives:
            chain_factors = derivative.evaluate(batch)[:, None]
            column_gradients[:, :, derivative.encoded_columns] *= chain_factors
        signed_gradients = self._gradients.sum_by_feature(column_gradients)
        variances = signed_gradients * signed_gradients
        variances *= self._raw_moments.variances
        for feature_index, columns, covariance in self._blocks:
            block = column_gradients[:, :, columns]
            variances[:, :, feature_index] = covariance.compute_variances(block)
            if not self._are_blocks_signed:
                signed_gradients[:, :, feature_index] = np.nan
        return LinearizedEffects(variances, signed_gradients)

    def compute_relative_influence(self) -> FloatArray:
        """Compute the influence on the logarithm of each variance, of shape (feature, unit)."""
        moments = self._raw_moments
        squares, variances = moments.deviations**2, moments.variances.copy()
        if moments.finite_mask is not None:  # a missing value has no influence
            squares = np.where(moments.finite_mask, squares, variances)
            variances *= moments.finite_fractions
        if self._blocks:
            pilot_gradients = self._compute_pilot_gradients()
            for feature_index, columns, _ in self._blocks:
                block_squares = _compute_mean_squared_effects(
                    self._gradients.moments.deviations[:, columns], pilot_gradients[:, columns]
                )
                squares[:, feature_index] = block_squares
                variances[feature_index] = moments.row_fractions @ block_squares
        influence = compute_mean_influence(self._gradients.scale_sample, squares)
        return np.asarray(influence / np.where(variances > 0, variances, np.inf)[:, None])

    def _compute_pilot_gradients(self) -> FloatArray:
        """Sample the gradients' directions, on which the influence of a covariance depends."""
        gradients = self._gradients
        batch = gradients.get_pilot_rows(BLOCK_PILOT_ROW_COUNT)
        path = IntegrationPath.from_points(gradients.scale_points[: len(batch)].copy())
        values = gradients.compute_gradients(gradients.load_batch(batch), path)
        values = values * np.sqrt(batch.effective_weights)[:, None, None]
        return values.reshape(-1, values.shape[2])


def _compute_mean_squared_effects(deviations: FloatArray, gradients: FloatArray) -> FloatArray:
    """Average `(deviation @ gradient) ** 2` over the gradients, up to a constant factor."""
    if len(gradients) < gradients.shape[1]:
        effects = deviations @ gradients.T
        return np.asarray(np.einsum("ij,ij->i", effects, effects))
    return np.asarray(np.einsum("ij,ij->i", deviations @ (gradients.T @ gradients), deviations))


def _estimate_encoder_derivative(
    raw_values: FloatArray, encoded: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return breakpoints and derivatives, from differences between observed values.

    No new value is encoded, because an encoder may accept only the values that it was fitted on.
    """
    values, rows = np.unique(raw_values, return_index=True)
    finite_indices = np.flatnonzero(np.isfinite(values))
    positions = np.linspace(0, len(finite_indices) - 1, _MAX_KNOT_COUNT).astype(int)
    knots = finite_indices[np.unique(positions)]
    if len(knots) < 2 or not encoded.shape[1]:
        return np.empty(0), np.zeros((1, encoded.shape[1]))
    derivatives = np.nan_to_num(np.gradient(encoded[rows[knots]], values[knots], axis=0))
    return (values[knots[1:]] + values[knots[:-1]]) / 2, derivatives
