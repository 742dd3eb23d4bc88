"""Convert a raw table to a training dataset, with a note for each decision."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from weighin.core.arrays import BoolArray, IntArray
from weighin.core.errors import WeighinError, format_list
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.core.target_types import TargetType
from weighin.data.conversion import is_text_column
from weighin.data.numeric_view import iter_columns
from weighin.data.sampling_units import encode_groups
from weighin.data.table_builder import to_table
from weighin.io.tables.column_types import infer_column_types
from weighin.io.tables.raw_table import RawTable
from weighin.preparation.options import Options
from weighin.results.records.formatting import format_count
from weighin.stats.duplicates import find_duplicate_groups
from weighin.workflows.study.censoring import (
    EventColumn,
    build_survival_target,
    check_not_censored,
    parse_event_option,
)
from weighin.workflows.study.column_notes import describe_encoding, describe_exclusions
from weighin.workflows.study.dependence.detection import detect_dependence
from weighin.workflows.study.dependence.repeated_measures import encode_subjects
from weighin.workflows.study.dependence.structure import (
    DependenceStructure,
    FoldStrategy,
    create_grouped_structure,
    create_temporal_structure,
)
from weighin.workflows.study.dependence.temporal import find_panel_column, find_series_times
from weighin.workflows.study.lags import add_lagged_features
from weighin.workflows.study.leakage import detect_target_leakage
from weighin.workflows.study.missing_codes import check_target_codes, describe_feature_codes
from weighin.workflows.study.request import DatasetRequest
from weighin.workflows.study.screening import (
    ExclusionReason,
    find_exclusion_reason,
    is_counter,
)
from weighin.workflows.study.target import StudyTarget, infer_target
from weighin.workflows.table_columns import find_target_columns, resolve_row_values

_MIN_ROW_COUNT = 12
_MIN_GROUPED_SERIES_COUNT = 5  # with fewer series, the folds of a lagged dataset are time blocks


@dataclass(frozen=True, eq=False)
class StudyDataset:
    X: pd.DataFrame
    target: StudyTarget
    dependence: DependenceStructure
    row_mask: BoolArray  # selects the rows of `X` from the raw table
    lag_columns: dict[str, list[str]]  # from an original column to its lagged columns
    notes: tuple[Note, ...]


class _ParsedColumns(NamedTuple):
    features: pd.DataFrame  # the candidates, before screening
    outcomes: pd.DataFrame  # the targets and the event column
    notes: list[Note]


def build_dataset(table: RawTable, request: DatasetRequest, options: Options) -> StudyDataset:
    target_names = find_target_columns(table, request.target)
    event = None if request.event is None else parse_event_option(table, request.event)
    _check_target_names(target_names, event)
    outcome_names = [*target_names, event.name] if event else target_names
    candidates, outcomes, notes = _parse_columns(table, request, outcome_names, options)

    row_mask = outcomes.notna().all(axis=1).to_numpy()
    if not row_mask.all():
        rows = format_count((~row_mask).sum(), "row")
        text = f"The analysis excludes {rows}, because {' or '.join(outcomes)} is missing."
        notes.append(Note(text, code="missing_target_rows"))
    outcomes = outcomes[row_mask]
    if event:
        times, status = outcomes[target_names[0]], outcomes[event.name]
        target = build_survival_target(times, status, event.event_values)
    else:
        target = infer_target(outcomes, request.task, request.estimator, options.scoring)
    _check_row_count(row_mask)
    check_target_codes(table, outcomes[target_names], target.target_type)

    exclusions = _screen_columns(candidates, row_mask, detect_identifiers=not request.features)
    X = candidates.drop(columns=list(exclusions))
    _check_has_features(X, describe_exclusions(exclusions))
    notes = [note for note in notes if note.column not in exclusions]
    notes += [*target.notes, *describe_exclusions(exclusions)]

    covariates = _add_unused_columns(table, candidates, outcome_names)
    if target.target_type in (TargetType.REGRESSION, TargetType.COUNTS) and request.task is None:
        check_not_censored(outcomes[target_names[0]], covariates[row_mask])
    dependence = _get_declared_dependence(table, request, row_mask) or detect_dependence(
        covariates[row_mask],
        X[row_mask],
        target.linear_response,
        _find_duplicate_rows(covariates[row_mask], outcomes, exclusions),
        detect_groups=request.groups is None,
        detect_time=request.time is None,
    )
    X = X.drop(columns=dependence.identifier_column or [], errors="ignore")
    _check_has_features(X, dependence.notes)
    if request.estimator is None:
        notes += describe_feature_codes(X[row_mask])
    if not event and len(target_names) == 1:
        notes += detect_target_leakage(X[row_mask], target.y, target.target_type.is_classification)

    dataset = StudyDataset(X[row_mask], target, dependence, row_mask, {}, tuple(notes))
    if request.lag_count:
        dataset = _add_lags(dataset, X, covariates, table, request)
    return replace(
        dataset,
        X=dataset.X.reset_index(drop=True),
        target=replace(dataset.target, y=dataset.target.y.reset_index(drop=True)),
        notes=(*dataset.notes, *describe_encoding(dataset.X), *dataset.dependence.notes),
    )


def _check_target_names(target_names: list[str], event: EventColumn | None) -> None:
    if not target_names:
        raise WeighinError(
            f"{format_option('target')} is empty. Name the column to predict.", code="empty_target"
        )
    if event and (len(target_names) > 1 or event.name in target_names):
        raise WeighinError(
            f"{format_option('event')} requires exactly one target, the time, in a column other "
            f"than {event.name!r}; got {format_list(target_names)}.",
            code="invalid_survival_columns",
        )


def _parse_columns(
    table: RawTable, request: DatasetRequest, outcome_names: list[str], options: Options
) -> _ParsedColumns:
    row_options = (request.groups, options.sample_weight)
    reserved_names = [table.find_column(name) for name in row_options if isinstance(name, str)]
    names = table.select_columns(request.features, request.drop, [*outcome_names, *reserved_names])
    if overlap := [name for name in outcome_names if name in names]:
        raise WeighinError(
            f"The target {overlap[0]!r} is also listed in {format_option('features')}. Remove it "
            "from that list.",
            code="target_in_features",
        )
    label_names = set(table.select_columns(options.categorical or (), None, ())) & set(names)
    frame, type_notes = infer_column_types(table, [*names, *outcome_names], label_names=label_names)
    if request.estimator is None:  # category codes are much faster to permute and encode than text
        frame = frame.astype({name: "category" for name in names if is_text_column(frame[name])})
    return _ParsedColumns(frame[names], frame[outcome_names], [*table.notes, *type_notes])


def _screen_columns(
    frame: pd.DataFrame, row_mask: BoolArray, *, detect_identifiers: bool
) -> dict[str, ExclusionReason]:
    return {
        name: reason
        for name, column in frame.items()
        if (
            reason := find_exclusion_reason(column[row_mask], detect_identifiers=detect_identifiers)
        )
    }


def _check_row_count(row_mask: BoolArray) -> None:
    if row_mask.sum() < _MIN_ROW_COUNT:
        raise WeighinError(
            f"The table has {row_mask.sum()} usable rows; training requires at least "
            f"{_MIN_ROW_COUNT}.",
            code="too_few_rows",
        )


def _check_has_features(X: pd.DataFrame, explanations: Iterable[Note]) -> None:
    if X.shape[1] == 0:
        message = " ".join(["No column remains to use as a feature.", *explanations])
        raise WeighinError(message, code="no_features")


def _add_unused_columns(
    table: RawTable, features: pd.DataFrame, outcome_names: Sequence[str]
) -> pd.DataFrame:
    """A column that is not a feature may still give a row's time, location or subject."""
    unused_columns = {}
    for name in table.column_names:
        if name in features or name in outcome_names:
            continue
        try:
            unused_columns[name] = infer_column_types(table, [name])[0][name]
        except WeighinError:
            unused_columns[name] = table.frame[name].astype(str)
    return pd.concat([features, pd.DataFrame(unused_columns, features.index)], axis=1)


