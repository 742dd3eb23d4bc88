"""The entries of `Report.settings` that describe a study's data preparation and training."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from weighin.core.target_types import TargetType
from weighin.preparation.argument_types import ModelLike
from weighin.workflows.study.trained_study import TrainedStudy

_OUTCOME_NAMES = {
    TargetType.REGRESSION: "values",
    TargetType.BINARY: "classes",
    TargetType.MULTICLASS: "classes",
    TargetType.COUNTS: "counts",
    TargetType.SURVIVAL: "times",
}


def collect_settings(
    trained: TrainedStudy, lag_count: int, estimator: ModelLike | None
) -> dict[str, Any]:
    dataset, best = trained.dataset, trained.selection.best
    row_count, fold_count = len(dataset.X), best.cross_fit.fold_count
    settings = {
        "target": dataset.target.name,
        "outcome": _OUTCOME_NAMES[dataset.target.target_type],
        "features": list(dataset.X.columns),
        "probes": trained.X.shape[1] - dataset.X.shape[1],
        "cv": fold_count,
        "rows_in_folds": row_count,
        "folds": dataset.dependence.fold_strategy.value,
        "cross_fits": len(trained.reported_cross_fits),
        "cross_fits_for_verdicts": len(trained.selection.cross_fits),
        "preparation": list(_describe_preparation(trained, lag_count)),
        "quality": trained.quality,
    }
    if best.config is None:
        return settings | {"estimator": " ".join(repr(estimator).split())}
    training_row_count = row_count * (fold_count - 1) // fold_count
    description = best.config.describe(training_row_count, trained.X.shape[1])
    if best.config.l2_penalty is not None:
        description += "; this configuration had the lowest held-out loss of the candidates"
    return settings | {"hidden": list(best.config.hidden_sizes), "training": description}


def _describe_preparation(trained: TrainedStudy, lag_count: int) -> Iterator[str]:
    """Yield sentences for a methods section."""
    if excluded_count := np.count_nonzero(~trained.dataset.row_mask):
        reason = "a missing target or an incomplete history" if lag_count else "a missing target"
        noun, verb = ("rows", "were") if excluded_count > 1 else ("row", "was")
        yield f"{excluded_count:,} {noun} with {reason} {verb} excluded."
    if lag_count:
        yield f"Each time-varying column was also used at lags 1 to {lag_count}."
    best = trained.selection.best
    if best.config is None:
        return
    if outlier_count := len(trained.selection.outlier_rows):
        subject = f"{outlier_count} outliers were" if outlier_count > 1 else "1 outlier was"
        yield f"{subject} scored, but excluded from training."
    yield from best.cross_fit.models[0].encoder.describe(trained.dataset.X)
