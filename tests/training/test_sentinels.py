import numpy as np
import pandas as pd
import pytest

from weighin.training.encoder import Encoder
from weighin.training.sentinels import find_sentinel

MEASUREMENTS = np.random.default_rng(0).normal(50, 10, 100)


@pytest.mark.parametrize(
    ("value", "frequency", "is_sentinel"),
    [(-200, 3, True), (9999, 3, True), (-1, 3, True), (9999, 2, False), (500, 3, False)],
)
def test_sentinel_must_be_extreme_and_repeated(value, frequency, is_sentinel):
    sentinel = find_sentinel(np.append(MEASUREMENTS, [value] * frequency))
    assert (sentinel and sentinel.value) == (value if is_sentinel else None)


def test_sentinel_gets_an_indicator_and_does_not_set_the_scale():
    frame = pd.DataFrame({"x": np.append(MEASUREMENTS, [9999] * 50)})
    values, indicator = Encoder.fit(frame).transform(frame).T
    np.testing.assert_array_equal(indicator, frame.x == 9999)
    assert values[:100].std() == pytest.approx(1)
    assert values[100:].min() > values[:100].max()
