import pytest
from result_fixtures import (
    TEXT_FORMATS,
    find_section,
    make_linear_problem,
    make_segmented_problem,
    parse_table_rows,
    render_result,
)

import weighin as wi


@pytest.mark.parametrize("text_format", TEXT_FORMATS)
def test_table_locates_minimum_and_maximum(text_format, tmp_path):
    model, X, _ = make_linear_problem()
    rows = parse_table_rows(render_result(wi.effects(model, X), text_format, tmp_path))
    assert float(rows["positive"][1]) < 0 < float(rows["positive"][2])
    assert float(rows["negative"][1]) > 0 > float(rows["negative"][2])


def test_table_contains_effect_range_of_each_segment():
    model, X, _ = make_segmented_problem(200)
    effects = wi.effects(model, X, features=["a"], kind="partial_dependence", by="site")
    table = find_section(effects, "Effects by site").table
    ranges = {column.title: float(column.cells[0]) for column in table.columns}
    grid = effects["a"].grid
    assert ranges == pytest.approx({"0": 0, "1": 2 * (grid[-1] - grid[0])}, abs=0.01)
