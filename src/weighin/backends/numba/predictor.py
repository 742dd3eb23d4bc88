"""Perturbed predictions from cached first-layer pre-activations and the compiled kernel."""

from collections.abc import Iterator

import numpy as np

from weighin.backends.black_box.predictor import BlackBoxPredictor
from weighin.backends.deduplication import DeduplicatingPredictor
from weighin.backends.lazy_property import lazy_property
from weighin.backends.numba.kernel import run_forward_pass
from weighin.backends.numba.layout import FeatureColumns, LevelTable, Replacements
from weighin.backends.numba.level_table import build_level_table, compute_feature_level_codes
from weighin.backends.numba.packed_network import PackedNetwork
from weighin.backends.numba.sequence_kernel import compute_step_outputs
from weighin.core.arrays import Array, FloatArray, IntArray
from weighin.core.prediction_meter import charge_predictions
from weighin.data.table import Table
from weighin.evaluation.perturbations import (
    FeatureReplacement,
    FeatureSelection,
    SequentialReplacement,
)
from weighin.metrics.links import OutputLink
from weighin.models.bound_model import BoundModel
from weighin.network.graph import Network

_MAX_RELATIVE_ROUNDING_ERROR = 1e-4  # in a first-layer pre-activation, relative to a typical one
_PREVIEW_ROW_COUNT = 256


class KernelPredictor(DeduplicatingPredictor):
    def __init__(
        self,
        model: BoundModel,
        network: Network,
        packed: PackedNetwork,
        encoded: Table,
        link: OutputLink,
    ) -> None:
        self.model = model
        self._network = network
        self._packed = packed
        self._encoded = encoded
        self._link = link
        inputs = network.scaled(encoded.to_numeric_array())
        self._cache = packed.project_inputs(inputs)
        # A non-finite input propagates to every unit, so it suffices to check one.
        if not np.isfinite(self._cache.by_layer[0][:, 0]).all():
            model.check_finite(~np.isfinite(inputs))
        self._inputs = np.ascontiguousarray(inputs.T)
        columns = model.feature_columns
        offsets = np.cumsum([0, *map(len, columns)])
        self._feature_columns = FeatureColumns(offsets, np.concatenate(columns))
        self._level_codes = compute_feature_level_codes(self._inputs, columns)
        self._levels = build_level_table(packed, self._inputs, columns, self._level_codes)
        rows = np.arange(len(inputs), dtype=np.int32)
        # A row that is its own donor is unchanged, whichever feature is replaced.
        self.baseline_predictions = self._predict_pairs(0, rows, rows)

    def predict_perturbed(self, perturbation: FeatureReplacement) -> FloatArray:
        features = perturbation.features
        feature_indices = features if isinstance(features, tuple) else (features,)
        if self._ill_conditioned_features.intersection(feature_indices):
            return self._uncached_predictor.predict_perturbed(perturbation)
        return super().predict_perturbed(perturbation)

    def predict_sequence(self, perturbation: SequentialReplacement) -> Iterator[FloatArray]:
        if self._ill_conditioned_features:
            yield from self._uncached_predictor.predict_sequence(perturbation)
            return
        rows, donors = perturbation.pairs.flattened
        pair_cache = self._packed.allocate_cache(len(rows))
        for by_row, by_pair in zip(self._cache.by_layer, pair_cache.by_layer, strict=True):
            by_row.take(rows, axis=0, out=by_pair, mode="clip")
        steps = perturbation.feature_orders.T.astype(np.int32)
        for features in np.repeat(steps, perturbation.pairs.repeat_count, axis=1):
            replacements = Replacements(rows, donors, np.ascontiguousarray(features))
            yield self._run_kernel(
                replacements, self._feature_columns, self._levels, pair_cache.flattened
            )

    def predict_steps(self, perturbation: SequentialReplacement, step_count: int) -> FloatArray:
        if self._ill_conditioned_features:
            return super().predict_steps(perturbation, step_count)
        charge_predictions(step_count * perturbation.pairs.donors.size)
        outputs = compute_step_outputs(
            self._packed,
            self._cache,
            self._inputs,
            self._feature_columns,
            self._levels,
            perturbation,
            step_count,
        )
        predictions = self._to_predictions(outputs)
        return predictions.T.reshape(predictions.shape[1], step_count, -1)

    def _predict_pairs(
        self, features: FeatureSelection, rows: IntArray, donors: IntArray
    ) -> FloatArray:
        if not isinstance(features, tuple):
            replacements = Replacements(rows, donors, np.array([features], np.int32))
            return self._run_kernel(replacements, self._feature_columns, self._levels)
        # The kernel sees several features as a single one, which is not in the level table.
        columns = self.model.get_columns(features)
        return self._run_kernel(
            Replacements(rows, donors, np.zeros(1, np.int32)),
            FeatureColumns(np.array([0, len(columns)]), columns),
            self._levels._replace(feature_slots=np.full(1, -1)),
        )

    def _run_kernel(
        self,
        replacements: Replacements,
        feature_columns: FeatureColumns,
        levels: LevelTable,
        cumulative_preactivations: FloatArray | None = None,
    ) -> FloatArray:
        charge_predictions(len(replacements.rows))
        preactivations = cumulative_preactivations
        outputs = np.empty((self._packed.output_count, len(replacements.rows)))
        run_forward_pass(
            self._cache.flattened if preactivations is None else preactivations,
            preactivations is not None,
            replacements,
            self._inputs,
            feature_columns,
            levels,
            self._packed.program,
            self._packed.get_workspace(),
            outputs,
        )
        return self._to_predictions(outputs)

    def _to_predictions(self, outputs: FloatArray) -> FloatArray:
        """Convert the last layer's pre-activations, of shape (output, pair)."""
        return np.asarray(self._link(self.model.transform_outputs(self._network.ended(outputs.T))))

    def _compute_level_codes(self, features: FeatureSelection) -> IntArray:
        if not isinstance(features, tuple) and features in self._level_codes:
            return self._level_codes[features]
        return super()._compute_level_codes(features)

    def _get_comparable_values(self, columns: IntArray, max_row_count: int | None = None) -> Array:
        return self._inputs[columns, :max_row_count]

    @lazy_property
    def _ill_conditioned_features(self) -> set[int]:
        """Features with a value so large that subtracting it from the cache leaves only noise."""
        max_inputs = np.maximum(self._inputs.max(axis=1), -self._inputs.min(axis=1))
        preview = self._cache.by_layer[0][:_PREVIEW_ROW_COUNT]
        max_bias = np.abs(self._packed.input_projections[0].bias).max()
        typical_magnitude = max(np.abs(preview).max(axis=1).min(), max_bias)
        errors = max_inputs * self._packed.max_input_weights * np.finfo(preview.dtype).eps
        is_ill_conditioned = errors > _MAX_RELATIVE_ROUNDING_ERROR * typical_magnitude
        return set(self.model.column_to_feature[is_ill_conditioned].tolist())

    @lazy_property
    def _uncached_predictor(self) -> BlackBoxPredictor:
        return BlackBoxPredictor(self.model, self._encoded, self._link)
