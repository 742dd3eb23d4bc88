"""The importance of each feature according to one method."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from weighin.core.arrays import Array, BoolArray, FloatArray, IntArray
from weighin.core.method_registry import METHODS
from weighin.core.notes import Note
from weighin.results.records.base import Record
from weighin.results.records.formatting import (
    format_numbers,
    format_percentages,
    format_scale_suffix,
)
from weighin.stats.rank_intervals import compute_rank_intervals

MIN_PAIR_VARIANCE_FRACTION = 0.01  # weaker interactions are not named in the text

_MIN_P_VALUE_ORDER_FEATURE_COUNT = 31


class Verdict(StrEnum):
    YES = "yes"
    SHARED = "shared"
    NO = "no"
    PROBE = "probe"


SIGNIFICANT_VERDICTS = (Verdict.YES, Verdict.SHARED)


class _RankIntervals(NamedTuple):
    low: Array | None = None
    high: Array | None = None


@dataclass(frozen=True, eq=False, repr=False)
class ImportanceRecord(Record):
    """The fields of `Importance`, and the quantities derived from them."""

    json_type = "Importance"

    method: str
    features: tuple[str, ...]
    values: FloatArray
    low: FloatArray | None = None
    high: FloatArray | None = None
    standard_errors: FloatArray | None = None
    p_values: FloatArray | None = None
    matters: BoolArray | None = None
    direction: FloatArray | None = None
    shuffled: FloatArray | None = None
    by_output: FloatArray | None = None  # (feature_count, output_count)
    by_model: FloatArray | None = None  # (feature_count, model_count)
    outputs: tuple[str, ...] = ()  # the column names of `by_output`
    baseline: float | None = None
    constant_baseline: float | None = None
    score: str | None = None
    higher_is_better: bool = False
    rows: int | None = None
    probes: tuple[str, ...] = ()
    lags: int | None = None
    notes: tuple[Note, ...] = ()
    influence: FloatArray | None = None  # (feature_count, sampling_unit_count)
    unit_shares: FloatArray | None = None  # each sampling unit's fraction of the total weight
    segments: Mapping[Any, Self] | None = None
    by: str | None = None  # the name of the variable that defines the segments
    pairs: tuple[tuple[str, str], ...] | None = None
    variance: float | None = None  # of the prediction, on the scale of the pairs' values
    contrast: tuple[str, str] | None = None  # the values are contrast[0] minus contrast[1]
    verdicts: tuple[str, ...] | None = None  # from `study`: about the data, not the model
    verdict_p_values: FloatArray | None = None
    scale: str | None = None  # of the explained output, such as "probability"; `None` with a metric
    pooled_unit_count: int | None = None  # set if saving merged sampling units of `influence`
    rank_limits: FloatArray | None = None  # (2, feature_count), computed before that merge
    n_predictions: int | None = field(default=None, compare=False)  # rows that the model predicted

    @property
    def title(self) -> str:
        """The display name of the method."""
        return METHODS[self.method].title

    @property
    def meaning(self) -> str:
        """A description of `values`, suitable as an axis label."""
        change = f"{'decrease' if self.higher_is_better else 'increase'} in {self.score}"
        description = METHODS[self.method].value_description.format(change=change, score=self.score)
        description += format_scale_suffix(self.scale)
        return f"{description}, {' minus '.join(self.contrast)}" if self.contrast else description

    @property
    def display_meaning(self) -> str:
        """A description of `shown(values)`, suitable as an axis label."""
        if self.pairs:
            return self.meaning.replace("variance", "standard deviation")
        return self.meaning.replace("squared error", "RMSE") if self.is_rooted else self.meaning

    @property
    def has_intervals(self) -> bool:
        """Whether at least one feature has a confidence interval."""
        return self.low is not None and self.high is not None and not np.isnan(self.low).all()

    @property
    def order(self) -> IntArray:
        """Feature indices by descending value (by magnitude for Olden), with NaN last."""
        return np.argsort(-self.sizes(self.values), kind="stable")

    @property
    def ranking(self) -> tuple[str, ...]:
        """Feature names by descending value (by magnitude for Olden), with NaN last."""
        return tuple(self.features[index] for index in self.order)

    @property
    def words(self) -> Array | None:
        """The displayed verdict of each feature: "yes", "shared", "no" or "probe".

        These are `verdicts` if set, and are otherwise derived from `matters`. If the result has
        neither, the value is `None`.
        """
        if self.verdicts is not None:
            return np.array(self.verdicts)
        if self.matters is None:
            return None
        conditions = [np.isin(self.features, self.probes), self.matters]
        return np.select(conditions, [Verdict.PROBE.value, Verdict.YES.value], Verdict.NO.value)

    @property
    def shown_order(self) -> IntArray:
        """Feature indices in display order: `order`, with a study's significant features first.

        If a study has over 30 features and all significant ones are "shared", they are ordered by
        p-value instead.
        """
        if self.verdicts is None:
            return self.order
        if self.is_ordered_by_p_value and self.verdict_p_values is not None:
            return np.argsort(self.verdict_p_values, kind="stable")
        is_significant = np.isin(self.verdicts, SIGNIFICANT_VERDICTS)
        return self.order[np.argsort(~is_significant[self.order], kind="stable")]

    @property
    def is_ordered_by_p_value(self) -> bool:
        verdicts = self.verdicts or ()
        return (
            len(verdicts) >= _MIN_P_VALUE_ORDER_FEATURE_COUNT
            and Verdict.SHARED in verdicts
            and Verdict.YES not in verdicts
        )

    @property
    def is_rooted(self) -> bool:
        """Whether tables and plots convert squared errors to RMSE, in the target's units."""
        is_loss_increase = self.method != "sage" and not self.contrast
        return is_loss_increase and self.score == "squared error" and self.baseline is not None

    def sizes(self, values: FloatArray) -> FloatArray:
        """Return the sort keys of `values`: magnitudes for Olden and for differences.

        For other results, `values` is returned unchanged.
        """
        if METHODS[self.method].is_ranked_by_magnitude or self.contrast:
            return np.abs(values)
        return values

    def ranks(self, values: FloatArray) -> FloatArray:
        """Rank `values` along the first axis, starting at 1. Ties get the minimum rank."""
        ranks = pd.DataFrame(self.sizes(values)).rank(ascending=False, method="min").to_numpy()
        return np.asarray(ranks.reshape(values.shape))

    def shown(self, values: FloatArray | float) -> FloatArray:
        """Convert values or confidence limits to the scale that tables and plots display."""
        if self.pairs:
            return np.asarray(np.sqrt(np.maximum(values, 0)))
        if not self.is_rooted or self.baseline is None:
            return np.asarray(values)
        return np.asarray(np.sqrt(np.maximum(self.baseline + values, 0)) - np.sqrt(self.baseline))

    def written(self, values: FloatArray) -> list[str]:
        """Format `values`, which are on the scale that `shown` returns, as table cells."""
        if METHODS[self.method].is_fraction:
            return format_percentages(values)
        return format_numbers(values, reference=self.shown(self.values))

    def format_values(self, values: FloatArray) -> list[str]:
        """Convert `values` to the display scale and format them."""
        return self.written(self.shown(values))

    @property
    def rank_low(self) -> Array | None:
        """The lower limits of simultaneous 95% confidence intervals for the ranks.

        Rank 1 is the most important. The value is `None` for a result without confidence
        intervals, and for a comparison.
        """
        return self._rank_intervals.low

    @property
    def rank_high(self) -> Array | None:
        """The upper limits of the rank intervals whose lower limits are `rank_low`."""
        return self._rank_intervals.high

    @cached_property
    def _rank_intervals(self) -> _RankIntervals:
        if self.rank_limits is not None:
            has_nan = np.isnan(self.rank_limits).any()
            return _RankIntervals(*self.rank_limits.astype(float if has_nan else int))
        if self.influence is None or self.unit_shares is None or self.contrast:
            return _RankIntervals()
        is_finite = np.isfinite(self.values) & np.isfinite(self.influence).all(axis=1)
        if not is_finite.any():
            return _RankIntervals()
        finite_limits = compute_rank_intervals(
            self.values[is_finite], self.influence[is_finite], self.unit_shares
        )
        if is_finite.all():
            return _RankIntervals(*finite_limits)
        limits = np.full((2, len(self.features)), np.nan)
        limits[:, is_finite] = finite_limits
        return _RankIntervals(*limits)

    def find_strong_pairs(self) -> IntArray:
        """Return the indices of the pairs that explain over 1% of the variance, strongest first."""
        lower_bounds = self.values if self.low is None else np.fmin(self.low, self.values)
        is_strong = lower_bounds > MIN_PAIR_VARIANCE_FRACTION * (self.variance or np.inf)
        if self.matters is not None:
            is_strong &= self.matters
        return self.order[is_strong[self.order]]

    def compute_named_values(self) -> dict[str, FloatArray]:
        """Return the stored and the displayed values by name, if their scales differ."""
        if self.pairs:
            stored_name, displayed_name = "interaction_variance", "interaction_std"
        elif self.is_rooted:
            stored_name, displayed_name = "mse_increase", "rmse_increase"
        else:
            return {}
        arrays = {"": self.values, "_low": self.low, "_high": self.high}
        return {stored_name: self.values} | {
            displayed_name + suffix: self.shown(array)
            for suffix, array in arrays.items()
            if array is not None
        }

    def to_frame(self) -> pd.DataFrame:
        """Return a data frame with one row per feature, in input order.

        For squared error, `mse_increase` repeats `value`, and `rmse_increase` is what tables print.
        """
        columns: dict[Hashable, Array | tuple[str, ...] | None] = {
            "value": self.values,
            "low": self.low,
            "high": self.high,
            "standard_error": self.standard_errors,
            "p_value": self.p_values,
            "matters": self.matters,
            "verdict": self.verdicts,
            "verdict_p_value": self.verdict_p_values,
            "shuffled": self.shuffled,
            "direction": self.direction,
            "rank_low": self.rank_low,
            "rank_high": self.rank_high,
        }
        columns.update(self.compute_named_values())
        for label, segment in (self.segments or {}).items():
            columns[f"{self.by} {label}"] = segment.values
            columns[f"{self.by} {label} low"] = segment.low
            columns[f"{self.by} {label} high"] = segment.high
            for name, array in segment.compute_named_values().items():
                columns[f"{self.by} {label} {name}"] = array
        if self.by_model is not None:
            columns["sd_over_models"] = self.by_model.std(axis=1, ddof=1)
        if self.by_output is not None and len(self.outputs) > 1:
            for output_name, output_values in zip(self.outputs, self.by_output.T, strict=True):
                columns[f"output {output_name}"] = output_values
        return pd.DataFrame(
            {name: column for name, column in columns.items() if column is not None},
            index=pd.Index(self.features, name="feature"),
        )
