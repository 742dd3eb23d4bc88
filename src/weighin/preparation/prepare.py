"""The entry points of preparation, which validate a model and its data once for all methods."""

from collections.abc import Callable
from dataclasses import replace

from weighin.core.errors import WeighinError
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.core.prediction_meter import get_meter
from weighin.data.conversion import is_dask_collection
from weighin.execution.driver import Executor
from weighin.models.datasets import LoadedDataset, is_dataset, load_dataset
from weighin.models.dispatch import adapt_model
from weighin.preparation.argument_types import InputData, ModelLike, RowValues
from weighin.preparation.budget import (
    RowCostBound,
    report_sufficient_budget,
    reserve_check_predictions,
)
from weighin.preparation.context import AnalysisContext, create_local_executor
from weighin.preparation.ensembles import build_ensemble
from weighin.preparation.options import Options
from weighin.preparation.partition_executors import PartitionExecutorBuilder
from weighin.preparation.prepared_model import PreparedModel
from weighin.preparation.row_checks import add_leakage_warnings, group_dependent_rows
from weighin.preparation.synthetic_data import prepare_without_data
from weighin.preparation.table_preparation import is_extra_column, prepare_with_table
from weighin.training.cross_fit import CrossFit

# Covers the default repeats, and the checks that each partition repeats.
_MIN_DASK_PREDICTIONS_PER_VALUE = 10


def prepare_context(
    model: ModelLike, X: InputData, y: RowValues, options: Options
) -> AnalysisContext:
    """Prepare for the methods that score predictions. `model` may also be a `CrossFit`."""
    return check_can_predict(_prepare(model, X, y, options, needs_targets=True))


def prepare_unscored_context(
    model: ModelLike,
    X: InputData,
    options: Options,
    *,
    bound_row_predictions: RowCostBound | None = None,
) -> AnalysisContext:
    """Prepare for the methods that take no `y`, even if a dataset contains targets."""
    return check_can_predict(
        _prepare(
            model,
            X,
            None,
            options,
            needs_targets=False,
            bound_row_predictions=bound_row_predictions,
        )
    )


def prepare_weights_context(model: ModelLike, X: InputData, options: Options) -> AnalysisContext:
    """Prepare for the methods that do not run the model."""
    return _prepare(model, X, None, options, needs_targets=False)


def check_can_predict(context: AnalysisContext) -> AnalysisContext:
    for member in context.ensemble_members or [context]:
        if context.has_data and (message := member.model.adapter.prediction_error):
            raise WeighinError(message, code="model_cannot_predict")
    return context


def _prepare(
    model: ModelLike,
    X: InputData,
    y: RowValues,
    options: Options,
    needs_targets: bool,
    bound_row_predictions: RowCostBound | None = None,
) -> AnalysisContext:
    if X is None:
        _check_no_row_arguments(y, options)
    elif is_dask_collection(X):
        return _prepare_dask_input(model, X, y, options)
    elif is_dataset(X):
        adapter = adapt_model(_get_first_model(model))
        dataset = load_dataset(X, y, adapter, needs_targets=needs_targets)
        X, y, options = dataset.X, dataset.y, _apply_dataset_weights(dataset, y, options)
    with report_sufficient_budget(X, _count_models(model), bound_row_predictions):
        prepared = _prepare_model(model, X, y, options)
        if prepared.has_data and prepared.cross_fit is None:  # training has checked the rows
            prepared = add_leakage_warnings(group_dependent_rows(prepared))
    reserve_check_predictions(prepared.backend)
    return _build_context(prepared, _create_in_memory_executor)


def _prepare_dask_input(
    model: ModelLike, X: InputData, y: RowValues, options: Options
) -> AnalysisContext:
    from weighin.execution.dask_executor import DaskExecutor
    from weighin.execution.dask_partitions import DaskPartitions

    row_arguments = {"y": y} | options.row_arguments
    # A column that another argument names, such as `time`, is removed from the features.
    column_names = [value for value in row_arguments.values() if isinstance(value, str)]
    if isinstance(options.by, str) and column_names.count(options.by) == 1:
        adapter = adapt_model(_get_first_model(model), options.preprocess)
        if not is_extra_column(adapter, X, options.by):  # then the column remains a feature
            del row_arguments["by"]
    segment_column = options.by if isinstance(options.by, str) else None
    partitions = DaskPartitions(X, row_arguments, options.seed, segment_column)
    columns = dict(partitions.sample)
    X, y = columns.pop("X"), columns.pop("y", None)
    options = replace(options, **columns)
    with report_sufficient_budget(X, _count_models(model)):
        prepared = _prepare_model(model, X, y, options, partitions.random_row_count)
    prepared = add_leakage_warnings(prepared)
    reserve_check_predictions(prepared.backend)
    if not _can_afford_partitions(prepared, partitions.row_count):
        context = _build_context(prepared, _create_in_memory_executor)
        return context.with_notes(_note_dask_sample(context.row_count, partitions.row_count))

    def create_executor(prepared: PreparedModel) -> Executor:
        return DaskExecutor(partitions, PartitionExecutorBuilder.from_prepared_model(prepared))

    return _build_context(prepared, create_executor)


