"""Parse dates and times of day, inferring the order of day and month from the data."""

import re
import warnings
from enum import Enum

import pandas as pd

from weighin.core.arrays import IntArray
from weighin.core.errors import WeighinError
from weighin.core.notes import Note
from weighin.io.tables.number_formats import MISSING_NUMBER_MARKERS, check_single_format

_TIME_OF_DAY = r"\d\d?[:.]\d\d(?:[:.]\d\d(?:\.\d+)?)?\s*(?:[AaPp][Mm])?"
_DURATION = r"(-?)(\d+):(\d\d(?:\.\d+)?)(?::(\d\d(?:\.\d+)?))?\s*([AaPp][Mm])?"
_TIME_ZONE = r"(?:Z|UTC|[+-]\d\d:?\d\d)"
_OPTIONAL_TIME = rf"(?:[ T,]+{_TIME_OF_DAY}\s*{_TIME_ZONE}?)?"
_MONTH_NAME = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*\.?"
_YEAR_FIRST_DATE = rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?{_OPTIONAL_TIME}|(?:19|20)\d\d-(?:0\d|1[0-2])"
_MONTH_NAME_DATE = (
    rf"(?:\d\d?[ -]{_MONTH_NAME},?[ -]\d\d(?:\d\d)?|{_MONTH_NAME} (?:\d\d?,? )?\d{{4}})"
    + _OPTIONAL_TIME
)
_YEAR_LAST_DATE = (
    r"(?:\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d)" + _OPTIONAL_TIME
)
_ANY_DATE = f"{_YEAR_FIRST_DATE}|{_MONTH_NAME_DATE}|{_YEAR_LAST_DATE}"
_DATE_COLUMN_NAME = re.compile(
    r"(?i:(^|[\W_])(date|datetime|datum|fecha|dob))($|[\W_A-Z])|[a-z]Date$"
)

_PREVIEW_CELL_COUNT = 200
_MIN_DATE_FRACTION = 0.8
_MIN_AMBIGUOUS_YEAR = 2040  # from here on, a two-digit year may equally be in the 1900s
_SERIAL_DATE_ORIGIN = "1899-12-30"
_SERIAL_DATE_RANGE = (10_000, 73_050)  # 1927 to 2099
_COMPACT_DATE_RANGE = (1800_01_01, 2200_12_31)


class _DateOrder(Enum):
    DAY_FIRST = "%d/%m"
    MONTH_FIRST = "%m/%d"


def parse_date_strings(cells: pd.Series, codes: IntArray, notes: list[Note]) -> pd.Series | None:
    """Parse the unique `cells` as dates, or as times in hours; `None` if they are neither.

    `codes` gives the position in `cells` of each row's value.
    """
    non_missing = cells[~cells.str.lower().isin(MISSING_NUMBER_MARKERS)]
    if non_missing.empty:
        return None
    preview = non_missing.iloc[:_PREVIEW_CELL_COUNT]
    is_time = preview.str.fullmatch(f"{_TIME_OF_DAY}|{_DURATION}").all()
    if is_time and preview.str.contains(r":|\.\d\d\.").all():
        hours = _parse_hours(cells, len(non_missing))
        if hours is not None:
            # 58:30 beside 1:01:05 may be in hours and minutes, or in minutes and seconds.
            durations = non_missing[~non_missing.str.contains("[Mm]")]
            has_seconds = durations.str.contains(r":\d\d:|\.\d\d\.")
            check_single_format(durations, has_seconds, "hours, minutes and seconds")
            return hours
    if preview.str.fullmatch(_ANY_DATE).mean() < _MIN_DATE_FRACTION:
        return None

    is_year_last = cells.str.fullmatch(_YEAR_LAST_DATE)
    unambiguous_dates = _parse_with_format(non_missing[~is_year_last[non_missing.index]], "mixed")
    if is_year_last.any():
        candidates = {
            order: pd.concat(
                [unambiguous_dates, _parse_year_last_dates(cells[is_year_last], order)]
            ).reindex(cells.index)
            for order in _DateOrder
        }
        order = _infer_date_order(candidates, codes, cells)
        first_field = "month" if order == _DateOrder.MONTH_FIRST else "day"
        notes.append(
            Note(
                f"{cells.name} is parsed as dates with the {first_field} first.",
                code="date_order_inferred",
            )
        )
        dates = candidates[order]
    else:
        dates = unambiguous_dates.reindex(cells.index)
    _check_all_parsed(dates, non_missing)
    _check_unambiguous_century(dates, cells)
    return dates


def are_iso_dates(cells: pd.Series) -> bool:
    return bool(cells.str.fullmatch(rf"\d{{4}}-\d\d-\d\d{_OPTIONAL_TIME}").all())


