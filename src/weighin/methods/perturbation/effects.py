"""Effect curves and surfaces: how the prediction varies with a feature's value."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from heapq import nlargest
from typing import Any, NamedTuple

from weighin.core.errors import WeighinError, format_list
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.core.partial_results import attach_partial_result, pop_partial_statistics
from weighin.core.seeding import RandomState
from weighin.core.validation import check_choice, check_integer
from weighin.data.lookup import list_selected_keys
from weighin.execution.driver import accumulate_statistics
from weighin.methods.diagnostics import note_assumed_output_kind, note_empty_segment
from weighin.methods.perturbation.effects_curves import (
    LEK_QUANTILES,
    SegmentCurves,
    build_mean_curves,
    compute_lek_profiles,
    describe_bands,
)
from weighin.methods.perturbation.effects_grids import (
    FeatureGrid,
    build_grids,
    merge_empty_intervals,
)
from weighin.methods.perturbation.effects_jobs import create_grid_job
from weighin.methods.perturbation.effects_surfaces import (
    build_surface_grids,
    compute_surfaces,
    count_surface_predictions,
)
from weighin.methods.row_limits import RowCost, estimate_within_limits
from weighin.metrics.output_spec import get_names_or_indices
from weighin.preparation.argument_types import (
    ColumnSelection,
    Device,
    FeatureGroups,
    InputData,
    ModelLike,
    Preprocessor,
    RowValues,
)
from weighin.preparation.budget import require_predictions
from weighin.preparation.context import AnalysisContext
from weighin.preparation.options import Options
from weighin.preparation.prepare import prepare_unscored_context
from weighin.preparation.public import public_api
from weighin.results.records.effects import EFFECT_TITLES, Surface
from weighin.results.types.effects import Effects

_DEFAULT_GRID_SIZE = 20
_MAX_GRID_SIZE = 1000
_MIN_ROWS_PER_POINT = 5
_MIN_SURFACE_ROW_COUNT = 32

# Names or indices of features, and pairs of them. A single feature needs no list.
type EffectSelection = Sequence[str | int | Sequence[str | int]] | str | int | None


@public_api
def effects(
    model: ModelLike,
    X: InputData,
    *,
    kind: str = "ale",
    features: EffectSelection = None,
    grid_size: int = 20,
    budget: int | None = None,
    timeout: float | None = None,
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
) -> Effects:
    """Compute curves of the model's output along each feature.

    With `by`, `segments` has each segment's curves on the overall grid. A segment's accumulated
    local effects are centered on its own rows, and are NaN outside its range of the feature.

    Parameters
    ----------
    kind : {"ale", "partial_dependence", "lek"}, default "ale"
        Accumulated local effects, which do not extrapolate beyond the data; partial dependence; or
        Lek's profiles, with the other features fixed at six quantiles. Lek's profiles do not
        average over rows, so they do not support `groups`, `time` or `by`.
    features : sequence, optional
        The features to evaluate, as names, indices or a Boolean mask. The default is all. A pair
        such as ``("a", "b")`` gives a partial dependence surface.
    grid_size : int, default 20
        The maximum number of points on a curve.

    Returns
    -------
    Effects
        A mapping from each feature's name to its curve, with `grid` and `values`.

    Examples
    --------
    >>> import numpy as np, weighin as wi
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> model = wi.Network.from_weights([[2.0, -1.0, 0.0]])
    >>> curve = wi.effects(model, X)["x0"]
    >>> round(float(np.ptp(curve.values) / np.ptp(curve.grid)), 6)
    2.0
    """
    options = Options.from_arguments(locals())
    check_choice("kind", kind, EFFECT_TITLES)
    check_integer("grid_size", grid_size, minimum=2, maximum=_MAX_GRID_SIZE)
    if kind == "lek":
        reason = "Lek's profiles do not average over rows. Use kind='ale' instead"
        _reject_options(options, ("groups", "time", "by"), reason)
    context = prepare_unscored_context(model, X, options)
    if _parse_selection(features, context.features.names).has_only_pairs:
        _reject_options(options, ("groups", "time"), "surfaces have no confidence intervals")
    return estimate_effects(context, kind, features, grid_size)


def estimate_effects(
    context: AnalysisContext,
    kind: str = "ale",
    features: EffectSelection = None,
    grid_size: int = _DEFAULT_GRID_SIZE,
    max_row_count: int | None = None,
) -> Effects:
    """`max_row_count` applies only with a sampling option."""
    plan = _plan_effects(context, kind, features, grid_size)
    if plan.kind == "lek" and not plan.surface_grids:  # the profiles use no rows
        require_predictions(_count_predictions(context, plan, 0))
        return _compute_effects(plan, context)

    def estimate_rows(stage: AnalysisContext) -> Effects:
        if stage is context or plan.kind != "ale":
            return _compute_effects(plan, stage)
        rows = context.sample.drop_zero_weights().head(stage.row_count)
        grids = [merge_empty_intervals(grid, rows) for grid in plan.grids]
        return _compute_effects(plan._replace(grids=grids), stage)

    get_cost = partial(_build_cost, context, plan)
    return estimate_within_limits(
        context, estimate_rows, get_cost, max_row_count or context.row_count
    )


def count_min_predictions_effects(context: AnalysisContext, max_curve_count: int) -> int:
    """Bound the minimum for the accumulated local effects of any `max_curve_count` features."""
    plan = _plan_effects(context, "ale", None, _DEFAULT_GRID_SIZE)
    min_row_count = min(_build_cost(context, plan).min_row_count, context.row_count)
    counts = (
        _count_predictions(context, plan._replace(grids=[grid]), min_row_count)
        for grid in plan.grids
    )
    return sum(nlargest(max_curve_count, counts))


class _Plan(NamedTuple):
    kind: str
    grids: list[FeatureGrid]
    surface_grids: list[tuple[FeatureGrid, FeatureGrid]]
    notes: tuple[Note, ...]


def _plan_effects(
    context: AnalysisContext, kind: str, features: EffectSelection, grid_size: int
) -> _Plan:
    selection = _parse_selection(features, context.features.names)
    pairs = [context.features.find_pair(pair) for pair in selection.pairs]
    surface_grids = [build_surface_grids(context, pair, grid_size) for pair in pairs]
    notes = context.notes + note_assumed_output_kind(context)
    if selection.has_only_pairs:
        return _Plan("partial_dependence", [], surface_grids, notes)
    indices = None if features is None else context.features.find_indices(selection.features)
    grids, grid_notes = _build_grids(context, indices, grid_size)
    return _Plan(kind, grids, surface_grids, notes + grid_notes)


def _build_cost(context: AnalysisContext, plan: _Plan) -> RowCost:
    min_row_count = _MIN_SURFACE_ROW_COUNT
    if plan.grids:
        min_row_count = max(min_row_count, _MIN_ROWS_PER_POINT * max(map(len, plan.grids)))
    return RowCost(partial(_count_predictions, context, plan), min_row_count)


def _count_predictions(context: AnalysisContext, plan: _Plan, row_count: int) -> int:
    count = sum(count_surface_predictions(context, pair, row_count) for pair in plan.surface_grids)
    if plan.kind == "lek":
        count += context.fold_count * len(LEK_QUANTILES) * sum(map(len, plan.grids))
    elif plan.grids:
        job = create_grid_job(context, plan.grids, is_local=plan.kind == "ale")
        count += job.count_predictions(row_count)
    return context.backend.model_count * count


def _compute_effects(plan: _Plan, context: AnalysisContext) -> Effects:
    surfaces = [compute_surfaces(context, *pair) for pair in plan.surface_grids]
    build_result = partial(_build_effects, context, plan, surfaces)
    if not plan.grids:
        return build_result([SegmentCurves((), surface is not None) for surface in surfaces[0]])
    if plan.kind == "lek":
        return build_result([SegmentCurves(compute_lek_profiles(context, plan.grids), True)])
    job = create_grid_job(context, plan.grids, is_local=plan.kind == "ale")

    def build_partial_result(error: BaseException) -> Effects | None:
        if (statistics := pop_partial_statistics(error)) is None:
            return None
        return build_result(build_mean_curves(context, job, statistics, is_partial=True))

    with attach_partial_result(build_partial_result):
        statistics = accumulate_statistics(job, context.executor)
    return build_result(build_mean_curves(context, job, statistics))


def _build_effects(
    context: AnalysisContext,
    plan: _Plan,
    surfaces: list[list[Surface | None]],
    curve_sets: list[SegmentCurves],
) -> Effects:
    kind, notes, lines = plan.kind, plan.notes, context.output_spec.output_names
    band = describe_bands(context) if plan.grids and kind != "lek" else ""
    if kind == "lek":
        lines = tuple(f"{name}, others at {q:.0%}" for q in LEK_QUANTILES for name in lines)

    def build_segment(index: int) -> Effects:
        curves = curve_sets[index].curves
        segment_surfaces = tuple(filter(None, (by_segment[index] for by_segment in surfaces)))
        line_count = (curves or segment_surfaces)[0].values.shape[-1]
        line_names = get_names_or_indices(lines, line_count)
        scale = context.output_spec.scale_name
        return Effects(kind, curves, line_names, surfaces=segment_surfaces, band=band, scale=scale)

    if context.segments is None or kind == "lek":
        return replace(build_segment(0), notes=notes)
    segments = {}
    for index, label in enumerate(context.segments.labels, 1):
        if curve_sets[index].has_rows:
            segments[label] = build_segment(index)
        else:
            notes += (note_empty_segment(label),)
    return replace(build_segment(0), notes=notes, segments=segments, by=context.segments.name)


class _Selection(NamedTuple):
    features: list[Any]
    pairs: list[Sequence[Any]]

    @property
    def has_only_pairs(self) -> bool:
        return bool(self.pairs) and not self.features


def _parse_selection(features: EffectSelection, names: Sequence[str]) -> _Selection:
    items = list_selected_keys(features, names)
    return _Selection(
        features=[item for item in items if not isinstance(item, tuple | list)],
        pairs=[item for item in items if isinstance(item, tuple | list)],
    )


def _reject_options(options: Options, names: Sequence[str], reason: str) -> None:
    for name in names:
        if getattr(options, name) is not None:
            raise WeighinError(
                f"{format_option(name)} cannot be applied: {reason}.", code="unsupported_option"
            )


def _build_grids(
    context: AnalysisContext, feature_indices: Sequence[int] | None, grid_size: int
) -> tuple[list[FeatureGrid], tuple[Note, ...]]:
    """Build the grids of these features, or of all, with a note on those that have none."""
    names = context.features.names
    indices = range(len(names)) if feature_indices is None else feature_indices
    by_feature = dict(zip(indices, build_grids(context, indices, grid_size), strict=True))
    grids = [grid for grid in by_feature.values() if grid is not None]
    skipped = format_list(names[index] for index, grid in by_feature.items() if grid is None)
    message = (
        f"No curve can be computed for {skipped or 'an empty list of features'}. A curve requires "
        "a single numeric or categorical variable with at least two values."
    )
    if not grids:
        raise WeighinError(message, code="no_feature_grid")
    return grids, (Note(message, code="no_feature_grid"),) if skipped else ()
