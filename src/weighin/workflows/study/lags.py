"""Lagged copies of the time-varying columns, named like `rain[t-3]`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from weighin.core.arrays import BoolArray, IntArray
from weighin.core.errors import WeighinError, format_list
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.data.conversion import is_datetime_column
from weighin.io.tables.limits import check_table_shape
from weighin.workflows.study.dependence.temporal import is_calendar_name

_MIN_REGULAR_STEP_FRACTION = 0.9


@dataclass(frozen=True, eq=False)
class LaggedFeatures:
    X: pd.DataFrame
    has_full_history: BoolArray  # false for the first rows of each series
    lag_columns: dict[str, list[str]]  # from an original column to its lagged columns
    note: Note


class _TimeSteps(NamedTuple):
    indices: IntArray  # of each row's time step within its series
    is_regular: bool = True


def add_lagged_features(
    X: pd.DataFrame, lag_count: int, times: pd.Series | None, group_codes: IntArray | None
) -> LaggedFeatures:
    """Replace each time-varying column by lags 0 to `lag_count`. `times` defaults to row order."""
    series_codes = np.zeros(len(X), int) if group_codes is None else group_codes
    steps = _compute_time_steps(times, series_codes)
    row_keys = pd.MultiIndex.from_arrays([series_codes, steps.indices])
    if not row_keys.is_unique:
        raise WeighinError(
            "Several rows have the same time, so their lags are ambiguous. Pass "
            f"{format_option('groups')} with the column that identifies each time series.",
            code="duplicate_times",
        )
    lags = range(lag_count + 1)
    lag_columns = {
        name: [f"{name}[t-{lag}]" for lag in lags]
        for name, column in X.items()
        if _is_time_varying(column, series_codes)
    }
    check_table_shape(len(X), X.shape[1] + lag_count * len(lag_columns))
    source_rows_by_lag = [
        row_keys.get_indexer(pd.MultiIndex.from_arrays([series_codes, steps.indices - lag]))
        for lag in lags
    ]
    columns = {
        lagged_name: column.array.take(source_rows_by_lag[lag], allow_fill=True)
        for name, column in X.items()
        for lag, lagged_name in enumerate(lag_columns.get(name, [name]))
    }
    first_steps = pd.Series(steps.indices).groupby(series_codes).transform("min").to_numpy()
    has_full_history = steps.indices - first_steps >= lag_count
    sentences = [
        _describe_lags(list(lag_columns), lag_count, times, is_grouped=group_codes is not None),
        "" if steps.is_regular else "The time steps are irregular, so a lag is one row.",
        f"The first {np.count_nonzero(~has_full_history):,} rows have an incomplete history, and "
        "are excluded.",
    ]
    note = Note(" ".join(filter(None, sentences)), code="lagged_features")
    return LaggedFeatures(pd.DataFrame(columns, X.index), has_full_history, lag_columns, note)


def _describe_lags(
    names: list[str], lag_count: int, times: pd.Series | None, *, is_grouped: bool
) -> str:
    if not names:
        return "No column varies over time, so no lags are added."
    scope = " within each group" if is_grouped else ""
    order = "the rows" if times is None else times.name or "time"
    return (
        f"Lags 1 to {lag_count} of {format_list(names)} are added{scope}, in the order of {order}."
    )


def _compute_time_steps(times: pd.Series | None, series_codes: IntArray) -> _TimeSteps:
    if times is None:
        return _TimeSteps(pd.Series(series_codes).groupby(series_codes).cumcount().to_numpy())
    if times.isna().any():
        raise WeighinError(
            f"The time is missing in {times.isna().sum()} rows, so their lags are undefined. "
            "Fill in or remove those rows.",
            code="missing_times",
        )
    time_unit = pd.Timedelta(seconds=1) if is_datetime_column(times) else 1
    elapsed = (times - times.min()) / time_unit
    order = np.lexsort((elapsed, series_codes))
    intervals = pd.Series(elapsed.to_numpy()[order]).groupby(series_codes[order]).diff()
    is_later = intervals > 0
    step_counts = (intervals / intervals[is_later].median()).round()
    is_irregular = (step_counts[is_later] == 1).mean() < _MIN_REGULAR_STEP_FRACTION
    if is_irregular:
        step_counts = 1.0 * is_later
    step_counts = step_counts.mask(is_later, step_counts.clip(lower=1)).fillna(0)
    sorted_indices = step_counts.groupby(series_codes[order]).cumsum().to_numpy(int)
    return _TimeSteps(sorted_indices[np.argsort(order)], is_regular=not is_irregular)


def _is_time_varying(column: pd.Series, series_codes: IntArray) -> bool:
    """Lags of a date, of a part of a date, or of a constant of the series add no information."""
    if is_datetime_column(column) or is_calendar_name(str(column.name)):
        return False
    return bool(column.groupby(series_codes).nunique().max() > 1)
