"""Convert between row indices in the user's table and indices among the rows that are used."""

from dataclasses import replace

import numpy as np

from weighin.core.arrays import BoolArray
from weighin.core.errors import WeighinError
from weighin.core.validation import check_integer
from weighin.results.types.report import Report


def map_row_index(row: int | None, row_mask: BoolArray) -> int | None:
    """Return the index of the table's `row` among the rows of `row_mask`."""
    if row is None:
        return None
    if not row_mask[check_integer("row", row, 0, len(row_mask) - 1)]:
        raise WeighinError(
            f"Row {row} is excluded from the analysis, because its target or its lags are missing, "
            "or because it was not selected. Choose another row.",
            code="row_excluded",
        )
    return int(row_mask[:row].sum())


def restore_row_indices(report: Report, row_mask: BoolArray) -> Report:
    """Label the report's attributions with the row indices of the user's table."""
    if report.attributions is None:
        return report
    rows = tuple(np.flatnonzero(row_mask)[list(report.attributions.rows)].tolist())
    return replace(report, attributions=replace(report.attributions, rows=rows))
