"""The description of how the rows of a table depend on each other."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
import pandas as pd

from weighin.core.arrays import Array, FloatArray, IntArray
from weighin.core.notes import Note
from weighin.stats.neighbors import find_nearest_neighbors


class FoldStrategy(StrEnum):
    """How rows are assigned to folds. The values are saved as `settings["folds"]`."""

    RANDOM = "random"
    GROUPED = "by group"
    TIME_BLOCKS = "contiguous in time"
    SPATIAL_BLOCKS = "by block of the map"


@dataclass(frozen=True, eq=False, kw_only=True)
class DependenceStructure:
    """The dependence between rows. The defaults describe independent rows."""

    fold_strategy: FoldStrategy = FoldStrategy.RANDOM
    groups: IntArray | None = None
    times: pd.Series | None = None
    coordinates: FloatArray | None = None  # (row_count, 2)
    is_dependent: bool = False  # duplicate rows alone do not count
    # The spatial blocks are numerous enough to serve as groups in the tests. The folds are then
    # random, so a model has been trained on the neighbors of its held-out rows.
    is_large_spatial: bool = False
    group_columns: tuple[str, ...] = ()  # the columns that were detected to identify the groups
    identifier_column: str | None = None  # a group column that is not a feature
    coordinate_columns: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()

    def take(self, rows: Array) -> DependenceStructure:
        """Select rows by position or by mask."""
        return replace(
            self,
            groups=None if self.groups is None else self.groups[rows],
            times=None if self.times is None else self.times.iloc[rows],
            coordinates=None if self.coordinates is None else self.coordinates[rows],
        )

    def with_note(self, note: Note) -> DependenceStructure:
        return replace(self, notes=(*self.notes, note))

    def find_neighbors(self) -> IntArray | None:
        """Return the index of each row's nearest neighbor in space, or predecessor in time."""
        if self.coordinates is not None:
            return find_nearest_neighbors(self.coordinates / self.coordinates.std(axis=0))
        if self.times is None or not self.is_dependent:
            return None
        order = np.argsort(self.times.to_numpy(), kind="stable")
        return np.asarray(np.r_[order[1], order[:-1]][np.argsort(order)])


def create_grouped_structure(group_codes: IntArray) -> DependenceStructure:
    note = Note(
        f"Each of the {group_codes.max() + 1:,} groups stays in one fold, and counts as one "
        "independent observation in the confidence intervals.",
        code="grouped_folds",
    )
    return DependenceStructure(
        fold_strategy=FoldStrategy.GROUPED, groups=group_codes, is_dependent=True, notes=(note,)
    )


def create_temporal_structure(times: pd.Series, note: Note | None = None) -> DependenceStructure:
    note = note or Note("The folds are contiguous time blocks.", code="time_block_folds")
    return DependenceStructure(
        fold_strategy=FoldStrategy.TIME_BLOCKS, times=times, is_dependent=True, notes=(note,)
    )
