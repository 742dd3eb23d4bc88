"""The gradients of one model with respect to its encoded columns."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from weighin.backends.selection import create_backend
from weighin.core.arrays import Array, BoolArray, FloatArray, IntArray, to_host
from weighin.core.errors import WeighinError
from weighin.data.features import FeatureSet
from weighin.data.row_batch import RowBatch
from weighin.data.row_selection import select_evenly_spaced_rows
from weighin.data.table import Table
from weighin.evaluation.backend import Backend, BatchEvaluator
from weighin.evaluation.perturbations import FeatureReplacement, IntegrationPath, RowPairs
from weighin.methods.row_limits import has_sampling_limits
from weighin.methods.scale_sample import ColumnMoments, draw_scale_sample
from weighin.metrics.links import OutputLink
from weighin.models.bound_model import PROBE_ROW_COUNT
from weighin.preparation.category_codes import detect_category_codes
from weighin.preparation.context import AnalysisContext

_SCALE_SAMPLE_ELEMENT_COUNT = 2**21
DIFFERENTIABILITY_ROW_COUNT = 512
REPLACEMENT_ROW_COUNT = 1024


@dataclass(frozen=True, eq=False)
class GradientSetup:
    """The picklable decisions from which a Dask worker rebuilds `ModelGradients`."""

    link: OutputLink
    scale_row_arrays: Mapping[str, Array]
    embedding_features: FeatureSet | None  # set if gradients are taken at the embeddings' outputs
    max_pilot_row_count: int
    n_jobs: int | None

    def build_gradients(self, backend: Backend, sample: RowBatch) -> ModelGradients:
        if self.embedding_features is not None:
            backend = _expose_embeddings(backend, sample.table, self.embedding_features) or backend
        return ModelGradients(self, backend, sample.with_row_arrays([self.scale_row_arrays]))


class ModelGradients:
    """A back end, with the moments of its encoded columns on `scale_sample`."""

    def __init__(self, setup: GradientSetup, backend: Backend, scale_sample: RowBatch) -> None:
        self.setup = setup
        self.backend = backend
        self.model = backend.model
        self.scale_sample = scale_sample
        self.scale_points = self.encode_points(scale_sample)
        if self.model.network is not None:
            self.model.check_finite(~np.isfinite(self.scale_points))
        self.moments = ColumnMoments.from_values(self.scale_points, scale_sample.effective_weights)
        self.nondifferentiable_columns = self._flag_nondifferentiable_columns()
        self._finite_difference_stds = np.where(
            self.nondifferentiable_columns, 0, self.moments.stds
        )

    def get_pilot_rows(self, max_row_count: int) -> RowBatch:
        """Return the first rows of `scale_sample`, for a check or a side estimate."""
        return self.scale_sample.head(min(max_row_count, self.setup.max_pilot_row_count))

    def load_batch(self, batch: RowBatch) -> BatchEvaluator:
        return self.backend.load_batch(batch, self.setup.link)

    def encode_points(self, batch: RowBatch) -> FloatArray:
        """Return the encoded rows in float64, with NaN for text."""
        return self.model.encode(batch.table, batch.row_indices).to_float_matrix()

    def compute_gradients(self, evaluator: BatchEvaluator, path: IntegrationPath) -> FloatArray:
        """Return the gradients, of shape (row, output, column), with 0 where none exists."""
        if self.nondifferentiable_columns.all():
            return np.zeros((*evaluator.predict_at(path.end).shape, path.end.shape[1]))
        gradients = evaluator.compute_gradients(path, self._finite_difference_stds)
        return gradients if np.isfinite(gradients).all() else np.nan_to_num(gradients, copy=False)

    def sum_by_feature(self, values: FloatArray) -> FloatArray:
        """Sum the last axis from encoded columns to features. This may return `values` itself."""
        if self._has_one_column_per_feature:
            return values
        columns, starts, has_columns = self._feature_layout
        sums = np.zeros((*values.shape[:-1], len(has_columns)))
        if len(columns):
            sums[..., has_columns] = np.add.reduceat(values[..., columns], starts, axis=-1)
        return sums

    @cached_property
    def _has_one_column_per_feature(self) -> bool:
        return np.array_equal(self.model.column_to_feature, np.arange(len(self.model.features)))

    @cached_property
    def _feature_layout(self) -> tuple[IntArray, IntArray, BoolArray]:
        """The columns in feature order, each non-empty feature's start, and the non-empty mask."""
        counts = np.array([len(columns) for columns in self.model.feature_columns])
        starts = np.cumsum(counts) - counts
        return np.concatenate(self.model.feature_columns), starts[counts > 0], counts > 0

    def _flag_nondifferentiable_columns(self) -> BoolArray:
        """Flag columns without a nonzero gradient: text, embedding indices, or a tree's inputs."""
        if self.model.network is not None:
            return np.zeros(self.model.encoded_column_count, bool)
        batch = self.get_pilot_rows(DIFFERENTIABILITY_ROW_COUNT)
        path = IntegrationPath.from_points(self.scale_points[: len(batch)].copy())
        gradients = self.load_batch(batch).compute_gradients(path, self.moments.stds)
        return np.asarray(np.isnan(gradients).any(axis=(0, 1)) | ~gradients.any(axis=(0, 1)))


