"""Restore rejected features until the selection scores about as well as all features.

A feature can be valuable and still not significant: its effect may lie in a few rows, or be one
of many weak effects.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from weighin.core.arrays import BoolArray, FloatArray
from weighin.methods.retraining import FoldScore, Retrainer
from weighin.preparation.context import AnalysisContext
from weighin.training.cross_fit import CrossFit
from weighin.training.parallel import run_fits

# Fractions of the constant baseline's loss. A smaller increase in loss is always accepted, and a
# larger one never, because a heavy tail makes the standard error as large as the increase.
_TOLERANCE_BOUNDS = (0.01, 0.05)
_STANDARD_ERROR_COUNT = 2


def restore_valuable_features(
    context: AnalysisContext, support: BoolArray, importance_values: FloatArray
) -> BoolArray:
    """Add the 1, 2, 4 or more most important of the features outside `support`, as necessary."""
    rejected = np.flatnonzero(~support)
    if not len(rejected):
        return support
    rejected = rejected[np.argsort(-importance_values[rejected], kind="stable")]
    retrainer = Retrainer.from_context(context)
    comparison = _ScoreComparison(context, retrainer, retrainer.score_trained_models(context))
    restored_count = 0
    while restored_count < len(rejected):
        if comparison.is_removal_harmless(rejected[restored_count:].tolist()):
            break
        restored_count = max(2 * restored_count, 1)
    return support | np.isin(np.arange(len(support)), rejected[:restored_count])


@dataclass(frozen=True, eq=False)
class _ScoreComparison:
    context: AnalysisContext
    retrainer: Retrainer
    full_scores: Sequence[FoldScore]

    def is_removal_harmless(self, feature_indices: list[int]) -> bool:
        cross_fit = cast(CrossFit, self.context.cross_fit)
        table = self.retrainer.remove_features(feature_indices)
        # If the trained models need none of the features, retraining is unnecessary.
        scores = [
            self.retrainer.score_model(model, table, fold)
            for fold, model in enumerate(cross_fit.models)
        ]
        if not self._is_clearly_worse(scores):
            return True
        fits = [(table, fold, seed) for fold, seed in enumerate(cross_fit.seeds)]
        scores = run_fits(self.retrainer.fit_and_score, fits, cross_fit.n_jobs, "Training", False)
        return not self._is_clearly_worse(scores)

    def _is_clearly_worse(self, scores: Sequence[FoldScore]) -> bool:
        full_totals = [score.totals.get_segment(0) for score in self.full_scores]
        by_fold = np.array(
            [
                (score.totals.get_segment(0).score, full.score, full.constant_score)
                for score, full in zip(scores, full_totals, strict=True)
            ]
        )
        reduced, full, constant = by_fold[np.isfinite(by_fold[:, 1:]).all(axis=1)].T
        if len(full) < 2:
            return True
        increases = self.retrainer.objective.metric.loss_sign * (reduced - full)
        standard_error = increases.std(ddof=1) / np.sqrt(len(increases))
        # The constant baseline of a score such as R2 is 0, and then the gain sets the scale.
        scale = max(abs(constant.mean()), abs((full - constant).mean()))
        bounds = scale * np.array(_TOLERANCE_BOUNDS)
        return not increases.mean() <= np.clip(_STANDARD_ERROR_COUNT * standard_error, *bounds)
