"""Provide a classifier's decisions or margins to the metrics that require them."""

from dataclasses import replace

from weighin.core.target_types import OutputKind, TargetType
from weighin.metrics.metric_selection import get_required_response
from weighin.metrics.output_spec import DEFAULT_THRESHOLD, OutputSpec, Response
from weighin.models.base import OutputMetadata
from weighin.preparation.options import Options


def choose_response(options: Options, is_multiclass: bool) -> Response:
    response = get_required_response(options.scoring)
    # One class is ranked against the rest by its probability, not by its logit alone.
    is_one_vs_rest = options.output is not None or options.scoring in ("roc_auc", "auc")
    if response == Response.MARGINS and is_multiclass and is_one_vs_rest:
        return Response.PROBABILITIES
    return response


def apply_response(spec: OutputSpec, metadata: OutputMetadata, response: Response) -> OutputSpec:
    """Return the spec whose link gives `response`, where that differs from the probabilities."""
    if not spec.is_classification:
        return spec
    if metadata.has_appended_response and spec.column_range:
        width = spec.column_range[1]
        spec = replace(spec, column_range=(width, 2 * width))
        if response == Response.DECISIONS:  # they are 0 or 1 already
            return replace(spec, output_kind=OutputKind.PROBABILITIES)
        return replace(spec, response=response)
    has_custom_threshold = (
        spec.target_type != TargetType.MULTICLASS and metadata.threshold != DEFAULT_THRESHOLD
    )
    if response == Response.DECISIONS and has_custom_threshold:
        return replace(spec, response=response, threshold=metadata.threshold)
    has_margins = response == Response.MARGINS and spec.output_kind == OutputKind.LOGITS
    return replace(spec, response=response) if has_margins or response == Response.OUTPUTS else spec
