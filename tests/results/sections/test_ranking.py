import numpy as np
import pytest
from result_fixtures import (
    TEXT_FORMATS,
    find_section,
    get_wide_report,
    make_importance_with_nan,
    make_linear_problem,
    parse_table_rows,
    render_result,
)

import weighin as wi

EXPECTED_VERDICTS = [{"yes"}, {"yes"}, {"no"}]
EXPECTED_DIRECTIONS = [{"up"}, {"down"}, set()]


def find_tokens(text, tokens):
    """Return the subset of `tokens` in the table row of each feature of the linear problem."""
    rows = parse_table_rows(text)
    return [tokens & set(rows[name]) for name in ("positive", "negative", "null")]


@pytest.mark.parametrize("text_format", TEXT_FORMATS)
def test_table_contains_verdicts(text_format, tmp_path):
    text = render_result(wi.permutation(*make_linear_problem()), text_format, tmp_path)
    assert find_tokens(text, {"yes", "no"}) == EXPECTED_VERDICTS


@pytest.mark.parametrize("text_format", TEXT_FORMATS)
def test_table_contains_directions(text_format, tmp_path):
    model, X, _ = make_linear_problem()
    text = render_result(wi.sensitivity(model, X), text_format, tmp_path)
    assert find_tokens(text, {"up", "down"}) == EXPECTED_DIRECTIONS


def test_command_prints_verdicts_and_directions(run_command, tmp_path):
    model, X, y = make_linear_problem()
    X.assign(y=y).to_csv(tmp_path / "table.csv", index=False)
    np.savez(tmp_path / "model.npz", model.layers[0].weights)
    arguments = tmp_path / "table.csv", "--model", tmp_path / "model.npz", "--target", "y"
    assert find_tokens(run_command(*arguments)[1], {"yes", "no"}) == EXPECTED_VERDICTS
    rows = parse_table_rows(run_command(*arguments, "--method", "sensitivity")[1])
    assert [rows["positive"][-1], rows["negative"][-1]] == ["up", "down"]


def test_table_converts_squared_error_to_rmse():
    report = get_wide_report()
    result = report["permutation"]
    assert f"{result.shuffled[0] ** 0.5 - result.baseline**0.5:,.0f}" in repr(report)
    assert "e6" not in repr(report)


def test_default_report_shows_only_directions_of_sensitivity():
    table = find_section(wi.explain(*make_linear_problem()), "Feature ranking").table
    expected = ["importance", "95% CI", "permuted", "significant", "rank", "Garson", "direction"]
    assert [column.title for column in table.columns] == expected


@pytest.mark.parametrize("text_format", TEXT_FORMATS)
def test_nan_value_interval_and_rank_are_not_available(text_format, tmp_path):
    rows = parse_table_rows(render_result(make_importance_with_nan(), text_format, tmp_path))
    assert rows["undefined"][:3] == ["n/a"] * 3