def _can_afford_partitions(prepared: PreparedModel, row_count: int) -> bool:
    value_count = row_count * (len(prepared.features) + 1) * prepared.backend.model_count
    return _MIN_DASK_PREDICTIONS_PER_VALUE * value_count <= get_meter().remaining_predictions


def _note_dask_sample(sample_row_count: int, row_count: int) -> list[Note]:
    text = (
        f"Only a random {sample_row_count:,} of the {row_count:,} rows are loaded, because of "
        f"{format_option('budget')}."
    )
    return [Note(text, code="dask_rows_subsampled")] if sample_row_count < row_count else []


def _count_models(model: ModelLike) -> int:
    if isinstance(model, list | tuple):
        return sum(map(_count_models, model))
    return model.fold_count if isinstance(model, CrossFit) else 1


def _prepare_model(
    model: ModelLike,
    X: InputData,
    y: RowValues,
    options: Options,
    random_row_count: int | None = None,
) -> PreparedModel:
    if isinstance(model, list | tuple):
        members = [_prepare_model(member, X, y, options, random_row_count) for member in model]
        return build_ensemble(members)
    if X is None:
        return prepare_without_data(adapt_model(model, options.preprocess), options)
    cross_fit = model if isinstance(model, CrossFit) else None
    adapters = [
        adapt_model(fold_model, options.preprocess, has_data=True)
        for fold_model in (cross_fit.models if cross_fit else [model])
    ]
    if len({adapter.outputs.classes for adapter in adapters}) > 1:
        raise WeighinError(
            "A class does not occur in every training fold, because it has too few rows, or lies "
            "in a single group or time block. Merge or drop it.",
            code="class_missing_from_fold",
        )
    return prepare_with_table(adapters, X, y, options, cross_fit, random_row_count)


def _build_context(
    prepared: PreparedModel, create_executor: Callable[[PreparedModel], Executor]
) -> AnalysisContext:
    members = tuple(_build_context(member, create_executor) for member in prepared.ensemble_members)
    return AnalysisContext(
        backend=prepared.backend,
        features=prepared.features,
        output_spec=prepared.output_spec,
        objective=prepared.objective,
        sample=prepared.sample,
        executor=create_executor(prepared),
        options=prepared.options,
        notes=prepared.notes,
        segments=prepared.segments,
        cross_fit=prepared.cross_fit,
        ensemble_members=members,
        has_data=prepared.has_data,
        model_configuration=prepared.model_configuration,
    )


def _create_in_memory_executor(prepared: PreparedModel) -> Executor:
    sample = prepared.sample
    return create_local_executor(prepared.backend, sample, sample, prepared.options)


def _get_first_model(model: ModelLike) -> ModelLike:
    return model[0] if isinstance(model, list | tuple) and model else model


def _check_no_row_arguments(y: RowValues, options: Options) -> None:
    if y is not None:
        raise WeighinError(
            "y was passed without X. Pass the rows that it belongs to.", code="targets_without_data"
        )
    for name in options.row_arguments:
        raise WeighinError(
            f"{format_option(name)} applies to the rows of X, but X was not passed. Pass X, or "
            "omit the option.",
            code="unsupported_option",
        )


def _apply_dataset_weights(dataset: LoadedDataset, y: RowValues, options: Options) -> Options:
    """Separate per-row arguments require a dataset whose row order is known."""
    names = list(options.row_arguments)
    if y is not None and not isinstance(y, str):
        names.insert(0, "y")
    if names and not dataset.is_in_order:
        raise WeighinError(
            f"The dataset may shuffle its rows, so {names[0]} cannot be aligned with them. Pass X "
            "and y as arrays.",
            code="shuffled_dataset",
        )
    return options if dataset.weights is None else replace(options, sample_weight=dataset.weights)
