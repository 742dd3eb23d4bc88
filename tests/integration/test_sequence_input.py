import numpy as np
import pytest
from scipy.special import softmax
from support import add_noise, assert_same_importance, has_note, sample_normal

import weighin as wi

X = sample_normal(400, 15).reshape(400, 5, 3)


def predict_from_lags(X):
    return 2 * X[:, -1, 0] + X[:, -3, 1]


Y = predict_from_lags(X)


def test_all_steps_of_a_variable_are_permuted_jointly_in_either_axis_order():
    result = wi.permutation(predict_from_lags, X, Y, n_repeats=399)
    np.testing.assert_allclose(
        result.values, [8 * X[:, -1, 0].var(ddof=1), 2 * X[:, -3, 1].var(ddof=1), 0]
    )
    transposed_result = wi.permutation(
        lambda X: predict_from_lags(X.swapaxes(1, 2)),
        X.swapaxes(1, 2),
        Y,
        n_repeats=399,
        feature_axis=1,
    )
    assert_same_importance(transposed_result, result)


def test_lags_give_one_value_per_variable_and_step():
    result = wi.permutation(predict_from_lags, X, Y, lags=True, feature_names=["a", "b", "c"])
    assert result.ranking[:2] == ("a[t-0]", "b[t-2]")
    assert np.count_nonzero(result.values) == 2
    assert result.plot().images[0].get_array().shape == (3, 5)


@pytest.mark.parametrize("method", [wi.permutation, wi.sage, wi.conditional])
@pytest.mark.parametrize("is_left_padded", [False, True])
def test_perturbations_preserve_padding(method, is_left_padded):
    padded = X.copy()
    padded[np.arange(5) >= 1 + np.arange(400)[:, None] % 5] = 0
    if is_left_padded:
        padded = padded[:, ::-1]

    def predict_padded(X):
        assert ((X == 0).all(axis=2) == (X == 0).any(axis=2)).all()
        return X[:, :, 0].sum(axis=1) + (X[:, :, 1] != 0).sum(axis=1)

    result = method(predict_padded, padded, add_noise(predict_padded(padded)))
    assert result.values[0] > 1
    assert has_note(result, "padding_preserved")
    assert method is wi.sage or result.values[1] == 0


def test_per_step_class_labels_are_scored():
    def predict_logits(X):
        return 2 * X

    logits = predict_logits(X)
    labels = logits.argmax(axis=2)
    expected_loss = -np.log(softmax(logits, axis=2).max(axis=2)).mean()
    assert wi.permutation(predict_logits, X, labels).baseline == pytest.approx(expected_loss)
    for scoring in ("accuracy", "f1_macro", "f1_weighted"):
        result = wi.permutation(predict_logits, X, labels, scoring=scoring, n_repeats=2)
        assert result.baseline == pytest.approx(1)
