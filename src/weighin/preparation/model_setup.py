"""Call the unmodified model to determine its batch size, its heads, and the row alignment."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from weighin.core.arrays import Array, IntArray
from weighin.core.notes import Note
from weighin.data.conversion import has_numeric_dtype, to_numpy
from weighin.data.features import FeatureSet
from weighin.data.row_selection import select_evenly_spaced_rows
from weighin.data.table import Table
from weighin.metrics.output_spec import Response
from weighin.models import outputs as model_outputs
from weighin.models.base import ModelAdapter
from weighin.models.binding import bind_model
from weighin.models.bound_model import BoundModel
from weighin.models.capabilities import HeadNames, SupportsTracing
from weighin.models.configuration import CallSettings, ConfiguredModel, ModelConfiguration
from weighin.models.verification import probe_model
from weighin.preparation.argument_types import InputData, RowValues
from weighin.preparation.head_matching import HeadOutputs
from weighin.preparation.head_selection import HeadSelection, select_heads
from weighin.preparation.options import Options
from weighin.preparation.responses import choose_response
from weighin.preparation.row_alignment import align_rows
from weighin.preparation.targets import find_target_parts, to_target_matrix


@dataclass(frozen=True, eq=False)
class ModelSetup:
    model: BoundModel  # unverified, with no preprocessing step precomputed
    selection: HeadSelection
    y: RowValues  # aligned with `X`, as are the per-row `options`
    options: Options
    notes: tuple[Note, ...]

    @property
    def configuration(self) -> ModelConfiguration:
        """The choices that apply to every fold's model, and to retrained models."""
        response = Response.PROBABILITIES
        if self.y is not None:
            is_multiclass = len(self.model.adapter.outputs.classes or ()) > 2
            response = choose_response(self.options, is_multiclass)
        return ModelConfiguration(self.model.settings, self.selection.classes, response)


def set_up_model(
    adapter: ModelAdapter,
    X: InputData,
    table: Table,
    features: FeatureSet,
    y: RowValues,
    options: Options,
    device: str | None = None,
) -> ModelSetup:
    settings = CallSettings(batch_size=options.batch_size, device=device)
    model = bind_model(ConfiguredModel(adapter, settings), table, features)
    model_result, head_names = None, None
    can_trace = adapter.get_capability(SupportsTracing) is not None
    # Any other model is a plain network, which has one head and accepts any batch size.
    if adapter.structure.network is None or can_trace:
        model, model_result, row_count = probe_model(model, table)
        heads = model_outputs.find_row_heads(model_result, row_count)
        head_names = None if heads is None else tuple(heads)
    predict = partial(_predict_numeric_outputs, model, table, head_names)
    y, options, notes = align_rows(predict, X, y, options)
    if head_names is None:
        return ModelSetup(model, HeadSelection(output=options.output), y, options, notes)
    rows = select_evenly_spaced_rows(len(table))
    targets = None if y is None else to_target_matrix(y, len(table))[rows]
    parts = None if y is None else find_target_parts(y, len(table))
    head_outputs = _predict_heads(model, table, head_names, rows)
    selection = select_heads(head_outputs, model_result, parts, targets, adapter, options)
    return ModelSetup(
        model.with_heads(selection.heads), selection, y, options, notes + selection.notes
    )


def _predict_heads(
    model: BoundModel, table: Table, head_names: HeadNames, rows: IntArray
) -> HeadOutputs:
    chunk_outputs = []
    for chunk, row_count in model.iter_chunks(model.encode(table, rows)):
        heads = model_outputs.select_heads(head_names, model.call_model(chunk))
        # Copy, because a model may reuse its output buffer.
        chunk_outputs.append([to_numpy(outputs)[:row_count].copy() for outputs in heads])
    head_outputs = map(np.concatenate, zip(*chunk_outputs, strict=True))
    return dict(zip(head_names or [""], head_outputs, strict=True))


def _predict_numeric_outputs(
    model: BoundModel, table: Table, head_names: HeadNames, rows: IntArray
) -> Array:
    heads = _predict_heads(model, table, head_names, rows).values()
    columns = [outputs.reshape(len(rows), -1) for outputs in heads if has_numeric_dtype(outputs)]
    return np.hstack(columns or [np.zeros((len(rows), 1))])
