"""The vertical axis of plots that have one row per feature."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from weighin.core.arrays import IntArray
from weighin.results.plots.style import GRAY, format_labels
from weighin.results.records.importance import ImportanceRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_FEATURE_COUNT = 30

_MIN_ROW_COUNT = 4
_MARGIN_INCHES = 1.7


def compute_figure_height(row_count: int, row_height: float = 0.27) -> float:
    """Return the height in inches, which leaves room for one probe after the top features."""
    return _MARGIN_INCHES + row_height * min(max(row_count, _MIN_ROW_COUNT), MAX_FEATURE_COUNT + 1)


def label_feature_axis(
    result: ImportanceRecord, ax: Axes, max_count: int = MAX_FEATURE_COUNT
) -> IntArray:
    """Label the top `max_count` features and the top probe, and return their indices."""
    order = result.shown_order
    top_probe = next((index for index in order if result.features[index] in result.probes), None)
    feature_indices = np.array(
        [index for rank, index in enumerate(order) if rank < max_count or index == top_probe]
    )
    names = [result.features[index] for index in feature_indices]
    ax.set_yticks(range(len(names)), format_labels(names, 44 if result.pairs else 32))
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    if len(names) < len(order):
        ax.set_ylabel(f"top {max_count} of {len(order):,}", fontsize=9, color=GRAY)
    return feature_indices
