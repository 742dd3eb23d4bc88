"""Choose the methods of a report, and check them against the data and the options."""

from collections.abc import Collection, Iterable

from weighin.core.errors import WeighinError, format_list
from weighin.core.method_registry import METHODS, MethodSpec, Requirement
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.core.validation import check_choice
from weighin.methods.perturbation.resampling import select_check_rows
from weighin.preparation.category_codes import detect_category_codes
from weighin.preparation.context import AnalysisContext
from weighin.preparation.options import Options
from weighin.stats.conditional_sampler import ConditionalSampler
from weighin.stats.conditional_variables import flag_orthogonal_factors

WEIGHT_METHODS = tuple(
    name for name, spec in METHODS.items() if spec.requirement == Requirement.WEIGHTS
)
_MIN_DEPENDENCE_ROW_COUNT = 30
_MAX_DEPENDENCE_ROW_COUNT = 2000
# These configure a quantity that only some methods compute: the metric, the sampling, or the
# confidence intervals. The values of the other methods are the same with any setting.
_METHOD_SPECIFIC_OPTIONS = ("scoring", "n_repeats", "tolerance", "top_k", "groups", "time")


def parse_method_names(methods: Iterable[str] | str | None) -> tuple[str, ...] | None:
    """Normalize a list or comma-separated string of method names, and remove duplicates."""
    if methods is None:
        return None
    names = methods.split(",") if isinstance(methods, str) else list(methods)
    names = [str(name).strip().lower().replace("-", "_") for name in names]
    for name in names or [""]:
        check_choice("method", name, METHODS)
    return tuple(dict.fromkeys(names))


def check_row_options(
    methods: tuple[str, ...] | None, options: Options, ignored: Collection[str] = ()
) -> None:
    """Raise `WeighinError` if the requested `methods` would not apply an option that is set.

    `ignored` lists the options that the caller applies itself.
    """
    if methods is None:
        return
    unsegmented = [name for name in methods if "by" not in METHODS[name].row_options]
    if options.by is not None and unsegmented:
        raise WeighinError(
            f"{format_option('by')} does not apply to {format_list(unsegmented)}, because weights "
            f"are the same in every segment. Omit {format_option('by')}, or remove the weight "
            f"methods from {format_option('methods')}.",
            code="unsupported_option",
        )
    _check_specific_options(methods, options, ignored)


def select_methods(
    context: AnalysisContext, requested: tuple[str, ...] | None
) -> tuple[tuple[str, ...], list[Note]]:
    """Return the methods to run, of which the first has a value per feature, and notes on them."""
    methods, notes = (requested, []) if requested else _select_default_methods(context)
    if not any(METHODS[name].has_feature_values for name in methods):
        methods = ("permutation" if context.objective else "sobol", *methods)
    for name in methods:
        check_requirements(context, METHODS[name])
    # Training applies these options, whichever methods follow it.
    ignored = ("groups", "time", "scoring") if context.cross_fit else ()
    if requested:
        check_row_options(methods, context.options, ignored)
    else:
        _check_specific_options(methods, context.options, ignored)
    return methods, notes


def check_requirements(context: AnalysisContext, spec: MethodSpec) -> None:
    if spec.requirement in (Requirement.DATA, Requirement.TARGETS) and not context.has_data:
        raise WeighinError(
            f"{spec.name} requires data. Pass {format_option('X')}, or choose a weight method.",
            code="missing_data",
        )
    if spec.requirement == Requirement.TARGETS and context.objective is None:
        raise WeighinError(
            f"{spec.name} requires the true targets. Pass {format_option('y')}.",
            code="missing_targets",
        )


def has_weights(context: AnalysisContext) -> bool:
    return all(member.backend.has_weights for member in context.ensemble_members or (context,))


def _check_specific_options(
    methods: tuple[str, ...], options: Options, ignored: Collection[str]
) -> None:
    for option in _METHOD_SPECIFIC_OPTIONS:
        if option in ignored or getattr(options, option) is None:
            continue
        supporting = [name for name, spec in METHODS.items() if spec.applies_option(option)]
        if not set(supporting).intersection(methods):
            raise WeighinError(
                f"{format_option(option)} does not apply to {format_list(methods)}. Omit it, or "
                f"run one of these methods: {format_list(supporting)}.",
                code="unsupported_option",
            )


def _select_default_methods(context: AnalysisContext) -> tuple[tuple[str, ...], list[Note]]:
    if not context.has_data:
        return WEIGHT_METHODS, []
    methods, notes = ["permutation" if context.objective else "sobol"], []
    if context.objective and (dependent_pairs := _find_dependent_features(context)):
        methods.append("conditional")
        message = (
            f"Strongly dependent features: {format_list(dependent_pairs, 5)}. Permuting one of "
            "them creates rows outside the data distribution, which conditional importance avoids."
        )
        notes.append(Note(message, code="dependent_features"))
    if context.backend.has_exact_gradients or not context.objective:
        methods.append("sensitivity")
    if has_weights(context):
        methods += ["garson", "olden"]
        if context.segments:
            message = "Garson and Olden values describe the weights, so they have no segments."
            notes.append(Note(message, code="weights_not_segmented"))
    elif context.model.network:
        message = "Weight methods are omitted, because the model has a multiplicative gate."
        notes.append(Note(message, code="weight_methods_omitted"))
    else:
        reason = context.model.black_box_reason
        message = f"The model runs as a black box, without weight methods: {reason}."
        notes.append(Note(message, code="weight_methods_omitted"))
    return (*methods, "effects"), notes


def _find_dependent_features(context: AnalysisContext) -> list[str]:
    """Describe each feature that the others mostly determine, with its best predictor."""
    names = context.features.names
    if context.row_count < _MIN_DEPENDENCE_ROW_COUNT or len(names) < 2:
        return []
    rows = select_check_rows(context.sample).head(_MAX_DEPENDENCE_ROW_COUNT)
    table = rows.to_table()
    sampler = ConditionalSampler(table, context.get_cached(detect_category_codes), rows.weights)
    is_factor = flag_orthogonal_factors(table, context.features)
    models = [sampler.fit_feature(index) for index in range(len(names))]
    descriptions = {}
    for index in sorted(range(len(names)), key=lambda i: -models[i].explained_variance_ratio):
        predictor = models[index].strongest_predictor
        if predictor is not None and models[index].is_strongly_dependent and not is_factor[index]:
            descriptions[frozenset((index, predictor))] = f"{names[index]} with {names[predictor]}"
    return list(descriptions.values())
