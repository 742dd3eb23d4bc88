"""A diagram of a network's units and weights."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.results.plots.style import (
    BLUE,
    DARK_GRAY,
    GRAY,
    ORANGE,
    create_axes,
    format_label,
    format_labels,
)
from weighin.results.records.network_diagram import NetworkDiagram

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DASHED = (0, (3, 1))


def plot_network_diagram(diagram: NetworkDiagram, ax: Axes | None, *, use_pyplot: bool) -> Axes:
    layer_pairs = diagram.ends or pairwise(range(len(diagram.widths)))
    weights_by_layers = dict(zip(layer_pairs, diagram.weights, strict=True))
    unit_count_by_layer = {
        target_layer: weights.shape[1] for (_, target_layer), weights in weights_by_layers.items()
    }
    unit_counts = [len(diagram.inputs), *unit_count_by_layer.values()]
    ax = ax or create_axes(1.7 + 0.27 * max(*unit_counts, 5), use_pyplot=use_pyplot)
    y_by_layer = [1 - (np.arange(count) + 0.5) / count for count in unit_counts]
    for (source_layer, target_layer), weights in weights_by_layers.items():
        _draw_connections(weights, source_layer, target_layer, y_by_layer, ax)
    _draw_units(diagram, y_by_layer, ax)
    _label_layers(diagram, unit_counts, ax)
    return ax


def _draw_connections(
    weights: FloatArray,
    source_layer: int,
    target_layer: int,
    y_by_layer: list[FloatArray],
    ax: Axes,
) -> None:
    from matplotlib.collections import LineCollection

    draw_order = np.argsort(np.abs(weights), axis=None)
    source_units, target_units = np.unravel_index(draw_order, weights.shape)
    sorted_weights = weights.ravel()[draw_order]
    magnitudes = np.abs(sorted_weights) / (np.abs(weights).max() or 1)
    line_segments = [
        [(source_layer, source_y), (target_layer, target_y)]
        for source_y, target_y in zip(
            y_by_layer[source_layer][source_units],
            y_by_layer[target_layer][target_units],
            strict=True,
        )
    ]
    lines = LineCollection(
        line_segments,
        linewidths=0.4 + 2.2 * magnitudes**2,
        colors=np.where(sorted_weights > 0, BLUE, ORANGE).tolist(),
        linestyles=["-" if weight > 0 else _DASHED for weight in sorted_weights],
    )
    # Skip connections are more transparent, because they cross the intermediate layers.
    is_skip_connection = target_layer > source_layer + 1
    alphas = 0.15 + 0.35 * magnitudes**2 if is_skip_connection else 0.3 + 0.65 * magnitudes**1.5
    lines.set_alpha(alphas.tolist())
    ax.add_collection(lines)


def _draw_units(diagram: NetworkDiagram, y_by_layer: list[FloatArray], ax: Axes) -> None:
    output_layer = len(y_by_layer) - 1
    for layer, y_values in enumerate(y_by_layer):
        ax.plot(
            [layer] * len(y_values),
            y_values,
            "o",
            markerfacecolor="white",
            color=DARK_GRAY,
            markersize=15 if 0 < layer < output_layer else 8,
        )
    for layer, unit_indices in enumerate(diagram.units, 1):
        for unit_index, y in zip(unit_indices, y_by_layer[layer], strict=True):
            ax.text(layer, y, str(unit_index + 1), ha="center", va="center", fontsize=7)
    ax.set_yticks(y_by_layer[0], format_labels(diagram.inputs))
    for name, y in zip(diagram.outputs, y_by_layer[-1], strict=True):
        label = format_label(name, 20)
        ax.annotate(label, (output_layer, y), (9, 0), textcoords="offset points", va="center")


def _label_layers(diagram: NetworkDiagram, unit_counts: list[int], ax: Axes) -> None:
    layer_count = len(unit_counts)
    layer_names = ["inputs", *["hidden"] * (layer_count - 2), "outputs"]
    labels = [
        f"{name}\n{width}" if count == width else f"{name}\n{count} of {width}"
        for name, count, width in zip(layer_names, unit_counts, diagram.widths, strict=True)
    ]
    ax.set_xticks(range(layer_count), labels, color=GRAY, fontsize=9)
    ax.set(xlim=(-0.06, layer_count - 0.94), ylim=(0, 1))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    caption = (
        "Line width shows the magnitude of a weight, and dashed orange lines are negative. "
        "The weights of a categorical feature are unsigned."
    )
    if tuple(unit_counts) != diagram.widths:
        caption += " Only the units with the largest weights are drawn."
    ax.set_xlabel(caption, fontsize=9, wrap=True)
