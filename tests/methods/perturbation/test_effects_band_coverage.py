from support import sample_normal

import weighin as wi


def test_partial_dependence_band_has_nominal_coverage():
    covered_count = 0
    for seed in range(100):
        X = sample_normal(300, 2, seed)
        curve = wi.effects(lambda X: X[:, 0] * (1 + X[:, 1]), X, kind="partial_dependence")["x0"]
        covered_count += curve.low[3, 0] <= curve.grid[3] <= curve.high[3, 0]
    assert 90 <= covered_count <= 99


def test_rug_spans_feature_range():
    X = sample_normal(300, 2)
    curve = wi.effects(lambda X: X[:, 0], X, kind="partial_dependence")["x0"]
    assert curve.rug[[0, -1]].tolist() == [X[:, 0].min(), X[:, 0].max()]
