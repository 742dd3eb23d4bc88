"""Run several methods on one context, and assemble their results into a report."""

import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.metadata import version
from typing import Any

import numpy as np

from weighin.core.errors import WeighinError
from weighin.core.method_registry import METHODS
from weighin.core.option_names import format_option
from weighin.core.partial_results import attach_partial_result
from weighin.core.validation import check_integer
from weighin.core.version import VERSION
from weighin.methods.diagnostics import note_omitted_parts
from weighin.methods.perturbation.effects import estimate_effects
from weighin.methods.perturbation.interactions import estimate_interactions
from weighin.methods.perturbation.shapley import attribute_rows
from weighin.methods.row_limits import MIN_STOPPING_ROW_COUNT, SAMPLING_OPTIONS, has_stopping_option
from weighin.methods.weights.feature_weights import FeatureWeights
from weighin.methods.weights.network_diagram import build_network_diagram
from weighin.preparation.context import AnalysisContext
from weighin.preparation.options import ROW_OPTIONS
from weighin.results.records.effects import Surface
from weighin.results.types.attributions import Attributions
from weighin.results.types.effects import Effects
from weighin.results.types.importance import Importance
from weighin.results.types.report import Report
from weighin.workflows.method_selection import check_requirements, has_weights, select_methods
from weighin.workflows.model_fit import summarize_model_fit
from weighin.workflows.pooling import pool_effects, pool_importances
from weighin.workflows.report_steps import Step, run_steps

_MAX_CURVE_COUNT = 12
_MAX_WHAT_IF_COUNT = 5
_SURFACE_GRID_SIZE = 12
_PREVIEW_ROW_COUNT = 2000
_PREVIEW_FEATURE_COUNT = 8
_PREVIEW_REPEAT_COUNT_BOUNDS = (2, 10)
_STEP_DESCRIPTIONS = {
    "conditional": "conditional importance",
    "effects": "effect curves",
    "what_ifs": "the sentences on effects",
    "surface": "the interaction surface",
    "fit": "the plot of the fit",
}

type VerdictAnnotator = Callable[[Importance], Importance]


def build_report(
    context: AnalysisContext,
    requested_methods: tuple[str, ...] | None,
    row: int | None = None,
    repeats: Sequence[AnalysisContext] = (),
    add_verdicts: VerdictAnnotator = lambda result: result,
) -> Report:
    """Run the requested methods, or the default ones.

    `repeats` are further cross-fits of the same rows, over which the results are pooled.
    `add_verdicts` adds a study's verdicts to the first result and to the interactions.
    """
    builder = _ReportBuilder([context, *repeats], requested_methods, row, add_verdicts)
    with attach_partial_result(lambda error: builder.assemble_partial_report()):
        omitted_names = run_steps(list(builder.plan_steps()), builder.parts)
    return builder.assemble_report(omitted_names)


def run_method(context: AnalysisContext, method: str) -> Importance:
    """Run a method that has one value per feature, with its default arguments."""
    result: Importance = _get_method_function("estimate", method)(context)
    return result


def _get_method_function(verb: str, method: str) -> Any:
    return getattr(import_module(METHODS[method].module_name), f"{verb}_{method}")


def _count_min_predictions(method: str, context: AnalysisContext, *arguments: object) -> int:
    return int(_get_method_function("count_min_predictions", method)(context, *arguments))


