"""Tests of the covariance between a feature and residuals, for independent or dependent rows.

Variables that drift, or that differ between groups, are spuriously correlated. So each row is
contrasted with its neighbor or its group mean, and only a feature's noise counts as evidence.
"""

from enum import Enum, auto
from functools import cached_property

import numpy as np
import pandas as pd

from weighin.core.arrays import FloatArray, IntArray
from weighin.data.row_batch import RowBatch
from weighin.data.sampling_units import assign_time_blocks
from weighin.stats.conditional_sampler import ConditionalSampler
from weighin.stats.covariance_test import compute_covariance_p_value
from weighin.stats.neighbors import compute_neighbor_correlations
from weighin.stats.stepwise import TermLibrary
from weighin.workflows.study.dependence.spatial import assign_spatial_blocks
from weighin.workflows.study.dependence.structure import DependenceStructure, FoldStrategy
from weighin.workflows.study.residuals import apply_row_weights, winsorize_columns

# Below these correlations, a feature counts as noise.
_MAX_LAG_4_AUTOCORRELATION = 0.15
_MAX_SPATIAL_NEIGHBOR_CORRELATION = 0.5
_MIN_LONG_SERIES_SAMPLE_SIZE = 500  # effective
_MIN_WITHIN_GROUP_VARIANCE_FRACTION = 0.15
_MIN_BLOCK_SIZE = 8
_BLOCK_COUNT_BOUNDS = (5, 40)


class _Contrast(Enum):
    """The quantity that is subtracted from each row."""

    OVERALL_MEAN = auto()
    GROUP_MEAN = auto()
    NEIGHBOR = auto()


class CovarianceTester:
    """Every array argument has shape (len(batch), column_count)."""

    def __init__(self, batch: RowBatch, dependence: DependenceStructure, has_lags: bool) -> None:
        self._batch = batch
        self._dependence = dependence.take(batch.row_indices)
        self._neighbors = None if dependence.is_large_spatial else self._dependence.find_neighbors()
        self._has_dependent_groups = (
            dependence.is_dependent and dependence.fold_strategy == FoldStrategy.GROUPED
        )
        self._contrasted_library: TermLibrary | None = None
        # With lags, a neighbor's value is another feature.
        self.uses_differences = self._neighbors is not None and not has_lags

    def compute_marginal_p_value(self, response: FloatArray, values: FloatArray) -> float:
        contrast = self._select_contrast(values)
        return self._compute_p_value(
            self._apply_contrast(contrast, response), self._apply_contrast(contrast, values), values
        )

    def compute_conditional_p_value(
        self,
        residuals: FloatArray,
        values: FloatArray,
        feature_index: int,
        sampler: ConditionalSampler,
    ) -> float:
        """Test the part of the feature's `values` that the other features do not explain."""
        contrast = self._select_contrast(values)
        contrasted = self._apply_contrast(contrast, values)
        fit = self._get_term_library(contrast, sampler).fit_stepwise(
            contrasted, feature_index, forced_term_count=sampler.forced_term_count
        )
        return self._compute_p_value(
            self._apply_contrast(contrast, residuals), contrasted - fit.fitted_values, values
        )

    def _select_contrast(self, values: FloatArray) -> _Contrast:
        if self.uses_differences:
            return _Contrast.NEIGHBOR
        if self._has_dependent_groups:
            within_variance = self._apply_contrast(_Contrast.GROUP_MEAN, values).var()
            if within_variance > _MIN_WITHIN_GROUP_VARIANCE_FRACTION * values.var(axis=0).mean():
                return _Contrast.GROUP_MEAN
        return _Contrast.OVERALL_MEAN

    def _apply_contrast(self, contrast: _Contrast, values: FloatArray) -> FloatArray:
        if contrast is _Contrast.NEIGHBOR:
            reference = values[self._neighbors]
        elif contrast is _Contrast.GROUP_MEAN:
            reference = (
                pd.DataFrame(values).groupby(self._batch.groups).transform("mean").to_numpy()
            )
        else:
            reference = values.mean(axis=0)
        return np.asarray(values - reference)

    def _get_term_library(self, contrast: _Contrast, sampler: ConditionalSampler) -> TermLibrary:
        library = sampler.term_library
        if contrast is _Contrast.OVERALL_MEAN:  # the terms are centered already
            return library
        if self._contrasted_library is None:  # a tester uses at most one other contrast
            columns = self._apply_contrast(contrast, library.columns.T).T
            self._contrasted_library = TermLibrary(
                columns, library.source_features, library.weights
            )
        return self._contrasted_library

    def _compute_p_value(
        self, residuals: FloatArray, innovations: FloatArray, values: FloatArray
    ) -> float:
        """`innovations` is the tested part of the feature's `values`."""
        residuals = apply_row_weights(residuals, self._batch.weights)
        innovations = winsorize_columns(innovations)
        if self._neighbors is None:
            return compute_covariance_p_value(residuals, innovations, self._batch.sampling_units)
        if not self._is_noise(innovations, values, self._neighbors):
            return 1.0
        return compute_covariance_p_value(residuals, innovations, self._block_codes)

    def _is_noise(self, innovations: FloatArray, values: FloatArray, neighbors: IntArray) -> bool:
        if self._dependence.times is None:
            correlation = compute_neighbor_correlations(values, neighbors).max()
            return bool(correlation < _MAX_SPATIAL_NEIGHBOR_CORRELATION)
        autocorrelation = max(compute_neighbor_correlations(innovations, neighbors).max(), 0)
        sample_size = len(innovations) * (1 - autocorrelation) / (1 + autocorrelation)
        if sample_size > _MIN_LONG_SERIES_SAMPLE_SIZE:
            return True
        lag_2_rows = neighbors[neighbors]
        autocorrelation = compute_neighbor_correlations(innovations, lag_2_rows[lag_2_rows]).max()
        return bool(autocorrelation < _MAX_LAG_4_AUTOCORRELATION)

    @cached_property
    def _block_codes(self) -> IntArray:
        block_count = int(np.clip(len(self._batch) // _MIN_BLOCK_SIZE, *_BLOCK_COUNT_BOUNDS))
        if self._dependence.coordinates is not None:
            return assign_spatial_blocks(self._dependence.coordinates, block_count)
        return assign_time_blocks(self._dependence.times, len(self._batch), block_count)
