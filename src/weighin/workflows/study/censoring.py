"""Survival targets: event times that are right-censored in some rows."""

import re
from typing import NamedTuple

import pandas as pd

from weighin.core.errors import WeighinError, format_list
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.core.target_types import TargetType
from weighin.core.validation import check_choice
from weighin.io.tables.categories import normalize_label
from weighin.io.tables.raw_table import RawTable
from weighin.methods.perturbation.effects_grids import format_level
from weighin.workflows.study.target import StudyTarget

_TIME_NAME_PATTERN = re.compile(
    r"(?i)time|surviv|duration|follow"
    r"|(^|[\W_])(days|weeks|months|years|tenure|os|pfs|dfs|rfs)($|[\W_])"
)
_EVENT_NAME_PATTERN = re.compile(
    r"(?i)(^|[\W_])(?<!marital.)(status|delta|os|pfs|dfs|rfs)$|event|cens|dead|death|died|alive"
    r"|fustat|relapse|recurr|churn|failure$|failed"
)
_CENSORING_NAME_PATTERN = re.compile(r"(?i)cens|alive|surviv")  # in which 1 may mean "no event"
_EVENT_LABELS = {"1", "true", "yes", "y", "event", "dead", "died", "death", "deceased", "failed"}
_CENSORED_LABELS = {"0", "false", "no", "n", "censored", "alive", "living"}
_MIN_EVENT_COUNT = 5
_MIN_DISTINCT_TIME_COUNT = 10
_MIN_END_OF_STUDY_FRACTION = 0.1


class EventColumn(NamedTuple):
    name: str
    event_values: str | None  # comma-separated; `None` to infer them


def parse_event_option(table: RawTable, event: str) -> EventColumn:
    """Parse `COLUMN` or `COLUMN=VALUE`."""
    if event in table.column_names or "=" not in event:
        return EventColumn(table.find_column(event, "event column"), None)
    name, _, values = event.partition("=")
    return EventColumn(table.find_column(name, "event column"), values)


def build_survival_target(
    times: pd.Series, status: pd.Series, event_values: str | None
) -> StudyTarget:
    if not _is_non_negative(times):
        raise WeighinError(
            f"With {format_option('event')}, the target {times.name!r} must contain "
            "non-negative numeric times.",
            code="invalid_survival_time",
        )
    labels = status.map(format_level).map(normalize_label)
    event_labels = _resolve_event_labels(str(status.name), set(labels), event_values)
    is_event = labels.isin(event_labels)
    if is_event.sum() < _MIN_EVENT_COUNT:
        raise WeighinError(
            f"{status.name} marks {is_event.sum()} events; a survival model requires at least "
            f"{_MIN_EVENT_COUNT}.",
            code="too_few_events",
        )
    note = Note(
        f"{times.name} is the time until {status.name} is {format_list(sorted(event_labels))}, "
        f"with {is_event.sum():,} events and {(~is_event).sum():,} censored rows. The models "
        "predict the log hazard, and are trained with Cox's partial likelihood.",
        code="survival_target",
    )
    y = pd.DataFrame({"time": times, "event": is_event.astype(float)})
    return StudyTarget(str(times.name), y, TargetType.SURVIVAL, (note,))


def check_not_censored(y: pd.Series, frame: pd.DataFrame) -> None:
    """Raise if a column of `frame` marks `y` as censored, which would bias a regression."""
    if not _is_non_negative(y) or y.nunique() < _MIN_DISTINCT_TIME_COUNT:
        return
    has_time_name = _TIME_NAME_PATTERN.search(str(y.name))
    is_at_maximum = y == y.max()
    has_end_of_study = is_at_maximum.mean() >= _MIN_END_OF_STUDY_FRACTION
    for name, column in frame.items():
        has_event_name = has_time_name and _EVENT_NAME_PATTERN.search(str(name))
        if not (has_event_name or has_end_of_study) or not 2 <= column.nunique() <= 3:
            continue
        if has_event_name or _is_indicator_of(column, is_at_maximum):
            raise WeighinError(
                f"{y.name} appears to be a survival time that {name} marks as censored in some "
                "rows, so a regression on it would be biased. Pass "
                f"{format_option(f'event={name!r}')}, or {format_option("task='regression'")} if "
                "no time is censored.",
                code="possibly_censored_target",
            )


def _is_non_negative(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf" and not column.min() < 0


def _is_indicator_of(column: pd.Series, row_mask: pd.Series) -> bool:
    """Return whether the rows of `row_mask` have one value, which few other rows have."""
    values = column[row_mask]
    return bool(values.nunique() == 1 and (column == values.iloc[0]).mean() < 1.1 * row_mask.mean())


def _resolve_event_labels(column_name: str, labels: set[str], event_values: str | None) -> set[str]:
    if event_values is not None:
        event_labels = {normalize_label(value) for value in event_values.split(",")}
        for label in event_labels:
            check_choice("event value", label, sorted(labels))
        return event_labels
    is_conventional = labels <= _EVENT_LABELS | _CENSORED_LABELS
    if is_conventional and not _CENSORING_NAME_PATTERN.search(column_name):
        return labels & _EVENT_LABELS
    example = f"{column_name}={max(labels)}"
    raise WeighinError(
        f"{column_name} has the values {format_list(sorted(labels))}. Specify which value is the "
        f"event, as in {format_option(f'event={example!r}')}; the other values count as censored.",
        code="ambiguous_event_value",
    )
