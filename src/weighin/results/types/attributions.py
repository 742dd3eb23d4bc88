"""The public result for per-row Shapley values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from weighin.core.errors import import_optional
from weighin.results.records.attributions import AttributionsRecord
from weighin.results.types.base import Result
from weighin.results.types.importance import Importance

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from weighin.results.sections.layout import Section


@dataclass(frozen=True, eq=False, repr=False)
class Attributions(AttributionsRecord, Result):
    """Shapley values for each row, such that `base + values.sum(1)` equals `predictions`.

    If the model has several outputs, they are the last axis of `values`, `standard_errors`, `base`
    and `predictions`.
    """

    summary: Importance | None = None

    def importance(self) -> Importance:
        """Return the mean absolute Shapley value of each feature.

        The result applies `sample_weight`, and has `segments` if `by` was passed.
        """
        return self._build_summary(Importance) if self.summary is None else self.summary

    def to_shap(self) -> Any:
        """Convert the result to a `shap.Explanation`, for use with the plots of SHAP."""
        display_data = self.data.astype(object)
        for feature_index, categories in enumerate(self.levels):
            if categories:
                category_codes = self.data[:, feature_index].astype(int)
                display_data[:, feature_index] = np.array(categories, object)[category_codes]
        return import_optional("shap", "to_shap").Explanation(
            np.array(self.values),
            np.array(self.base),
            np.array(self.data),
            display_data=display_data if any(self.levels) else None,
            feature_names=list(self.features),
            output_names=list(self.outputs) if self.values.ndim == 3 else None,
        )

    def plot(
        self, row: int | None = None, *, output: str | int | None = None, ax: Axes | None = None
    ) -> Axes:
        """Draw a beeswarm plot of all rows, or a waterfall plot of one, and return the axes.

        `row` is an index into `values`, not into `X`.
        """
        from weighin.results.plots.attributions import plot_attributions

        return plot_attributions(self, row, output, ax)

    def figure(self) -> Figure:
        """Return the default plot as a Matplotlib figure that is not registered with pyplot."""
        from weighin.results.plots.attributions import create_attributions_figure

        return create_attributions_figure(self)

    def build_sections(self) -> list[Section]:
        from weighin.results.sections.attributions import build_attributions_sections

        return build_attributions_sections(self)
