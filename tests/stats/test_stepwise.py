import numpy as np
from support import add_noise, sample_normal

from weighin.stats.stepwise import TermLibrary

X = sample_normal(300, 8)
TARGETS = add_noise(X[:, [5]] * 3 + X[:, [2]] + 4)
LIBRARY = TermLibrary(X.T.copy(), np.arange(8)[:, None])


def test_stepwise_fit_equals_least_squares_on_the_selected_terms():
    fit = LIBRARY.fit_stepwise(TARGETS)
    assert fit.terms[:2] == [5, 2]
    design = np.c_[np.ones(300), X[:, fit.terms]]
    np.testing.assert_allclose(fit.fitted_values, design @ np.linalg.lstsq(design, TARGETS)[0])


def test_terms_can_be_excluded_limited_and_forced():
    assert 5 not in LIBRARY.fit_stepwise(TARGETS, excluded_feature=5).terms
    assert LIBRARY.fit_stepwise(TARGETS, max_term_count=1).terms == [5]
    assert sorted(LIBRARY.fit_stepwise(TARGETS, forced_term_count=8).terms) == list(range(8))


def test_constant_target_selects_no_terms():
    fit = LIBRARY.fit_stepwise(np.ones((300, 1)), forced_term_count=8)
    assert fit.terms == []
    np.testing.assert_array_equal(fit.fitted_values, 1)


def test_integer_weights_give_the_fit_of_repeated_rows():
    counts, source_features = np.arange(300) % 4, np.arange(8)[:, None]
    weighted_library = TermLibrary(X.T.copy(), source_features, counts.astype(float))
    repeated_library = TermLibrary(X.repeat(counts, axis=0).T.copy(), source_features)
    actual = weighted_library.fit_stepwise(TARGETS, forced_term_count=8)
    expected = repeated_library.fit_stepwise(TARGETS.repeat(counts, axis=0), forced_term_count=8)
    np.testing.assert_allclose(actual.fitted_values.repeat(counts, axis=0), expected.fitted_values)
