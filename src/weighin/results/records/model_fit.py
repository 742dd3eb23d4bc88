"""Observed targets and the corresponding predictions."""

from dataclasses import dataclass

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.results.records.base import Record

_MIN_ROWS_PER_BIN = 5
_MAX_BIN_COUNT = 20


@dataclass(frozen=True, eq=False)
class ModelFit(Record):
    """Per-row values or bin means for regression, or a calibration curve for classification."""

    json_type = "Observed"

    predicted: FloatArray
    observed: FloatArray
    name: str
    counts: FloatArray | None = None  # the number of rows in each calibration bin
    residual_stds: FloatArray | None = None  # within each bin of a regression


def bin_model_fit(fit: ModelFit) -> ModelFit | None:
    """Average rows with similar predictions. Return `None` if there are too few rows for a bin."""
    if fit.counts is not None:
        return fit if fit.counts.min() >= _MIN_ROWS_PER_BIN else None
    if fit.residual_stds is not None:
        return fit
    bin_count = min(len(fit.observed) // _MIN_ROWS_PER_BIN, _MAX_BIN_COUNT)
    if not bin_count:
        return None
    bins = np.array_split(np.argsort(fit.predicted, kind="stable"), bin_count)
    residuals = fit.observed - fit.predicted
    return ModelFit(
        predicted=np.array([fit.predicted[rows].mean() for rows in bins]),
        observed=np.array([fit.observed[rows].mean() for rows in bins]),
        name=fit.name,
        residual_stds=np.array([residuals[rows].std(ddof=1) for rows in bins]),
    )