def build_model_gradients(context: AnalysisContext) -> ModelGradients:
    """Prepare the gradients of a context with a single model. Call it through `get_cached`."""
    embedding_backend = _create_embedding_backend(context)
    backend = embedding_backend or context.backend
    column_count = backend.model.encoded_column_count
    scale_sample = draw_scale_sample(context, _SCALE_SAMPLE_ELEMENT_COUNT, column_count)
    features = context.get_cached(detect_category_codes) if embedding_backend else None
    # Within limits, no pilot has more rows than the estimate itself.
    pilot_count = context.row_count if has_sampling_limits(context.options) else len(scale_sample)
    setup = GradientSetup(
        context.output_spec.link,
        scale_sample.row_arrays,
        features,
        pilot_count,
        context.options.n_jobs,
    )
    return ModelGradients(setup, backend, scale_sample)


def flag_nondifferentiable_features(context: AnalysisContext) -> BoolArray:
    """Flag the features that have no gradient, but whose replacement changes the predictions."""
    gradients = context.get_cached(build_model_gradients)
    column_mask = gradients.nondifferentiable_columns
    if not column_mask.any():
        return np.zeros(len(context.features), bool)
    feature_columns = gradients.model.feature_columns
    mask = np.array(
        [len(columns) > 0 and column_mask[columns].all() for columns in feature_columns]
    )
    batch = gradients.get_pilot_rows(REPLACEMENT_ROW_COUNT)
    evaluator = context.backend.load_batch(batch, gradients.setup.link)
    rows = np.arange(len(batch))
    pairs = RowPairs(rows, np.roll(rows, 1)[:, None])
    for feature_index in np.flatnonzero(mask).tolist():
        predictions = evaluator.predict_perturbed(FeatureReplacement(feature_index, pairs))
        mask[feature_index] = to_host(predictions != evaluator.baseline_predictions).any()
    return mask


def _create_embedding_backend(context: AnalysisContext) -> Backend | None:
    """Expose the embeddings of a black box, if each depends on one feature and outputs match."""
    model, table = context.model, context.sample.table
    if model.network is not None or model.padding or model.expose_embeddings() is None:
        return None
    features = context.get_cached(detect_category_codes)
    if not features.category_code_columns:
        return None
    with suppress(WeighinError):
        backend = _expose_embeddings(context.backend, table, features)
        if backend is not None and not backend.model.remaining_steps:
            rows = select_evenly_spaced_rows(len(table), PROBE_ROW_COUNT)
            expected = context.backend.predict_outputs(table, rows)
            if model.are_outputs_close(backend.predict_outputs(table, rows), expected, expected):
                return backend
    return None


def _expose_embeddings(backend: Backend, table: Table, features: FeatureSet) -> Backend | None:
    model = backend.model.expose_embeddings()
    return None if model is None else create_backend([model], table, features)
