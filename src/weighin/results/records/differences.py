"""Differences between two features or two results, with confidence intervals.

Influence values are subtracted per sampling unit. If both sides come from the same rows, their
common sampling error cancels. Otherwise they are independent, and their variances add.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from weighin.core.arrays import FloatArray
from weighin.core.errors import WeighinError, format_list
from weighin.core.notes import Note, filter_warnings
from weighin.data.lookup import find_index
from weighin.results.records.importance import ImportanceRecord
from weighin.results.records.unit_pooling import get_unit_count, pool_result_units
from weighin.stats.intervals import (
    Estimate,
    apply_benjamini_hochberg,
    compute_degrees_of_freedom,
    estimate_difference,
)

# A feature's name or index, or the two names of an interaction pair.
type FeatureKey = str | int | tuple[str, str]


class _UnitInfluence(NamedTuple):
    influence: FloatArray  # (feature_count, sampling_unit_count)
    unit_fractions: FloatArray  # (sampling_unit_count,)


def subtract_results[R: ImportanceRecord](first: R, second: R, names: tuple[str, str]) -> R:
    """Return `first` minus `second`, for the features that both contain."""
    unit_count = min(get_unit_count(first), get_unit_count(second))  # units must pair up
    first, second = pool_result_units(first, unit_count), pool_result_units(second, unit_count)
    first_units, second_units = _get_unit_influence(first), _get_unit_influence(second)
    scales = {first.scale, second.scale}
    # Older files do not record the scale, and a raw output may be a regression's prediction.
    if len(scales) > 1 and (None in scales or "probability" not in scales):
        first, second = replace(first, scale=None), replace(second, scale=None)
    if first.meaning != second.meaning or first.method != second.method:
        raise WeighinError(
            f"Cannot compare {first.title} ({first.meaning}) with {second.title} "
            f"({second.meaning}). Compute both results with the same method, metric and scale.",
            code="incompatible_results",
        )
    first_index_by_name = {name: index for index, name in enumerate(first.features)}
    second_index_by_name = {name: index for index, name in enumerate(second.features)}
    common_features = tuple(name for name in first.features if name in second_index_by_name)
    if not common_features:
        raise WeighinError(
            f"The results have no feature in common: the first has {format_list(first.features)}, "
            f"and the second has {format_list(second.features)}. Use the same feature names.",
            code="no_common_features",
        )
    first_indices = [first_index_by_name[name] for name in common_features]
    second_indices = [second_index_by_name[name] for name in common_features]
    estimate = estimate_difference(
        first.values[first_indices] - second.values[second_indices],
        first_units.influence[first_indices] - second_units.influence[second_indices],
        min(
            first_units.unit_fractions, second_units.unit_fractions, key=compute_degrees_of_freedom
        ),
    )
    excluded_features = [
        name
        for name in first_index_by_name | second_index_by_name
        if name not in first_index_by_name or name not in second_index_by_name
    ]
    notes = (_note_excluded_features(excluded_features),) if excluded_features else ()
    warnings = _label_warnings((first.notes, second.notes), names)
    contrast = _build_contrast(first, common_features, estimate, names, warnings + notes)
    return replace(contrast, rows=min(filter(None, (first.rows, second.rows)), default=None))


def _label_warnings(
    notes_by_side: tuple[Sequence[Note], Sequence[Note]], names: tuple[str, str]
) -> tuple[Note, ...]:
    """Return the warnings of two results, each prefixed with the names of those that have it."""
    names_by_warning: dict[Note, list[str]] = {}
    for name, notes in zip(names, notes_by_side, strict=True):
        for warning in dict.fromkeys(filter_warnings(notes)):
            names_by_warning.setdefault(warning, []).append(name)
    return tuple(
        warning.with_prefix(f"{' and '.join(side_names)}: ")
        for warning, side_names in names_by_warning.items()
    )


def subtract_features[R: ImportanceRecord](result: R, first: FeatureKey, second: FeatureKey) -> R:
    """Return a result with one entry: the value of feature `first` minus that of `second`."""
    influence, unit_fractions = _get_unit_influence(result)
    first_index, second_index = _find_feature(result, first), _find_feature(result, second)
    if first_index == second_index:
        raise WeighinError(
            f"compare requires two different features; got {first!r} and {second!r}.",
            code="invalid_pair",
        )
    estimate = estimate_difference(
        result.values[[first_index]] - result.values[[second_index]],
        influence[[first_index]] - influence[[second_index]],
        unit_fractions,
    )
    names = result.features[first_index], result.features[second_index]
    warnings = tuple(filter_warnings(result.notes))
    return _build_contrast(result, (" minus ".join(names),), estimate, names, warnings)


def _get_unit_influence(result: ImportanceRecord) -> _UnitInfluence:
    if result.influence is None or result.unit_shares is None:
        raise WeighinError(
            f"compare requires confidence intervals, but this {result.method} result has none or "
            "was saved in format version 1. Use a method with intervals, such as permutation or "
            "sobol, on enough rows.",
            code="intervals_required",
        )
    return _UnitInfluence(result.influence, result.unit_shares)


def _find_feature(result: ImportanceRecord, key: FeatureKey) -> int:
    name_or_index = " × ".join(key) if isinstance(key, tuple) else key
    return find_index("feature", name_or_index, result.features)


def _note_excluded_features(names: list[str]) -> Note:
    return Note(
        f"These features are excluded, because only one result has them: {format_list(names)}.",
        code="unmatched_features",
    )


def _build_contrast[R: ImportanceRecord](
    source: R,
    features: tuple[str, ...],
    estimate: Estimate,
    names: tuple[str, str],
    notes: tuple[Note, ...],
) -> R:
    return type(source)(
        method=source.method,
        features=features,
        values=estimate.values,
        low=estimate.low,
        high=estimate.high,
        standard_errors=estimate.standard_errors,
        p_values=estimate.p_values,
        matters=apply_benjamini_hochberg(estimate.p_values),
        score=source.score,
        higher_is_better=source.higher_is_better,
        notes=notes,
        influence=estimate.influence,
        unit_shares=estimate.unit_fractions,
        contrast=names,
        rows=source.rows,
        scale=source.scale,
        pooled_unit_count=source.pooled_unit_count,
    )
