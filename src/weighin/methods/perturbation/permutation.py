"""Permutation importance: the increase in loss when a feature's values come from other rows."""

from collections.abc import Sequence

from weighin.core.seeding import RandomState
from weighin.methods.perturbation.loss_importance import LossEstimator
from weighin.methods.perturbation.pair_estimator import estimate_in_stages
from weighin.methods.perturbation.pair_jobs import MarginalReplacer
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
from weighin.preparation.context import AnalysisContext
from weighin.preparation.options import Options
from weighin.preparation.prepare import prepare_context
from weighin.preparation.public import public_api
from weighin.results.types.importance import Importance


@public_api
def permutation(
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
    """Compute permutation importance, with 95% confidence intervals, p-values and verdicts.

    Each feature in turn takes its values from other rows. A larger value always means a more
    important feature, whether the metric is a loss or a score.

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
    >>> result = wi.permutation(model, X, 2 * X[:, 0] - X[:, 1])
    >>> result.values.round().tolist(), result.matters.tolist()
    ([8.0, 2.0, 0.0], [True, True, False])
    """
    return estimate_permutation(prepare_context(model, X, y, Options.from_arguments(locals())))


@include_member_values
def estimate_permutation(context: AnalysisContext) -> Importance:
    return estimate_in_stages(_create_estimator(context))


def count_min_predictions_permutation(context: AnalysisContext) -> int:
    return _create_estimator(context).count_min_predictions()


def _create_estimator(context: AnalysisContext) -> LossEstimator:
    return LossEstimator(context, "permutation", "Permuting", _keep_marginal_replacer)


def _keep_marginal_replacer(replacer: MarginalReplacer) -> MarginalReplacer:
    return replacer
