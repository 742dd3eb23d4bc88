"""Array type aliases, and the operations that code shared between NumPy and devices needs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# The dtype in a name documents intent. NumPy's stubs cannot track dtypes through arithmetic.
type Array = NDArray[Any]
type FloatArray = NDArray[Any]
type IntArray = NDArray[Any]
type BoolArray = NDArray[Any]
# An array of any array API library, such as a PyTorch tensor on a GPU. NumPy arrays qualify.
type DeviceArray = Any


def get_namespace(array: DeviceArray) -> Any:
    """Return the array API namespace of `array`."""
    if isinstance(array, np.ndarray):
        return np
    from array_api_compat import array_namespace

    return array_namespace(array)


def to_device(values: Array, like: DeviceArray) -> DeviceArray:
    """Return `values` in the library and on the device of `like`."""
    if isinstance(like, np.ndarray):
        return values
    return get_namespace(like).asarray(np.require(values, None, ["C", "W"]), device=like.device)


def to_host(array: DeviceArray) -> Array:
    if isinstance(array, np.ndarray):
        return array
    from array_api_compat import to_device as move_array

    return np.asarray(move_array(array, "cpu"))


def sum_by_index(indices: DeviceArray, values: DeviceArray, size: int) -> DeviceArray:
    """Sum the rows of `values` that share an index, giving shape (size, *values.shape[1:]).

    The array API has no scatter-add, so this uses `bincount`, which NumPy, PyTorch, CuPy and JAX
    all provide.
    """
    xp, trailing_shape = get_namespace(values), tuple(values.shape[1:])
    width = int(np.prod(trailing_shape))
    if width != 1:
        offsets = xp.arange(width, device=values.device)
        indices = xp.reshape(xp.astype(indices, xp.int64)[:, None] * width + offsets, (-1,))
    sums = xp.bincount(indices, xp.reshape(values, (-1,)), minlength=size * width)
    return xp.reshape(xp.astype(sums, xp.float64, copy=False), (size, *trailing_shape))