class _ReportBuilder:
    """Plans the steps of a report, which store their results in `parts`, and assembles them."""

    def __init__(
        self,
        contexts: list[AnalysisContext],
        requested_methods: tuple[str, ...] | None,
        row: int | None,
        add_verdicts: VerdictAnnotator,
    ) -> None:
        self.parts: dict[str, Any] = {}
        self._contexts, self._context = contexts, contexts[0]
        self._requested_methods, self._add_verdicts = requested_methods, add_verdicts
        self._methods, self._notes = select_methods(self._context, requested_methods)
        self._ranking_methods = [name for name in self._methods if METHODS[name].has_feature_values]
        self._shapley_step = _plan_shapley(self._context, self._methods, row)

    def plan_steps(self) -> Iterator[Step]:
        """Yield the first method, then the other required steps, and then the optional ones."""
        context, is_requested = self._context, self._requested_methods is not None
        first_step, *other_steps = map(self._plan_method, self._ranking_methods)
        yield first_step
        if self._shapley_step and "shapley" not in self._methods:
            yield self._shapley_step
        yield from other_steps
        if "interactions" in self._methods:
            count_min = partial(_count_min_predictions, "interactions", context)
            yield Step(
                "interactions",
                lambda: self._add_verdicts(estimate_interactions(context)),
                count_min,
            )
        elif not is_requested and context.has_data:
            yield Step("interactions", self._preview_interactions, has_partial_result=False)
        if "effects" in self._methods:
            count_min = partial(_count_min_predictions, "effects", context, _MAX_CURVE_COUNT)
            yield Step("effects", self._compute_curves, count_min if is_requested else None)
            yield Step("what_ifs", self._compute_what_ifs, has_partial_result=False)
            yield Step("surface", self._compute_surface, has_partial_result=False)
        if context.objective:
            yield Step("fit", partial(summarize_model_fit, context))

    def assemble_partial_report(self) -> Report | None:
        return (
            None if self.parts.get(self._ranking_methods[0]) is None else self.assemble_report([])
        )

    def assemble_report(self, omitted_names: list[str]) -> Report:
        context, parts, notes = self._context, self.parts, list(self._notes)
        first_result, *other_results = filter(None, map(self._get_result, self._ranking_methods))
        results = (self._add_verdicts(first_result), *other_results)
        interactions, attributions = parts.get("interactions"), parts.get("shapley")
        for result in (*results, interactions if self._requested_methods else None, attributions):
            notes += result.notes if result else ()
        if (effects := parts.get("effects")) is not None:
            notes += (note for note in effects.notes if note.code == "rows_subsampled")
            effects = replace(effects, surfaces=parts.get("surface") or ())
        if descriptions := self._describe_omitted_steps(omitted_names):
            notes.append(note_omitted_parts(context, descriptions))
        first_model = (context.ensemble_members or context.fold_contexts)[0]
        weights = first_model.get_cached(FeatureWeights) if has_weights(context) else None
        methods = tuple(name for name in self._methods if name in parts)
        return Report(
            results,
            notes=tuple(dict.fromkeys(notes)),
            settings=_collect_settings(context, methods, self._requested_methods, weights),
            effects=effects,
            wiring=None if weights is None else build_network_diagram(weights),
            interactions=interactions,
            attributions=attributions,
            what_ifs=parts.get("what_ifs"),
            fit=parts.get("fit"),
        )

    def _plan_method(self, method: str) -> Step:
        def compute() -> Importance:
            return pool_importances([run_method(context, method) for context in self._contexts])

        if method == "shapley" and self._shapley_step:
            return self._shapley_step
        if not METHODS[method].is_sampled:
            return Step(method, compute, uses_model=False)
        if self._requested_methods is None and method != self._ranking_methods[0]:
            return Step(method, compute)
        return Step(method, compute, partial(_count_min_predictions, method, self._context))

    def _get_result(self, method: str) -> Importance | None:
        result = self.parts.get(method)
        return result.importance() if isinstance(result, Attributions) else result

    def _describe_omitted_steps(self, names: list[str]) -> list[str]:
        if self._find_strongest_pair() is None or "effects" in names:  # there is no surface anyway
            names = [name for name in names if name != "surface"]
        return [_STEP_DESCRIPTIONS.get(name, name) for name in names]

    def _get_first_result(self) -> Importance:
        result = self._get_result(self._ranking_methods[0])
        assert result is not None
        return result

    def _get_max_row_count(self) -> int:
        """If the first method stopped early, the extras need no more rows than it did."""
        context = self._context
        if self._requested_methods or not has_stopping_option(context.options):
            return context.row_count
        return max(self._get_first_result().rows or context.row_count, MIN_STOPPING_ROW_COUNT)

    def _preview_interactions(self) -> Importance | None:
        """Measure the leading pairs on a subsample. Return `None` unless one of them is strong."""
        context = self._context
        if np.count_nonzero(~context.features.probe_mask) < 2:
            return None
        row_count = min(context.row_count, _PREVIEW_ROW_COUNT)
        repeat_count = int(np.clip(_PREVIEW_ROW_COUNT // row_count, *_PREVIEW_REPEAT_COUNT_BOUNDS))
        preview = context.subsample(min(row_count, self._get_max_row_count()), keep_segments=False)
        preview = replace(preview, options=replace(preview.options, top_k=None))  # counts features
        result = estimate_interactions(preview, None, _PREVIEW_FEATURE_COUNT, repeat_count)
        if len(result.find_strong_pairs()):
            result = self._add_verdicts(result)
        return result if len(result.find_strong_pairs()) else None

    def _estimate_effects(self, context: AnalysisContext, **arguments: Any) -> Effects:
        return estimate_effects(context, **arguments, max_row_count=self._get_max_row_count())

    def _compute_curves(self) -> Effects | None:
        first_result = self._add_verdicts(self._get_first_result())
        ranking = (first_result.features[index] for index in first_result.shown_order)
        names = [name for name in ranking if name not in first_result.probes][:_MAX_CURVE_COUNT]
        # By default, a model without curves, such as a sequence model, gets none.
        with nullcontext() if self._requested_methods else _suppress_missing_grid():
            return pool_effects(
                [self._estimate_effects(context, features=names) for context in self._contexts]
            )
        return None

    def _find_strongest_pair(self) -> tuple[str, str] | None:
        interactions: Importance | None = self.parts.get("interactions")
        if interactions and interactions.pairs and len(strong := interactions.find_strong_pairs()):
            return interactions.pairs[int(strong[0])]
        return None

    def _compute_surface(self) -> tuple[Surface, ...]:
        context, pair = self._context, self._find_strongest_pair()
        if pair is None or self.parts.get("effects") is None:
            return ()
        if context.segments:  # only the overall surface is reported
            context = context.subsample(len(context.sample), keep_segments=False)
        with _suppress_missing_grid():
            effects = self._estimate_effects(context, features=[pair], grid_size=_SURFACE_GRID_SIZE)
            return effects.surfaces
        return ()

    def _compute_what_ifs(self) -> Effects | None:
        """Use partial dependence, which alone gives the mean prediction at a fixed value."""
        if (effects := self.parts.get("effects")) is None:
            return None
        names, curves = list(effects.features[:_MAX_WHAT_IF_COUNT]), []
        for context in self._contexts:
            preview = context.subsample(_PREVIEW_ROW_COUNT, keep_segments=False)
            curves.append(
                self._estimate_effects(preview, kind="partial_dependence", features=names)
            )
        return replace(pool_effects(curves), notes=())


@contextmanager
def _suppress_missing_grid() -> Iterator[None]:
    try:
        yield
    except WeighinError as error:
        if error.code != "no_feature_grid":
            raise


def _plan_shapley(
    context: AnalysisContext, methods: tuple[str, ...], row: int | None
) -> Step | None:
    """Explain `row`; or all rows if Shapley is the only method; or else a random subset."""
    row_indices = None
    if row is not None:
        _check_row_support(context, methods)
        row_indices = np.array([check_integer("row", row, 0, len(context.sample) - 1)])
        context = context.subsample(len(context.sample), keep_segments=False)
    elif "shapley" not in methods:
        return None
    elif len(methods) == 1 and not context.executor.is_partitioned:
        row_indices = np.sort(context.sample.row_indices[: context.row_count])
    count_min = partial(_count_min_predictions, "shapley", context)
    return Step("shapley", partial(attribute_rows, context, row_indices), count_min)


def _check_row_support(context: AnalysisContext, methods: tuple[str, ...]) -> None:
    check_requirements(context, METHODS["shapley"])
    if context.executor.is_partitioned:
        raise WeighinError(
            f"{format_option('row')} requires X in memory, because Dask rows have no position.",
            code="unsupported_option",
        )
    if context.segments and "shapley" in methods:
        raise WeighinError(
            f"{format_option('by')} does not apply to the Shapley values of a single "
            f"{format_option('row')}. Omit one of the two.",
            code="unsupported_option",
        )


def _collect_settings(
    context: AnalysisContext,
    methods: tuple[str, ...],
    requested_methods: tuple[str, ...] | None,
    weights: FeatureWeights | None,
) -> dict[str, Any]:
    settings: dict[str, Any] = {"methods": list(methods)}
    if context.has_data:
        settings["rows"] = context.row_count
        settings["task"] = context.output_spec.target_type.value
        settings["random_state"] = context.options.seed
    if context.objective:
        settings["score"] = context.objective.metric.name
        settings["n_repeats"] = context.repeat_count
    limits = {name: getattr(context.options, name) for name in SAMPLING_OPTIONS}
    settings |= {name: value for name, value in limits.items() if value is not None}
    if row_options := [name for name in ROW_OPTIONS if getattr(context.options, name) is not None]:
        settings["row_options"] = row_options
    settings["weighin"] = VERSION
    settings["python"] = platform.python_version()
    settings["numpy"] = version("numpy")
    settings["methods_chosen"] = requested_methods is not None
    if weights and "garson" in methods:
        settings["weights_by_spread"] = weights.is_scaled_by_data
    if requested_methods:
        settings["asked_first"] = requested_methods[0]
    return settings
