"""A model bound to the features of a table, with everything that was decided about calling it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise, repeat
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from weighin.core.arrays import Array, BoolArray, FloatArray, IntArray
from weighin.core.errors import WeighinError, format_list, wrap_errors
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.core.prediction_meter import charge_predictions, get_meter
from weighin.data.conversion import has_numeric_dtype
from weighin.data.features import FeatureSet
from weighin.data.one_hot import flag_two_valued_columns
from weighin.data.row_batch import RowBatch
from weighin.data.row_selection import select_evenly_spaced_rows
from weighin.data.table import Table
from weighin.data.table_builder import to_table
from weighin.models import comparison, embeddings
from weighin.models.base import ModelAdapter, NetworkStructure, PreprocessingStep
from weighin.models.batch_buckets import MIN_PADDED_SIZE, iter_bucket_sizes
from weighin.models.capabilities import HeadNames, ModelOutputs, SupportsDevice
from weighin.models.configuration import CallSettings, ConfiguredModel
from weighin.models.outputs import check_outputs, stack_outputs
from weighin.models.padding import Padding
from weighin.models.preprocessing import EncodingPlan, apply_steps, to_array_input
from weighin.network.graph import Network
from weighin.network.input_mapping import Lookup

VERIFICATION_ROW_COUNT = 96
PROBE_ROW_COUNT = 11
_MIN_BATCH_SIZE = 16
_MAX_BATCH_SIZE = 2**15
# The batch size is checked each time that it has doubled.
MAX_SIZE_CHECK_PREDICTION_COUNT = 10 * PROBE_ROW_COUNT


class Chunk(NamedTuple):
    table: Table
    row_count: int  # any further rows of `table` only fill a fixed batch size


class DeferredVerification(NamedTuple):
    """What it takes to compare a network with its model on rows, when they are evaluated."""

    reference: BoundModel  # calls the user's model
    typical_outputs: Array  # set the tolerance, which a small batch cannot


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundModel:
    """Runs `adapter` on encoded rows, which are the output of the precomputed preprocessing."""

    adapter: ModelAdapter
    features: FeatureSet
    settings: CallSettings
    encoding: EncodingPlan
    structure: NetworkStructure  # supersedes `adapter.structure`, which is unverified
    padding: Padding | None = None
    notes: tuple[Note, ...] = ()
    verification_rows: Table | None = None  # encoded rows on which the network matched the model
    deferred_verification: DeferredVerification | None = None  # if most rows are unverified
    lookups: tuple[Lookup, ...] = ()  # their outputs are the last encoded columns
    replaced_model: ConfiguredModel | None = None  # the user's, if `adapter` is only its network
    activations_per_row: int = 0  # in the model's largest tensor, if its framework reports that
    _checked_batch_sizes: list[int] = field(default_factory=lambda: [VERIFICATION_ROW_COUNT])

    @property
    def precomputed_steps(self) -> tuple[PreprocessingStep, ...]:
        return self.encoding.precomputed_steps

    @property
    def remaining_steps(self) -> tuple[PreprocessingStep, ...]:
        return self.encoding.remaining_steps

    @property
    def column_to_feature(self) -> IntArray:
        """The feature index of each encoded column, or -1."""
        return self.encoding.column_to_feature

    @property
    def encoded_column_count(self) -> int:
        return len(self.encoding.column_to_feature)

    @property
    def network(self) -> Network | None:
        """The network that takes the encoded rows directly, if there is one."""
        return None if self.encoding.remaining_steps else self.structure.network

    @property
    def black_box_reason(self) -> str:
        if self.structure.network is None:
            return self.structure.black_box_reason
        return "its preprocessing mixes columns"

    @property
    def epsilon(self) -> float:
        return self.adapter.outputs.epsilon

    @property
    def accepts_frames(self) -> bool:
        return self.adapter.inputs.accepts_frames

    @property
    def can_run_on_device(self) -> bool:
        """Whether the model itself can predict rows that never leave `settings.device`."""
        settings = self.settings
        needs_host = (
            self.padding or self.remaining_steps or settings.batch_size or settings.uses_buckets
        )
        has_module = self.adapter.get_capability(SupportsDevice) is not None
        return has_module and settings.device is not None and not needs_host

    @cached_property
    def feature_columns(self) -> list[IntArray]:
        """The encoded column indices of each feature."""
        order = np.argsort(self.column_to_feature, kind="stable")
        bounds = np.searchsorted(self.column_to_feature[order], np.arange(len(self.features) + 1))
        return [order[start:stop] for start, stop in pairwise(bounds.tolist())]

    def get_columns(self, features: int | tuple[int, ...]) -> IntArray:
        """Return the sorted encoded column indices of one or several features."""
        if isinstance(features, tuple):
            return np.sort(np.concatenate([self.feature_columns[index] for index in features]))
        return self.feature_columns[features]

    def with_heads(self, heads: HeadNames) -> Self:
        return replace(self, settings=replace(self.settings, heads=heads))

    def to_portable(self) -> ConfiguredModel:
        """Return the model to send to another process, which binds and verifies it on its rows."""
        adapter = replace(self.adapter, structure=self.structure)
        return self.replaced_model or ConfiguredModel(adapter, self.settings)

    def expose_embeddings(self) -> ConfiguredModel | None:
        """Return a model with the embeddings' outputs as an additional input, if it has any."""
        adapter = embeddings.expose_embeddings(replace(self.adapter, structure=self.structure))
        return None if adapter is None else ConfiguredModel(adapter, self.settings)

    def encode(self, table: Table, row_indices: IntArray) -> Table:
        """Return a copy of the rows of a raw table, after the precomputed steps."""
        encoded = self.encoding.encode(table, row_indices)
        return encoded if self.remaining_steps or self.accepts_frames else to_array_input(encoded)

    def get_numeric_values(
        self, feature_index: int, batch: RowBatch, encoded: Array
    ) -> FloatArray | None:
        """Return the raw values of a feature that is one numeric, non-categorical column.

        `encoded` holds the feature's encoded columns for the rows of `batch`.
        """
        columns = self.features.columns[feature_index]
        if len(columns) > 1 or columns[0] in self.features.category_code_columns:
            return None
        if not has_numeric_dtype(batch.table.get_column(columns[0])):
            return None
        if encoded.shape[1] > 1 and flag_two_valued_columns(encoded).all():
            return None
        values = batch.get_float_column(columns[0])
        return values if np.isfinite(values).any() else None

    def choose_batch_size(self, encoded: Table) -> int:
        """Return the number of perturbed rows to predict at a time."""
        elements_per_row = encoded.column_count
        sequence_shapes = (spec.shape for spec in encoded.inputs if len(spec.shape) > 1)
        if max_length := max(map(max, sequence_shapes), default=0):
            # A sequence model has far more activations than inputs; with attention, quadratically.
            elements_per_row = max(4 * elements_per_row, max_length**2 // 32)
        elements_per_row = max(elements_per_row, self.activations_per_row)
        batch_size = self.adapter.batching.max_element_count // elements_per_row
        batch_size = min(max(batch_size, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
        if self.settings.uses_buckets:
            batch_size = max(batch_size - batch_size % MIN_PADDED_SIZE, MIN_PADDED_SIZE)
        return max(self.settings.batch_size or 0, batch_size)

    def iter_chunks(self, encoded: Table) -> Iterator[Chunk]:
        """Split `encoded` into batches of a size that the model accepts."""
        for positions, row_count in self.iter_chunk_positions(len(encoded)):
            is_whole_table = len(positions) == row_count == len(encoded)
            yield Chunk(encoded if is_whole_table else encoded.take(positions), row_count)

    def iter_chunk_positions(self, total_count: int) -> Iterator[tuple[IntArray, int]]:
        """Yield the row positions of each batch, and how many of them are not padding."""
        start = 0
        for size in self._iter_chunk_sizes(total_count):
            row_count = min(size, total_count - start)
            positions = np.arange(start, start + row_count)
            yield positions if size == row_count else np.resize(positions, size), row_count
            start += row_count

    def call_model(self, encoded: Table) -> ModelOutputs:
        """Return the model's unparsed result for one batch, which the model may overwrite."""
        if not self.adapter.charges_own_predictions:
            charge_predictions(len(encoded))
        with wrap_errors("The model failed to predict these rows", code="prediction_failed"):
            inputs = encoded.to_model_input()
            if self.remaining_steps:
                inputs = apply_steps(self.remaining_steps, inputs)
                if not self.accepts_frames:
                    inputs = to_array_input(to_table(inputs)).to_model_input()
            return self.adapter.predict(inputs)

    def parse_outputs(self, result: ModelOutputs, row_count: int) -> Array:
        """Convert the model's result to a validated array of the selected heads."""
        with wrap_errors("The model's output cannot be read", code="unreadable_output"):
            outputs = stack_outputs(result, self.settings.heads)
            check_outputs(outputs, row_count)
            return outputs

    def predict(self, encoded: Table, *, check_batch_size: bool = True) -> Array:
        """Return the outputs of the model itself for `encoded`, which the model may overwrite."""
        predict_batch = self._predict_with_size_check if check_batch_size else self._predict_batch
        outputs = []
        try:
            for chunk, row_count in self.iter_chunks(encoded):
                chunk_outputs = predict_batch(chunk)[:row_count]
                # A model may reuse its output buffer for the next chunk.
                outputs.append(chunk_outputs.copy() if row_count < len(encoded) else chunk_outputs)
        except WeighinError:
            self.check_finite(np.asarray(pd.isna(encoded.values)))
            raise
        return outputs[0] if len(outputs) == 1 else np.concatenate(outputs)

    def transform_outputs(self, network_outputs: Array) -> Array:
        """Convert the outputs of `network` to those of the model."""
        transform = self.adapter.output_transform
        return transform(network_outputs) if transform else network_outputs

    def are_outputs_close(self, actual: Array, expected: Array, typical: Array) -> bool:
        return comparison.are_outputs_close(actual, expected, typical, self.epsilon)

    def check_finite(self, missing_mask: BoolArray) -> None:
        """Raise if the mask, of shape (row_count, encoded_column_count), has any true element."""
        if not missing_mask.any():
            return
        feature_indices = np.unique(self.column_to_feature[missing_mask.any(axis=0)])
        names = format_list(self.features.names[index] for index in feature_indices if index >= 0)
        raise WeighinError(
            f"There are missing or infinite values in {names or 'X'}, which the model does not "
            "accept. Drop those rows, or impute the values as in training "
            f"({format_option('preprocess=')}).",
            code="non_finite_input",
        )

    def _iter_chunk_sizes(self, row_count: int) -> Iterator[int]:
        settings = self.settings
        if settings.uses_buckets and not settings.is_batch_size_fixed:
            # Estimators plan their budget without padding.
            may_pad = not get_meter().has_budget
            yield from iter_bucket_sizes(row_count, settings.batch_size, may_pad=may_pad)
        elif settings.batch_size is None:
            yield row_count
        else:
            full_count, remainder = divmod(row_count, settings.batch_size)
            yield from repeat(settings.batch_size, full_count)
            if remainder:
                yield settings.batch_size if settings.is_batch_size_fixed else remainder

    def _predict_batch(self, encoded: Table) -> Array:
        return self.parse_outputs(self.call_model(encoded), len(encoded))

    def _predict_with_size_check(self, encoded: Table) -> Array:
        """A framework may take another code path for a large batch, such as a compiled one."""
        row_count = len(encoded)
        if row_count < 2 * max(self._checked_batch_sizes) or self.settings.is_batch_size_fixed:
            return self._predict_batch(encoded)
        self._checked_batch_sizes.append(row_count)
        probe_rows = select_evenly_spaced_rows(row_count, PROBE_ROW_COUNT)
        get_meter().release_reserve(PROBE_ROW_COUNT)
        probe_outputs = np.array(self._predict_batch(encoded.take(probe_rows)))
        outputs = self._predict_batch(encoded)
        if not self.are_outputs_close(probe_outputs, outputs[probe_rows], outputs):
            raise WeighinError(
                f"The model's predictions in a batch of {row_count:,} rows differ from those in a "
                "small batch. If small batches are correct, pass "
                f"{format_option(f'batch_size={VERIFICATION_ROW_COUNT}')}.",
                code="batch_size_dependent_model",
            )
        return outputs
