"""Translate the command-line arguments to a call of `study` or `explain`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from weighin.cli.arguments import SAMPLING_FIELDS, Arguments, Mode
from weighin.core.errors import WeighinError, format_list, import_optional, wrap_errors
from weighin.core.notes import Note
from weighin.io.models.loading import load_model, load_preprocess
from weighin.io.tables.missing_values import MissingValues, declare_missing_values
from weighin.io.tables.raw_table import RawTable
from weighin.io.tables.reading import is_binary_table, read_table
from weighin.models.base import ModelAdapter
from weighin.models.dispatch import adapt_model
from weighin.preparation.metered_calls import transform_result
from weighin.results.types.report import Report
from weighin.workflows.explain import explain
from weighin.workflows.model_data import has_fewer_inputs, select_input_columns, select_model_data
from weighin.workflows.row_indices import map_row_index, restore_row_indices
from weighin.workflows.study.study import study
from weighin.workflows.table_columns import find_target_columns, resolve_row_values

type _MethodNames = tuple[str, ...] | None
type _KeywordArguments = dict[str, Any]

_DEMO_TARGET = "progression"
# The fields of `Arguments` that are parameters of `study` with the same name.
_STUDY_FIELDS = (
    "features", "drop", "sheet", "encoding", "groups", "time", "by", "row", "event", "lags",
    "task", "hidden", "activation", "cv", "probes",
)  # fmt: skip


def run_study(arguments: Arguments, methods: _MethodNames) -> Report:
    data, target = arguments.table, arguments.target
    if arguments.demo:
        from sklearn.datasets import load_diabetes

        frame = load_diabetes(as_frame=True, scaled=False).frame
        data, target = frame.rename(columns={"target": _DEMO_TARGET}), target or [_DEMO_TARGET]
    if target is None:
        names = read_table(data, arguments.sheet, arguments.encoding).column_names
        raise WeighinError(
            f"Select the target column with --target: {format_list(names, 30)}.",
            code="missing_targets",
        )
    options = _get_common_options(arguments) | {
        name: value for name in _STUDY_FIELDS if (value := getattr(arguments, name)) is not None
    }
    return study(data, target, methods=methods, na_values=_parse_na_values(arguments), **options)


def explain_saved_model(arguments: Arguments, methods: _MethodNames) -> Report:
    adapters = _load_adapters(arguments)
    if arguments.table is None:
        feature_names = _split_names(arguments.features)
        return _explain_adapters(adapters, arguments, methods=methods, feature_names=feature_names)
    if arguments.mode == Mode.MODEL_WITH_DIRECTORY:
        return _explain_on_directory(adapters, Path(arguments.table), arguments, methods)
    return _explain_on_table(adapters, arguments.table, arguments, methods)


def _get_common_options(arguments: Arguments) -> _KeywordArguments:
    is_disabled = {"time": arguments.no_time, "groups": arguments.no_groups}
    return {
        **{name: False for name in is_disabled if is_disabled[name]},
        "scoring": arguments.scoring,
        "n_repeats": arguments.repeats,
        "random_state": arguments.seed or 0,
        "n_jobs": arguments.jobs,
        "output": arguments.output,
        "feature_groups": dict(arguments.feature_groups) if arguments.feature_groups else None,
        "categorical": _split_names(arguments.categorical),
    }


def _split_names(flag_values: list[str] | None) -> list[str] | None:
    return ",".join(flag_values).split(",") if flag_values else None


def _parse_na_values(arguments: Arguments) -> MissingValues | None:
    """Parse each `A,B` or `COLUMN=A,B`. The key `None` denotes every column."""
    if arguments.na_values is None:
        return None
    values_by_column: dict[str | None, list[str]] = {}
    for text in arguments.na_values:
        column, _, values = text.rpartition("=")
        markers = [value.strip() for value in values.split(",") if value.strip()]
        values_by_column.setdefault(column or None, []).extend(markers)
    return values_by_column


def _load_adapters(arguments: Arguments) -> list[ModelAdapter]:
    """Return an adapter for the model, or one per network in a table of weights."""
    assert arguments.model is not None
    activation, has_table = arguments.activation, arguments.table is not None
    model = load_model(
        arguments.model,
        activation=activation.split(",") if activation and "," in activation else activation,
        output_activation=arguments.output_activation,
        neurons=arguments.neurons,
        target=None if has_table else arguments.target,
        encoding=arguments.encoding if arguments.has_text_model or not has_table else None,
        trust=arguments.trust,
    )
    members = model if arguments.has_weight_table and isinstance(model, list) else [model]
    with wrap_errors(f"{arguments.model} cannot be evaluated", code="unsupported_model"):
        preprocess = None
        if arguments.preprocess is not None:
            preprocess = load_preprocess(arguments.preprocess, arguments.trust)
        return [adapt_model(member, preprocess) for member in members]


def _explain_adapters(adapters: list[ModelAdapter], arguments: Arguments, **options: Any) -> Report:
    return explain(
        adapters if len(adapters) > 1 else adapters[0],
        output_kind=arguments.output_kind,
        batch_size=arguments.batch_size,
        device=arguments.device,
        **{name: getattr(arguments, name) for name in SAMPLING_FIELDS},
        **_get_common_options(arguments),
        **options,
    )


def _explain_on_table(
    adapters: list[ModelAdapter], path: str, arguments: Arguments, methods: _MethodNames
) -> Report:
    # --encoding applies to whichever of the two files are text.
    is_model_encoding = arguments.has_text_model and is_binary_table(Path(path))
    table = read_table(path, arguments.sheet, None if is_model_encoding else arguments.encoding)
    table = declare_missing_values(table, _parse_na_values(arguments))
    targets = find_target_columns(table, arguments.target or [])
    reserved = _find_reserved_columns(table, adapters[0], targets, arguments)
    data = select_model_data(
        table, adapters[0], targets, arguments.features, arguments.drop, reserved, arguments.rows
    )
    row_options = {
        option: resolve_row_values(table, column, option)[data.row_mask]
        for option, column in _get_row_columns(arguments).items()
    }
    row = map_row_index(arguments.row, data.row_mask)
    options = {"X": data.X, "y": data.y, "methods": methods, "row": row, **row_options}
    return transform_result(
        lambda: _explain_adapters(adapters, arguments, **options),
        lambda report: _annotate_report(
            restore_row_indices(report, data.row_mask), targets, data.notes
        ),
    )


def _get_row_columns(arguments: Arguments) -> dict[str, str]:
    """Map each per-row option that was passed to its column."""
    columns = {"groups": arguments.groups, "time": arguments.time, "by": arguments.by}
    return {option: column for option, column in columns.items() if column is not None}


def _find_reserved_columns(
    table: RawTable, adapter: ModelAdapter, targets: list[str], arguments: Arguments
) -> list[str]:
    """Return the columns of --groups, --time and --by that are not inputs of the model."""
    input_names = adapter.inputs.column_names or ()
    reserved = [
        table.find_column(column)
        for column in (arguments.groups, arguments.time)
        if column is not None and column not in input_names
    ]
    if arguments.by is not None and not input_names:
        candidates = table.select_columns(None, arguments.drop, targets + reserved)
        if has_fewer_inputs(adapter, candidates):
            reserved.append(table.find_column(arguments.by))
    return reserved


def _explain_on_directory(
    adapters: list[ModelAdapter], directory: Path, arguments: Arguments, methods: _MethodNames
) -> Report:
    dask_dataframe = import_optional(
        "dask.dataframe", "A directory of Parquet files", "'dask[dataframe,distributed]'"
    )
    with wrap_errors(
        f"{directory} cannot be read as a directory of Parquet files", code="unreadable_table"
    ):
        frame = dask_dataframe.read_parquet(str(directory.resolve()))
    schema = RawTable(frame.head(0))
    targets = find_target_columns(schema, arguments.target or [])
    reserved = _find_reserved_columns(schema, adapters[0], targets, arguments)
    input_columns = select_input_columns(
        schema, adapters[0], arguments.features, arguments.drop, targets + reserved
    )
    columns = input_columns + targets
    row_options: _KeywordArguments = {}
    for option, key in _get_row_columns(arguments).items():
        column = schema.find_column(key, f"{option} column")
        columns.append(column)
        if column not in input_columns:
            row_options[option] = [column]  # a list of names removes those columns from X
        else:
            row_options[option] = column if option == "by" else frame[column]
    compute_report = partial(
        _explain_adapters,
        adapters,
        arguments,
        X=frame[list(dict.fromkeys(columns))],
        y=targets or None,
        methods=methods or ("permutation" if targets else "sobol",),
        row=arguments.row,
        **row_options,
    )
    return transform_result(compute_report, lambda report: _annotate_report(report, targets))


def _annotate_report(report: Report, targets: list[str], notes: tuple[Note, ...] = ()) -> Report:
    target_setting = {"target": ", ".join(targets)} if targets else {}
    return replace(
        report, notes=notes + report.notes, settings={**target_setting, **report.settings}
    )
