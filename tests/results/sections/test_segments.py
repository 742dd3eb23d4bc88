from dataclasses import replace

import pytest
from result_fixtures import find_section, make_importance_with_nan, make_segmented_problem

import weighin as wi


def list_segment_titles(result):
    return [section.title for section in result.build_sections() if "by site" in section.title]


@pytest.mark.parametrize(
    ("method", "title", "has_intervals"),
    [(wi.sensitivity, "Sensitivity by site", True), (wi.shapley, "Shapley by site", False)],
)
def test_table_has_one_column_per_segment(method, title, has_intervals):
    model, X, _ = make_segmented_problem(200)
    table = find_section(method(model, X, by="site"), title).table
    assert [column.title for column in table.columns] == ["0 (n=100)", "1 (n=100)"]
    assert [column.details is not None for column in table.columns] == [has_intervals] * 2
    assert 2 * float(table.columns[0].cells[0]) < float(table.columns[1].cells[0])


def test_report_shows_segments_of_requested_methods_or_first_default_method():
    model, X, y = make_segmented_problem(200)
    report = wi.explain(model, X, y, methods="permutation,sobol", by="site")
    assert list_segment_titles(report) == ["Permutation by site", "Sobol by site"]
    assert {"segments", "sobol_segments"} <= set(report.figures())
    default_report = replace(report, settings=report.settings | {"methods_chosen": False})
    assert list_segment_titles(default_report) == ["Permutation by site"]


def test_nan_feature_does_not_hide_segment_difference():
    first = make_importance_with_nan()
    second = replace(first, values=first.values + [0, 0, 5], influence=first.influence[:, ::-1])
    result = replace(first, segments={"p": first, "q": second}, by="site")
    assert find_section(result, "Sensitivity by site").sentences == [
        "c is more important where site is q than where it is p."
    ]
