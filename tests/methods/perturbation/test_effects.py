import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn.inspection import partial_dependence
from sklearn.neural_network import MLPRegressor
from support import (
    add_noise,
    has_note,
    import_framework,
    make_linear_network,
    make_random_network,
    raises_code,
    sample_normal,
)

import weighin as wi
from weighin.methods.perturbation.effects_grids import format_level

CORRELATED = sample_normal(6000, 3) @ np.array([[1, 0.8, 0], [0, 0.6, 0], [0, 0, 2]])
MEAN_KINDS = ["ale", "partial_dependence"]


def predict_product(X):
    return X[:, 0] * X[:, 1]


def make_mixed_frame(row_count):
    frame = pd.DataFrame(sample_normal(row_count, 2), columns=["u", "v"])
    return frame.assign(color=np.random.default_rng(1).choice(["red", "green", "blue"], row_count))


def predict_mixed(frame):
    return frame.u * frame.v + frame.u**2 + 2.0 * (frame.color == "red") * (1 + frame.v)


def test_ale_of_additive_model_is_centered_term():
    curve = wi.effects(lambda X: X[:, 0] ** 2 + 3 * X[:, 1], CORRELATED, grid_size=200)["x0"]
    expected = np.array(curve.grid) ** 2 - np.mean(CORRELATED[:, 0] ** 2)
    np.testing.assert_allclose(curve.values[:, 0], expected, atol=0.05)


@pytest.mark.parametrize(("kind", "is_linear"), [("ale", True), ("partial_dependence", False)])
def test_only_partial_dependence_extrapolates(kind, is_linear):
    def predict(X):
        return X[:, 0] + 100 * (np.abs(X[:, 0] - X[:, 1]) > 3)

    X = np.random.default_rng(0).uniform(0, 10, (2000, 1)) + [0, 0.1]
    curve = wi.effects(predict, X, kind=kind)["x0"]
    assert np.allclose(np.diff(curve.values[:, 0]), np.diff(curve.grid)) == is_linear


@pytest.mark.filterwarnings("ignore:Stochastic")
def test_partial_dependence_matches_scikit_learn():
    model = MLPRegressor(hidden_layer_sizes=(8,), max_iter=20, random_state=0)
    model.fit(CORRELATED, add_noise(CORRELATED @ [1, -2, 0.5]))
    X = CORRELATED.round()  # with few distinct values, both libraries use them all as the grid
    curve = wi.effects(model, X, kind="partial_dependence")["x1"]
    expected = partial_dependence(model, X, [1])["average"]
    np.testing.assert_allclose(curve.values.T, expected, atol=1e-9)


def test_lek_profiles_fix_other_features_at_quantiles():
    X = sample_normal(501, 2)
    curve = wi.effects(predict_product, X, kind="lek")["x0"]
    expected = np.outer(curve.grid, np.quantile(X[:, 1], np.linspace(0, 1, 6)))
    np.testing.assert_allclose(curve.values, expected)


def test_one_hot_block_has_one_point_per_level():
    frame = pd.get_dummies(pd.DataFrame({"c": list("abc") * 20}))
    curve = wi.effects(make_linear_network(1, 2, 6), frame)["c"]
    values_by_level = dict(zip(curve.grid, curve.values[:, 0], strict=True))
    assert values_by_level == pytest.approx({"c_a": -2, "c_b": -1, "c_c": 3})


def test_surface_matches_closed_form():
    X = sample_normal(400, 3)
    result = wi.effects(lambda X: predict_product(X) + X[:, 2], X, features=[(0, 1)], grid_size=6)
    (surface,) = result.surfaces
    np.testing.assert_allclose(surface.values[..., 0], np.outer(*surface.grids) + X[:, 2].mean())
    assert (result.kind, result.curves, surface.counts.sum()) == ("partial_dependence", (), 400)


@pytest.mark.parametrize("kind", [*MEAN_KINDS, "lek"])
@pytest.mark.parametrize("scale", [1, 1e-12])
def test_sample_weight_equals_repeated_rows(kind, scale):
    frame, counts = make_mixed_frame(200), np.random.default_rng(2).integers(4, size=200)
    options = {"kind": kind, "features": ["u", "v", "color", ("u", "color")], "grid_size": 7}
    weighted = wi.effects(predict_mixed, frame, sample_weight=counts * scale, **options)
    repeated = wi.effects(predict_mixed, frame.iloc[np.arange(200).repeat(counts)], **options)
    for actual, expected in zip(weighted.curves, repeated.curves, strict=True):
        assert actual.grid == expected.grid
        np.testing.assert_allclose(actual.values, expected.values, atol=1e-9)
        np.testing.assert_array_equal(actual.rug, expected.rug)
    np.testing.assert_allclose(weighted.surfaces[0].values, repeated.surfaces[0].values)
    np.testing.assert_allclose(weighted.surfaces[0].counts, repeated.surfaces[0].counts)


@pytest.mark.parametrize("option", ["groups", "time"])
def test_dependent_rows_widen_bands(option):
    groups = np.arange(2000) // 100
    X = np.column_stack([sample_normal(2000, 1), sample_normal(20, 1, seed=1)[groups]])
    independent = wi.effects(predict_product, X)["x0"]
    dependent = wi.effects(predict_product, X, **{option: groups})["x0"]
    np.testing.assert_allclose(dependent.values, independent.values, atol=1e-12)
    assert np.mean(dependent.high - dependent.low) > 3 * np.mean(independent.high - independent.low)


