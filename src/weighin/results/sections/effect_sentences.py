"""Describe a partial dependence curve in one sentence."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.core.target_types import TargetType
from weighin.results.records.effects import Curve, compute_range
from weighin.results.records.formatting import format_feature_value, format_numbers
from weighin.results.records.report import Settings

_MIN_EXTREMUM_PROMINENCE = 0.15  # as a fraction of the curve's range
_MAX_UNTRIMMED_POINT_COUNT = 10
_MIN_INTEGER_PERCENT_RANGE = 0.1


class _FormattedPredictions(NamedTuple):
    quantity: str
    values: list[str]


def describe_curve(curve: Curve, line_names: tuple[str, ...], settings: Settings) -> str:
    # The first and last grid points are the minimum and maximum, each from a single row.
    should_trim = not curve.is_categorical and len(curve.grid) > _MAX_UNTRIMMED_POINT_COUNT
    point_slice = slice(1, -1) if should_trim else slice(None)
    line_index = int(compute_range(curve.values[point_slice], axis=0).argmax())
    points = [format_feature_value(point) for point in curve.grid[point_slice]]
    values = curve.values[point_slice, line_index]
    quantity, texts = _format_predictions(values, line_names, line_index, settings)
    if curve.is_categorical:
        min_index, max_index = values.argmin(), values.argmax()
        return (
            f"The mean {quantity} is {texts[min_index]} with {curve.feature} set to "
            f"{points[min_index]}, and {texts[max_index]} with it set to {points[max_index]}."
        )
    clauses: list[str] = []
    for start, end in pairwise(_find_turning_points(values)):
        direction = "rises" if values[end] > values[start] else "falls"
        if clauses:
            clauses.append(f"then {direction} to {texts[end]} at {points[end]}")
        else:
            clauses.append(
                f"As {curve.feature} increases from {points[start]} to {points[end]}, the mean "
                f"{quantity} {direction} from {texts[start]} to {texts[end]}"
            )
    return ", ".join(clauses) + "."


def _find_turning_points(values: FloatArray) -> list[int]:
    """Return the indices of both endpoints, and of a prominent maximum or minimum between them."""
    min_prominence = _MIN_EXTREMUM_PROMINENCE * np.ptp(values)
    endpoint_values = values[[0, -1]]
    extremum_indices = []
    if values.max() > endpoint_values.max() + min_prominence:
        extremum_indices.append(int(values.argmax()))
    if values.min() < endpoint_values.min() - min_prominence:
        extremum_indices.append(int(values.argmin()))
    return [0, *sorted(extremum_indices), len(values) - 1]


def _format_predictions(
    values: FloatArray, line_names: tuple[str, ...], line_index: int, settings: Settings
) -> _FormattedPredictions:
    target, task = settings.get("target"), settings.get("task")
    line_name = line_names[line_index]
    if task in (TargetType.BINARY, TargetType.MULTICLASS, TargetType.MULTILABEL):
        event = line_name if task == TargetType.MULTILABEL else f"{target or 'class'} = {line_name}"
        decimals = 0 if np.ptp(values) >= _MIN_INTEGER_PERCENT_RANGE else 1
        percentages = [f"{value:.{decimals}%}" for value in values]
        return _FormattedPredictions(f"predicted probability of {event}", percentages)
    if settings.get("outcome") == "times":
        return _FormattedPredictions("relative hazard", format_numbers(np.exp(values)))
    name = line_name if len(line_names) > 1 else target or "value"
    # The precision must resolve the range, even if that is small relative to the values.
    reference = np.array([min(10 * np.ptp(values), np.abs(values).max())])
    return _FormattedPredictions(f"predicted {name}", format_numbers(values, reference))
