"""Run all input inference for a model, or one model per fold, on data that is in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from weighin.backends.selection import create_backend
from weighin.core.errors import WeighinError
from weighin.core.notes import NoteKind
from weighin.data.columns import convert_column_dict, find_column_indices
from weighin.data.conversion import to_frame
from weighin.data.feature_inference import infer_features
from weighin.data.table import Table
from weighin.data.table_builder import to_table
from weighin.models.base import ModelAdapter
from weighin.preparation.argument_types import InputData, RowValues
from weighin.preparation.batches import build_row_batch, find_segments
from weighin.preparation.devices import check_device_is_used, place_models
from weighin.preparation.model_setup import set_up_model
from weighin.preparation.objective_builder import build_objective
from weighin.preparation.options import Options
from weighin.preparation.output_analysis import analyze_unscored_outputs
from weighin.preparation.partition_units import assign_global_units
from weighin.preparation.prepared_model import PreparedModel
from weighin.preparation.sequences import infer_feature_axis, infer_padding
from weighin.preparation.time_blocks import group_by_time_block
from weighin.training.cross_fit import CrossFit


def prepare_with_table(
    adapters: Sequence[ModelAdapter],
    X: InputData,
    y: RowValues,
    options: Options,
    cross_fit: CrossFit | None = None,
    random_row_count: int | None = None,
) -> PreparedModel:
    """Prepare one adapter per fold.

    `random_row_count` is set if `X` was sampled from Dask input. Only that many leading rows enter
    the context's sample. The others are not random, and serve only to expose every class.
    """
    adapter = adapters[0]
    device = place_models(adapters, options.device)
    X = _match_dict_by_name(adapter, X, options.feature_names)
    X, options = _split_off_segment_column(adapter, X, options)
    table = reorder_columns(_check_table_size(to_table(X)), options.feature_names)
    names = _get_feature_names(adapter, table, options)
    axis = infer_feature_axis(adapter, table, names, options)
    features = infer_features(
        table, names, options.feature_groups, axis, options.lags, options.categorical
    ).with_probes(options.probes)

    setup = set_up_model(adapter, X, table, features, y, options, device)
    options, configuration = setup.options, setup.configuration
    padding, padding_notes = infer_padding(setup.model, table, axis, options.padding)
    models = list(map(configuration.apply, adapters))
    backend = create_backend(models, table, features, padding, n_jobs=options.n_jobs)
    check_device_is_used(backend.fold_backends[0], options.device)
    notes = features.notes + backend.model.notes + setup.notes + padding_notes

    objective, y_true = None, None
    if y is None:
        output_spec = analyze_unscored_outputs(backend, table, setup.selection, options)
    else:
        output_spec, objective, y_true, objective_notes = build_objective(
            backend, table, setup.y, setup.selection, options
        )
        # The warnings concern scales, and a model that weighin trained has the scale of `y`.
        notes += tuple(
            note for note in objective_notes if not (cross_fit and note.kind == NoteKind.WARNING)
        )
    if cross_fit is None:  # otherwise the meaning of the outputs is certain
        notes += output_spec.describe()

    segments = find_segments(table, features, options.by)
    folds = cross_fit.batch.folds if cross_fit else None
    sample, boundaries = build_row_batch(table, y_true, options, folds, segments), None
    if random_row_count is not None:
        sample = sample.take(np.flatnonzero(sample.row_indices < random_row_count))
    if options.time is not None:
        link = (objective or output_spec).link
        sample, boundaries = group_by_time_block(sample, options.time, backend, link, options.seed)
    if random_row_count is not None:
        sample = assign_global_units(sample, options.groups, options.time, boundaries)
    return PreparedModel(
        backend=backend,
        features=features,
        output_spec=output_spec,
        objective=objective,
        sample=sample,
        options=options,
        notes=notes,
        segments=segments,
        time_boundaries=boundaries,
        cross_fit=cross_fit,
        model_configuration=configuration,
    )


def is_extra_column(adapter: ModelAdapter, X: InputData, name: str) -> bool:
    """Return whether `X` has the column, and the model is known not to take it."""
    input_names = adapter.inputs.column_names
    return bool(input_names and name not in input_names and name in list(getattr(X, "columns", ())))


def _match_dict_by_name(
    adapter: ModelAdapter, X: InputData, names: Sequence[str] | None
) -> InputData:
    """Treat the keys of a dict like the column names of a frame."""
    if not isinstance(X, Mapping):
        return X
    if adapter.inputs.column_names and not adapter.inputs.argument_names:
        return convert_column_dict(X)
    indices = None if names is None else find_column_indices(names, X)
    items = list(X.items())
    return X if indices is None else dict(items[index] for index in indices)


def _split_off_segment_column(
    adapter: ModelAdapter, X: InputData, options: Options
) -> tuple[InputData, Options]:
    by = options.by
    if (
        isinstance(by, str)
        and is_extra_column(adapter, X, by)
        and (frame := to_frame(X)) is not None
    ):
        return frame.drop(columns=by), replace(options, by=frame[by])
    return X, options


def _check_table_size(table: Table) -> Table:
    if len(table) < 2 or table.column_count == 0:
        raise WeighinError(
            f"X has {len(table)} rows and {table.column_count} columns; expected at least 2 rows "
            "and 1 column.",
            code="table_too_small",
        )
    return table


def reorder_columns(table: Table, names: Sequence[str] | None) -> Table:
    """If `names` are the columns of a frame, they give the order of the model's inputs."""
    if names is None:
        return table
    indices = find_column_indices(names, table.column_names or ())
    return table if indices is None else table.with_values(table.values.iloc[:, indices])


def _get_feature_names(
    adapter: ModelAdapter, table: Table, options: Options
) -> Sequence[str] | None:
    if options.feature_names is not None:
        return options.feature_names
    input_names = adapter.inputs.column_names
    is_unnamed = len(table.inputs) == 1 and table.column_names is None
    return input_names if is_unnamed and len(input_names or ()) == table.column_count else None