def _find_duplicate_rows(
    covariates: pd.DataFrame, outcomes: pd.DataFrame, exclusions: dict[str, ExclusionReason]
) -> IntArray | None:
    """Ignore counters and numeric identifiers, which would make every row distinct."""
    counter_names = [
        name
        for name, column in covariates.items()
        if is_counter(column)
        or (exclusions.get(name) is ExclusionReason.IDENTIFIER and not is_text_column(column))
    ]
    compared = pd.concat([covariates.drop(columns=counter_names), outcomes], axis=1)
    return find_duplicate_groups(lambda: iter_columns(to_table(compared)))


def _get_declared_dependence(
    table: RawTable, request: DatasetRequest, row_mask: BoolArray
) -> DependenceStructure | None:
    if request.has_groups:
        labels = resolve_row_values(table, request.groups, "groups")[row_mask]
        return create_grouped_structure(encode_groups(labels, len(labels)))
    if request.has_time:
        return create_temporal_structure(resolve_row_values(table, request.time, "time")[row_mask])
    return None


def _add_lags(
    dataset: StudyDataset,
    X: pd.DataFrame,
    covariates: pd.DataFrame,
    table: RawTable,
    request: DatasetRequest,
) -> StudyDataset:
    """`X` has all rows of `table`, because a row without a target still supplies lagged values."""
    series_codes = _encode_series(table, request, covariates, dataset.dependence)
    if request.has_time:
        times = resolve_row_values(table, request.time, "time")
    else:
        times = find_series_times(covariates, series_codes)
    lagged = add_lagged_features(X, request.lag_count, times, series_codes)
    row_mask = dataset.row_mask & lagged.has_full_history
    _check_row_count(row_mask)
    is_retained = row_mask[dataset.row_mask]
    has_many_series = (
        series_codes is not None and series_codes.max() + 1 >= _MIN_GROUPED_SERIES_COUNT
    )
    if has_many_series and dataset.dependence.fold_strategy == FoldStrategy.GROUPED:
        dependence = dataset.dependence.take(is_retained)
    else:
        if times is None:
            codes = pd.Series(np.zeros(len(X), int) if series_codes is None else series_codes)
            times = codes.groupby(codes).cumcount()
        note = Note(
            f"The folds are contiguous time blocks, and the {request.lag_count} time steps on "
            "either side of a held-out block are excluded from training.",
            code="purged_time_block_folds",
        )
        dependence = create_temporal_structure(times[row_mask], note)
    target = dataset.target.take(is_retained)
    notes = (*dataset.notes, lagged.note)
    return StudyDataset(lagged.X[row_mask], target, dependence, row_mask, lagged.lag_columns, notes)


def _encode_series(
    table: RawTable,
    request: DatasetRequest,
    covariates: pd.DataFrame,
    dependence: DependenceStructure,
) -> IntArray | None:
    """Return the index of each row's time series, or `None` if there is one series."""
    if request.has_groups:
        return encode_subjects(
            resolve_row_values(table, request.groups, "groups").to_frame("group")
        )
    if dependence.group_columns:
        return encode_subjects(covariates[list(dependence.group_columns)])
    panel_column = find_panel_column(covariates)
    return encode_subjects(covariates[[panel_column]]) if panel_column else None
