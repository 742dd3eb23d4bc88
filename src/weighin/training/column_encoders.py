"""Encoders for a single numeric, datetime or categorical column."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from weighin.core.arrays import Array, FloatArray
from weighin.data.conversion import is_datetime_column, is_text_column, to_float_array
from weighin.training.sentinels import Sentinel, find_sentinel

MAX_CATEGORY_COUNT = 50
MIN_CATEGORY_ROW_COUNT = 10  # or 1% of the rows in a small table

_HEAVY_TAIL_KURTOSIS = 7
_CLIP_MARGIN_FRACTION = 0.25
_MIN_SEGMENT_COUNT = 3
_LOG_TERM_QUANTILES = [0.05, 0.95]
_MIN_LOG_TERM_QUANTILE_RATIO = 100
_SEASONAL_PERIOD_DAYS = (365.25, 7, 3.5, 1, 0.5)


@dataclass(frozen=True, eq=False)
class NumericTransform:
    """Imputes, clips and standardizes a numeric array, and derives additional terms from it."""

    median: float
    asinh_scale: float | None  # set if an inverse hyperbolic sine compresses heavy tails
    clip_range: tuple[float, float]
    mean: float
    std: float
    has_missing_indicator: bool
    knots: FloatArray  # quantiles that bound the segments of the piecewise-linear encoding
    log_scale: float | None  # set if non-negative values span orders of magnitude
    sentinel: Sentinel | None  # has its own term, so that it does not set the scale of the others

    @classmethod
    def fit(cls, values: FloatArray, segment_count: int) -> NumericTransform:
        observed = values[np.isfinite(values)]
        has_missing_values = len(observed) < len(values)
        if not len(observed):
            observed = np.zeros(1)
        if sentinel := find_sentinel(observed):
            observed = observed[observed != sentinel.value]
        median = float(np.median(observed))
        asinh_scale = _compute_asinh_scale(observed, median)
        compressed = _compress_tails(observed, median, asinh_scale)
        # Clipping just outside the training range keeps one outlier from dominating a score.
        margin = _CLIP_MARGIN_FRACTION * np.ptp(observed)
        knot_count = segment_count + 1 if segment_count >= _MIN_SEGMENT_COUNT else 0
        return cls(
            median=median,
            asinh_scale=asinh_scale,
            clip_range=(observed.min() - margin, observed.max() + margin),
            mean=compressed.mean(),
            std=compressed.std() if margin else np.inf,
            has_missing_indicator=has_missing_values,
            knots=np.unique(np.quantile(observed, np.linspace(0, 1, knot_count))),
            log_scale=_compute_log_scale(observed),
            sentinel=sentinel,
        )

    @property
    def is_piecewise_linear(self) -> bool:
        return len(self.knots) > _MIN_SEGMENT_COUNT

    def compute_terms(self, values: FloatArray) -> list[Array]:
        missing_mask = ~np.isfinite(values)
        imputed = np.where(missing_mask, self.median, values)
        clipped = np.clip(imputed, *self.clip_range)
        terms = [(_compress_tails(clipped, self.median, self.asinh_scale) - self.mean) / self.std]
        if self.is_piecewise_linear:
            # These terms let a network learn high-frequency effects, such as prices by location.
            terms += [
                np.clip((clipped - low) / (high - low), 0, 1) - 0.5
                for low, high in pairwise(self.knots)
            ]
        if self.log_scale is not None:
            logarithms = np.arcsinh(np.maximum(clipped, 0) / self.log_scale)
            max_logarithm = np.arcsinh(self.clip_range[1] / self.log_scale)
            terms.append(4 * logarithms / max_logarithm - 2)  # in [-2, 2]
        if self.sentinel:
            terms.append(self.sentinel.compute_indicator(imputed))
        if self.has_missing_indicator:
            terms.append(missing_mask)
        return terms


@dataclass(frozen=True, eq=False)
class NumericEncoder:
    """Encodes a numeric column with one transform, or a datetime column with one per component."""

    transforms: tuple[NumericTransform, ...]

    @property
    def output_count(self) -> int:
        return sum(len(transform.compute_terms(np.zeros(1))) for transform in self.transforms)

    def get_output_names(self, name: object) -> list[str]:
        numbers = range(2, self.output_count + 1)
        return [str(name), *(f"{name} (term {number})" for number in numbers)]

    def encode_into(self, column: pd.Series, out: FloatArray) -> None:
        """Fill `out`, which has shape (output_count, row_count)."""
        components = zip(self.transforms, _extract_components(column), strict=True)
        terms = (
            term for transform, values in components for term in transform.compute_terms(values)
        )
        for index, term in enumerate(terms):
            out[index] = term


@dataclass(frozen=True, eq=False)
class CategoricalEncoder:
    """One-hot encodes a column. Rare and unseen categories share the last output."""

    categories: tuple[str, ...]
    has_missing_category: bool  # otherwise a missing value is pooled too

    @property
    def output_count(self) -> int:
        return len(self.categories) + self.has_missing_category + 1

    def get_output_names(self, name: object) -> list[str]:
        special = ("(missing)", "(other)") if self.has_missing_category else ("(other)",)
        return [f"{name} = {category}" for category in (*self.categories, *special)]

    def encode_into(self, column: pd.Series, out: FloatArray) -> None:
        """Fill the zero-initialized `out`, which has shape (output_count, row_count)."""
        codes, unique_values = pd.factorize(column)
        index_by_category = {category: index for index, category in enumerate(self.categories)}
        other_index = self.output_count - 1
        index_by_code = [index_by_category.get(str(value), other_index) for value in unique_values]
        index_by_code.append(len(self.categories))  # a missing value has the code -1
        out[np.array(index_by_code)[codes], np.arange(len(column))] = 1


type ColumnEncoder = NumericEncoder | CategoricalEncoder


def fit_column_encoder(column: pd.Series, segment_count: int) -> ColumnEncoder:
    """Fit an encoder. A numeric column gets up to `segment_count` piecewise-linear terms."""
    if is_text_column(column):
        return CategoricalEncoder(
            tuple(find_frequent_categories(column)), is_frequently_missing(column)
        )
    if is_datetime_column(column):
        segment_count = 0
    components = _extract_components(column)
    return NumericEncoder(
        tuple(NumericTransform.fit(values, segment_count) for values in components)
    )


def find_frequent_categories(column: pd.Series) -> list[str]:
    """Return, in sorted or declared order, the categories that get a separate one-hot column."""
    value_counts = column.value_counts()
    counts = value_counts.groupby(value_counts.index.astype(str)).sum()
    counts = counts.sort_values(ascending=False, kind="stable")
    frequent = counts.index[counts >= _get_min_category_count(column)][:MAX_CATEGORY_COUNT]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return list(column.cat.categories.astype(str).intersection(frequent))
    return sorted(frequent)


def is_frequently_missing(column: pd.Series) -> bool:
    return bool(column.isna().sum() >= _get_min_category_count(column))


def _get_min_category_count(column: pd.Series) -> int:
    return min(MIN_CATEGORY_ROW_COUNT, max(2, len(column) // 100))


def _extract_components(column: pd.Series) -> list[FloatArray]:
    """Return a numeric column itself, or a trend and Fourier terms for a datetime column."""
    if not is_datetime_column(column):
        return [to_float_array(column)]
    local_times = column.dt.tz_localize(None)
    days = to_float_array((local_times - pd.Timestamp(0)) / pd.Timedelta(days=1))
    phases = [2 * np.pi * (days % period) / period for period in _SEASONAL_PERIOD_DAYS]
    return [days] + [function(phase) for phase in phases for function in (np.sin, np.cos)]


def _compute_asinh_scale(values: FloatArray, median: float) -> float | None:
    """Return the median non-zero absolute deviation if `values` is heavy-tailed."""
    centered = values - values.mean()
    if np.ptp(values) > 0 and ((centered / centered.std()) ** 4).mean() > _HEAVY_TAIL_KURTOSIS:
        return float(np.median(np.abs(values - median)[values != median]))
    return None


def _compress_tails(values: FloatArray, median: float, asinh_scale: float | None) -> FloatArray:
    return values if asinh_scale is None else np.arcsinh((values - median) / asinh_scale)


def _compute_log_scale(values: FloatArray) -> float | None:
    if values.min() < 0 or not values.any():
        return None
    low, high = np.quantile(values[values > 0], _LOG_TERM_QUANTILES)
    return float(low) if high >= _MIN_LOG_TERM_QUANTILE_RATIO * low else None
