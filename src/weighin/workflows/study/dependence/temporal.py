"""Detection of time columns, and of row orders in which consecutive rows are correlated."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from weighin.core.arrays import Array, IntArray
from weighin.data.conversion import is_datetime_column, is_text_column
from weighin.stats.serial_dependence import (
    MIN_TIME_STEP_COUNT,
    build_trend_basis,
    compute_autocorrelations,
    flag_sorted_columns,
    is_balanced,
)
from weighin.training.column_encoders import MAX_CATEGORY_COUNT
from weighin.workflows.study.dependence.ranked_data import RankedData, is_autocorrelation_material
from weighin.workflows.study.residuals import compute_linear_residuals

_MIN_OBSERVED_FRACTION = 0.95
_DATE_PART_PATTERNS = {
    "year": re.compile(r"(?i)year|yr|yyyy"),
    "month": re.compile(r"(?i)month|mnth|mon|mm"),
    "day": re.compile(r"(?i)day|dd"),
    "hour": re.compile(r"(?i)hour|hr|hh"),
}
_TIME_STEP_PATTERN = re.compile(r"(?i)t|time|step|week|period|doy|year|yr|day|month|timestamp")
_EXPERIMENTAL_FACTOR_NAMES = ("T", "Time")  # usually a temperature or a duration


def is_calendar_name(name: str) -> bool:
    """Return whether `name` denotes a time step or a part of a date."""
    if _TIME_STEP_PATTERN.fullmatch(name) and name not in _EXPERIMENTAL_FACTOR_NAMES:
        return True
    return any(pattern.fullmatch(name) for pattern in _DATE_PART_PATTERNS.values())


def is_sorted_date_column(column: pd.Series) -> bool:
    if not is_datetime_column(column):
        return False
    dates = column.dropna()
    if dates.nunique() < MIN_TIME_STEP_COUNT or len(dates) < _MIN_OBSERVED_FRACTION * len(column):
        return False
    return bool(dates.is_monotonic_increasing or dates.is_monotonic_decreasing)


def iter_time_candidates(frame: pd.DataFrame) -> Iterator[pd.Series]:
    """Yield the possible timestamps: dates, dates assembled from parts, and numbered steps."""
    for _, column in frame.items():
        if is_datetime_column(column) and column.notna().mean() > _MIN_OBSERVED_FRACTION:
            yield column.ffill().bfill()
    numeric_frame = frame.loc[:, [dtype.kind in "iuf" for dtype in frame.dtypes]]
    dates = _assemble_dates(numeric_frame)
    if dates is not None:
        yield dates
        return
    for name, column in numeric_frame.items():
        if is_calendar_name(name) and column.notna().all():
            yield column


def _assemble_dates(frame: pd.DataFrame) -> pd.Series | None:
    names_by_part = {
        part: name
        for part, pattern in _DATE_PART_PATTERNS.items()
        for name in frame
        if pattern.fullmatch(name)
    }
    if not {"year", "month"} <= set(names_by_part):
        return None
    parts = pd.DataFrame({"day": 1} | {part: frame[name] for part, name in names_by_part.items()})
    dates = pd.to_datetime(parts, errors="coerce")
    return dates.rename(", ".join(names_by_part.values())) if dates.notna().all() else None


def find_panel_column(frame: pd.DataFrame) -> str | None:
    """Return the column that identifies the series of a nearly balanced panel."""
    max_pair_count = 1.3 * len(frame)  # of series and times, including the unobserved pairs
    for times in iter_time_candidates(frame):
        time_count = times.nunique()
        if not 5 <= time_count <= len(times) / 1.9:
            continue
        for name, column in frame.items():
            is_crossed = is_text_column(column) and column.nunique() * time_count <= max_pair_count
            if is_crossed and _are_pairs_unique(column, times):
                return str(name)
    return None


def find_series_times(frame: pd.DataFrame, group_codes: IntArray | None) -> pd.Series | None:
    """Return the timestamps that order each series, or `None` to use the order of the rows."""
    series_codes = np.zeros(len(frame)) if group_codes is None else group_codes
    candidates = list(iter_time_candidates(frame))
    for times in candidates:
        if _are_pairs_unique(series_codes, times):
            return times
    for times in candidates:
        if is_datetime_column(times) and not is_sorted_date_column(times):
            return times
    return None


def _are_pairs_unique(series_labels: pd.Series | Array, times: pd.Series) -> bool:
    return bool(pd.MultiIndex.from_arrays([series_labels, times]).is_unique)


def is_autocorrelated(order: IntArray, data: RankedData) -> bool:
    """Test the rows of `data`, in `order`, for autocorrelation that sorting cannot explain."""
    row_count = len(order)
    if row_count < MIN_TIME_STEP_COUNT or not data.is_high_cardinality.any():
        return False
    if flag_sorted_columns(data.target_ranks[order]).any():
        return False
    ranks = data.feature_ranks[order]
    # Squares and products of smooth series would fit any other smooth series.
    residuals = data.compute_residuals(MAX_CATEGORY_COUNT, nonlinear=False)[order]
    is_sorted = flag_sorted_columns(ranks)
    if (is_sorted & data.is_high_cardinality).any():
        # Any smooth trend along the order may then be the effect of the sorted feature.
        basis = build_trend_basis(np.linspace(-1, 1, row_count))
        ranks = compute_linear_residuals(ranks, basis)
        residuals = compute_linear_residuals(residuals, basis)
    is_factor = np.array([is_balanced(column) for _, column in data.numeric_features.items()])
    is_eligible = data.is_high_cardinality & ~is_sorted & ~is_factor
    feature_correlation = compute_autocorrelations(ranks[:, is_eligible]).max(initial=0)
    residual_correlation = compute_autocorrelations(residuals).max()
    return is_autocorrelation_material(residual_correlation, feature_correlation, row_count)


def has_autocorrelated_residuals(data: RankedData) -> bool:
    """Test only the target's residuals, for rows that are known to be in chronological order."""
    residuals = data.compute_residuals(MAX_CATEGORY_COUNT, nonlinear=False)
    return is_autocorrelation_material(compute_autocorrelations(residuals).max(), 1, len(residuals))
