"""Infer the dependence structure of a table from its data."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from weighin.core.arrays import FloatArray, IntArray
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.core.process_settings import limit_blas_threads
from weighin.core.seeding import create_rng
from weighin.stats.duplicates import note_duplicate_rows
from weighin.stats.serial_dependence import MIN_TIME_STEP_COUNT
from weighin.workflows.study.dependence.ranked_data import RankedData
from weighin.workflows.study.dependence.repeated_measures import (
    encode_subjects,
    find_subject_columns,
    is_subject_identifier,
)
from weighin.workflows.study.dependence.spatial import (
    assign_spatial_blocks,
    find_spatial_coordinates,
)
from weighin.workflows.study.dependence.structure import (
    DependenceStructure,
    FoldStrategy,
    create_grouped_structure,
    create_temporal_structure,
)
from weighin.workflows.study.dependence.temporal import (
    has_autocorrelated_residuals,
    is_autocorrelated,
    is_sorted_date_column,
    iter_time_candidates,
)

_MAX_TESTED_ROW_COUNT = 30_000
_MAX_SUBJECT_SEARCH_ROW_COUNT = 300_000
_MIN_LARGE_SPATIAL_SAMPLE_SIZE = 100  # effective
_MIN_LARGE_SPATIAL_ROW_COUNT = 5000


def detect_dependence(
    frame: pd.DataFrame,
    X: pd.DataFrame,
    y: FloatArray,
    duplicate_groups: IntArray | None,
    *,
    detect_groups: bool,
    detect_time: bool,
) -> DependenceStructure:
    """Detect repeated measures, spatial autocorrelation or a time series.

    `frame` has every column except the targets, and `X` has the features. Identical rows have the
    same code in `duplicate_groups`. `detect_groups` covers spatial data too.
    """
    rows = np.arange(len(X))
    if duplicate_groups is not None:
        rows = np.unique(duplicate_groups, return_index=True)[1]
    with limit_blas_threads():
        tested_rows = rows[:_MAX_TESTED_ROW_COUNT]
        data = RankedData(X.iloc[tested_rows], y[tested_rows])
        detector = _Detector(frame, rows, data, duplicate_groups)
        structure = detector.detect_structure(detect_groups, detect_time)
    if duplicate_groups is None:
        return structure or DependenceStructure()
    return _group_duplicate_rows(structure, duplicate_groups)


def _group_duplicate_rows(
    structure: DependenceStructure | None, duplicate_groups: IntArray
) -> DependenceStructure:
    """Adjust `structure` so that identical rows are never split across folds."""
    if structure is None:
        structure = DependenceStructure(fold_strategy=FoldStrategy.GROUPED, groups=duplicate_groups)
    elif structure.is_large_spatial:
        return replace(structure, fold_strategy=FoldStrategy.SPATIAL_BLOCKS, is_large_spatial=False)
    elif structure.groups is not None:
        return structure
    note = note_duplicate_rows(duplicate_groups, "Identical rows stay in one fold.")
    return structure.with_note(note)


@dataclass(frozen=True, eq=False)
class _Detector:
    frame: pd.DataFrame
    distinct_rows: IntArray
    data: RankedData  # of the first `distinct_rows`
    duplicate_groups: IntArray | None

    @property
    def tested_rows(self) -> IntArray:
        return self.distinct_rows[:_MAX_TESTED_ROW_COUNT]

    def detect_structure(
        self, detect_groups: bool, detect_time: bool
    ) -> DependenceStructure | None:
        if detect_groups:
            structure = self._detect_repeated_measures() or self._detect_spatial_data(by_name=True)
            if structure:
                return structure
        # A time series would pass for spatial data, so it is detected even if it is not used.
        if structure := self._detect_time_series():
            return structure if detect_time else None
        return self._detect_spatial_data(by_name=False) if detect_groups else None

    def _detect_repeated_measures(self) -> DependenceStructure | None:
        searched_frame = self.frame.iloc[self.distinct_rows[:_MAX_SUBJECT_SEARCH_ROW_COUNT]]
        names = find_subject_columns(searched_frame, self.data)
        if names is None:
            return None
        structure = create_grouped_structure(encode_subjects(self.frame[list(names)]))
        text = (
            f"Rows with the same {' and '.join(names)} are correlated, so they are treated as "
            f"repeated measures of one subject. {structure.notes[0]} If the rows are independent, "
            f"pass {format_option('groups=False')}."
        )
        return replace(
            structure,
            group_columns=names,
            identifier_column=names[0] if is_subject_identifier(self.frame[names[0]]) else None,
            notes=(Note(text, code="repeated_measures"),),
        )

    def _detect_spatial_data(self, *, by_name: bool) -> DependenceStructure | None:
        tested_frame = self.frame.iloc[self.tested_rows]
        coordinates = find_spatial_coordinates(tested_frame, self.data, by_name=by_name)
        if coordinates is None:
            return None
        names, sample_size = coordinates
        points = self.frame[list(names)].astype(float).ffill().bfill().to_numpy()
        # With this much data, blocks in the tests suffice, and the models may learn every region.
        is_large = (
            sample_size >= _MIN_LARGE_SPATIAL_SAMPLE_SIZE
            and len(points) >= _MIN_LARGE_SPATIAL_ROW_COUNT
        )
        blocks_per_fold = np.clip(sample_size / (20 if is_large else 10), 1, len(points) / 50 + 1)
        block_count = 5 * int(blocks_per_fold)
        fold_clause = "" if is_large else "stays in one fold, and "
        text = (
            f"Rows that are close in {' and '.join(names)} are correlated (spatial "
            f"autocorrelation), so they are divided into {block_count} spatial blocks. Each block "
            f"{fold_clause}counts as one independent observation in the confidence intervals and "
            f"verdicts. If the rows are independent, pass {format_option('groups=False')}."
        )
        return DependenceStructure(
            fold_strategy=FoldStrategy.RANDOM if is_large else FoldStrategy.SPATIAL_BLOCKS,
            groups=assign_spatial_blocks(points, block_count),
            coordinates=points,
            is_dependent=True,
            is_large_spatial=is_large,
            coordinate_columns=names,
            notes=(Note(text, code="spatial_autocorrelation"),),
        )

    def _detect_time_series(self) -> DependenceStructure | None:
        rows = self.tested_rows
        candidates = list(iter_time_candidates(self.frame))
        is_series = is_autocorrelated(np.arange(len(rows)), self.data)
        for times in filter(is_sorted_date_column, candidates):
            structure = _create_series(times, f"The rows are sorted by {times.name}")
            is_dependent = is_series or has_autocorrelated_residuals(self.data)
            return replace(structure, is_dependent=is_dependent)
        if is_series:
            positions = self.duplicate_groups
            positions = np.arange(len(self.frame)) if positions is None else positions
            evidence = "Consecutive rows are correlated, as in a time series"
            return _create_series(pd.Series(positions, name="the row order"), evidence)
        tie_breakers = create_rng(0, "ties").random(len(rows))
        for times in candidates:
            if times.nunique() < MIN_TIME_STEP_COUNT:
                continue
            if is_autocorrelated(np.lexsort((tie_breakers, times.to_numpy()[rows])), self.data):
                evidence = (
                    f"Rows that are close in {times.name} are correlated, as in a time series"
                )
                return _create_series(times, evidence)
        return None


def _create_series(times: pd.Series, evidence: str) -> DependenceStructure:
    text = (
        f"{evidence}, so the folds are contiguous time blocks. For random folds, pass "
        f"{format_option('time=False')}."
    )
    return create_temporal_structure(times, Note(text, code="time_series"))
