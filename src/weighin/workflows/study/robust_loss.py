"""Losses and residuals with bounded influence, so that a few rows cannot decide a test."""

from functools import partial
from typing import NamedTuple

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.core.target_types import TargetType
from weighin.methods.perturbation.resampling import ResidualFunction
from weighin.metrics.base import CustomRowwiseMetric, RowwiseMetric
from weighin.stats.survival import compute_martingale_residuals
from weighin.workflows.study.residuals import estimate_robust_std
from weighin.workflows.study.target import StudyTarget

_HUBER_Z_SCORE = 2.5
_MIN_MARTINGALE_RESIDUAL = -2


class RobustLoss(NamedTuple):
    metric: RowwiseMetric
    compute_residuals: ResidualFunction


def create_robust_loss(target: StudyTarget, held_out_predictions: FloatArray) -> RobustLoss:
    if target.target_type == TargetType.SURVIVAL:
        return RobustLoss(target.training_loss, _compute_clipped_martingale_residuals)
    if target.target_type.is_classification:
        return RobustLoss(target.training_loss, np.subtract)
    thresholds = _HUBER_Z_SCORE * estimate_robust_std(target.encoded_values - held_out_predictions)
    compute_residuals = partial(_compute_huber_residuals, thresholds)
    if target.target_type == TargetType.COUNTS:
        return RobustLoss(target.training_loss, compute_residuals)
    term_function = partial(_compute_huber_loss, thresholds)
    metric = CustomRowwiseMetric(name="Huber loss", term_function=term_function)
    return RobustLoss(metric, compute_residuals)


def _compute_clipped_martingale_residuals(y_true: FloatArray, log_risks: FloatArray) -> FloatArray:
    residuals = compute_martingale_residuals(y_true, log_risks)
    return np.asarray(np.maximum(residuals, _MIN_MARTINGALE_RESIDUAL))


def _compute_huber_residuals(
    thresholds: FloatArray, y_true: FloatArray, predictions: FloatArray
) -> FloatArray:
    return np.asarray(np.clip((y_true - predictions) / thresholds, -1, 1))


def _compute_huber_loss(
    thresholds: FloatArray, y_true: FloatArray, predictions: FloatArray, weights: FloatArray | None
) -> FloatArray:
    errors = np.abs(y_true - predictions) / thresholds
    clipped_errors = np.minimum(errors, 1)
    return np.asarray(clipped_errors * (2 * errors - clipped_errors))
