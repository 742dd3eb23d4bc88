"""Sentences that summarize model performance, the top features and the verdicts."""

from collections.abc import Iterator

import numpy as np

from weighin.results.records.effects import EffectsRecord
from weighin.results.records.formatting import format_count, format_number, join_names
from weighin.results.records.importance import ImportanceRecord, Verdict
from weighin.results.records.report import ReportRecord, Settings
from weighin.results.sections.effect_sentences import describe_curve

_MAX_DESCRIBED_CURVE_COUNT = 3
_MIN_DESCRIBED_RANGE_FRACTION = 0.1  # of the largest range among the described curves


def describe_performance(report: ReportRecord) -> Iterator[str]:
    result = next((result for result in report.results if result.baseline is not None), None)
    if result is not None and result.baseline is not None and result.constant_baseline is not None:
        row_kind = "held-out row" if "cv" in report.settings else "row"
        yield _describe_score(result, result.baseline, result.constant_baseline, row_kind)
    if quality := report.settings.get("quality"):
        if result is not None and result.score == quality["score"]:
            yield f"The linear baseline scores {quality['linear']:.3f}."
        else:
            yield (
                f"Its {quality['score']} is {quality['model']:.3f}, compared with "
                f"{quality['linear']:.3f} for the linear baseline."
            )


def _describe_score(
    result: ImportanceRecord, model_score: float, constant_score: float, row_kind: str
) -> str:
    metric = result.score
    if metric == "squared error":
        metric = "root mean squared error (RMSE)"
        model_score, constant_score = model_score**0.5, constant_score**0.5
    rows = "these rows" if result.rows is None else format_count(result.rows, row_kind)
    if np.isnan(model_score):
        return f"The model's {metric} is undefined on {rows}."
    sentence = f"The model's {metric} is {format_number(model_score)} on {rows}"
    if np.isnan(constant_score):
        return f"{sentence}; that of the constant baseline is undefined."
    return f"{sentence}, compared with {format_number(constant_score)} for the constant baseline."


def describe_findings(report: ReportRecord) -> Iterator[str]:
    result = report.primary_result
    verdicts = np.full(len(result.features), Verdict.YES) if result.words is None else result.words
    verdict_by_feature: dict[str, str] = {
        result.features[index]: verdicts[index]
        for index in result.shown_order
        if result.features[index] not in result.probes and not np.isnan(result.values[index])
    }
    is_partial = any(note.code == "partial_result" for note in report.notes)
    if is_partial and (missing := np.array(result.features)[np.isnan(result.values)].tolist()):
        yield f"This summary and the ranks exclude what was not reached: {join_names(missing)}."
    if not verdict_by_feature:
        return
    significant_names = [
        name for name, verdict in verdict_by_feature.items() if verdict != Verdict.NO
    ]
    if not significant_names:
        yield "No feature is statistically significant in this sample."
        return
    yield from _describe_top_features(report, significant_names, verdict_by_feature)
    if report.what_ifs is not None and not result.is_ordered_by_p_value:
        names = _filter_by_verdict(verdict_by_feature, Verdict.YES) or significant_names
        yield from _describe_curves(report.what_ifs, names, report.settings)
    if result.words is not None:
        yield _summarize_verdicts(verdict_by_feature, is_study=result.verdicts is not None)


def _filter_by_verdict(verdict_by_feature: dict[str, str], verdict: Verdict) -> list[str]:
    return [name for name in verdict_by_feature if verdict_by_feature[name] == verdict]


def _describe_top_features(
    report: ReportRecord, significant_names: list[str], verdict_by_feature: dict[str, str]
) -> Iterator[str]:
    result, clusters = report.primary_result, report.clusters
    top_name = next(name for name in result.ranking if name in verdict_by_feature)
    if result.is_ordered_by_p_value:
        yield f"The evidence is strongest for {join_names(significant_names, 3)}."
        if clusters is not None and clusters.p_values is not None:
            top_cluster = clusters.features[clusters.p_values.argmin()]
            yield f"Among the clusters of correlated features, it is strongest for {top_cluster}."
    elif verdict_by_feature[top_name] == Verdict.NO:
        yield f"There is significant evidence for {join_names(significant_names, 3)}."
        yield f"{top_name} has the largest importance, but it is not statistically significant."
    else:
        target = report.settings.get("target")
        subject = f"To predict {target}, the model" if target else "The model"
        yield f"{subject} relies most on {_format_ranking(result, significant_names)}."


