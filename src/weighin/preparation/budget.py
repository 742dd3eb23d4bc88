"""Fit a call into its `budget`, or tell the user which budget it needs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from weighin.core.errors import WeighinError
from weighin.core.option_names import format_option
from weighin.core.prediction_meter import BudgetExhausted, PredictionMeter, get_meter
from weighin.data.table import Table
from weighin.data.table_builder import to_table
from weighin.evaluation.backend import Backend
from weighin.preparation.argument_types import InputData

# Until the model has been checked, only these bounds on the cost of any method are known.
_MAX_PREPARATION_PREDICTION_COUNT = 2000
_MAX_MIN_PREDICTIONS_PER_COLUMN = 1500

type RowCostBound = Callable[[Table], int]  # for a method whose minimum grows with the row count


def require_predictions(count: int) -> None:
    """Raise `budget_too_small` unless `count` more predictions fit into the budget."""
    meter = get_meter()
    if count > meter.remaining_predictions:
        call_meter = _get_call_meter(meter)
        raise _build_budget_error(call_meter.count + call_meter.reserve + count)


def reserve_check_predictions(backend: Backend) -> None:
    """Keep the predictions of the back end's later checks out of the estimators' plans."""
    meter = get_meter()
    if meter.has_budget:
        folds = backend.fold_backends
        count = sum(fold.check_prediction_count * fold.model_count for fold in folds)
        _get_call_meter(meter).reserve += count


@contextmanager
def report_sufficient_budget(
    X: InputData, model_count: int, bound_row_predictions: RowCostBound | None = None
) -> Iterator[None]:
    """If the budget does not even cover preparation, name one that covers the whole call."""
    try:
        yield
    except BudgetExhausted:
        column_count = 0 if X is None else to_table(X).column_count
        method_count = _MAX_MIN_PREDICTIONS_PER_COLUMN * (column_count + 2)
        if bound_row_predictions is not None:
            method_count += bound_row_predictions(to_table(X))
        count = model_count * (_MAX_PREPARATION_PREDICTION_COUNT + method_count)
        used_count = _get_call_meter(get_meter()).count
        raise _build_budget_error(used_count + count) from None


def _get_call_meter(meter: PredictionMeter) -> PredictionMeter:
    """Return the meter of the user's budget, of which nested meters have shares."""
    return [ancestor for ancestor in meter.iter_ancestors() if ancestor.has_budget][-1]


def _build_budget_error(min_budget: int) -> WeighinError:
    return WeighinError(
        f"{format_option('budget')} is too small: this call needs at least {min_budget:,} "
        "predictions.",
        code="budget_too_small",
    )
