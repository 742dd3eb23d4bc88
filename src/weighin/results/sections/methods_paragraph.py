"""The section with a methods paragraph for a paper, and the settings that reproduce the run."""

from collections.abc import Iterator

from weighin.core.errors import format_list
from weighin.results.records.formatting import format_count, join_names
from weighin.results.records.report import ReportRecord, Settings
from weighin.results.sections.layout import Section

# The text describes these settings, so the list omits them.
_UNLISTED_SETTINGS = (
    "quality",
    "training",
    "preparation",
    "rows_in_folds",
    "methods_chosen",
    "asked_first",
    "weights_by_spread",
    "cross_fits",
    "cross_fits_for_verdicts",
)
_CITATIONS = {
    "permutation": "Breiman, 2001",
    "conditional": "Strobl et al., 2008",
    "sage": "Covert, Lundberg and Lee, 2020",
    "drop_column": "Lei et al., 2018",
    "sobol": "Sobol, 2001",
    "shapley": "Lundberg and Lee, 2017",
    "sensitivity": "Dimopoulos, Bourret and Lek, 1995",
    "integrated_gradients": "Sundararajan, Taly and Yan, 2017",
    "garson": "Garson, 1991",
    "gedeon": "Gedeon, 1997",
    "olden": "Olden and Jackson, 2002",
}
# The keys of these three tables are values of the settings "tests", "outcome" and "folds".
_TEST_DESCRIPTIONS = {
    "small table": (
        "The contribution of each feature beyond the others was tested by analysis of variance and "
        "by a Gaussian process, and the two p-values were combined by Simes's method."
    ),
    "wide table": (
        "Each feature, and each cluster of correlated features, was tested for association with "
        "the target. With this many features, none can be shown to contribute beyond the others."
    ),
    "held-out rows": (
        "The contribution of each feature beyond the others was tested by the held-out loss under "
        "conditional resampling and by the covariance of residuals (Shah and Peters, 2020), with a "
        "Bonferroni correction for the two tests."
    ),
}
_LOSS_DESCRIPTIONS = {
    "counts": "The training loss was the Poisson deviance.",
    "times": "The training loss was the negative log of Cox's partial likelihood.",
}
_FOLD_DESCRIPTIONS = {"by block of the map": "by spatial block"}
_MAX_LISTED_VALUE_COUNT = 50
_MAX_JOINED_NAME_COUNT = 12


def build_reproducibility_section(report: ReportRecord) -> Section:
    settings = [
        (name, _format_setting(value))
        for name, value in report.settings.items()
        if name not in _UNLISTED_SETTINGS and value != []
    ]
    if report.n_predictions:
        settings.append(("n_predictions", f"{report.n_predictions:,}"))
    sentences = list(_describe_analysis(report))
    return Section("Methods and settings", sentences, settings=settings)


def _format_setting(value: object) -> str:
    return format_list(value, _MAX_LISTED_VALUE_COUNT) if isinstance(value, list) else str(value)


def _describe_analysis(report: ReportRecord) -> Iterator[str]:
    settings = report.settings
    methods = [f"{result.title} ({_CITATIONS[result.method]})" for result in report.results]
    yield (
        f"Feature importance was computed with weighin {settings.get('weighin', '')}, using the "
        f"following methods: {join_names(methods, _MAX_JOINED_NAME_COUNT)}."
    )
    yield from settings.get("preparation", ())
    yield from _describe_cross_validation(settings)
    yield from _describe_architecture(settings)
    if report.find_result("garson"):
        yield _describe_garson(settings)
    if permutation := report.find_result("permutation"):
        yield _describe_permutation(settings, has_intervals=permutation.matters is not None)
    yield from _describe_tests(report)
    if report.effects:
        yield "Effect curves are accumulated local effects (Apley and Zhu, 2020)."


def _describe_cross_validation(settings: Settings) -> Iterator[str]:
    if "cv" in settings:
        split = _FOLD_DESCRIPTIONS.get(settings["folds"], settings["folds"])
        yield (
            f"The {settings.get('rows_in_folds', settings['rows']):,} rows were split into "
            f"{settings['cv']} cross-validation folds ({split}), and each fold was scored by a "
            "model trained on the other folds."
        )
    repeat_count = settings.get("cross_fits_for_verdicts", 1)
    if repeat_count > 1:
        pooled_quantity = "results" if settings["cross_fits"] > 1 else "verdicts"
        yield (
            f"Cross-validation was run {repeat_count} times, and the {pooled_quantity} were pooled."
        )


def _describe_architecture(settings: Settings) -> Iterator[str]:
    if "hidden" not in settings:
        return
    procedure = settings["training"]
    if widths := [str(width) for width in settings["hidden"]]:
        # For a network, the setting has the form "tanh units; L-BFGS, ...".
        unit_type, _, procedure = procedure.partition("; ")
        layers = "one hidden layer" if len(widths) == 1 else "hidden layers"
        sizes = join_names(widths, _MAX_JOINED_NAME_COUNT)
        yield f"Each model was a neural network with {layers} of {sizes} {unit_type}."
    else:
        yield "Each model was linear."
    yield f"Training used {procedure}."
    if settings.get("outcome") in _LOSS_DESCRIPTIONS:
        yield _LOSS_DESCRIPTIONS[settings["outcome"]]


def _describe_garson(settings: Settings) -> str:
    sentence = "Garson's algorithm followed Goh (1995), whose formula cancels the output weights"
    if settings.get("weights_by_spread", "rows" in settings):
        sentence += ", and each weight was scaled by the standard deviation of its input"
    return f"{sentence}."


def _describe_permutation(settings: Settings, *, has_intervals: bool) -> str:
    sentence = (
        f"Permutation importance is the mean deterioration in {settings['score']} over "
        f"{format_count(settings['n_repeats'], 'permutation')}"
    )
    if has_intervals:
        sampling_unit = _get_sampling_unit_name(settings)
        sentence += f", with 95% confidence intervals from the influence of each {sampling_unit}"
    return f"{sentence}."


def _get_sampling_unit_name(settings: Settings) -> str:
    if "folds" not in settings:  # the settings of `explain` do not record `groups` or `time`
        return "sampling unit"
    return "row" if settings["folds"] == "random" else "group or block"


def _describe_tests(report: ReportRecord) -> Iterator[str]:
    result = report.primary_result
    procedure = "the procedure of Benjamini and Hochberg (1995)"
    if result.verdicts is not None:
        yield _TEST_DESCRIPTIONS[report.settings["tests"]]
        yield f"The false discovery rate was controlled at 5% by {procedure}."
    elif result.matters is not None:
        probe_clause = (
            ", and its importance exceeded that of a random probe" if result.probes else ""
        )
        yield (
            f"A feature was considered significant if its one-sided p-value passed {procedure} at "
            f"a false discovery rate of 5%{probe_clause}."
        )
