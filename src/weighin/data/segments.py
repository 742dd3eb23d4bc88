"""Segmentation of rows by a label, a quartile of a numeric column, or a calendar period."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from weighin.core.arrays import Array, IntArray
from weighin.core.errors import WeighinError
from weighin.core.option_names import format_option
from weighin.data.conversion import is_datetime_column, to_float_array

MAX_SEGMENT_COUNT = 30
_MAX_PERIOD_COUNT = 12
_PERIOD_FREQUENCIES = ("h", "D", "W", "M", "Q", "Y")  # from finest to coarsest
_QUARTILES = [0.25, 0.5, 0.75]

type SegmentLabel = str | int | float  # JSON-serializable


@dataclass(frozen=True, eq=False)
class Segments:
    """A fitted mapping from values to segment indices, shared by all batches and workers."""

    name: str
    keys: pd.Index
    period: str | None = None  # pandas frequency, for a datetime column
    bin_edges: Array | None = None  # quartiles, for a high-cardinality numeric column
    column_index: int | None = None  # set if the values are a column of the table

    @classmethod
    def from_values(cls, values: pd.Series, column_index: int | None = None) -> Segments:
        name = "segment" if values.name is None else str(values.name)
        segments = cls(name, pd.Index([]), column_index=column_index)
        observed = values.dropna()
        if is_datetime_column(observed):
            segments = replace(segments, period=_choose_period(observed))
        elif observed.dtype.kind in "iuf" and observed.nunique() > MAX_SEGMENT_COUNT:
            segments = replace(
                segments, bin_edges=np.unique(observed.quantile(_QUARTILES, "lower"))
            )
        _, unique_keys = segments._compute_keys(values).factorize(sort=True, use_na_sentinel=False)
        if not 2 <= len(unique_keys) <= MAX_SEGMENT_COUNT:
            raise WeighinError(
                f"{format_option('by')} must have from 2 to {MAX_SEGMENT_COUNT} distinct labels; "
                f"got {len(unique_keys):,}. Merge labels, or choose another column.",
                code="invalid_segment_count",
            )
        return replace(segments, keys=pd.Index(unique_keys))

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def labels(self) -> list[SegmentLabel]:
        return [self._format_label(key) for key in self.keys.tolist()]

    def encode(self, values: pd.Series) -> IntArray:
        """Return the segment index of each value, or -1 for an unseen label."""
        keys = self._compute_keys(values)
        missing_segment_index = np.flatnonzero(self.keys.isna()).max(initial=-1)
        return np.asarray(np.where(keys.isna(), missing_segment_index, self.keys.get_indexer(keys)))

    def _compute_keys(self, values: pd.Series) -> pd.Series:
        if self.period:
            return _to_periods(values, self.period)
        if self.bin_edges is None:
            return values
        bin_indices = np.searchsorted(self.bin_edges, to_float_array(values))
        return pd.Series(bin_indices).mask(values.isna().array)

    def _format_label(self, key: Any) -> SegmentLabel:
        if pd.isna(key):
            return "(missing)"
        if self.bin_edges is not None:
            return _format_bin(self.bin_edges, int(key))
        if isinstance(key, float) and key.is_integer():
            return int(key)
        return key if isinstance(key, str | int | float) else str(key)


def _format_bin(bin_edges: Array, bin_index: int) -> str:
    bounds = []
    if bin_index > 0:
        bounds.append(f"over {bin_edges[bin_index - 1]:.6g}")
    if bin_index < len(bin_edges):
        bounds.append(f"up to {bin_edges[bin_index]:.6g}")
    return ", ".join(bounds)


def _choose_period(dates: pd.Series) -> str:
    """Return the coarsest frequency that partitions `dates` like the finest admissible one."""
    admissible_frequencies = (
        frequency
        for frequency in _PERIOD_FREQUENCIES
        if _to_periods(dates, frequency).nunique() <= _MAX_PERIOD_COUNT
    )
    partition = _encode_periods(dates, next(admissible_frequencies, _PERIOD_FREQUENCIES[-1]))
    return next(
        frequency
        for frequency in reversed(_PERIOD_FREQUENCIES)
        if np.array_equal(_encode_periods(dates, frequency), partition)
    )


def _to_periods(dates: pd.Series, frequency: str) -> pd.Series:
    return dates.dt.tz_localize(None).dt.to_period(frequency)


def _encode_periods(dates: pd.Series, frequency: str) -> IntArray:
    return np.asarray(_to_periods(dates, frequency).factorize()[0])
