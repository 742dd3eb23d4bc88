"""The interface of all public results.

The methods of the result classes import plots, sections and writers on first use, so that
computing a result does not import Matplotlib, Rich or Jinja.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from weighin.core.errors import WeighinError
from weighin.core.notes import Note
from weighin.results.records.base import Record

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from weighin.results.sections.layout import Section


class Result(ABC):
    notes: tuple[Note, ...]
    _is_loaded = False  # `load` sets it

    @abstractmethod
    def build_sections(self) -> list[Section]:
        """Return the report sections in display order. The first section's title is the page's."""

    @abstractmethod
    def figure(self) -> Figure:
        """Create the Matplotlib figure that `save` writes by default."""

    @abstractmethod
    def to_frame(self) -> pd.DataFrame:
        """Return the values as a data frame."""

    def figures(self) -> dict[str, Callable[[], Figure]]:
        """Map the name of each figure that `save` can write to a function that creates it."""
        return {
            chart.name: chart.create_figure
            for section in self.build_sections()
            for chart in section.charts
            if chart.name
        }

    def frames(self) -> dict[str, pd.DataFrame]:
        """Map the name of each worksheet of an .xlsx file to its data frame."""
        return {"Values": self.to_frame()}

    def save(
        self,
        path: str | PathLike[str],
        *,
        figure: str | None = None,
        size: tuple[float, float] | None = None,
        dpi: int = 300,
        include_rows: bool | None = None,
    ) -> None:
        """Write the result atomically, in the format that the file extension specifies.

        Parameters
        ----------
        path : str or path-like
            The output file: .html, .md, .tex, .xlsx, .csv or .json for the whole result, or .png,
            .svg or .pdf for one figure.
        figure : str, optional
            The name of the figure to write, which must be a key of `figures()`.
        size : pair of float, optional
            The width and height of the figure in inches.
        dpi : int, default 300
            The resolution of the figure in dots per inch.
        include_rows : bool, optional
            Whether to write values of individual rows: observed targets, rare levels, exact grid
            points and cells that notes quote. By default, only a named `figure` and the .json copy
            of a loaded result include them. Shapley values are always written.
        """
        from weighin.results.records.row_data import remove_row_data
        from weighin.results.writers.files import IMAGE_SUFFIXES, save_result
        from weighin.results.writers.images import FigureOptions

        suffix = Path(path).suffix.lower()
        is_json = suffix == ".json"
        if include_rows is None:
            is_named_figure = figure is not None and suffix in IMAGE_SUFFIXES
            include_rows = is_named_figure or (is_json and self._is_loaded)
        elif not isinstance(include_rows, bool):  # "no" is truthy
            raise WeighinError(
                f"include_rows must be True, False or None; got {include_rows!r}.",
                code="invalid_boolean",
            )
        result = self
        if not include_rows and isinstance(result, Record):
            result = remove_row_data(result, pool_influence=is_json)
        save_result(result, path, FigureOptions(figure, size, dpi))

    def __repr__(self) -> str:
        from weighin.results.writers.terminal import render_text

        return render_text(self)

    def _repr_html_(self) -> str:
        from weighin.results.writers.html import render_notebook_html

        return render_notebook_html(self)
