"""Split a time series into as many contiguous blocks as are nearly independent."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from weighin.core.arrays import Array, IntArray, to_host
from weighin.core.errors import WeighinError
from weighin.core.option_names import format_option
from weighin.core.prediction_meter import get_meter
from weighin.data.conversion import to_row_vector
from weighin.data.row_batch import RowBatch
from weighin.data.row_selection import select_evenly_spaced_rows
from weighin.data.sampling_units import (
    assign_time_blocks,
    choose_time_block_count,
    draw_sampling_units,
    encode_groups,
)
from weighin.evaluation.backend import Backend
from weighin.metrics.links import OutputLink
from weighin.preparation.argument_types import RowValues

_MAX_RESIDUAL_ROW_COUNT = 20_000
_MAX_BUDGETED_RESIDUAL_ROW_COUNT = 1024  # several in each of the shortest blocks


@dataclass(frozen=True, eq=False)
class TimeBlockBoundaries:
    """Extends the time blocks of a sample to other rows, such as those of a Dask partition."""

    start_times: Array  # of every block but the first, in ascending order

    def find_blocks(self, times: RowValues, row_count: int) -> IntArray:
        timestamps = to_row_vector("time", times, row_count)
        if missing_count := np.count_nonzero(pd.isna(timestamps)):
            raise WeighinError(
                f"{format_option('time')} has missing values in at least {missing_count} rows.",
                code="missing_timestamps",
            )
        return np.searchsorted(self.start_times, timestamps, side="right")


def group_by_time_block(
    sample: RowBatch, times: RowValues, backend: Backend, link: OutputLink, seed: int
) -> tuple[RowBatch, TimeBlockBoundaries]:
    """Make each time block a group. `times` has one element per row of the sample's table."""
    row_count = len(sample)
    timestamps = to_row_vector("time", times, len(sample.table))[:row_count]
    block_count = _estimate_block_count(sample, timestamps, backend, link)
    blocks = assign_time_blocks(timestamps, row_count, block_count)
    groups = encode_time_blocks(blocks)[sample.row_indices]
    units = draw_sampling_units(row_count, groups, seed)
    first_rows = pd.Series(timestamps).rank().groupby(blocks).idxmin().to_numpy()
    boundaries = TimeBlockBoundaries(timestamps[first_rows[1:]])
    return replace(sample, groups=groups, sampling_units=units), boundaries


def encode_time_blocks(blocks: IntArray) -> IntArray:
    """Return consecutive group codes, because tied timestamps may leave some blocks empty."""
    if not blocks.any():
        raise WeighinError(
            f"{format_option('time')} has too few distinct values to form two time blocks.",
            code="single_time_block",
        )
    return encode_groups(blocks, len(blocks))


def _estimate_block_count(
    sample: RowBatch, timestamps: Array, backend: Backend, link: OutputLink
) -> int:
    time_ranks = pd.Series(timestamps).rank(method="dense").to_numpy()[sample.row_indices]
    chronological_order = np.argsort(time_ranks, kind="stable")
    has_budget = get_meter().has_budget
    max_count = _MAX_BUDGETED_RESIDUAL_ROW_COUNT if has_budget else _MAX_RESIDUAL_ROW_COUNT
    positions = chronological_order[select_evenly_spaced_rows(len(sample), max_count)]
    batch = sample.take(positions)
    # A row's influence depends on its features, through the predictions, and on its residuals.
    series = to_host(backend.load_batch(batch, link).baseline_predictions)
    if batch.y_true.shape == series.shape:
        series = np.hstack([series, np.nan_to_num(batch.y_true - series)])
    means = pd.DataFrame(series).groupby(time_ranks[positions]).mean()
    return choose_time_block_count(means.to_numpy())
