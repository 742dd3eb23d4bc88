"""Sampling units that are numbered identically in the sample and on every Dask partition."""

from dataclasses import replace

import numpy as np
import pandas as pd

from weighin.data.row_batch import RowBatch
from weighin.data.sampling_units import MAX_UNIT_COUNT
from weighin.preparation.argument_types import RowValues
from weighin.preparation.time_blocks import TimeBlockBoundaries


def assign_global_units(
    batch: RowBatch,
    groups: pd.DataFrame | None,
    times: RowValues,
    time_boundaries: TimeBlockBoundaries | None,
) -> RowBatch:
    """Derive each row's unit from its group label or timestamp alone, if it has one.

    `groups` and `times` have one element per row of the batch's table.
    """
    if time_boundaries is not None:
        blocks = time_boundaries.find_blocks(times, len(batch.table))[batch.row_indices]
        return replace(batch, groups=blocks, sampling_units=blocks.astype(np.int32))
    if groups is not None:
        hashes = pd.util.hash_pandas_object(groups, index=False).to_numpy()[batch.row_indices]
        return replace(batch, sampling_units=(hashes % MAX_UNIT_COUNT).astype(np.int32))
    return batch
