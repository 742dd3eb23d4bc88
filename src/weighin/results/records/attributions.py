"""The contribution of each feature to the prediction for each row."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from weighin.core.arrays import FloatArray
from weighin.core.notes import Note
from weighin.data.lookup import find_index
from weighin.results.records.base import Record
from weighin.results.records.formatting import format_feature_value, format_scale_suffix
from weighin.results.records.importance import ImportanceRecord


@dataclass(frozen=True, eq=False, repr=False)
class AttributionsRecord(Record):
    """The fields of `Attributions`, and the quantities derived from them."""

    json_type = "Attributions"

    features: tuple[str, ...]
    values: FloatArray  # (row_count, feature_count)
    standard_errors: FloatArray  # from sampling feature orders; 0 where the values are exact
    base: FloatArray  # for each row, the mean prediction on the background rows
    predictions: FloatArray
    data: FloatArray  # each feature's raw value or category code; NaN for a feature group
    levels: tuple[tuple[str, ...], ...]  # each feature's categories; empty if it is numeric
    rows: tuple[int, ...] = ()  # the row indices in X
    outputs: tuple[str, ...] = ()
    is_probability: bool = False
    background_rows: int = 0
    probes: tuple[str, ...] = ()
    lags: int | None = None
    notes: tuple[Note, ...] = ()
    summary: ImportanceRecord | None = None  # with sample weights and segments applied
    scale: str | None = None  # of the explained output, such as "probability"
    n_predictions: int | None = field(default=None, compare=False)  # rows that the model predicted

    @property
    def subject(self) -> str:
        """A description of the predicted quantity, for a result with one output."""
        output_name = self.outputs[0]
        if self.is_probability:
            return f"probability of {'class ' if output_name.isdecimal() else ''}{output_name}"
        subject = "prediction" if output_name == "y" else f"predicted {output_name}"
        return subject if self.scale == "prediction" else subject + format_scale_suffix(self.scale)

    def importance(self) -> ImportanceRecord:
        """Return the mean absolute Shapley value of each feature."""
        return self._build_summary(ImportanceRecord) if self.summary is None else self.summary

    def _build_summary[R: ImportanceRecord](self, result_type: type[R]) -> R:
        by_output = np.abs(self.values).mean(axis=0).reshape(len(self.features), -1)
        return result_type(
            method="shapley",
            features=self.features,
            values=by_output.mean(axis=1),
            by_output=by_output,
            outputs=self.outputs,
            rows=len(self.rows),
            probes=self.probes,
            lags=self.lags,
            notes=self.notes,
            scale=self.scale,
            n_predictions=self.n_predictions,
        )

    def cell(self, row: int, feature: int) -> str:
        """Format the raw value of the feature with index `feature` in the row with index `row`."""
        value, categories = self.data[row, feature], self.levels[feature]
        if np.isnan(value):
            return ""
        return categories[int(value)] if categories else format_feature_value(value)

    def of_output(self, output: str | int | None = None, row: int | None = None) -> Self:
        """Return the attributions for a single output, selected by name or index.

        The default is the most probable class for `row`, or otherwise the output with the largest
        absolute Shapley values.
        """
        if self.values.ndim == 2:
            return self
        if output is not None:
            output_index = find_index("output", output, self.outputs)
        elif row is not None and self.is_probability:
            output_index = int(self.predictions[row].argmax())
        else:
            output_index = int(np.abs(self.values).sum(axis=(0, 1)).argmax())
        return replace(
            self,
            outputs=(self.outputs[output_index],),
            values=self.values[..., output_index],
            standard_errors=self.standard_errors[..., output_index],
            base=self.base[..., output_index],
            predictions=self.predictions[..., output_index],
            summary=self.summary and _select_summary_output(self.summary, output_index),
        )

    def to_frame(self) -> pd.DataFrame:
        """Return the Shapley values, base value and prediction of each row (and output)."""
        row_count, feature_count = len(self.rows), len(self.features)
        values = self.values.reshape(row_count, feature_count, -1).transpose(0, 2, 1)
        if self.values.ndim == 3:
            index = pd.MultiIndex.from_product([self.rows, self.outputs], names=["row", "output"])
        else:
            index = pd.Index(self.rows, name="row")
        matrix = np.column_stack(
            [values.reshape(-1, feature_count), self.base.ravel(), self.predictions.ravel()]
        )
        return pd.DataFrame(matrix, index, [*self.features, "(base)", "(prediction)"])


def _select_summary_output[R: ImportanceRecord](summary: R, output_index: int) -> R | None:
    """Restrict `summary` to one output, so that its sample weights and segments still apply."""
    if summary.by_output is None:
        return None
    segments = summary.segments and {
        label: selected_segment
        for label, segment in summary.segments.items()
        if (selected_segment := _select_summary_output(segment, output_index))
    }
    return replace(
        summary,
        values=summary.by_output[:, output_index],
        by_output=summary.by_output[:, [output_index]],
        by_model=None,
        outputs=summary.outputs[output_index : output_index + 1],
        segments=segments,
    )
