"""The interface that the writers require of a result."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

import pandas as pd

from weighin.core.notes import Note
from weighin.results.sections.layout import Section

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Renderable(Protocol):
    @property
    def notes(self) -> tuple[Note, ...]: ...

    def build_sections(self) -> list[Section]: ...

    def figure(self) -> Figure: ...

    def figures(self) -> dict[str, Callable[[], Figure]]: ...

    def to_frame(self) -> pd.DataFrame: ...

    def frames(self) -> dict[str, pd.DataFrame]: ...
