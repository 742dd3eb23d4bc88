"""Compare the feature importance of two results."""

from dataclasses import replace

from weighin.core.errors import WeighinError
from weighin.results.records.differences import subtract_results
from weighin.results.types.importance import Importance
from weighin.results.types.report import Report


def compare(
    first: Importance | Report,
    second: Importance | Report,
    *,
    names: tuple[str, str] = ("first", "second"),
) -> Importance:
    """Compute each feature's importance in `first` minus that in `second`, with 95% intervals.

    The results may come from two models, two segments, or training and test rows. If both use the
    same rows and the same `random_state`, the comparison is paired and detects much smaller
    differences.

    Parameters
    ----------
    first : Importance or Report
        A result with confidence intervals. For a report, the first method is used.
    second : Importance or Report
        A result of the same method and metric.
    names : pair of str, default ("first", "second")
        The labels of the two results in tables and plots.

    Returns
    -------
    Importance
        The differences for the features that both results contain. `p_values` are two-sided, and
        `matters` marks the statistically significant differences. `notes` has the warnings of both
        results.

    Examples
    --------
    >>> import numpy as np, weighin as wi
    >>> X = np.random.default_rng(0).normal(size=(2000, 2))
    >>> models = (wi.Network.from_weights([[slope, 1.0]]) for slope in (1.0, 0.9))
    >>> results = (wi.permutation(model, X, X.sum(axis=1)) for model in models)
    >>> wi.compare(*results).values.round(1).tolist()
    [0.2, 0.0]
    """
    labels = str(names[0]), str(names[1])
    return subtract_results(_get_importance(first), _get_importance(second), labels)


def _get_importance(result: object) -> Importance:
    if isinstance(result, Report):
        # A report also has warnings about its data, such as target leakage.
        importance = result.results[0]
        return replace(importance, notes=(*result.notes, *importance.notes))
    if not isinstance(result, Importance):
        raise WeighinError(
            f"compare expects an Importance or a Report; got {type(result).__name__}.",
            code="invalid_result_type",
        )
    return result
