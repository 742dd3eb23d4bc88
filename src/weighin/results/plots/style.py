"""The palette, figure creation, labels and legends that all plots use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from weighin.results.records.truncation import truncate_middle, truncate_uniquely

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The colorblind-safe palette of Okabe and Ito. Markers and line styles repeat the color coding.
BLUE = "#0072B2"
ORANGE = "#D55E00"
PINK = "#CC79A7"
GRAY = "#767676"
DARK_GRAY = "#333333"
_COLORS = (BLUE, ORANGE, "#009E73", PINK, "#E69F00", "#56B4E9", "#000000", GRAY)
_MARKERS = "osD^vPX*"
_LINE_STYLES = ("-", "--", "-.", ":")
PALETTE_SIZE = len(_COLORS)

_DEFAULT_WIDTH_INCHES = 7.0
_LEGEND_OFFSET_INCHES = 0.56
_LEGEND_WIDTH_CHARACTERS = 46


class SeriesStyle(NamedTuple):
    color: str
    marker: str
    line_style: str


class LegendEntry(NamedTuple):
    handle: Artist
    label: str


def get_series_style(index: int) -> SeriesStyle:
    """Return the style of a series. When the colors repeat, markers and line styles shift."""
    shifted_index = index + index // PALETTE_SIZE
    return SeriesStyle(
        _COLORS[index % PALETTE_SIZE],
        _MARKERS[shifted_index % len(_MARKERS)],
        _LINE_STYLES[shifted_index % len(_LINE_STYLES)],
    )


def format_label(text: object, width: int = 32) -> str:
    """Truncate `text`, and escape it so that Matplotlib does not parse it as math."""
    return truncate_middle(text, width).replace("$", r"\$")


def format_labels(names: Sequence[str], width: int = 32) -> list[str]:
    """Format `names` as `format_label` does, keeping them distinct."""
    return [name.replace("$", r"\$") for name in truncate_uniquely(names, width)]


def create_figure(
    height: float, width: float = _DEFAULT_WIDTH_INCHES, *, use_pyplot: bool
) -> Figure:
    """Create a figure that pyplot displays, or an unregistered one for saving to a file."""
    if use_pyplot:
        from matplotlib import pyplot

        return pyplot.figure(figsize=(width, height), layout="constrained")
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def create_axes(height: float, width: float = _DEFAULT_WIDTH_INCHES, *, use_pyplot: bool) -> Axes:
    return create_figure(height, width, use_pyplot=use_pyplot).add_subplot()


def get_root_figure(ax: Axes) -> Figure:
    return ax.figure.figure


def apply_grid_style(ax: Axes, grid_axis: Literal["x", "y", "both"]) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis=grid_axis, color="#e6e6e6")
    ax.set_axisbelow(True)


def draw_zero_line(ax: Axes, zorder: float = 2) -> None:
    ax.axvline(0, color="#444444", linewidth=0.8, zorder=zorder)


def shade_alternate_rows(ax: Axes, row_count: int) -> None:
    for row in range(0, row_count, 2):
        ax.axhspan(row - 0.5, row + 0.5, color="#f4f4f4", zorder=0, linewidth=0)


def draw_legend(ax: Axes, entries: Sequence[LegendEntry], title: str | None = None) -> None:
    """Draw a legend below the axes, where it covers no data at any figure width."""
    from matplotlib.transforms import ScaledTranslation

    # Matplotlib omits labels that start with an underscore, so each starts with a space.
    labels = [f" {label}" for label in format_labels([entry.label for entry in entries], 30)]
    legend = ax.legend(
        [entry.handle for entry in entries],
        labels,
        ncols=int(np.clip(_LEGEND_WIDTH_CHARACTERS // (max(map(len, labels)) + 4), 1, 4)),
        title=title and format_label(title),
        title_fontsize=8.5,
        loc="upper right",
        borderaxespad=0,
        frameon=False,
        fontsize=8.5,
        handletextpad=0.2,
        columnspacing=1.0,
    )
    offset = ScaledTranslation(0, -_LEGEND_OFFSET_INCHES, get_root_figure(ax).dpi_scale_trans)
    legend.set_bbox_to_anchor((1, 0), ax.transAxes + offset)
