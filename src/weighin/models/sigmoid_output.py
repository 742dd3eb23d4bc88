"""Detect that a black box ends in a sigmoid, which the range of its outputs cannot prove."""

from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np

from weighin.core.arrays import Array
from weighin.data.row_selection import select_evenly_spaced_rows
from weighin.data.table import Table
from weighin.models.base import FunctionAdapter
from weighin.models.bound_model import BoundModel
from weighin.models.capabilities import HeadNames, ModelInputs

_ROW_COUNT = 16


class SupportsSigmoidDetection(Protocol):
    def has_sigmoid_output(self, inputs: ModelInputs, heads: HeadNames) -> bool:
        """Return whether every output of `heads` is the result of a sigmoid or a softmax."""


def detect_sigmoid_output(model: BoundModel, table: Table) -> bool:
    detector = model.adapter.get_capability(SupportsSigmoidDetection)
    if detector is None:
        return False
    encoded = model.encode(table, select_evenly_spaced_rows(len(table), _ROW_COUNT))
    # In place of the prediction, the detector receives the inputs after all preprocessing.
    detect = partial(detector.has_sigmoid_output, heads=model.settings.heads)
    adapter = FunctionAdapter(function=detect, inputs=model.adapter.inputs)
    return bool(replace(model, adapter=adapter).call_model(next(model.iter_chunks(encoded)).table))


def are_recorded_values(outputs: Array, recorded: list[Array]) -> bool:
    """Return whether every element of `outputs` occurs in `recorded`, whatever its shape."""
    values = [array.ravel() for array in recorded]
    return bool(values and np.isin(outputs, np.concatenate(values)).all())
