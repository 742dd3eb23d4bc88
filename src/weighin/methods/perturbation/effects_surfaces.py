"""Partial dependence on a pair of features."""

from dataclasses import replace

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.core.errors import WeighinError
from weighin.data.row_batch import RowBatch
from weighin.execution.driver import accumulate_statistics
from weighin.methods.perturbation.effects_grids import (
    FeatureGrid,
    build_grid,
    find_nearest_points,
    to_frequencies,
)
from weighin.methods.perturbation.effects_jobs import create_grid_job
from weighin.preparation.context import AnalysisContext
from weighin.results.records.effects import Surface

_MAX_ROW_COUNT = 500
_MAX_GRID_SIZE = 100


def build_surface_grids(
    context: AnalysisContext, feature_pair: tuple[int, int], grid_size: int
) -> tuple[FeatureGrid, FeatureGrid]:
    first, second = (_require_grid(context, index, grid_size) for index in feature_pair)
    return first, second


def count_surface_predictions(
    context: AnalysisContext, grids: tuple[FeatureGrid, FeatureGrid], row_count: int
) -> int:
    first_size, second_size = map(len, grids)
    pass_count = first_size * (1 + context.sample.segment_count)
    return pass_count * (min(row_count, _MAX_ROW_COUNT) * (1 + second_size) + second_size)


def compute_surfaces(
    context: AnalysisContext, first: FeatureGrid, second: FeatureGrid
) -> list[Surface | None]:
    """Compute the surface for all rows, then for each segment (`None` if it has no rows)."""
    names = (
        context.features.names[first.feature_index],
        context.features.names[second.feature_index],
    )
    sample = context.sample
    first_points, second_points = (find_nearest_points(context, grid) for grid in (first, second))
    is_on_grid = (first_points >= 0) & (second_points >= 0)
    frequencies = to_frequencies(sample.effective_weights)
    shuffled = context.draw_subsample("surface", len(sample)).drop_zero_weights()
    row_sets = [shuffled, *(shuffled.take(mask) for mask in shuffled.segment_masks)]
    count_masks = [is_on_grid, *(is_on_grid & mask for mask in sample.segment_masks)]
    surfaces: list[Surface | None] = []
    for rows, mask in zip(row_sets, count_masks, strict=True):
        if not len(rows):
            surfaces.append(None)
            continue
        counts = np.zeros((len(first), len(second)))
        np.add.at(counts, (first_points[mask], second_points[mask]), frequencies[mask])
        averaged_rows = rows.head(min(context.row_count, _MAX_ROW_COUNT))
        values = _compute_partial_dependence(context, averaged_rows, first, second)
        points, is_rare = (first.points, second.points), (first.is_rare, second.is_rare)
        surfaces.append(Surface(names, points, values, counts, is_rare=is_rare))
    return surfaces


def _require_grid(context: AnalysisContext, feature_index: int, grid_size: int) -> FeatureGrid:
    grid = build_grid(context, feature_index, min(grid_size, _MAX_GRID_SIZE))
    if grid is None:
        raise WeighinError(
            f"A surface cannot be computed for {context.features.names[feature_index]}, because "
            "it is not a single numeric or categorical variable with at least two values.",
            code="no_feature_grid",
        )
    return grid


def _compute_partial_dependence(
    context: AnalysisContext, rows: RowBatch, first: FeatureGrid, second: FeatureGrid
) -> FloatArray:
    """Compute the second feature's curve, with the first fixed at each of its points in turn."""
    # Each pass has a table of its own, in which the second grid's rows follow `rows`.
    table_rows = np.concatenate([rows.row_indices, second.row_indices])
    grid = replace(second, row_indices=np.arange(len(rows), len(table_rows)))
    job = replace(create_grid_job(context, [grid], is_local=False), batch_row_count=len(rows))
    columns = context.features.columns[first.feature_index]
    batch = replace(rows, row_indices=np.arange(len(rows)), segments=None, segment_count=0)
    curves = []
    for row_index in first.row_indices:
        donors_by_column = dict.fromkeys(columns, np.full(len(table_rows), row_index))
        table = rows.table.take_with_donors(table_rows, donors_by_column)
        executor = replace(context.create_executor(replace(batch, table=table)), progress=False)
        bins = accumulate_statistics(job, executor).by_grid[0].get_segment(0)
        curves.append(bins.sums.sum(axis=0) / bins.weights.sum(axis=0)[:, None])
    return np.array(curves)
