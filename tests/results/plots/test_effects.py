from dataclasses import replace

import numpy as np
from result_fixtures import get_legend_labels, make_segmented_problem, parse_table_rows

import weighin as wi
from weighin.results.records.effects import Curve


def test_plot_has_one_line_per_segment_within_limits():
    model, X, _ = make_segmented_problem(200)
    effects = wi.effects(model, X, by="site")
    ax = effects.plot(feature="a")
    assert get_legend_labels(ax) == ["0", "1"]
    assert ax.get_legend().get_title().get_text() == "site"
    lower_limit, upper_limit = ax.get_ylim()
    for label, segment in effects.segments.items():
        values = segment["a"].values[:, 0]
        np.testing.assert_array_equal(ax.lines[label].get_ydata(), values)
        assert lower_limit < values.min() <= values.max() < upper_limit


def test_segment_plot_uses_dominant_output_and_supports_nan():
    curve = Curve("a", (0.0, 1.0), np.array([[0.0, 0.0], [1.0, 5.0]]))
    overall = wi.Effects("ale", (curve,), ("small", "large"))
    undefined = replace(overall, curves=(replace(curve, values=np.full((2, 2), np.nan)),))
    effects = replace(overall, segments={"p": overall, "q": undefined}, by="site")
    ax = effects.plot(feature="a")
    assert ax.lines[0].get_ydata().tolist() == [0, 5]
    assert "large" in ax.get_ylabel()
    assert parse_table_rows(repr(effects).split("by site")[1])["a"] == ["5.00", "n/a"]


def test_segmenting_feature_has_single_overall_line():
    model, X, _ = make_segmented_problem(200)
    effects = wi.effects(model, X, by="site")
    ax = effects.plot(feature="site")
    assert get_legend_labels(ax) == ["all rows"]
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), effects["site"].values[:, 0])
    legends = [get_legend_labels(ax) for ax in effects.plot().axes if ax.get_legend()]
    assert legends == [["0", "1"]]
