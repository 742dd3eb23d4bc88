"""The public result of `explain` and `study`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from weighin.results.records.report import ReportRecord
from weighin.results.types.attributions import Attributions
from weighin.results.types.base import Result
from weighin.results.types.effects import Effects
from weighin.results.types.importance import Importance

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from weighin.results.sections.layout import Section


@dataclass(frozen=True, eq=False, repr=False)
class Report(ReportRecord, Result, Mapping[str, Importance]):
    """The results of several methods: `report["permutation"]` is that method's `Importance`."""

    # These narrow the types of inherited fields, which keep their positions.
    results: tuple[Importance, ...]
    effects: Effects | None = None
    interactions: Importance | None = None
    attributions: Attributions | None = None
    comparison: Importance | None = None
    what_ifs: Effects | None = None
    clusters: Importance | None = None

    def __getitem__(self, method: str) -> Importance:
        return {result.method: result for result in self.results}[method]

    def __iter__(self) -> Iterator[str]:
        return (result.method for result in self.results)

    def __len__(self) -> int:
        return len(self.results)

    def plot(self, ax: Axes | None = None, *, kind: str = "methods") -> Axes:
        """Draw a plot on `ax`, or on a new figure, and return the axes.

        `kind` is "methods" for a comparison of the methods, "network" for a diagram of the
        weights, or "fit" for the observed against the predicted values.
        """
        from weighin.results.plots.report import plot_report

        return plot_report(self, ax, kind)

    def figure(self) -> Figure:
        """Create the figure of the first requested method."""
        first_method = self.settings.get("asked_first", "")
        return self.figures().get(first_method, self.results[0].figure)()

    def figures(self) -> dict[str, Callable[[], Figure]]:
        result_by_name: dict[str, Result | None] = {
            **self,
            "interactions": self.interactions,
            "shapley": self.attributions or self.get("shapley"),
            "effects": self.effects,
        }
        return super().figures() | {
            name: result.figure for name, result in result_by_name.items() if result
        }

    def frames(self) -> dict[str, pd.DataFrame]:
        result_by_sheet: dict[str, Result | None] = {
            "Effects": self.effects,
            "Interactions": self.interactions,
            "Shapley": self.attributions,
            "Comparison": self.comparison,
            "Clusters": self.clusters,
        }
        return super().frames() | {
            name: result.to_frame() for name, result in result_by_sheet.items() if result
        }

    def build_sections(self) -> list[Section]:
        from weighin.results.sections.report import build_report_sections

        return build_report_sections(self)
