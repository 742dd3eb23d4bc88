"""Conditional importance: the increase in loss when a feature is resampled given the others."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from weighin.core.errors import format_list
from weighin.core.notes import Note
from weighin.core.partial_results import attach_partial_result
from weighin.core.prediction_meter import get_meter, open_meter
from weighin.core.seeding import RandomState
from weighin.methods.perturbation.loss_importance import LossEstimator
from weighin.methods.perturbation.pair_estimator import estimate_in_stages
from weighin.methods.perturbation.resampling import (
    ConditionalReplacer,
    count_check_predictions,
    find_possibly_redundant_features,
)
from weighin.methods.result_builder import include_member_values
from weighin.preparation.argument_types import (
    ColumnSelection,
    Device,
    FeatureGroups,
    InputData,
    ModelLike,
    Preprocessor,
    RowValues,
    Scoring,
)
from weighin.preparation.budget import require_predictions
from weighin.preparation.category_codes import detect_category_codes
from weighin.preparation.context import AnalysisContext
from weighin.preparation.options import Options
from weighin.preparation.prepare import prepare_context
from weighin.preparation.public import public_api
from weighin.results.types.importance import Importance

_SAMPLING_FRACTION = 0.8  # of a budget; the rest is for the check of the conditional models


@public_api
def conditional(
    model: ModelLike,
    X: InputData,
    y: RowValues | None = None,
    *,
    n_repeats: int | None = None,
    budget: int | None = None,
    timeout: float | None = None,
    tolerance: float | None = None,
    top_k: int | None = None,
    scoring: Scoring | None = None,
    greater_is_better: bool | None = None,
    sample_weight: RowValues | None = None,
    groups: RowValues | None = None,
    time: RowValues | None = None,
    by: RowValues | None = None,
    feature_names: Sequence[str] | None = None,
    feature_groups: FeatureGroups | None = None,
    feature_axis: int | None = None,
    lags: bool = False,
    padding: float | bool | None = None,
    categorical: ColumnSelection = None,
    preprocess: Preprocessor | None = None,
    probes: ColumnSelection = None,
    output: int | str | None = None,
    output_kind: str | None = None,
    batch_size: int | None = None,
    device: Device | None = None,
    random_state: RandomState = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Importance:
    """Compute permutation importance with each feature resampled conditionally on the others.

    A feature that the other features determine scores about 0, however much the model uses it.

    Parameters
    ----------

    Returns
    -------
    Importance
        The increase in loss or decrease in score, with `low`, `high`, `p_values` and `matters`.

    Examples
    --------
    >>> import numpy as np, weighin as wi
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> model = wi.Network.from_weights([[2.0, -1.0, 0.0]])
    >>> X[:, 2] = X[:, 0] + 0.01 * X[:, 2]  # nearly a copy of x0
    >>> wi.conditional(model, X, 2 * X[:, 0] - X[:, 1]).values.round().tolist()
    [0.0, 2.0, 0.0]
    """
    return estimate_conditional(prepare_context(model, X, y, Options.from_arguments(locals())))


@include_member_values
def estimate_conditional(context: AnalysisContext) -> Importance:
    check_count = _count_min_check_predictions(context)
    require_predictions(count_min_predictions_conditional(context))
    remaining = get_meter().remaining_predictions
    min_count = _create_estimator(context).count_min_predictions()
    with open_meter(min(max(_SAMPLING_FRACTION * remaining, min_count), remaining - check_count)):
        result = estimate_in_stages(_create_estimator(context))
    with attach_partial_result(lambda error: _omit_verdicts(result, _list_significant(result))):
        redundant_indices = find_possibly_redundant_features(
            context, _list_significant(result), sample=context.sample.head(cast(int, result.rows))
        )
    if not redundant_indices:
        return result
    names = format_list(result.features[index] for index in redundant_indices)
    note = Note(
        f"The conditional verdict is omitted for {names}: the conditional model does not capture "
        "the dependence on other features, so each may be redundant.",
        code="conditional_model_misspecified",
    )
    return replace(_omit_verdicts(result, redundant_indices), notes=(*result.notes, note))


def count_min_predictions_conditional(context: AnalysisContext) -> int:
    estimator = _create_estimator(context)
    return estimator.count_min_predictions() + _count_min_check_predictions(context)


def _count_min_check_predictions(context: AnalysisContext) -> int:
    return context.backend.model_count * count_check_predictions(len(context.features))


def _create_estimator(context: AnalysisContext) -> LossEstimator:
    create_replacer = partial(ConditionalReplacer.fit, context.get_cached(detect_category_codes))
    return LossEstimator(context, "conditional", "Resampling", create_replacer, features_per_task=1)


def _list_significant(result: Importance) -> list[int]:
    """Return the indices of the features that are significant overall or in any segment."""
    results = (result, *(result.segments or {}).values())
    verdicts = [part.matters for part in results if part.matters is not None]
    return np.flatnonzero(np.any(verdicts, axis=0)).tolist()


def _omit_verdicts(result: Importance, feature_indices: list[int]) -> Importance:
    if result.segments:
        segments = {
            label: _omit_verdicts(segment, feature_indices)
            for label, segment in result.segments.items()
        }
        result = replace(result, segments=segments)
    if result.matters is None or result.p_values is None:
        return result
    is_omitted = np.isin(np.arange(len(result.values)), feature_indices)
    p_values = np.where(is_omitted, np.nan, result.p_values)
    return replace(result, p_values=p_values, matters=result.matters & ~is_omitted)
