import inspect

import pytest
from support import import_framework

from weighin.core.arrays import to_host


@pytest.fixture
def device():
    """Without a GPU, the index makes weighin use its PyTorch back end on the CPU."""
    return "cuda" if import_framework("torch").cuda.is_available() else "cpu:0"


@pytest.fixture(autouse=True)
def forbid_implicit_conversion(monkeypatch):
    """A CPU tensor converts to a NumPy array implicitly, which would hide a failure on a GPU."""
    tensor_type = import_framework("torch").Tensor
    convert = tensor_type.__array__

    def convert_explicitly(tensor, *args, **kwargs):
        assert inspect.currentframe().f_back.f_code is to_host.__code__
        return convert(tensor, *args, **kwargs)

    monkeypatch.setattr(tensor_type, "__array__", convert_explicitly)
