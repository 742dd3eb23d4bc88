"""The data of a study's hypothesis tests, and the tests that need no trained model."""

from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from weighin.core.arrays import FloatArray, IntArray
from weighin.data.row_batch import RowBatch
from weighin.metrics.objective import Objective
from weighin.preparation.context import AnalysisContext
from weighin.stats.conditional_sampler import ConditionalSampler
from weighin.stats.conditional_variables import flag_orthogonal_factors
from weighin.stats.small_sample_tests import (
    combine_p_values_simes,
    compute_anova_p_values,
    compute_gaussian_process_p_values,
)
from weighin.training.encoder import Encoder
from weighin.workflows.study.covariance_tests import CovarianceTester
from weighin.workflows.study.dataset import StudyDataset
from weighin.workflows.study.model_selection import ModelSelection
from weighin.workflows.study.residuals import winsorize_columns
from weighin.workflows.study.robust_loss import create_robust_loss

_MAX_SMALL_ROW_COUNT = 150
_MIN_RESIDUAL_DEGREES_OF_FREEDOM = 4
_TESTED_ROW_COUNT_BOUNDS = (3000, 30_000)
_MAX_TESTED_ELEMENT_COUNT = 2**23
_MAX_GAUSSIAN_PROCESS_FEATURE_COUNT = 24
_MAX_SVD_ROW_COUNT = 2000


class SampleRegime(StrEnum):
    """Determines which tests apply. The values are saved as `settings["tests"]`."""

    SMALL = "small table"
    WIDE = "wide table"
    HELD_OUT = "held-out rows"


class FeaturePValues(NamedTuple):
    """P-values for the association of each feature with the target; 1 if it was not tested."""

    conditional: FloatArray  # given the other features
    marginal: FloatArray


