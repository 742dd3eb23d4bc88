"""Assemble an `Importance` from estimates, for all rows, for segments and for ensembles."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial, wraps
from typing import Any, Concatenate

import numpy as np

from weighin.core.arrays import FloatArray, IntArray
from weighin.core.errors import WeighinError
from weighin.core.method_registry import METHODS
from weighin.core.notes import Note, create_warning, filter_warnings
from weighin.core.partial_results import attach_partial_result
from weighin.core.prediction_meter import get_meter, open_meter
from weighin.methods.diagnostics import (
    check_sample_size,
    check_score_validity,
    diagnose_scores,
    note_assumed_output_kind,
    note_empty_segment,
    note_omitted_parts,
)
from weighin.preparation.context import AnalysisContext
from weighin.preparation.metered_calls import run_optional
from weighin.results.types.importance import Importance
from weighin.stats.accumulators import BaselineAccumulator
from weighin.stats.intervals import Estimate, flag_significant

_NO_INTERVALS = "no_intervals"


def build_importance(
    context: AnalysisContext,
    method: str,
    values: FloatArray,
    notes: Iterable[Note] = (),
    **fields: Any,
) -> Importance:
    """Create a result with the context's metadata, which `fields` may override."""
    defaults: dict[str, Any] = {
        "features": context.features.names,
        "rows": context.row_count,
        "outputs": context.output_spec.output_names,
        "probes": context.features.probes,
        "lags": context.features.lag_count,
    }
    all_notes = (*context.notes, *notes)
    return Importance(method=method, values=values, notes=all_notes, **defaults | fields)


def build_descriptive_importance(
    context: AnalysisContext,
    method: str,
    estimate: Estimate,
    unit_weights: FloatArray,
    notes: Iterable[Note] = (),
    **fields: Any,
) -> Importance:
    """Create the result for a non-negative quantity that needs no targets, with intervals."""
    estimate = replace(estimate, low=np.maximum(estimate.low, 0))
    reason = check_sample_size(context, unit_weights)
    interval_fields, warnings = _build_interval_fields(context, method, estimate, reason)
    notes = (*warnings, *notes, *note_assumed_output_kind(context))
    return build_importance(context, method, estimate.values, notes, **interval_fields, **fields)


def build_scored_importance(
    context: AnalysisContext,
    method: str,
    estimate: Estimate,
    baseline: BaselineAccumulator,
    notes: Iterable[Note] = (),
    **fields: Any,
) -> Importance:
    """Create the result for a change in the metric. `baseline` is that of a single segment."""
    metric = context.require_objective().metric
    reason = check_sample_size(context, baseline.unit_weights)
    reason = reason or check_score_validity(context, baseline, estimate)
    interval_fields, warnings = _build_interval_fields(context, method, estimate, reason)
    return build_importance(
        context,
        method,
        estimate.values,
        (*warnings, *diagnose_scores(context, baseline, estimate.values), *notes),
        baseline=baseline.score,
        constant_baseline=baseline.constant_score,
        score=metric.name,
        higher_is_better=metric.higher_is_better,
        **interval_fields,
        **fields,
    )


def build_segmented_importance(
    context: AnalysisContext,
    build_segment: Callable[[int], Importance],
    row_counts: IntArray,
    total_weights: FloatArray,
) -> Importance:
    """Create the overall result with its `segments`.

    `build_segment` takes an index along the segment axis of an accumulator, which `row_counts` and
    `total_weights` also have.
    """
    overall = build_segment(0)
    if context.segments is None:
        return overall
    name, segments, notes = context.segments.name, {}, []
    for index, label in enumerate(context.segments.labels, 1):
        if not total_weights[index]:
            notes.append(note_empty_segment(label))
            continue
        result = build_segment(index)
        warnings = tuple(filter_warnings(result.notes))
        segments[label] = replace(result, rows=int(row_counts[index]), notes=warnings)
        notes += [
            Note(f"{name} {label}: {warning}", code="no_segment_intervals")
            for warning in warnings
            if warning.code == _NO_INTERVALS
        ]
    return replace(overall, segments=segments, by=name, notes=(*overall.notes, *notes))


def include_member_values[**P](
    estimate: Callable[Concatenate[AnalysisContext, P], Importance],
) -> Callable[Concatenate[AnalysisContext, P], Importance]:
    """Decorate an estimator so that an ensemble's result has each member's values in `by_model`."""

    @wraps(estimate)
    def estimate_with_members(
        context: AnalysisContext, /, *args: P.args, **kwargs: P.kwargs
    ) -> Importance:
        members, meter = context.ensemble_members, get_meter()
        if len(members) < 2:
            return estimate(context, *args, **kwargs)
        # The members together cost as much as the ensemble, which has priority over them.
        result = _run_with_half_limits(lambda: estimate(context, *args, **kwargs))
        values = []
        with attach_partial_result(lambda error: result):
            for index, member in enumerate(members):
                fraction = 1 / (len(members) - index)
                outcome = run_optional(
                    partial(estimate, member, *args, **kwargs),
                    fraction * meter.remaining_predictions,
                    fraction * meter.remaining_seconds,
                )
                if outcome is None:
                    note = note_omitted_parts(context, ["the values of the ensemble's members"])
                    return replace(result, notes=(*result.notes, note))
                values.append(outcome.value.values)
        return replace(result, by_model=np.array(values).T)

    return estimate_with_members


def _run_with_half_limits(estimate: Callable[[], Importance]) -> Importance:
    """Use half of the time, and half of the budget unless that is below the minimum."""
    meter = get_meter()
    try:
        with open_meter(meter.remaining_predictions / 2, meter.remaining_seconds / 2):
            return estimate()
    except WeighinError as error:
        if error.code != "budget_too_small":
            raise
    return estimate()


def _build_interval_fields(
    context: AnalysisContext, method: str, estimate: Estimate, omission_reason: str | None
) -> tuple[dict[str, Any], list[Note]]:
    has_verdicts = METHODS[method].has_verdicts
    names = ["low", "high", "standard_errors", *["p_values"] * has_verdicts]
    if omission_reason:
        message = f"Confidence intervals and verdicts are omitted: {omission_reason}."
        undefined = np.full(len(estimate.values), np.nan)
        return dict.fromkeys(names, undefined), [create_warning(message, code=_NO_INTERVALS)]
    fields = {name: getattr(estimate, name) for name in names}
    fields |= {"influence": estimate.influence, "unit_shares": estimate.unit_fractions}
    if has_verdicts:
        probe_mask = context.features.probe_mask
        fields["matters"] = flag_significant(estimate.values, estimate.p_values, probe_mask)
    return fields, []
