"""The values that flow through a model during tracing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import numpy as np

from weighin.core.arrays import Array, FloatArray, IntArray
from weighin.network.tracing.errors import ShapeMismatchError, UnsupportedModelError

type Constant = FloatArray | float


@dataclass(frozen=True, eq=False)
class SymbolicTensor:
    """A tensor in which each element is the output of a graph unit, times `scale` plus `shift`.

    All arrays have the shape of one row, without the batch axis.
    """

    units: IntArray  # indices into the concatenated units of all graph nodes
    scale: FloatArray
    shift: FloatArray

    @classmethod
    def from_units(cls, units: IntArray) -> SymbolicTensor:
        return cls(units, np.ones(units.shape), np.zeros(units.shape))

    @classmethod
    def from_constant(cls, values: Array) -> SymbolicTensor:
        return cls(np.zeros(values.shape, int), np.zeros(values.shape), values.astype(np.float64))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.units.shape

    @property
    def size(self) -> int:
        return self.units.size

    @property
    def is_unscaled(self) -> bool:
        return bool((self.scale == 1).all() and not self.shift.any())

    def rearrange(self, function: Callable[[Array], Array]) -> SymbolicTensor:
        """Apply a `function` that only selects, repeats or reorders elements."""
        return SymbolicTensor(function(self.units), function(self.scale), function(self.shift))

    def reshape(self, shape: tuple[int, ...]) -> SymbolicTensor:
        return self.rearrange(lambda elements: elements.reshape(shape))

    def flatten(self) -> SymbolicTensor:
        return self.rearrange(np.ravel)

    def apply_affine(self, scale: Constant = 1.0, shift: Constant = 0.0) -> SymbolicTensor:
        """Multiply by `scale` and add `shift`, which broadcast as they would against a batch."""
        operands = (self.units[None], self.scale[None], self.shift[None], scale, shift)
        try:
            broadcast = [np.asarray(array[0]) for array in np.broadcast_arrays(*operands)]
        except ValueError:
            missing_count = max(np.size(scale), np.size(shift)) - self.size
            raise ShapeMismatchError(
                "it scales along an axis other than the feature axis", missing_count
            ) from None
        units, inner_scale, inner_shift, outer_scale, outer_shift = broadcast
        return SymbolicTensor(
            units,
            np.asarray(inner_scale * outer_scale),
            np.asarray(inner_shift * outer_scale + outer_shift),
        )

    def normalize(
        self,
        mean: Constant,
        variance: Constant,
        gain: Constant | None = None,
        offset: Constant | None = None,
    ) -> SymbolicTensor:
        """Compute `gain * (self - mean) / sqrt(variance) + offset`."""
        scale = (1.0 if gain is None else gain) / np.sqrt(np.asarray(variance, np.float64))
        return self.apply_affine(scale, (0.0 if offset is None else offset) - mean * scale)


type TensorOrConstant = SymbolicTensor | Constant


def negate_operand(operand: TensorOrConstant) -> TensorOrConstant:
    return operand.apply_affine(-1.0) if isinstance(operand, SymbolicTensor) else -1.0 * operand


def trace_rearrangement(
    tensors: Sequence[SymbolicTensor], row_count: int, operation: Callable[..., Iterable[Array]]
) -> list[SymbolicTensor]:
    """Trace an `operation` that only moves elements, by running it on batches of their indices."""
    starts = accumulate((tensor.size for tensor in tensors), initial=0)
    index_batches = [
        np.arange(start, start + tensor.size).reshape(tensor.shape)[None].repeat(row_count, 0)
        for tensor, start in zip(tensors, starts, strict=False)
    ]
    elements, outputs = concatenate_flattened(tensors), []
    for indices in operation(*index_batches):
        if indices.shape[:1] != (row_count,) or (indices != indices[0]).any():
            raise UnsupportedModelError("it moves values between rows")
        selected = elements.rearrange(partial(np.take, indices=indices[0].astype(int)))
        outputs.append(selected.rearrange(np.asarray))
    return outputs


def concatenate_flattened(tensors: Sequence[SymbolicTensor]) -> SymbolicTensor:
    return SymbolicTensor(
        np.concatenate([tensor.units.ravel() for tensor in tensors]),
        np.concatenate([tensor.scale.ravel() for tensor in tensors]),
        np.concatenate([tensor.shift.ravel() for tensor in tensors]),
    )


def broadcast_tensors(
    first: SymbolicTensor, second: SymbolicTensor
) -> tuple[SymbolicTensor, SymbolicTensor]:
    if len(first.shape) != len(second.shape):
        raise UnsupportedModelError("it combines values from different rows")
    broadcast = partial(np.broadcast_to, shape=np.broadcast_shapes(first.shape, second.shape))
    return first.rearrange(broadcast), second.rearrange(broadcast)
