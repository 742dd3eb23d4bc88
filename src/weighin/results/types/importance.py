"""The public results for feature importance and for the difference between two features."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from weighin.core.arrays import FloatArray
from weighin.core.notes import Note
from weighin.results.records.base import Record
from weighin.results.records.differences import FeatureKey, subtract_features
from weighin.results.records.importance import ImportanceRecord
from weighin.results.types.base import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from weighin.results.sections.layout import Section


@dataclass(frozen=True, eq=False, repr=False)
class Importance(ImportanceRecord, Result):
    """The importance of each feature according to one method.

    Arrays are read-only and in input order. A field that the method does not compute is `None`.
    """

    def compare(self, first: FeatureKey, second: FeatureKey) -> Difference:
        """Return the importance of feature `first` minus that of feature `second`.

        The result has a 95% confidence interval and a two-sided p-value.
        """
        return Difference(subtract_features(self, first, second))

    def plot(self, ax: Axes | None = None, *, kind: str | None = None) -> Axes:
        """Draw a plot on `ax`, or on a new figure, and return the axes.

        `kind` is "ranking", "outputs", "lags" or "segments". The default is "segments" if the
        result has segments, "lags" if it has lags, and otherwise "ranking".
        """
        from weighin.results.plots.importance import plot_importance

        return plot_importance(self, ax, kind)

    def figure(self) -> Figure:
        """Return the default plot as a Matplotlib figure that is not registered with pyplot."""
        from weighin.results.plots.importance import create_importance_figure

        return create_importance_figure(self)

    def build_sections(self) -> list[Section]:
        from weighin.results.sections.report import build_importance_sections

        return build_importance_sections(self)


@dataclass(frozen=True, eq=False, repr=False)
class Difference(Record, Result):
    """The importance of one feature minus that of another."""

    json_type = "Difference"

    importance: Importance  # has exactly one entry

    @property
    def value(self) -> float:
        """The estimated difference."""
        return _get_scalar(self.importance.values)

    @property
    def low(self) -> float:
        """The lower limit of the 95% confidence interval."""
        return _get_scalar(self.importance.low)

    @property
    def high(self) -> float:
        """The upper limit of the 95% confidence interval."""
        return _get_scalar(self.importance.high)

    @property
    def p_value(self) -> float:
        """The two-sided p-value for a difference of 0."""
        return _get_scalar(self.importance.p_values)

    @property
    def notes(self) -> tuple[Note, ...]:  # type: ignore[override]
        return self.importance.notes

    def to_frame(self) -> pd.DataFrame:
        """Return a data frame with one row."""
        return self.importance.to_frame()

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the difference with its confidence interval, and return the axes."""
        return self.importance.plot(ax)

    def figure(self) -> Figure:
        return self.importance.figure()

    def build_sections(self) -> list[Section]:
        return self.importance.build_sections()


def _get_scalar(array: FloatArray | None) -> float:
    assert array is not None
    return float(array[0])
