"""Validate and classify the `scoring` option, without computing a score."""

import inspect
from collections.abc import Callable
from typing import Any

from weighin.core.errors import WeighinError, build_unknown_value_error
from weighin.core.target_types import TargetType
from weighin.metrics.builtin import REGRESSION_METRICS, get_classification_metrics
from weighin.models.losses import find_framework_loss

# A name, a scikit-learn scorer, a function of `y` and predictions, or a framework's loss.
type Scoring = str | Callable[..., Any]

BINARY_METRICS = get_classification_metrics(TargetType.BINARY)
_ALIASES = {
    "log_loss": "neg_log_loss",
    "mse": "neg_mean_squared_error",
    "squared_error": "neg_mean_squared_error",
    "mean_squared_error": "neg_mean_squared_error",
    "mae": "neg_mean_absolute_error",
    "mean_absolute_error": "neg_mean_absolute_error",
    "rmse": "neg_root_mean_squared_error",
    "poisson": "neg_mean_poisson_deviance",
    "auc": "roc_auc",
}
_REGRESSION_NAME_FRAGMENTS = ("error", "r2", "variance", "deviance", "d2_absolute")
_SCORER_ATTRIBUTES = ("_score_func", "_sign", "_kwargs", "_response_method")


def validate_scoring(scoring: Scoring | None) -> None:
    if isinstance(scoring, str):
        name, builtin_names = resolve_metric_name(scoring), [*BINARY_METRICS, *REGRESSION_METRICS]
        if name not in builtin_names:
            from sklearn.metrics import get_scorer_names

            if name not in get_scorer_names():
                valid_names = dict.fromkeys(builtin_names + get_scorer_names())
                raise build_unknown_value_error("scoring", scoring, valid_names)
    elif scoring is not None and not callable(scoring):
        raise WeighinError(
            "scoring must be one metric name, one scikit-learn scorer, or a function "
            f"loss(y_true, prediction); got a {type(scoring).__name__}.",
            code="invalid_scoring",
        )


def is_scoring_function(scoring: Scoring | None) -> bool:
    """Return whether `scoring` takes `y` and predictions, whereas a scorer takes an estimator."""
    if scoring is None or isinstance(scoring, str):
        return False
    if find_framework_loss(scoring):
        return True
    required_names = [
        parameter.name
        for parameter in inspect.signature(scoring).parameters.values()
        if parameter.default is parameter.empty and parameter.kind < parameter.VAR_POSITIONAL
    ]
    return len(required_names) != 3 or required_names[2] == "sample_weight"


def requires_values(scoring: Scoring | None) -> bool:
    """Return whether `scoring` is known by its name to be a regression metric."""
    name = resolve_metric_name(scoring) or ""
    return any(fragment in name for fragment in _REGRESSION_NAME_FRAGMENTS)


def requires_classes(scoring: Scoring | None) -> bool:
    """Return whether `scoring` is known by its name to be a classification metric."""
    return resolve_metric_name(scoring) is not None and not requires_values(scoring)


def resolve_metric_name(scoring: Scoring | None) -> str | None:
    """Return the scikit-learn name of an alias, or of a scorer that equals a built-in metric."""
    if isinstance(scoring, str):
        return _ALIASES.get(scoring, scoring)
    if not hasattr(scoring, "_score_func"):
        return None
    from sklearn.metrics import get_scorer

    names = (*REGRESSION_METRICS, *BINARY_METRICS, "roc_auc_ovr")
    return next((name for name in names if _are_scorers_equal(get_scorer(name), scoring)), None)


def _are_scorers_equal(first: object, second: object) -> bool:
    return all(getattr(first, name) == getattr(second, name) for name in _SCORER_ATTRIBUTES)
