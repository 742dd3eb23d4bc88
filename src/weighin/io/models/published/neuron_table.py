"""Extract layers from a table with one row per hidden neuron and one column per connection."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from weighin.core.arrays import BoolArray, FloatArray, IntArray
from weighin.core.errors import WeighinError, format_list
from weighin.core.notes import Note
from weighin.io.models.published.axis_labels import (
    ABBREVIATED_BIAS_LABEL,
    EXPLICIT_BIAS_LABEL,
    AxisLabels,
    match_labels,
)
from weighin.io.models.published.model import PublishedWeights
from weighin.io.tables.raw_table import deduplicate_names

_AMBIGUOUS_BIAS_LABELS = ("b", "θ", "theta")


class _HiddenLayer(NamedTuple):
    row_indices: IntArray
    weights: FloatArray  # (fan_in, neuron_count)


class _Biases(NamedTuple):
    hidden: FloatArray | None  # (row_count,)
    output: FloatArray | None  # (output_count,)


@dataclass(frozen=True, eq=False)
class NeuronTable:
    """A column with the name of a neuron contains the weights from that neuron."""

    values: FloatArray  # (row_count, column_count), NaN in empty cells
    rows: AxisLabels
    columns: AxisLabels
    is_output_column: BoolArray

    def extract_weights(self) -> PublishedWeights:
        self._check_bias_label()
        layers = self._extract_hidden_layers()
        output_weights = self.values[np.ix_(layers[-1].row_indices, self.is_output_column)]
        matrices = [*(layer.weights for layer in layers), output_weights]
        biases = self._extract_biases()
        hidden_biases = [
            None if biases.hidden is None else biases.hidden[layer.row_indices] for layer in layers
        ]
        input_names = list(compress(self.columns.names, self._is_input_column))
        output_names = tuple(compress(self.columns.names, self.is_output_column))
        return PublishedWeights(
            [{source: matrix} for source, matrix in enumerate(matrices)],
            [*hidden_biases, biases.output],
            tuple(deduplicate_names(input_names)[0]) if all(input_names) else None,
            output_names if all(output_names) else None,
            notes=(self._describe_layout(layers, output_names),),
        )

    @cached_property
    def _is_filled(self) -> BoolArray:
        return np.asarray(~np.isnan(self.values))

    @cached_property
    def _is_per_neuron_column(self) -> BoolArray:
        """The columns that have too many values to be the biases of the outputs."""
        value_counts = self._is_filled[~self.rows.is_bias_candidate].sum(axis=0)
        return np.asarray(value_counts > self.is_output_column.sum())

    @cached_property
    def _is_bias_column(self) -> BoolArray:
        """The bias candidates, except inputs such as a width b, a factor B or bands B1 to B7."""
        names, is_per_neuron = self.columns.names, self._is_per_neuron_column
        has_explicit_bias = (match_labels(EXPLICIT_BIAS_LABEL, names) & is_per_neuron).any()
        is_bias = self.columns.is_bias_candidate.copy()
        for index in np.flatnonzero(match_labels(ABBREVIATED_BIAS_LABEL, names) & is_per_neuron):
            if has_explicit_bias or self._is_in_input_series(int(index)):
                is_bias[index] = False
        return is_bias

    @cached_property
    def _is_neuron_row(self) -> BoolArray:
        is_weight_column = ~self.is_output_column & ~self._is_bias_column
        has_incoming_weights = self._is_filled[:, is_weight_column].any(axis=1)
        return np.asarray(~self.rows.is_bias_candidate & has_incoming_weights)

    @cached_property
    def _is_input_column(self) -> BoolArray:
        neuron_names = [
            name
            for name in compress(self.rows.names, self._is_neuron_row)
            if name and not name.isdecimal()
        ]
        is_neuron_column = np.isin(self.columns.names, neuron_names)
        return np.asarray(~(self.is_output_column | self._is_bias_column | is_neuron_column))

    def _is_in_input_series(self, column_index: int) -> bool:
        """Return whether the column is a B that follows an A, or one of several such as B1, B2."""
        names = self.columns.names
        name = names[column_index]
        letter, suffix = name[0], name[1:]
        previous_letter = {"B": "A", "b": "a"}.get(letter)
        if column_index and previous_letter and names[column_index - 1] == previous_letter + suffix:
            return True
        has_same_rows = (self._is_filled == self._is_filled[:, [column_index]]).all(axis=0)
        series = [
            other
            for other in compress(names, has_same_rows)
            if re.fullmatch(rf"{letter}[ _]?\d+", other)
        ]
        return name in series and len(series) > 1

    def _check_bias_label(self) -> None:
        """Accept "b" or "θ" as the only hidden bias, and only if the output has a bias too."""
        names = list(
            compress(self.columns.names, self._is_bias_column & self._is_per_neuron_column)
        )
        ambiguous_names = [name for name in names if name.casefold() in _AMBIGUOUS_BIAS_LABELS]
        # The presence of an entry is the evidence, even if it has too few values to be used.
        has_output_bias_entry = (
            not self._is_filled[:, ~self.is_output_column].any(axis=1).all()
            or self.rows.is_bias_candidate.any()
            or (self._is_bias_column & ~self._is_per_neuron_column).any()
        )
        if ambiguous_names and (len(names) > 1 or not has_output_bias_entry):
            raise WeighinError(
                f"The label {ambiguous_names[0]!r} may denote either an input or the bias. Rename "
                "it to Bias if it is the bias, or to a longer name if it is an input.",
                code="ambiguous_bias_label",
            )

    def _extract_hidden_layers(self) -> list[_HiddenLayer]:
        layers: list[_HiddenLayer] = []
        is_unassigned = self._is_neuron_row.copy()
        source_columns = np.flatnonzero(self._is_input_column)
        while not layers or is_unassigned.any():
            has_weights = self._is_filled[:, source_columns].any(axis=1)
            row_indices = np.flatnonzero(is_unassigned & has_weights)
            if not len(row_indices) and is_unassigned.any():
                raise WeighinError(
                    f"The neuron {self.rows.names[is_unassigned.argmax()]!r} has no weights from "
                    "the preceding layer.",
                    code="disconnected_neuron",
                )
            layers.append(_HiddenLayer(row_indices, self.values[row_indices][:, source_columns].T))
            is_unassigned[row_indices] = False
            source_columns = self._find_outgoing_columns(row_indices)
        return layers

    def _find_outgoing_columns(self, row_indices: IntArray) -> IntArray:
        neuron_names = [self.rows.names[index] for index in row_indices]
        names = self.columns.names
        return np.array([names.index(name) for name in neuron_names if name in names], int)

    def _extract_biases(self) -> _Biases:
        is_neuron = self._is_neuron_row
        hidden_bias = None
        # The output bias is below the output weights, or else in a bias column.
        candidates = [self.values[np.ix_(~is_neuron, self.is_output_column)].ravel()]
        for column in self.values[:, self._is_bias_column].T:
            if hidden_bias is None and not np.isnan(column[is_neuron]).any():
                hidden_bias = column
                candidates.append(column[~is_neuron])
            else:
                candidates.append(column)
        for candidate in candidates:
            output_bias = candidate[~np.isnan(candidate)]
            if len(output_bias) == self.is_output_column.sum():
                return _Biases(hidden_bias, output_bias)
        return _Biases(hidden_bias, None)

    def _describe_layout(self, layers: list[_HiddenLayer], output_names: tuple[str, ...]) -> Note:
        widths = " and ".join(str(len(layer.row_indices)) for layer in layers)
        bias_names = format_list(compress(self.columns.names, self._is_bias_column))
        bias_description = f"biases in {bias_names}" if bias_names else "no biases"
        return Note(
            f"The weight table is parsed as {self._is_input_column.sum()} inputs, {widths} hidden "
            f"neurons, and {format_list(output_names) or 'one output'}, with {bias_description}.",
            code="weight_table_layout",
        )