class FeatureTester:
    """Tests a study's features. `contexts` are cross-fits of the same rows, in the same order."""

    def __init__(
        self, contexts: Sequence[AnalysisContext], dataset: StudyDataset, selection: ModelSelection
    ) -> None:
        context, predictions = contexts[0], selection.best.held_out_predictions
        self.contexts, self.dataset, self.features = contexts, dataset, context.features
        self.tested_indices: list[int] = np.flatnonzero(~self.features.probe_mask).tolist()

        # The tests cover all outputs and all segments, with a robust loss.
        metric, self.compute_residuals = create_robust_loss(dataset.target, predictions)
        self.objective = Objective(context.output_spec.without_selection(), metric)
        y_true = dataset.target.get_y_true(predictions)[context.sample.row_indices]
        self.sample = replace(context.sample, y_true=y_true, segments=None, segment_count=0)
        max_row_count = _MAX_TESTED_ELEMENT_COUNT // context.model.encoded_column_count
        self.batch = self.sample.head(int(np.clip(max_row_count, *_TESTED_ROW_COUNT_BOUNDS)))

        self.covariances = CovarianceTester(
            self.batch, dataset.dependence, bool(dataset.lag_columns)
        )
        self._distinct_rows = _select_distinct_rows(self.sample, dataset, selection.outlier_rows)
        self.regime = self._select_regime()

    @cached_property
    def sampler(self) -> ConditionalSampler:
        return ConditionalSampler(self.batch.to_table(), self.features, self.batch.weights)

    @cached_property
    def response(self) -> FloatArray:
        """The winsorized linear response of the rows of `batch`."""
        return winsorize_columns(self.dataset.target.linear_response[self.batch.row_indices])

    @cached_property
    def normal_scores(self) -> dict[int, FloatArray]:
        """The normal scores of each single numeric column's ranks, which have no heavy tails."""
        frame = self.batch.table.values
        is_numeric = [dtype.kind in "biuf" for dtype in frame.dtypes]
        columns_by_feature = {
            index: columns[0]
            for index in self.tested_indices
            if len(columns := self.features.columns[index]) == 1 and is_numeric[columns[0]]
        }
        values = frame.iloc[self.batch.row_indices, list(columns_by_feature.values())].astype(float)
        if self.covariances.uses_differences:  # ranks would distort the increments of a trend
            scores = ((values - values.mean()) / values.std()).to_numpy()
        else:
            scores = ndtri(((values.rank() - 0.5) / values.count()).to_numpy())
        # A column with one observed value is informative only through its missing values.
        return {
            index: column[:, None]
            for index, column in zip(columns_by_feature, np.nan_to_num(scores).T, strict=True)
            if column.any()
        }

    def encode_feature(self, feature_index: int, row_indices: IntArray) -> FloatArray:
        """Return the feature's encoded columns, scaled to a total variance of 1."""
        frame = self.batch.table.values.iloc[
            row_indices, list(self.features.columns[feature_index])
        ]
        values = Encoder.fit(frame, piecewise_linear=False).transform(frame).astype(np.float64)
        return np.asarray(values / (np.sqrt(values.var(axis=0).sum()) or 1))

    def compute_marginal_p_value(self, feature_indices: Sequence[int]) -> float:
        """Test one feature, or the first principal component of several, against the target."""
        scores, rows = self.normal_scores, self.batch.row_indices
        values = np.hstack(
            [scores[i] if i in scores else self.encode_feature(i, rows) for i in feature_indices]
        )
        if len(feature_indices) > 1:
            centered = values[:_MAX_SVD_ROW_COUNT] - values.mean(axis=0)
            values = values @ np.linalg.svd(centered, full_matrices=False).Vh[:1].T
        return self.covariances.compute_marginal_p_value(self.response, values)

    def compute_small_sample_p_value(self, feature_index: int) -> float:
        """Test a feature given the others, by a Gaussian process and by analysis of variance."""
        blocks, Y = self._encoded_features, self._standardized_response
        positions = [self.tested_indices.index(feature_index)]
        has_few_features = len(blocks) <= _MAX_GAUSSIAN_PROCESS_FEATURE_COUNT
        p_values = []
        if has_few_features:
            p_values += compute_gaussian_process_p_values(blocks, positions, Y)
        # A nonlinear function of other features would compensate for the quadratic model's lack
        # of fit, and so pass an F-test.
        if not has_few_features or not self._is_function_of_others(feature_index):
            p_values += [p for y in Y.T for p in compute_anova_p_values(blocks, positions, y)]
        return combine_p_values_simes(p_values or [1.0])

    def _select_regime(self) -> SampleRegime:
        row_count = len(self.dataset.X)
        column_count = sum(len(self.features.columns[index]) for index in self.tested_indices)
        if (
            not self.dataset.dependence.is_dependent
            and self.batch.weights is None
            and row_count <= _MAX_SMALL_ROW_COUNT
            and column_count <= len(self._distinct_rows) - _MIN_RESIDUAL_DEGREES_OF_FREEDOM
        ):
            return SampleRegime.SMALL
        is_wide = len(self.tested_indices) > row_count / 2
        return SampleRegime.WIDE if is_wide else SampleRegime.HELD_OUT

    def _is_function_of_others(self, feature_index: int) -> bool:
        if flag_orthogonal_factors(self.batch.table, self.features)[feature_index]:
            return False
        return self.sampler.fit_feature(feature_index).is_strongly_dependent

    @cached_property
    def _encoded_features(self) -> list[FloatArray]:
        return [self.encode_feature(index, self._distinct_rows) for index in self.tested_indices]

    @cached_property
    def _standardized_response(self) -> FloatArray:
        Y = self.dataset.target.linear_response[self._distinct_rows]
        stds = Y.std(axis=0)
        return np.asarray((Y - Y.mean(axis=0))[:, stds > 0] / stds[stds > 0])


def _select_distinct_rows(
    sample: RowBatch, dataset: StudyDataset, outlier_rows: IntArray
) -> IntArray:
    """Return the sorted indices of one row per group of duplicates, without the outliers."""
    rows = sample.row_indices
    if dataset.dependence.groups is not None:
        rows = rows[np.unique(sample.sampling_units, return_index=True)[1]]
    return np.setdiff1d(rows, outlier_rows)