def parse_numeric_dates(values: pd.Series, notes: list[Note]) -> pd.Series | None:
    """Parse spreadsheet serial dates or YYYYMMDD integers, if the column name denotes a date."""
    if not _DATE_COLUMN_NAME.search(str(values.name)):
        return None
    non_missing = values.dropna()
    if non_missing.empty:
        return None
    if non_missing.between(*_SERIAL_DATE_RANGE).all():
        timestamps = pd.to_datetime(values, unit="D", origin=_SERIAL_DATE_ORIGIN)
        dates = timestamps.dt.round("s").dt.as_unit("us")
    elif non_missing.between(*_COMPACT_DATE_RANGE).all():
        dates = _parse_with_format(values.map("{:.0f}".format), "%Y%m%d")
    else:
        return None
    if dates.count() < len(non_missing):
        return None
    notes.append(
        Note(
            f"The numbers in {values.name} are parsed as dates: {non_missing.iloc[0]:.10g} is "
            f"{dates.dropna().iloc[0]:%Y-%m-%d}.",
            code="numeric_dates_parsed",
            column=values.name,
        )
    )
    return dates


def _parse_hours(cells: pd.Series, expected_count: int) -> pd.Series | None:
    """Return hours since midnight, or `None` if fewer than `expected_count` cells are times."""
    with_colons = cells.where(cells.str.contains(":"), cells.str.replace(".", ":", n=2))
    fields = with_colons.str.extract(f"^{_DURATION}$")
    hours, minutes, seconds = (fields[index].astype(float) for index in (1, 2, 3))
    # 01.02.03 is a date if the middle field of every cell is a valid month.
    has_dotted_dates = (
        minutes.between(1, 12).sum() == expected_count and cells.str.contains(r"\.\d\d\.").any()
    )
    if hours.count() < expected_count or minutes.max() >= 60 or has_dotted_dates:
        return None
    meridiem = fields[4].str.lower().fillna("")
    hours = hours.where(meridiem == "", hours % 12 + 12 * (meridiem == "pm").astype(float))
    hours += minutes / 60 + seconds.fillna(0) / 3600
    return hours.where(fields[0].fillna("") == "", -hours)


def _parse_with_format(cells: pd.Series, date_format: str) -> pd.Series:
    with warnings.catch_warnings(action="ignore"):
        dates = pd.to_datetime(cells, format=date_format, errors="coerce", utc=True)
        return dates.dt.tz_localize(None).dt.as_unit("us")


def _parse_year_last_dates(cells: pd.Series, order: _DateOrder) -> pd.Series:
    fields = cells.str.extract(rf"^(\d+[-/.]\d+[-/.]\d+)[ T,]*(.*?)\s*{_TIME_ZONE}?$")
    date_texts = fields[0].str.replace(r"[-.]", "/", regex=True)
    time_texts = fields[1]
    dates = _parse_with_format(date_texts, f"{order.value}/%y").fillna(
        _parse_with_format(date_texts, f"{order.value}/%Y")
    )
    hours = _parse_hours(time_texts, 0) if (time_texts != "").any() else None
    if hours is None:
        return dates
    return dates + pd.to_timedelta(hours.fillna(0), unit="h").dt.round("s")


def _infer_date_order(
    candidates: dict[_DateOrder, pd.Series], codes: IntArray, cells: pd.Series
) -> _DateOrder:
    """Return the order that parses more cells or, on a tie, the one that sorts the rows."""
    day_first, month_first = candidates[_DateOrder.DAY_FIRST], candidates[_DateOrder.MONTH_FIRST]
    if month_first.count() > day_first.count():
        return _DateOrder.MONTH_FIRST
    if day_first.count() > month_first.count() or day_first.equals(month_first):
        return _DateOrder.DAY_FIRST
    monotonic_orders = [
        order
        for order, dates in candidates.items()
        if dates.take(codes).dropna().is_monotonic_increasing
    ]
    if len(monotonic_orders) == 1:
        return monotonic_orders[0]
    row_number = (day_first != month_first).where(day_first.notna(), False).idxmax()
    raise WeighinError(
        f"Column {cells.name!r} has {cells[row_number]!r} in row {row_number}, and the order of "
        "day and month is ambiguous. Format the dates as YYYY-MM-DD, or drop the column.",
        code="ambiguous_date_order",
    )


def _check_unambiguous_century(dates: pd.Series, cells: pd.Series) -> None:
    for row_number, year in dates.dt.year[dates.dt.year >= _MIN_AMBIGUOUS_YEAR].items():
        if f"{year:.0f}" not in cells[row_number]:
            raise WeighinError(
                f"Column {cells.name!r} has {cells[row_number]!r} in row {row_number}, whose "
                "century is ambiguous. Write the years with four digits, or drop the column.",
                code="ambiguous_century",
            )


def _check_all_parsed(dates: pd.Series, non_missing_cells: pd.Series) -> None:
    is_invalid = dates[non_missing_cells.index].isna()
    if is_invalid.any():
        row_number = is_invalid.idxmax()
        raise WeighinError(
            f"Column {non_missing_cells.name!r} contains dates, but row {row_number} has "
            f"{non_missing_cells[row_number][:40]!r}. Use valid dates in a single format, or drop "
            "the column.",
            code="invalid_date",
        )