def test_segment_partial_dependence_averages_segment_rows():
    X = sample_normal(600, 3)
    labels = np.where(X[:, 2] > 0, "high", "low")
    options = {"kind": "partial_dependence", "features": [0, (0, 1)]}
    result = wi.effects(lambda X: X[:, 0] * X[:, 2] + X[:, 1], X, by=labels, **options)
    assert set(result.segments) == {"high", "low"}
    for label, segment in result.segments.items():
        means, curve, surface = X[labels == label].mean(axis=0), segment["x0"], segment.surfaces[0]
        assert curve.grid == result["x0"].grid
        np.testing.assert_allclose(curve.values[:, 0], np.array(curve.grid) * means[2] + means[1])
        assert (curve.low < curve.high).all()
        expected = np.add.outer(np.array(surface.grids[0]) * means[2], surface.grids[1])
        np.testing.assert_allclose(surface.values[..., 0], expected)
        assert surface.counts.sum() == (labels == label).sum()


def test_segment_ale_is_centered_on_segment_rows():
    X = np.random.default_rng(0).uniform(0, 2, (4000, 2))
    labels = np.where(X[:, 0] > 1, "high", "low")
    result = wi.effects(make_linear_network(3, 1), X, by=labels)
    np.testing.assert_allclose(
        result["x0"].values, wi.effects(make_linear_network(3, 1), X)["x0"].values
    )
    grid, values = np.array(result["x0"].grid), result.segments["high"]["x0"].values[:, 0]
    np.testing.assert_allclose(values[grid > 1], 3 * (grid[grid > 1] - 1.5), atol=0.05)
    assert np.isnan(values[grid < 0.8]).all()


def test_segment_ale_of_category_is_centered_on_segment_levels():
    frame = pd.DataFrame({"c": list("aaab" * 25 + "abbb" * 25)})
    labels = np.repeat(["first", "second"], 100)
    result = wi.effects(lambda frame: 4.0 * (frame.c == "b"), frame, by=labels)
    np.testing.assert_allclose(result["c"].values[:, 0], [-2, 2])
    np.testing.assert_allclose(result.segments["first"]["c"].values[:, 0], [-1, 3])
    np.testing.assert_allclose(result.segments["second"]["c"].values[:, 0], [-3, 1])


@pytest.mark.parametrize("features", [None, [(0, 1)]])
def test_segment_without_weight_is_omitted(features):
    labels = np.repeat(["weighted", "unweighted"], 100)
    options = {"by": labels, "sample_weight": 1.0 * (labels == "weighted"), "features": features}
    result = wi.effects(predict_product, sample_normal(200, 2), **options)
    assert list(result.segments) == ["weighted"]
    assert has_note(result, "empty_segment", "unweighted")


@pytest.mark.parametrize("option", ["groups", "time", "by"])
def test_lek_rejects_options_that_need_row_averages(option):
    with raises_code("unsupported_option", option):
        wi.effects(predict_product, sample_normal(60, 2), kind="lek", **{option: np.arange(60) % 6})


def test_surfaces_alone_reject_groups():
    with raises_code("unsupported_option", "groups"):
        wi.effects(predict_product, sample_normal(60, 2), features=[(0, 1)], groups=np.arange(60))


def test_constant_feature_has_no_curve():
    X = sample_normal(60, 2) * [1, 0]
    result = wi.effects(predict_product, X)
    assert result.features == ("x0",)
    assert has_note(result, "no_feature_grid", "x1")
    for features in (["x1"], [("x0", "x1")]):
        with raises_code("no_feature_grid", "x1"):
            wi.effects(predict_product, X, features=features)


@pytest.mark.parametrize("kind", MEAN_KINDS)
def test_dask_input_matches_array(kind):
    dask_array = import_framework("dask.array")
    network, X = make_random_network((3, 8, 2)), sample_normal(900, 3)
    actual = wi.effects(network, dask_array.from_array(X, chunks=(300, 3)), kind=kind)
    for curve in wi.effects(network, X, kind=kind).curves:
        assert actual[curve.feature].grid == curve.grid
        np.testing.assert_allclose(actual[curve.feature].values, curve.values, atol=1e-9)


@pytest.mark.parametrize(
    ("value", "expected"), [(2.0, "2"), (2.5, "2.5"), (np.nan, "(missing)"), ("a", "a")]
)
def test_format_level(value, expected):
    assert format_level(value) == expected


@pytest.mark.parametrize("convert", [float, Decimal])
def test_numbers_in_an_object_frame_get_a_numeric_grid(convert):
    def predict(rows):
        return np.asarray(rows, float) @ [2.0, -1.0]

    frame = pd.DataFrame(sample_normal(200, 2), columns=["a", "b"])
    expected = wi.effects(predict, frame)["a"]
    curve = wi.effects(predict, frame.map(convert).astype(object))["a"]
    np.testing.assert_allclose(curve.grid, expected.grid)
    np.testing.assert_allclose(curve.values, expected.values)


def test_memory_is_linear_in_the_column_count():
    network, X = make_random_network([400, 4, 1]), sample_normal(100, 400)
    wi.effects(network, X, features=0)
    tracemalloc.start()
    wi.effects(network, X, n_jobs=1)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20 * 400 * 400 * 8 / 2  # half of one row for every grid point
