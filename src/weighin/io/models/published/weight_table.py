"""Parse a table of weights as published in papers, with the neurons as rows or as columns."""

import re
from collections.abc import Sequence
from enum import StrEnum
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from weighin.core.arrays import Array, BoolArray, FloatArray
from weighin.core.errors import WeighinError, format_list
from weighin.core.option_names import format_option
from weighin.io.models.published.axis_labels import AxisLabels, is_bias_label
from weighin.io.models.published.model import PublishedWeights
from weighin.io.models.published.neuron_table import NeuronTable
from weighin.io.tables.cell_grid import CellGrid
from weighin.io.tables.number_formats import (
    infer_decimal_mark,
    is_missing_marker,
    parse_numbers_leniently,
)


class NeuronAxis(StrEnum):
    ROWS = "rows"
    COLUMNS = "columns"


class _LabeledMatrix(NamedTuple):
    values: FloatArray
    rows: AxisLabels
    columns: AxisLabels


def parse_weight_tables(
    grid: CellGrid, neuron_axis: NeuronAxis | None, output_keys: Sequence[str]
) -> list[PublishedWeights]:
    """Return the weights of each network. A first column named "Network" separates several.

    `output_keys` are the labels or positions of the output weights; if empty, they are inferred.
    """
    is_non_empty = grid.cells != ""
    cells = grid.cells.loc[is_non_empty.any(axis=1), is_non_empty.any()]
    if cells.empty:
        raise WeighinError("The file contains no weights.", code="no_weights")
    decimal_mark = infer_decimal_mark(cells) or grid.decimal_mark
    tables = [cells]
    if cells.iloc[0, 0].casefold() == "network":
        if neuron_axis == NeuronAxis.COLUMNS:
            option = format_option("neurons='columns'")
            raise WeighinError(
                f"{option} does not apply to a table with a Network column, whose rows are the "
                "neurons.",
                code="unsupported_option",
            )
        neuron_axis = NeuronAxis.ROWS
        groups = cells.iloc[1:].groupby(cells.columns[0], sort=False)
        tables = [pd.concat([cells.iloc[:1], rows]).iloc[:, 1:] for _, rows in groups]
    return [
        _extract_weights(_parse_labeled_matrix(table, decimal_mark), neuron_axis, output_keys)
        for table in tables
    ]


def _parse_labeled_matrix(table: pd.DataFrame, decimal_mark: str | None) -> _LabeledMatrix:
    cells = table.to_numpy(object)
    flat_cells = pd.Series(cells.ravel()).str.replace("–", "-")
    values = parse_numbers_leniently(flat_cells, decimal_mark).reshape(cells.shape)
    top, left = _find_first_weight_row(values), _find_first_weight_row(values.T)
    is_number = ~np.isnan(values[top:, left:])
    row_indices = top + np.flatnonzero(is_number.any(axis=1))
    column_indices = left + np.flatnonzero(is_number.any(axis=0))
    for row, column in product(row_indices, column_indices):
        cell = cells[row, column]
        # The label of the output bias may be in the cell next to its value.
        if np.isnan(values[row, column]) and not (is_missing_marker(cell) or is_bias_label(cell)):
            raise WeighinError(
                f"Row {table.index[row]} has the non-numeric weight {cell[:40]!r}.",
                code="non_numeric_weight",
            )
    is_header_row = (cells[:top, left:] != "").any(axis=1) | (np.arange(top) == top - 1)
    return _LabeledMatrix(
        values[np.ix_(row_indices, column_indices)],
        rows=_build_axis_labels(cells[row_indices, :left].T),
        columns=_build_axis_labels(cells[:top][is_header_row][:, column_indices]),
    )


def _find_first_weight_row(values: FloatArray) -> int:
    """Return the index of the first row with numbers that are not merely column indices."""
    for index, row in enumerate(values):
        numeric_values = row[~np.isnan(row)]
        if len(numeric_values) > 1:
            start = numeric_values[0]
            is_enumeration = start in (0, 1) and np.array_equal(
                numeric_values, start + np.arange(len(numeric_values))
            )
            if not is_enumeration:
                return index
        elif (numeric_values % 1).any():
            return index
    raise WeighinError("The file contains no table of weights.", code="no_weights")


def _build_axis_labels(levels: Array) -> AxisLabels:
    """Build labels from `levels`, of shape (level_count, label_count), outermost level first."""
    frame = pd.DataFrame(levels).replace("", None)
    empty_labels = [""] * levels.shape[1]
    if frame.empty:
        return AxisLabels(empty_labels, empty_labels)
    names = frame.ffill().iloc[-1].fillna("").tolist()
    # A heading spans the labels up to the next heading.
    headings = frame.iloc[-2].ffill().fillna("").tolist() if len(frame) > 1 else empty_labels
    return AxisLabels(names, headings)


def _extract_weights(
    matrix: _LabeledMatrix, neuron_axis: NeuronAxis | None, output_keys: Sequence[str]
) -> PublishedWeights:
    if (neuron_axis or _infer_neuron_axis(matrix, output_keys)) == NeuronAxis.COLUMNS:
        matrix = _LabeledMatrix(matrix.values.T, rows=matrix.columns, columns=matrix.rows)
    is_output = _find_output_columns(matrix.columns, output_keys)
    return NeuronTable(matrix.values, matrix.rows, matrix.columns, is_output).extract_weights()


def _infer_neuron_axis(matrix: _LabeledMatrix, output_keys: Sequence[str]) -> NeuronAxis:
    _, rows, columns = matrix
    row_score = rows.has_neuron_names + int(columns.detect_outputs(output_keys).any())
    column_score = columns.has_neuron_names + int(rows.detect_outputs(output_keys).any())
    is_weight_table = rows.has_network_terms or columns.has_network_terms or bool(output_keys)
    if row_score == column_score or not is_weight_table:
        options = " or ".join(format_option(f"neurons={axis.value!r}") for axis in NeuronAxis)
        raise WeighinError(
            "The labels do not determine whether the neurons are the rows or the columns. If the "
            f"file is a table of weights rather than a dataset, pass {options}.",
            code="ambiguous_neuron_axis",
        )
    return NeuronAxis.ROWS if row_score > column_score else NeuronAxis.COLUMNS


def _find_output_columns(columns: AxisLabels, output_keys: Sequence[str]) -> BoolArray:
    is_output = columns.detect_outputs(output_keys)
    for key in output_keys:
        if not is_output.any() and re.fullmatch(r"-?\d+", key):
            position = int(key)
            index = position - 1 if position > 0 else len(is_output) + position
            is_output = np.arange(len(is_output)) == index
    if not is_output.any():
        labels = format_list(filter(None, columns.names)) or "none"
        raise WeighinError(
            f"No label identifies the output weights (labels: {labels}). Pass their label or "
            f"position, such as -1 for the last, as {format_option('target=')}.",
            code="no_output_weights",
        )
    return is_output
