"""Observed against predicted values, with the identity line."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.results.plots.style import BLUE, GRAY, apply_grid_style, create_axes, format_label
from weighin.results.records.model_fit import ModelFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_OPAQUE_POINT_COUNT = 200
_NORMAL_QUANTILE_95 = 1.96


def plot_model_fit(fit: ModelFit, ax: Axes | None, *, use_pyplot: bool) -> Axes:
    ax = ax or create_axes(3.6, 4.2, use_pyplot=use_pyplot)
    if fit.residual_stds is not None:
        low, high = fit.observed - fit.residual_stds, fit.observed + fit.residual_stds
        ax.vlines(fit.predicted, low, high, color=BLUE, alpha=0.5)
        ax.plot(fit.predicted, fit.observed, "o", color=BLUE, ms=4.5)
        ax.set(xlabel="mean predicted, in bins of rows", ylabel="mean observed ± residual SD")
    elif fit.counts is None:
        alpha = 0.9 if len(fit.observed) < _MAX_OPAQUE_POINT_COUNT else 0.4
        ax.plot(fit.predicted, fit.observed, "o", color=BLUE, ms=3.5, mew=0, alpha=alpha)
        ax.set(xlabel="predicted", ylabel="observed")
    else:
        low, high = _compute_agresti_coull_interval(fit.observed, fit.counts)
        ax.vlines(fit.predicted, low, high, color=BLUE)
        ax.plot(fit.predicted, fit.observed, "o", color=BLUE)
        ax.set(xlabel="mean predicted probability", ylabel="observed frequency")
    all_values = np.concatenate([fit.predicted, fit.observed])
    limits = [all_values.min(), all_values.max()]
    ax.plot(limits, limits, color=GRAY, linestyle="--", linewidth=1, zorder=0)
    ax.set_title(format_label(fit.name, 60), loc="left", fontsize=11, wrap=True)
    ax.locator_params(nbins=5)
    apply_grid_style(ax, "both")
    return ax


def _compute_agresti_coull_interval(
    frequencies: FloatArray, counts: FloatArray
) -> tuple[FloatArray, FloatArray]:
    center = (frequencies * counts + 2) / (counts + 4)
    half_width = _NORMAL_QUANTILE_95 * np.sqrt(center * (1 - center) / (counts + 4))
    return np.maximum(center - half_width, 0), np.minimum(center + half_width, 1)
