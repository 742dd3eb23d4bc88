import numpy as np
import pytest
from result_fixtures import find_section, predict_with_interaction
from scipy.special import expit, softmax
from sklearn.tree import DecisionTreeClassifier
from support import (
    add_noise,
    make_linear_network,
    make_random_network,
    sample_normal,
    wrap_as_black_box,
)

import weighin as wi


def make_additive_network(head, output_count):
    hidden_weights = np.kron(np.eye(4), [[3.0, -2.0]]).astype(np.float32)
    output_weights = (3 * sample_normal(8, output_count)).astype(np.float32)
    return wi.Network.from_weights([hidden_weights, output_weights], None, "relu", head)


def test_product_term_has_unit_strength_and_other_pairs_have_zero():
    result = wi.interactions(predict_with_interaction, sample_normal(5000, 4))
    assert result.pairs[0] == ("x0", "x1")
    assert result.low[0] < 1 < result.high[0]
    assert not result.values[1:].any()


@pytest.mark.parametrize("is_black_box", [False, True])
@pytest.mark.parametrize(
    ("head", "output_count"), [("identity", 1), ("sigmoid", 1), ("softmax", 3)]
)
def test_saturated_additive_model_has_exactly_zero_interactions(is_black_box, head, output_count):
    network = make_additive_network(head, output_count)
    model = wrap_as_black_box(network) if is_black_box else network
    output_kind = None if head == "identity" else "probabilities"
    assert not wi.interactions(model, sample_normal(1000, 4), output_kind=output_kind).values.any()


def test_classifier_interactions_use_logits():
    X = sample_normal(2000, 3)
    expected = wi.interactions(predict_with_interaction, X).values
    binary = wi.interactions(
        lambda X: expit(predict_with_interaction(X)), X, output_kind="probabilities"
    )
    assert np.allclose(binary.values, expected)
    multiclass = wi.interactions(
        lambda X: softmax(np.outer(predict_with_interaction(X), [1, 0, -1]), axis=1), X
    )
    assert np.allclose(multiclass.by_output, np.outer(expected, [1, 0, 1]))
    tree = DecisionTreeClassifier(random_state=0).fit(X, X[:, 0] * X[:, 1] > 0)
    assert wi.interactions(tree, X).values[0] > 0.1


def test_compiled_backend_matches_black_box():
    network, X = make_random_network([5, 20, 10, 2]), sample_normal(400, 5)
    X[:, 3:] = X[:, 3:].round()
    expected = wi.interactions(wrap_as_black_box(network), X).values
    assert np.allclose(wi.interactions(network, X).values, expected)


def test_screening_finds_weak_pair_among_200_features():
    result = wi.interactions(
        lambda X: X[:, :150].sum(axis=1) + X[:, 170] * X[:, 190] / 4, sample_normal(600, 200)
    )
    assert result.ranking[0] == "x170 × x190"
    assert len(result.pairs) == 120


def test_surface_equals_partial_dependence():
    X = sample_normal(400, 3)
    surface = wi.effects(predict_with_interaction, X, features=[("x0", "x1")])["x0", "x1"]
    assert np.allclose(surface.values[..., 0], np.outer(*surface.grids) + np.sin(X[:, 2]).mean())
    assert surface.counts.sum() == 400


def test_default_report_includes_interactions_only_if_present():
    X = sample_normal(400, 3)
    report = wi.explain(predict_with_interaction, X, add_noise(predict_with_interaction(X)))
    assert "x0 with x1" in find_section(report, "Feature interactions").sentences[0]
    assert wi.explain(make_linear_network(1, 2, 3), X).interactions is None
