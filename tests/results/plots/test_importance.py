from dataclasses import replace

import pytest
from matplotlib import pyplot
from result_fixtures import (
    get_legend_labels,
    get_markup_report,
    get_tick_labels,
    get_wide_report,
    make_importance_with_nan,
    make_segmented_problem,
)
from support import (
    make_linear_network,
    make_random_network,
    raises_code,
    sample_labels,
    sample_normal,
)

import weighin as wi


@pytest.mark.filterwarnings("ignore:Glyph")  # the default font has no CJK glyphs
def test_plots_draw_with_escaped_names():
    report = get_markup_report()
    feature_axes = [
        report["permutation"].plot(),
        report["olden"].plot(kind="outputs"),
        report.plot(),
        report.plot(kind="network"),
    ]
    for ax in feature_axes:
        ax.figure.canvas.draw()
        assert r"\$x\$" in get_tick_labels(ax)
    report.effects.plot().canvas.draw()


def test_plot_uses_existing_axes():
    ax = pyplot.figure().add_subplot()
    assert wi.olden(make_linear_network(1, 2)).plot(ax) is ax
    assert get_tick_labels(ax) == ["x1", "x0"]


def test_plot_of_500_features_keeps_top_features_and_probe():
    network, X = make_random_network((500, 4, 3), head="softmax"), sample_normal(100, 500)
    result = wi.permutation(network, X, sample_labels(network.predict(X)), probes=["x7"])
    labels = get_tick_labels(result.plot())
    assert len(labels) <= 31
    assert "x7" in labels


def test_truncated_labels_are_distinct():
    report = get_wide_report()
    for ax in (report.plot(), report.plot(kind="network"), report["permutation"].plot()):
        labels = get_tick_labels(ax)
        assert len(set(labels)) == len(labels)


def test_ranking_plot_converts_squared_error_to_rmse():
    result = get_wide_report()["permutation"]
    expected = result.shuffled[0] ** 0.5 - result.baseline**0.5
    assert result.plot().lines[1].get_xdata()[0] == pytest.approx(expected)


def test_segment_plot_supports_results_without_intervals():
    model, X, _ = make_segmented_problem(60)
    result = wi.shapley(model, X, by="site").importance()
    ax = result.plot()
    assert get_legend_labels(ax) == ["0", "1"]
    assert not ax.collections
    assert ax.lines[1].get_xdata() == pytest.approx(result.segments[1].values[result.order])


@pytest.mark.parametrize("kind", ["ranking", "segments"])
def test_plot_supports_nan_values(kind):
    segment = make_importance_with_nan()
    ax = replace(segment, segments={"p": segment, "q": segment}, by="site").plot(kind=kind)
    ax.figure.canvas.draw()
    assert get_tick_labels(ax) == ["a", "c", "undefined"]


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        ("outputs", "no_output_values"),
        ("lags", "no_lags"),
        ("segments", "no_segments"),
        ("other", "unknown_kind"),
    ],
)
def test_plot_rejects_unavailable_kind(kind, code):
    with raises_code(code, kind):
        make_importance_with_nan().plot(kind=kind)
