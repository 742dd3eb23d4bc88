from support import add_noise, sample_normal

import weighin as wi


def test_conditional_selector_keeps_one_of_two_near_duplicates():
    X = sample_normal(400, 4)
    X[:, 1] = X[:, 0] + 0.01 * X[:, 1]
    selector = wi.Selector(method="conditional").fit(X, add_noise(2 * X[:, 0] + X[:, 2]))
    support_mask, scores = selector.get_support(), selector.curve_["score"]
    assert support_mask[:2].sum() == 1
    assert support_mask[2:].tolist() == [True, False]
    assert scores.index.tolist() == [4, 3, 2, 1]
    assert scores[2] < 0.2 < 0.8 < scores[1]
