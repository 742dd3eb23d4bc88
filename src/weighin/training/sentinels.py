"""Detection of a repeated extreme value, such as -200 or 9999, that may encode a missing value."""

import re
from typing import NamedTuple

import numpy as np

from weighin.core.arrays import FloatArray

_ALL_NINES_PATTERN = re.compile(r"-9+|99+")
_MIN_FREQUENCY = 3
_MIN_DISTINCT_COUNT = 5
_MIN_DISTANCE_IN_STEPS = 20
_MAX_INDICATOR = 1.25  # above 1, so that the indicator is differentiable at the sentinel


class Sentinel(NamedTuple):
    value: float
    nearest_value: float  # among the other values

    def compute_indicator(self, values: FloatArray) -> FloatArray:
        """Return 1 at the sentinel and 0 at the other values, with a linear transition."""
        fractions = (values - self.nearest_value) / (self.value - self.nearest_value)
        return np.clip(fractions, 0, _MAX_INDICATOR)


def find_sentinel(values: FloatArray) -> Sentinel | None:
    """Return the suspected sentinel among the finite `values`. It may also be a real value."""
    if len(values) < _MIN_DISTINCT_COUNT:
        return None
    for extreme in (values.min(), values.max()):
        is_conventional = _ALL_NINES_PATTERN.fullmatch(f"{extreme:.0f}") or (
            extreme <= -99 and extreme % 100 == 0
        )
        is_candidate = extreme % 1 == 0 and (is_conventional or extreme < 0)
        if not is_candidate or np.count_nonzero(values == extreme) < _MIN_FREQUENCY:
            continue
        other_values = np.unique(values[values != extreme])
        if len(other_values) + 1 < _MIN_DISTINCT_COUNT:
            return None
        nearest_value = other_values[np.abs(other_values - extreme).argmin()]
        distance = abs(nearest_value - extreme)
        lower_quartile, upper_quartile = np.quantile(other_values, [0.25, 0.75])
        is_only_negative = extreme < 0 <= other_values[0]
        if (is_conventional and distance > upper_quartile - lower_quartile) or (
            is_only_negative
            and distance > _MIN_DISTANCE_IN_STEPS * np.median(np.diff(other_values))
        ):
            return Sentinel(float(extreme), float(nearest_value))
    return None
