"""The public result for effect curves."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any, overload

from weighin.results.records.effects import Curve, EffectsRecord, Surface
from weighin.results.types.base import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from weighin.results.sections.layout import Section


@dataclass(frozen=True, eq=False, repr=False)
class Effects(EffectsRecord, Result, Mapping[Any, Any]):
    """The prediction as a function of each feature.

    `effects["age"]` is the `Curve` of a feature, and `effects["age", "dose"]` is the `Surface` of
    a requested pair. If `by` was passed, `segments` maps each label to that segment's `Effects`.
    """

    @overload
    def __getitem__(self, key: str) -> Curve: ...

    @overload
    def __getitem__(self, key: tuple[str, str]) -> Surface: ...

    def __getitem__(self, key: str | tuple[str, str]) -> Curve | Surface:
        return self.surface_by_pair[key] if isinstance(key, tuple) else self.curve_by_feature[key]

    def __iter__(self) -> Iterator[str | tuple[str, str]]:
        return chain(self.curve_by_feature, self.surface_by_pair)

    def __len__(self) -> int:
        return len(self.curve_by_feature) + len(self.surface_by_pair)

    def plot(
        self, ax: Axes | None = None, *, feature: str | tuple[str, str] | None = None
    ) -> Axes | Figure:
        """Draw one curve or surface and return its axes.

        Without `ax` and `feature`, return a figure of the 12 curves with the largest ranges. With
        segments, each curve has one line per segment.
        """
        from weighin.results.plots.effects import plot_effects

        return plot_effects(self, ax, feature)

    def figure(self) -> Figure:
        """Create a figure of the 12 curves with the largest ranges."""
        from weighin.results.plots.effects import create_effects_figure

        return create_effects_figure(self)

    def figures(self) -> dict[str, Callable[[], Figure]]:
        return super().figures() | {"effects": self.figure}

    def build_sections(self) -> list[Section]:
        from weighin.results.sections.effects import build_effects_sections

        return build_effects_sections(self)
