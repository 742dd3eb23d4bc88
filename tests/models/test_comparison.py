import numpy as np
from support import sample_normal

from weighin.models.comparison import are_encodings_close, are_outputs_close, matches_reference

OUTPUTS = sample_normal(100, 2)


def test_output_tolerance_grows_with_the_model_epsilon():
    assert are_outputs_close(OUTPUTS + 1e-3, OUTPUTS, OUTPUTS, epsilon=0)
    assert not are_outputs_close(OUTPUTS + 0.1, OUTPUTS, OUTPUTS, epsilon=0)
    assert are_outputs_close(OUTPUTS + 0.1, OUTPUTS, OUTPUTS, epsilon=2**-7)


def test_extreme_row_does_not_loosen_the_reference_tolerance():
    expected = OUTPUTS.copy()
    expected[0] = 1e9
    actual = expected * (1 + 1e-6)
    assert matches_reference(actual, expected, epsilon=0)
    actual[1] += 0.1
    assert not matches_reference(actual, expected, epsilon=0)


def test_encodings_may_contain_missing_values():
    encoded = OUTPUTS.copy()
    encoded[0, 0] = np.nan
    assert are_encodings_close(encoded, encoded + 1e-8)
    assert not are_encodings_close(encoded, encoded + 1e-4)
    assert not are_encodings_close(encoded, OUTPUTS)


def test_arrays_of_different_shapes_are_never_close():
    zeros, column = np.zeros((5, 2)), np.zeros((5, 1))
    assert not are_outputs_close(column, zeros, zeros, epsilon=0)
    assert not matches_reference(column, zeros, epsilon=0)
    assert not are_encodings_close(zeros, column)
