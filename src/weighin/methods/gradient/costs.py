"""Upper bounds on the predictions that gradients require, for planning within a budget."""

from collections.abc import Callable

from weighin.methods.gradient.model_gradients import (
    DIFFERENTIABILITY_ROW_COUNT,
    REPLACEMENT_ROW_COUNT,
)
from weighin.methods.row_limits import RowCost
from weighin.models.bound_model import PROBE_ROW_COUNT
from weighin.preparation.category_codes import detect_category_codes
from weighin.preparation.context import AnalysisContext

_MIN_ROW_COUNT = 32
_MAX_AUTODIFF_CHECK_COUNT = 8300  # of a black box's comparison with finite differences


def build_gradient_cost(
    context: AnalysisContext, count_gradients: Callable[[int], int], predictions_per_row: int = 0
) -> RowCost:
    """`count_gradients` maps a row count to the number of points that the method differentiates."""
    members = context.ensemble_members or (context,)
    has_black_box = context.model.network is None or any(map(_is_black_box, members))

    def count_predictions(row_count: int) -> int:
        gradient_count, prediction_count = (
            count_gradients(row_count),
            predictions_per_row * row_count,
        )
        if has_black_box:  # the checks for nondifferentiable columns and features
            gradient_count += min(row_count, DIFFERENTIABILITY_ROW_COUNT)
            prediction_count += (1 + len(context.features)) * min(row_count, REPLACEMENT_ROW_COUNT)
        return sum(
            gradient_count * _count_predictions_per_gradient(member)
            + prediction_count
            + _count_check_predictions(member, row_count)
            for member in members
        )

    # If automatic differentiation fails its check, finite differences replace it.
    return RowCost(count_predictions, _MIN_ROW_COUNT, any(map(_uses_autodiff, members)))


def _is_black_box(context: AnalysisContext) -> bool:
    return context.model.network is None


def _uses_autodiff(context: AnalysisContext) -> bool:
    return _is_black_box(context) and context.backend.has_exact_gradients


def _may_expose_embeddings(context: AnalysisContext) -> bool:
    code_columns = context.get_cached(detect_category_codes).category_code_columns
    return bool(code_columns) and context.model.expose_embeddings() is not None


def _count_predictions_per_gradient(context: AnalysisContext) -> int:
    if not _is_black_box(context):
        return 1
    return 2 if _uses_autodiff(context) else 2 * context.model.encoded_column_count + 2


def _count_check_predictions(context: AnalysisContext, row_count: int) -> int:
    if not _is_black_box(context):
        return 0
    if _may_expose_embeddings(context):
        return 2 * PROBE_ROW_COUNT + _MAX_AUTODIFF_CHECK_COUNT
    if not _uses_autodiff(context):
        return 0
    return min(row_count * (2 * context.model.encoded_column_count + 3), _MAX_AUTODIFF_CHECK_COUNT)
