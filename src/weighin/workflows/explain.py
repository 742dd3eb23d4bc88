"""Run every applicable method on one model."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from weighin.core.notes import Note
from weighin.core.seeding import RandomState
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
from weighin.preparation.options import Options
from weighin.preparation.prepare import (
    prepare_context,
    prepare_weights_context,
)
from weighin.preparation.public import public_api
from weighin.results.types.report import Report
from weighin.workflows.method_selection import WEIGHT_METHODS, parse_method_names
from weighin.workflows.report_builder import build_report


@public_api
def explain(
    model: ModelLike,
    X: InputData | None = None,
    y: RowValues | None = None,
    *,
    methods: Iterable[str] | str | None = None,
    row: int | None = None,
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
) -> Report:
    """Run every method that applies to the model and data, and collect the results in a report.

    Without `y`, no metric is computed. Without `X`, only the weight methods run.

    The first method gets most of `budget` and `timeout`. A default method that does not fit within
    the remainder is omitted, with a note.

    Parameters
    ----------
    methods : sequence of str, optional
        The function names of the methods to run. The default is permutation (Sobol without `y`),
        sensitivity, Garson, Olden, effect curves and the strongest interactions, plus conditional
        importance if some features are strongly dependent.
    row : int, optional
        The zero-based index of a row to explain with Shapley values, in `report.attributions`.

    Returns
    -------
    Report
        A mapping from each method's name to its `Importance`, with `effects`, `interactions` and
        `notes`.

    Examples
    --------
    >>> import numpy as np, weighin as wi
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> model = wi.Network.from_weights([[2.0, -1.0, 0.0]])
    >>> report = wi.explain(model, X, 2 * X[:, 0] - X[:, 1])
    >>> list(report), report["permutation"].ranking
    (['permutation', 'sensitivity', 'garson', 'olden'], ('x0', 'x1', 'x2'))
    """
    options, requested_methods = Options.from_arguments(locals()), parse_method_names(methods)
    first_model = model[0] if isinstance(model, list | tuple) and model else model
    prediction_error = getattr(first_model, "prediction_error", None)
    needs_predictions = row is not None or not set(requested_methods or ()) <= set(WEIGHT_METHODS)
    if needs_predictions or not prediction_error:
        return build_report(prepare_context(model, X, y, options), requested_methods, row)
    context = prepare_weights_context(model, X, options)
    report = build_report(context, requested_methods or WEIGHT_METHODS)
    if X is None or requested_methods:
        return report
    return replace(
        report, notes=(Note(prediction_error, code="model_cannot_predict"), *report.notes)
    )
