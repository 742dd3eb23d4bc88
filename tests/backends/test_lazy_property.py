import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from weighin.backends.lazy_property import lazy_property


class CallCounter:
    def __init__(self, failure_count=0):
        self.call_count = 0
        self.failure_count = failure_count

    @lazy_property
    def value(self):
        self.call_count += 1
        time.sleep(0.02)
        if self.call_count <= self.failure_count:
            raise RuntimeError
        return self.call_count


def test_concurrent_access_computes_once():
    counter = CallCounter()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: counter.value, range(4))) == [1] * 4
    assert pickle.loads(pickle.dumps(counter)).call_count == 1


def test_exception_is_not_cached():
    counter = CallCounter(failure_count=1)
    with pytest.raises(RuntimeError):
        _ = counter.value
    assert counter.value == 2
