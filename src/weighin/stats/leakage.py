"""Warnings about target leakage, which would mask the importance of every other feature."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from weighin.core.arrays import Array, BoolArray, FloatArray, IntArray
from weighin.core.errors import format_list
from weighin.core.notes import Note, create_warning
from weighin.data.conversion import is_text_column
from weighin.data.numeric_view import encode_block, encode_column, flag_text_columns
from weighin.data.table import Table
from weighin.stats.stepwise import TermLibrary

_MIN_ROW_COUNT = 30
_MAX_ROW_COUNT = 20_000
_SCREENED_ROW_COUNT = 256
_CHUNK_COLUMN_COUNT = 1000
_MIN_SCREENED_R2 = 0.7  # well below every threshold of the full test
_MAX_DISCRETE_VALUE_COUNT = 30
_MAX_BIN_COUNT = 100
_MIN_BIN_SIZE = 8
_MAX_SUMMAND_COUNT = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class LeakageCheck:
    table: Table
    column_names: Sequence[str]
    row_indices: IntArray  # the rows of `table` to test, in random order
    targets: Array  # per element of `row_indices`: a numeric value, or a class code from 0
    is_classification: bool
    target_name: str = "y"
    remedy: str = "remove it from the features and retrain"

    def create_warnings(self) -> list[Note]:
        if len(self.targets) < _MIN_ROW_COUNT or not np.ptp(self.targets[:_MAX_ROW_COUNT]):
            return []
        return [
            create_warning(
                f"Possible target leakage: {evidence}. If a column is known only after the "
                f"outcome, {self.remedy}.",
                code=code,
            )
            for code, evidence in dict.fromkeys(self._iter_evidence())
        ]

    def _iter_evidence(self) -> Iterator[tuple[str, str]]:
        """Screen all columns on a few rows, because the full test takes a millisecond each."""
        positions = self._select_screened_positions()
        rows, targets = self.row_indices[positions], self.targets[positions]
        is_text = flag_text_columns(self.table)
        for start in range(0, self.table.column_count, _CHUNK_COLUMN_COUNT):
            chunk = slice(start, start + _CHUNK_COLUMN_COUNT)
            values = encode_block(self.table, rows, chunk)
            is_candidate = is_text[chunk] | _screen_columns(values, targets, self.is_classification)
            candidates = (start + np.flatnonzero(is_candidate)).tolist()
            findings = [finding for index in candidates if (finding := self._test_column(index))]
            yield from findings
            if not (findings or self.is_classification):
                numeric_indices = np.flatnonzero(~is_text[chunk])
                summands = start + numeric_indices[_find_summands(values[numeric_indices], targets)]
                if names := format_list(self.column_names[index] for index in summands):
                    evidence = f"{self.target_name} is a weighted sum of {names}"
                    yield "target_leakage_by_sum", evidence

    def _select_screened_positions(self) -> IntArray:
        if not self.is_classification:
            return np.arange(min(len(self.targets), _SCREENED_ROW_COUNT))
        # A uniform sample would miss a rare class.
        classes = self.targets[:_MAX_ROW_COUNT]
        is_majority, count = classes == np.bincount(classes).argmax(), _SCREENED_ROW_COUNT // 2
        strata = np.flatnonzero(is_majority)[:count], np.flatnonzero(~is_majority)[:count]
        return np.sort(np.concatenate(strata))

    def _test_column(self, column_index: int) -> tuple[str, str] | None:
        column = self.table.get_column(column_index).take(self.row_indices[:_MAX_ROW_COUNT])
        values, targets = encode_column(column), self.targets[:_MAX_ROW_COUNT]
        name = self.column_names[column_index]
        if _predicts_target(values, is_text_column(column), targets, self.is_classification):
            return "target_leakage", f"{name} alone predicts {self.target_name} almost perfectly"
        if self.is_classification and _is_observed_for_one_class(~np.isnan(values), targets):
            evidence = f"{name} has values for only one class of {self.target_name}"
            return "target_leakage_by_missingness", evidence
        return None


def _screen_columns(values: FloatArray, targets: Array, is_classification: bool) -> BoolArray:
    """Flag each row of `values` in whose order the target changes little (Chatterjee's xi)."""
    steps = np.diff(targets[values.argsort()])
    if is_classification:
        fractions = np.bincount(targets) / len(targets)
        max_change_count = (1 - _MIN_SCREENED_R2) * (1 - fractions @ fractions) * len(targets)
        # Even a perfect predictor changes class once per class.
        is_smooth = np.count_nonzero(steps, axis=1) <= max_change_count + len(fractions)
        missing_fractions = np.isnan(values).mean(axis=1)
        return np.asarray(is_smooth | (missing_fractions > 0.1))
    with np.errstate(all="ignore"):
        centered, y = values - values.mean(axis=1, keepdims=True), targets - targets.mean()
        is_smooth = np.vecdot(steps, steps) <= 2 * (1 - _MIN_SCREENED_R2) * (y @ y)
        is_linear = (centered @ y) ** 2 > _MIN_SCREENED_R2 * np.vecdot(centered, centered) * (y @ y)
    return np.asarray(is_smooth | is_linear)


def _predicts_target(
    values: FloatArray, is_text: bool, targets: Array, is_classification: bool
) -> bool:
    codes, levels = pd.factorize(values)
    is_discrete = is_text or len(levels) <= _MAX_DISCRETE_VALUE_COUNT
    bins = codes + 1 if is_discrete else _assign_quantile_bins(values)
    r2 = _compute_leave_one_out_r2(bins, targets, is_classification)
    if is_classification:
        return r2 > 0.93
    if is_discrete:  # the target's ranges overlap between the levels of a legitimate factor
        return r2 > 0.9 and _is_binned_target(values, targets)
    # Binning loses the resolution in a long tail, which a linear fit retains.
    is_finite = np.isfinite(values)
    is_linear = r2 > 0.5 and np.corrcoef(values[is_finite], targets[is_finite])[0, 1] ** 2 > 0.97
    return bool(is_linear or r2 > 0.99)


def _is_binned_target(values: FloatArray, targets: FloatArray) -> bool:
    """Return whether the levels divide the target into disjoint, nearly adjacent intervals."""
    ranges = pd.Series(targets).groupby(values).agg(["min", "max"]).sort_values("min")
    minima, maxima = ranges.to_numpy(float).T
    distances, widths = minima[1:] - maxima[:-1], maxima - minima
    if not (len(distances) and (distances >= 0).all()):
        return False
    return bool(not widths.any() or np.median(distances) < np.median(widths) / 4)


def _assign_quantile_bins(values: FloatArray) -> IntArray:
    """Return bin indices from 1, and 0 for a missing value."""
    is_observed = ~np.isnan(values)
    observed = np.sort(values[is_observed])
    bin_count = min(_MAX_BIN_COUNT, len(values) // _MIN_BIN_SIZE)
    upper_edges = observed[np.arange(1, bin_count) * len(observed) // bin_count - 1]
    return np.asarray((1 + np.searchsorted(upper_edges, values)) * is_observed)


def _compute_leave_one_out_r2(bins: IntArray, targets: Array, is_classification: bool) -> float:
    """Score the prediction of each row's target by the mean of the other rows in its bin."""
    other_counts = np.bincount(bins)[bins] - 1
    squared_error = variance = 0.0
    for values in _iter_indicators(targets) if is_classification else [targets]:
        other_means = (np.bincount(bins, values)[bins] - values) / np.maximum(other_counts, 1)
        predictions = np.where(other_counts, other_means, values.mean())
        squared_error += ((values - predictions) ** 2).mean()
        variance += values.var()
    return float(1 - squared_error / variance)


def _iter_indicators(class_codes: IntArray) -> Iterator[BoolArray]:
    return (class_codes == code for code in np.unique(class_codes))


def _is_observed_for_one_class(is_observed: BoolArray, class_codes: IntArray) -> bool:
    if not _MIN_ROW_COUNT <= is_observed.sum() < len(is_observed):
        return False
    class_fractions = np.bincount(class_codes[is_observed]) / is_observed.sum()
    prevalence = (class_codes == class_fractions.argmax()).mean()
    return bool(class_fractions.max() > 0.97 and prevalence < 0.8)


def _find_summands(values: FloatArray, targets: FloatArray) -> list[int]:
    """Return the few rows of `values` of which the target is an exact linear combination."""
    if not len(values):
        return []
    is_finite = np.isfinite(values)
    if not is_finite.all():
        means = np.ma.array(values, mask=~is_finite).mean(axis=1).filled(0)
        values = np.where(is_finite, values, means[:, None])
    library = TermLibrary(values, np.arange(len(values))[:, None])
    fit = library.fit_stepwise(targets[:, None], max_term_count=_MAX_SUMMAND_COUNT)
    is_exact = (targets - fit.fitted_values[:, 0]).var() < 1e-5 * targets.var()
    return sorted(fit.terms) if is_exact else []
