"""The Cox proportional hazards model for censored times. Predictions are log relative hazards.

Given Breslow's estimate of the baseline hazard, the likelihood is a sum over rows, like any other
loss. `times_and_events` has shape (row_count, 2).
"""

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.data.row_selection import select_evenly_spaced_rows

_MAX_LOG_RISK = 30.0
_MAX_CONCORDANCE_ROW_COUNT = 5000


def compute_breslow_targets(times_and_events: FloatArray, log_risks: FloatArray) -> FloatArray:
    """Return three columns: the event indicator, cumulative baseline hazard and log hazard."""
    time_indices = np.unique(times_and_events[:, 0], return_inverse=True)[1]
    events = times_and_events[:, 1]
    risks_by_time = np.bincount(time_indices, _compute_relative_risks(log_risks))
    hazards = np.bincount(time_indices, events) / risks_by_time[::-1].cumsum()[::-1]
    log_hazards = np.log(np.where(events > 0, hazards[time_indices], 1))
    return np.column_stack([events, hazards.cumsum()[time_indices], log_hazards])


def compute_cox_loss(
    y_true: FloatArray, log_risks: FloatArray, weights: FloatArray | None = None
) -> FloatArray:
    """Return negative log-likelihoods of shape (row_count, 1).

    `y_true` is the result of `compute_breslow_targets`. `weights` is unused, and is accepted so
    that this has the signature of a per-row metric.
    """
    events, cumulative_hazards, log_hazards = y_true.T
    risks = _compute_relative_risks(log_risks)
    return np.asarray(cumulative_hazards * risks - events * (np.log(risks) + log_hazards))[:, None]


def compute_martingale_residuals(y_true: FloatArray, log_risks: FloatArray) -> FloatArray:
    """Return observed minus expected event counts, with shape (row_count, 1)."""
    return np.asarray(y_true[:, 0] - y_true[:, 1] * _compute_relative_risks(log_risks))[:, None]


def compute_concordance_index(times_and_events: FloatArray, log_risks: FloatArray) -> float:
    """Return Harrell's C, the fraction of comparable pairs whose earlier event has higher risk."""
    row_indices = select_evenly_spaced_rows(len(log_risks), _MAX_CONCORDANCE_ROW_COUNT)
    times, events = times_and_events[row_indices].T
    risks = log_risks.ravel()[row_indices]
    event_mask = events > 0
    event_times, event_risks = times[event_mask, None], risks[event_mask, None]
    comparable_mask = (times > event_times) | ((times == event_times) & ~event_mask)
    concordant_count = (comparable_mask & (risks < event_risks)).sum()
    tied_count = (comparable_mask & (risks == event_risks)).sum()
    return float((concordant_count + tied_count / 2) / max(comparable_mask.sum(), 1))


def _compute_relative_risks(log_risks: FloatArray) -> FloatArray:
    clipped = np.clip(log_risks.ravel().astype(np.float64), -_MAX_LOG_RISK, _MAX_LOG_RISK)
    return np.asarray(np.exp(clipped))
