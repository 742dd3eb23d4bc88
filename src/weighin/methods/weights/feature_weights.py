"""A network's weights by feature instead of by encoded column, as the weight methods read them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.core.notes import Note
from weighin.data.row_batch import RowBatch
from weighin.methods.block_covariance import BlockCovariance, compute_block_covariance
from weighin.methods.feature_threads import map_features
from weighin.methods.scale_sample import draw_scale_sample
from weighin.models.bound_model import BoundModel
from weighin.network.graph import Network, WeightsBySource
from weighin.network.hidden_units import collapse_linear_layers
from weighin.network.tracing.errors import require_network
from weighin.preparation.context import AnalysisContext
from weighin.preparation.scale_checks import check_input_scale
from weighin.stats.weighted import compute_weighted_mean

_SCALE_SAMPLE_ELEMENT_COUNT = 2**22


class _InputScale(NamedTuple):
    """The second moments of the network inputs that belong to one feature."""

    covariance: BlockCovariance
    # Proportional to their covariances with the raw value of a numeric feature, which gives a sign.
    raw_covariances: FloatArray | None = None


class FeatureWeights:
    """With data, each input weight is multiplied by the standard deviation of its input."""

    def __init__(self, context: AnalysisContext) -> None:
        model = context.model
        network = require_network(model.network, model.black_box_reason)
        self.output_spec = context.output_spec
        self.features = context.features
        self.is_scaled_by_data = False
        self.warning: Note | None = None
        self._feature_columns = model.feature_columns
        self._scales = _compute_lookup_scales(model, network)
        inputs, row_weights = None, None
        if context.has_data:
            column_count = model.encoded_column_count
            batch = draw_scale_sample(context, _SCALE_SAMPLE_ELEMENT_COUNT, column_count)
            encoded = model.encode(batch.table, batch.row_indices).to_numeric_array()
            use_raw_weights, self.warning = check_input_scale(context, network, encoded)
            if not use_raw_weights:
                self.is_scaled_by_data = True
                inputs, row_weights = encoded, batch.weights
                self._scales = _compute_data_scales(
                    model, batch, network.scaled(inputs), context.options.n_jobs
                )
        # The incoming weights of each layer of units, with source 0 by encoded column.
        self.layers_by_column = collapse_linear_layers(network, inputs, row_weights)

    @cached_property
    def layers(self) -> list[WeightsBySource]:
        """The incoming weights of each layer of units, with source 0 by feature."""
        return [
            weights | {0: self.aggregate_by_feature(weights[0])} if 0 in weights else weights
            for weights in self.layers_by_column
        ]

    def aggregate_by_feature(self, weights: FloatArray) -> FloatArray:
        """Convert weights of shape (column_count, unit_count) to (feature_count, unit_count)."""
        return np.array(
            [
                _aggregate_columns(weights[columns], self._scales.get(feature_index))
                for feature_index, columns in enumerate(self._feature_columns)
            ]
        )


def _aggregate_columns(weights: FloatArray, scale: _InputScale | None) -> FloatArray:
    """Return the standard deviation of a feature's contribution to each unit, signed if numeric."""
    if scale is None:
        return np.asarray(weights[0] if len(weights) == 1 else np.abs(weights).sum(axis=0))
    stds: FloatArray = np.sqrt(scale.covariance.compute_variances(weights.T))
    if scale.raw_covariances is None:
        return stds
    return np.asarray(stds * np.copysign(1, scale.raw_covariances @ weights))


def _compute_lookup_scales(model: BoundModel, network: Network) -> dict[int, _InputScale]:
    """Compute the scales of embeddings without data, giving all their levels equal weight."""
    covariances: dict[int, FloatArray] = {}
    start = model.encoded_column_count - sum(lookup.table.shape[1] for lookup in model.lookups)
    for lookup in model.lookups:
        lookup_columns = start + np.arange(lookup.table.shape[1])
        feature_index = int(model.column_to_feature[start])
        start += len(lookup_columns)
        feature_columns = model.feature_columns[feature_index]
        input_scale = 1.0 if network.scale is None else network.scale[lookup_columns]
        vectors = lookup.level_vectors * input_scale
        centered = vectors - vectors.mean(axis=0)
        positions = np.searchsorted(feature_columns, lookup_columns)
        covariance = covariances.setdefault(feature_index, np.eye(len(feature_columns)))
        covariance[np.ix_(positions, positions)] = centered.T @ centered / len(vectors)
    return {index: _InputScale(BlockCovariance(matrix)) for index, matrix in covariances.items()}


def _compute_data_scales(
    model: BoundModel, batch: RowBatch, scaled_inputs: FloatArray, n_jobs: int | None
) -> dict[int, _InputScale]:
    centered = scaled_inputs.astype(np.float64)
    model.check_finite(~np.isfinite(centered))
    centered -= centered[0].copy()  # so that a constant column is exactly 0
    centered -= compute_weighted_mean(centered, batch.weights)
    row_fractions = batch.effective_weights / batch.effective_weights.sum()

    def compute_scale(feature_index: int) -> _InputScale:
        block = centered[:, model.feature_columns[feature_index]]
        raw_values = model.get_numeric_values(feature_index, batch, block)
        raw_covariances = None
        if raw_values is not None:
            raw_covariances = _center_raw_values(raw_values, batch.weights) * row_fractions @ block
        return _InputScale(compute_block_covariance(block, row_fractions), raw_covariances)

    feature_indices = range(len(model.feature_columns))
    return dict(enumerate(map_features(compute_scale, feature_indices, len(batch), n_jobs)))


def _center_raw_values(values: FloatArray, weights: FloatArray | None) -> FloatArray:
    """Subtract the weighted mean, and replace missing values by 0."""
    is_finite = np.isfinite(values)
    mean = np.average(values[is_finite], weights=None if weights is None else weights[is_finite])
    return np.where(is_finite, values - mean, 0)
