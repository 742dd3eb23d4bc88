"""Assemble the sections of a report, in the order that every format uses."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from weighin.core.notes import filter_warnings
from weighin.results.plots.report import create_report_figure
from weighin.results.records.importance import ImportanceRecord
from weighin.results.records.report import ReportRecord
from weighin.results.sections.attributions import build_shapley_section
from weighin.results.sections.effects import build_curve_section, build_surface_charts
from weighin.results.sections.findings import describe_findings, describe_performance
from weighin.results.sections.importance import (
    build_cluster_section,
    build_contrast_section,
    build_importance_chart,
    build_interaction_section,
)
from weighin.results.sections.layout import Chart, Section, build_note_sections, build_title_section
from weighin.results.sections.method_comparison import build_method_comparison_section
from weighin.results.sections.methods_paragraph import build_reproducibility_section
from weighin.results.sections.ranking import build_ranking_section
from weighin.results.sections.segments import build_segment_section

_TITLE = "Feature importance"
_MAX_PAIR_COUNT = 5


def build_importance_sections(result: ImportanceRecord) -> list[Section]:
    if result.contrast:
        section = build_contrast_section(result)
    elif result.pairs:
        alt_text = "Feature pairs ranked by interaction strength"
        chart = build_importance_chart(result, "ranking", alt_text, name="interactions")
        section = build_interaction_section(result, [chart])
    else:
        return build_report_sections(ReportRecord((result,), result.notes))
    return [
        build_title_section(section.title, result.notes),
        replace(section, title="Estimates"),
        *([build_segment_section(result)] if result.segments else []),
        *build_note_sections(result.notes),
    ]


def build_report_sections(report: ReportRecord) -> list[Section]:
    sections = [_build_summary_section(report)]
    if sentences := list(describe_performance(report)):
        sections.append(_build_performance_section(report, sentences))
    sections.append(build_ranking_section(report))
    if report.clusters:
        sections.append(build_cluster_section(report.clusters))
    sections += _build_segment_sections(report)
    if report.comparison:
        sections.append(build_contrast_section(report.comparison))
    if report.attributions:
        sections.append(build_shapley_section(report.attributions))
    if report.effects:
        sections.append(build_curve_section(report.effects))
    if report.interactions:
        sections += _build_interaction_sections(report, report.interactions)
    if len(report.compared) > 1:
        sections.append(build_method_comparison_section(report))
    if report.wiring:
        alt_text = "The units with the largest weights, and the connections between them"
        chart = _build_report_chart(report, "network", alt_text)
        sections.append(Section("Network diagram", charts=[chart]))
    sections += build_note_sections(report.notes)
    if report.settings:
        sections.append(build_reproducibility_section(report))
    return sections


def _build_report_chart(report: ReportRecord, kind: str, alt_text: str) -> Chart:
    return Chart(alt_text, partial(create_report_figure, report, kind), name=kind)


def _build_summary_section(report: ReportRecord) -> Section:
    target = report.settings.get("target")
    return Section(
        f"{_TITLE} for {target}" if target else _TITLE,
        list(describe_findings(report)),
        filter_warnings(report.notes),
        caption="Importance describes what the model uses. It does not establish causation.",
    )


def _build_performance_section(report: ReportRecord, sentences: list[str]) -> Section:
    alt_text = "Observed versus predicted values"
    charts = [_build_report_chart(report, "fit", alt_text)] if report.fit else []
    return Section("Model performance", sentences, charts=charts, is_in_summary=True)


def _build_segment_sections(report: ReportRecord) -> Iterator[Section]:
    """Yield a section for each requested method with segments, or for the first default one."""
    results = [result for result in report.results if result.segments]
    for index, result in enumerate(results if report.has_requested_methods else results[:1]):
        yield build_segment_section(result, f"{result.method}_segments" if index else "segments")


def _build_interaction_sections(
    report: ReportRecord, interactions: ImportanceRecord
) -> Iterator[Section]:
    charts = build_surface_charts(report.effects) if report.effects else []
    yield build_interaction_section(interactions, charts, _MAX_PAIR_COUNT)
    if interactions.segments:
        yield build_segment_section(interactions, "interactions_segments", _MAX_PAIR_COUNT)
