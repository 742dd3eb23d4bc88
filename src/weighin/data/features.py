"""Named features, each of which consists of one or more table columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from weighin.core.arrays import BoolArray, IntArray
from weighin.core.errors import WeighinError, format_list
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.data.lookup import find_index, list_selected_keys

type FeatureGroups = Mapping[str, Sequence[str | int]]
type ColumnSelection = Sequence[str | int] | str | None


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """A partition of a table's columns into features."""

    names: tuple[str, ...]
    columns: tuple[tuple[int, ...], ...]  # column indices of each feature
    probes: tuple[str, ...] = ()
    lag_count: int | None = None  # set if the features form a grid of variables by lags
    notes: tuple[Note, ...] = ()
    category_code_columns: frozenset[int] = frozenset()  # numeric columns that encode categories

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def probe_mask(self) -> BoolArray:
        return np.array([name in self.probes for name in self.names])

    @cached_property
    def column_to_feature(self) -> IntArray:
        """The feature index of each column, with shape (column_count,)."""
        feature_indices = np.empty(sum(map(len, self.columns)), np.int64)
        for feature_index, columns in enumerate(self.columns):
            feature_indices[list(columns)] = feature_index
        return feature_indices

    def with_names(self, names: Sequence[object] | None) -> FeatureSet:
        """Rename the features, unless `names` is `None`."""
        if names is None:
            return self
        if isinstance(names, str) or len(names) != len(self):
            name_count = 1 if isinstance(names, str) else len(names)
            raise WeighinError(
                f"{format_option('feature_names')} has {name_count} names, but there are "
                f"{len(self)} features. Pass one name per feature.",
                code="feature_name_count_mismatch",
            )
        return replace(self, names=_require_unique_names([str(name) for name in names]))

    def with_groups(self, groups: FeatureGroups) -> FeatureSet:
        """Merge each group into one feature, at the position of its first member."""
        if not isinstance(groups, Mapping):
            raise WeighinError(
                "feature_groups must be a dict that maps a name to a list of columns; got "
                f"{type(groups).__name__}.",
                code="invalid_feature_groups",
            )
        entries = [(str(name), self.find_indices(members)) for name, members in groups.items()]
        use_counts = Counter(index for _, indices in entries for index in indices)
        if repeated_names := [
            self.names[index] for index, count in use_counts.items() if count > 1
        ]:
            raise WeighinError(
                f"feature_groups lists {format_list(repeated_names)} more than once. List each "
                "column in at most one group.",
                code="overlapping_feature_groups",
            )
        entries += [
            (name, [index]) for index, name in enumerate(self.names) if index not in use_counts
        ]
        entries.sort(key=lambda entry: min(entry[1]))
        return replace(
            self,
            names=_require_unique_names([name for name, _ in entries]),
            columns=tuple(self._collect_columns(indices) for _, indices in entries),
            lag_count=None if groups else self.lag_count,
        )

    def with_probes(self, probes: ColumnSelection) -> FeatureSet:
        """Mark the listed features as random control features."""
        if probes is None:
            return self
        if not np.iterable(probes):
            raise WeighinError(
                f"probes must be a list of control column names; got {probes!r}.",
                code="invalid_probes",
            )
        indices = [self._find_index(key) for key in list_selected_keys(probes, self.names)]
        if len(set(indices)) == len(self):
            raise WeighinError(
                "probes lists every feature. List only the random control columns.",
                code="all_features_are_probes",
            )
        return replace(self, probes=tuple(self.names[index] for index in indices))

    def with_category_codes(self, categorical: ColumnSelection) -> FeatureSet:
        """Mark the columns of the listed features as category codes."""
        keys = [] if categorical is None else list_selected_keys(categorical, self.names)
        columns = self._collect_columns([self._find_index(key) for key in keys])
        return replace(self, category_code_columns=self.category_code_columns.union(columns))

    def find_indices(self, items: Any) -> list[int]:
        """Return the feature indices for a name, an index, an iterable of them, or a mask."""
        keys = list_selected_keys(items, self.names)
        if not keys:
            raise WeighinError(
                "A feature selection or a group in feature_groups is empty. Select at least one "
                "column.",
                code="empty_feature_group",
            )
        return [self._find_index(key) for key in keys]

    def find_pair(self, items: Any) -> tuple[int, int]:
        """Return the indices of two distinct features."""
        indices = self.find_indices(items)
        if len(indices) != 2 or indices[0] == indices[1]:
            raise WeighinError(
                f"A pair must contain two distinct features; got {items!r}.",
                code="invalid_feature_pair",
            )
        return indices[0], indices[1]

    @cached_property
    def _index_by_name(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    def _find_index(self, key: object) -> int:
        # `find_index` takes linear time, and one-hot blocks list thousands of names.
        index = self._index_by_name.get(str(key))
        return find_index("column", key, self.names) if index is None else index

    def _collect_columns(self, feature_indices: Sequence[int]) -> tuple[int, ...]:
        return tuple(column for index in feature_indices for column in self.columns[index])


def create_column_features(names: Sequence[object] | None, column_count: int) -> FeatureSet:
    """Create one feature per column, named x0, x1 and so on if `names` is `None`."""
    default_names = tuple(f"x{index}" for index in range(column_count))
    columns = tuple((index,) for index in range(column_count))
    return FeatureSet(default_names, columns).with_names(names)


def _require_unique_names(names: Sequence[str]) -> tuple[str, ...]:
    if duplicate_names := [name for name, count in Counter(names).items() if count > 1]:
        raise WeighinError(
            f"Feature names must be unique; got duplicates of {format_list(duplicate_names)}.",
            code="duplicate_feature_names",
        )
    return tuple(names)
