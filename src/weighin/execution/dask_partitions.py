"""Dask frames and arrays as a source of rows.

A random sample is kept in memory. For statistics over all rows, Dask shuffles the rows by a random
key, so that each partition is a random sample regardless of how the data was sorted.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from itertools import batched
from typing import Any, NamedTuple, Protocol, Self, cast

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.utils import make_meta

from weighin.core.errors import WeighinError, wrap_errors
from weighin.core.option_names import bind_flag_names
from weighin.core.seeding import create_rng
from weighin.core.validation import check_choice
from weighin.data.conversion import is_dask_collection, is_datetime_column
from weighin.data.segments import MAX_SEGMENT_COUNT

_SAMPLE_ELEMENT_COUNT = 2**20
_SAMPLE_ROW_COUNT_BOUNDS = (4000, 20_000)
_MAX_CLASS_COUNT = 1000
_MAX_PERIOD_ROW_COUNT = 1000
_MIN_MEAN_PARTITION_ROW_COUNT = 2000  # so that every row has enough donors
_MERGE_FAN_IN = 8
_KEY_COLUMN = "__weighin_key__"

type DaskCollection = Any
type PartitionColumns = dict[str, Any]  # "X", and each per-row argument that was passed


class Mergeable(Protocol):
    def merge(self, other: Self) -> Self: ...


class DaskPartitions:
    """`X` joined with its per-row arguments.

    `sample` starts with `random_row_count` random rows. They are followed by one row of each class
    in each partition and one row of each other segment, so that preparation sees all of them.
    `segment_column` names the `by` column if that is a feature, and so not in `row_arguments`.
    """

    def __init__(
        self,
        X: DaskCollection,
        row_arguments: Mapping[str, Any],
        seed: int,
        segment_column: str | None = None,
    ) -> None:
        frame, self._layout = _join_arguments(X, row_arguments)
        meta = _add_random_keys(make_meta(frame), seed)
        self._keyed_frame = frame.map_partitions(_add_random_keys, seed, meta=meta)
        size = int(np.clip(_SAMPLE_ELEMENT_COUNT // len(frame.columns), *_SAMPLE_ROW_COUNT_BOUNDS))
        columns = self._layout.columns
        by = columns.get("by", [segment_column])[0]
        by = by if by in frame.columns else None  # preparation reports an unknown name
        summarize = dask.delayed(partial(_summarize_partition, size, columns.get("y"), by))
        summaries = [summarize(partition) for partition in self._keyed_frame.to_delayed()]
        summary: _Summary = _compute_tree_reduction(partial(_merge_summaries, size, by), summaries)
        self.row_count, self.random_row_count = summary.row_count, len(summary.random_rows)
        sample = pd.concat([summary.random_rows, summary.class_rows], ignore_index=True)
        if by is not None:
            is_new = ~summary.segment_rows[by].isin(sample[by])
            sample = pd.concat([sample, summary.segment_rows[is_new]], ignore_index=True)
        self.sample = self._layout.split(sample)

    def map_reduce[S: Mergeable](self, function: Callable[[PartitionColumns, int], S]) -> S:
        """Merge `function(columns, partition_index)` over the shuffled partitions."""
        max_count = self._keyed_frame.npartitions
        count = int(np.clip(self.row_count // _MIN_MEAN_PARTITION_ROW_COUNT, 1, max_count))
        shuffled = self._keyed_frame.shuffle(_KEY_COLUMN, npartitions=count, ignore_index=True)
        # As a single graph node, the function is sent to each worker only once.
        task = dask.delayed(_PartitionTask(bind_flag_names(function), self._layout), traverse=False)
        results = [
            dask.delayed(_PartitionTask.run)(task, partition, index)
            for index, partition in enumerate(shuffled.to_delayed())
        ]
        return cast(S, _compute_tree_reduction(_merge_results, results))


@dataclass(frozen=True, eq=False)
class _ColumnLayout:
    columns: dict[str, list[Any]]  # the columns of the joined frame, by argument name
    is_array: bool

    def split(self, frame: pd.DataFrame) -> PartitionColumns:
        arguments = {argument: frame[names] for argument, names in self.columns.items()}
        X = arguments["X"]
        return arguments | {"X": X.to_numpy() if self.is_array else _restore_text_columns(X)}


@dataclass(frozen=True, eq=False)
class _PartitionTask:
    function: Callable[[PartitionColumns, int], Mergeable]
    layout: _ColumnLayout

    def run(self, partition: pd.DataFrame, index: int) -> Mergeable:
        # The row order after a shuffle depends on timing; the keys do not.
        return self.function(self.layout.split(partition.sort_values(_KEY_COLUMN)), index)


class _Summary(NamedTuple):
    row_count: int
    random_rows: pd.DataFrame  # those with the smallest keys
    class_rows: pd.DataFrame
    segment_rows: pd.DataFrame


def _restore_text_columns(X: pd.DataFrame) -> pd.DataFrame:
    """Dask converts text to a dtype whose missing value is `pd.NA`, where pandas has NaN."""
    dtypes = {
        name: pd.StringDtype(dtype.storage, np.nan)
        for name, dtype in X.dtypes.items()
        if isinstance(dtype, pd.StringDtype)
    }
    return X.astype(dtypes) if dtypes else X


def _merge_results(results: list[Mergeable]) -> Mergeable:
    return reduce(lambda a, b: a.merge(b), results)


def _compute_tree_reduction(merge: Callable[[list[Any]], Any], nodes: list[Any]) -> Any:
    while len(nodes) > 1:
        nodes = [dask.delayed(merge)(list(chunk)) for chunk in batched(nodes, _MERGE_FAN_IN)]
    with wrap_errors("The Dask computation failed", code="dask_failed"):
        return nodes[0].compute()


def _add_random_keys(
    partition: pd.DataFrame, seed: int, partition_info: Mapping[str, Any] | None = None
) -> pd.DataFrame:
    rng = create_rng(seed, "partitions", max(0, partition_info["number"]) if partition_info else 0)
    keys = rng.integers(2**62, size=len(partition))
    return partition.reset_index(drop=True).assign(**{_KEY_COLUMN: keys})


def _summarize_partition(
    sample_size: int, target_columns: list[Any] | None, by: str | None, partition: pd.DataFrame
) -> _Summary:
    no_rows = partition[:0].copy()
    class_rows = partition[~partition.duplicated(target_columns)] if target_columns else no_rows
    is_categorical = len(class_rows) <= min(_MAX_CLASS_COUNT, max(len(partition) // 2, 50))
    random_rows = partition.nsmallest(sample_size, _KEY_COLUMN)
    class_rows = class_rows if is_categorical else no_rows
    return _Summary(len(partition), random_rows, class_rows, _select_segment_rows(partition, by))


def _merge_summaries(sample_size: int, by: str | None, summaries: list[_Summary]) -> _Summary:
    row_counts, random_rows, class_rows, segment_rows = zip(*summaries, strict=True)
    sample = pd.concat(random_rows).nsmallest(sample_size, _KEY_COLUMN)
    merged_segment_rows = _select_segment_rows(pd.concat(segment_rows), by)
    return _Summary(sum(row_counts), sample, pd.concat(class_rows), merged_segment_rows)


def _select_segment_rows(rows: pd.DataFrame, by: str | None) -> pd.DataFrame:
    """Return a row for each label or calendar period of column `by`, and for a missing label."""
    if by is None:
        return rows[:0].copy()  # a view would keep the partition in memory
    labels = rows[by]
    if is_datetime_column(labels):
        for frequency in ("h", "D", "M"):
            is_first = ~labels.dt.tz_localize(None).dt.to_period(frequency).duplicated()
            if is_first.sum() <= _MAX_PERIOD_ROW_COUNT:
                break
        return rows[is_first]
    is_first = ~labels.duplicated()
    # Further labels change nothing: numbers are then split at quartiles, and text is an error.
    is_needed = (is_first & labels.notna()).cumsum() <= MAX_SEGMENT_COUNT + 1
    return rows[is_first & (is_needed | labels.isna())]


def _join_arguments(
    X: DaskCollection, row_arguments: Mapping[str, Any]
) -> tuple[DaskCollection, _ColumnLayout]:
    frame, is_array = X, not hasattr(X, "columns")
    if is_array:
        if X.ndim != 2:
            raise WeighinError(
                f"A Dask array X must have 2 dimensions (rows, features); got {X.ndim}.",
                code="invalid_shape",
            )
        frame = dd.from_dask_array(X.rechunk({1: -1}), columns=[f"x{i}" for i in range(X.shape[1])])
    columns = {"X": list(frame.columns)}
    for argument, value in row_arguments.items():
        names = [value] if isinstance(value, str) else value
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            for name in names:
                check_choice(f"{argument} column", name, list(frame.columns))
            columns |= {argument: names, "X": [name for name in columns["X"] if name not in names]}
        elif value is not None:
            aligned = _align_chunks(X, argument, value)
            frame, columns[argument] = _append_collection(frame, argument, aligned)
    return frame, _ColumnLayout(columns, is_array)


def _align_chunks(X: DaskCollection, argument: str, value: Any) -> DaskCollection:
    if hasattr(X, "columns") or hasattr(value, "to_frame") or np.isnan(X.shape[0]):
        return value
    array = da.asarray(value)
    if array.shape[:1] != X.shape[:1]:
        raise WeighinError(
            f"X has {X.shape[0]} rows, but {argument} has shape {array.shape}.",
            code="row_count_mismatch",
        )
    return array.rechunk((X.chunks[0], *[-1] * (array.ndim - 1)))


def _append_collection(
    frame: DaskCollection, argument: str, collection: DaskCollection
) -> tuple[DaskCollection, list[str]]:
    """Append columns by position, because an index with duplicates would misalign them."""
    if not is_dask_collection(collection) or collection.npartitions != frame.npartitions:
        raise WeighinError(
            f"With Dask input, {argument} must be a column name, or have the same partitions as X.",
            code="partition_mismatch",
        )
    is_matrix = collection.ndim > 1
    names = [f"{argument} {i}" for i in range(collection.shape[1])] if is_matrix else [argument]
    names = [f"__{name}__" if name in frame.columns else name for name in names]
    is_array = hasattr(collection, "chunks")
    empty = np.empty((0, len(names)), collection.dtype) if is_array else make_meta(collection)
    pairs = zip(_list_partitions(frame), _list_partitions(collection), strict=True)
    joined = [dask.delayed(_append_columns)(*pair, names) for pair in pairs]
    meta = _append_columns(make_meta(frame), empty, names)
    return dd.from_delayed(joined, meta, verify_meta=False), names


def _list_partitions(collection: DaskCollection) -> list[Any]:
    # Optimization may merge the partitions of the narrower collection.
    partitions = collection.to_delayed(optimize_graph=False)
    return list(partitions.ravel() if isinstance(partitions, np.ndarray) else partitions)


def _append_columns(frame: pd.DataFrame, values: Any, names: list[str]) -> pd.DataFrame:
    if len(values) != len(frame):
        raise WeighinError(
            f"A partition of X has {len(frame)} rows, but the matching partition of {names[0]} "
            f"has {len(values)}.",
            code="partition_mismatch",
        )
    columns = pd.DataFrame(values).reset_index(drop=True).set_axis(names, axis=1)
    return pd.concat([frame.reset_index(drop=True), columns], axis=1)
