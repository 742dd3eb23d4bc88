"""Pool the results of several cross-fits of the same rows, which reduces their variance."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from weighin.results.records.effects import Curve
from weighin.results.types.effects import Effects
from weighin.results.types.importance import Importance
from weighin.stats.intervals import flag_significant

_ARRAY_FIELDS = ("values", "direction", "shuffled", "by_output")
_SCALAR_FIELDS = ("baseline", "constant_baseline")
_INTERVAL_FIELDS = ("influence", "low", "high", "standard_errors")


def pool_importances(results: Sequence[Importance]) -> Importance:
    """Average the values and confidence intervals, and take the median of the p-values."""
    first = results[0]
    if len(results) == 1:
        return first

    def collect(name: str) -> list[Any]:
        return [value for result in results if (value := getattr(result, name)) is not None]

    fields: dict[str, Any] = {
        name: np.mean(collect(name), axis=0) for name in _ARRAY_FIELDS if collect(name)
    }
    fields |= {name: float(np.mean(collect(name))) for name in _SCALAR_FIELDS if collect(name)}
    if collect("by_model"):
        fields["by_model"] = np.hstack(collect("by_model"))
    if len(collect("influence")) == len(results):
        fields |= {name: np.mean(collect(name), axis=0) for name in _INTERVAL_FIELDS}
        if collect("p_values"):
            fields["p_values"] = np.median(collect("p_values"), axis=0)
            probe_mask = np.isin(first.features, first.probes)
            fields["matters"] = flag_significant(fields["values"], fields["p_values"], probe_mask)
    if first.segments:
        # With other donors or sampled rows, a result may omit a small segment.
        fields["segments"] = {
            label: pool_importances(
                [segments[label] for segments in collect("segments") if label in segments]
            )
            for label in first.segments
        }
    return replace(first, **fields)


def pool_effects(results: Sequence[Effects]) -> Effects:
    """Average the curves and their bands."""
    first = results[0]
    if len(results) == 1:
        return first
    curves = tuple(_pool_curves([result[name] for result in results]) for name in first.features)
    if not first.segments:
        return replace(first, curves=curves)
    all_segments = [result.segments for result in results if result.segments]
    segments = {
        label: pool_effects([segments[label] for segments in all_segments])
        for label in first.segments
    }
    return replace(first, curves=curves, segments=segments)


def _pool_curves(curves: Sequence[Curve]) -> Curve:
    def average(name: str) -> Any:
        arrays = [getattr(curve, name) for curve in curves]
        return None if any(array is None for array in arrays) else np.mean(arrays, axis=0)

    return replace(curves[0], values=average("values"), low=average("low"), high=average("high"))