def _format_ranking(result: ImportanceRecord, names: list[str]) -> str:
    """List the top features, stating their order only where the rank intervals support it."""
    if result.low is None or len(names) == 1:  # values without intervals have no sampling error
        return _format_first_and_second(names[0], names[1:3])
    if result.rank_low is None:
        return f"{join_names(names[:3])}; their order is uncertain"
    best_rank_by_name = dict(zip(result.features, result.rank_low, strict=True))
    first_names = [name for name in names if best_rank_by_name[name] == 1] or names[:1]
    if len(first_names) > 1:
        return f"{join_names(first_names)}; their ranks do not differ significantly"
    second_names = [name for name in names[1:] if best_rank_by_name[name] <= 2]
    return _format_first_and_second(first_names[0], second_names)


def _format_first_and_second(first_name: str, second_names: list[str]) -> str:
    return f"{first_name}, then on {join_names(second_names, 3)}" if second_names else first_name


def _describe_curves(effects: EffectsRecord, names: list[str], settings: Settings) -> Iterator[str]:
    curves = [
        effects.curve_by_feature[name]
        for name in names[:_MAX_DESCRIBED_CURVE_COUNT]
        if name in effects.curve_by_feature
    ]
    max_range = max((curve.effect_range for curve in curves), default=0)
    for curve in curves:
        if curve.effect_range > _MIN_DESCRIBED_RANGE_FRACTION * max_range:
            yield describe_curve(curve, effects.lines, settings)


def _summarize_verdicts(verdict_by_feature: dict[str, str], *, is_study: bool) -> str:
    sentences = []
    if count := len(_filter_by_verdict(verdict_by_feature, Verdict.YES)):
        predicate = (
            f"{'adds' if count == 1 else 'add'} significant information beyond the other features"
            if is_study
            else f"{'is' if count == 1 else 'are'} statistically significant"
        )
        total = format_count(len(verdict_by_feature), "feature")
        sentences.append(f"{count:,} of {total} {predicate}.")
    if names := _filter_by_verdict(verdict_by_feature, Verdict.SHARED):
        sentences.append(
            f"{join_names(names)} {'is' if len(names) == 1 else 'are'} associated with the target, "
            "but correlated features may carry the same information."
        )
    if names := _filter_by_verdict(verdict_by_feature, Verdict.NO):
        sentences.append(f"There is no significant evidence for {join_names(names)}.")
    return " ".join(sentences)


def explain_verdicts(result: ImportanceRecord) -> Iterator[str]:
    """Explain the row order, "shared", and verdicts that appear to contradict their intervals."""
    verdicts = result.words
    if verdicts is None or result.low is None:
        return
    if result.is_ordered_by_p_value:
        yield "The features are ordered by p-value."
    if (verdicts == Verdict.SHARED).any():
        yield (
            '"Shared" means that a feature is associated with the target, but correlated features '
            "may carry the same information."
        )
    if ((verdicts == Verdict.NO) & (result.low > 0)).any():
        scope = "" if result.verdicts is None else " and refer to the data rather than the model"
        yield (
            'A "no" can accompany a confidence interval above 0, because verdicts are corrected '
            f"for multiple testing{scope}."
        )
    if ((verdicts == Verdict.YES) & (result.low <= 0)).any():
        reason = (
            ", because the verdict comes from a more powerful, one-sided test"
            if result.verdicts is None
            else ": the interval measures how much these models use the feature, while the verdict "
            "comes from a more powerful test on the data"
        )
        yield f'A "yes" can accompany a confidence interval that contains 0{reason}.'
