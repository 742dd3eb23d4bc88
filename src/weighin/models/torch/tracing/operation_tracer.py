"""A PyTorch function mode that propagates symbolic tensors through one forward pass."""

from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import torch

from weighin.models.containers import list_inputs
from weighin.models.torch.tracing.operations import (
    FunctionCall,
    TraceResult,
    get_function_name,
    trace_call,
)
from weighin.models.torch.tracing.writes import WriteCounter, list_write_targets
from weighin.network.tracing.builder import GraphBuilder
from weighin.network.tracing.errors import (
    LAYER_SHAPE_REASON,
    ShapeMismatchError,
    UnsupportedModelError,
)
from weighin.network.tracing.symbolic_tensor import SymbolicTensor

# An error propagates like a value, since it matters only if it reaches an output.
type TracedValue = SymbolicTensor | UnsupportedModelError

# Functions that return a Python object which is independent of the values of a tensor.
_TYPE_QUERIES = {
    "get", "dim", "ndimension", "type", "isfloatingpoint", "iscomplex", "iscontiguous", "getdevice",
    "hash", "repr", "registerhook",
}  # fmt: skip
_SIZE_QUERIES = {"size", "len", "numel", "nelement", "symsize", "symnumel"}


class _TracedTensor(NamedTuple):
    tensor: torch.Tensor  # the reference prevents Python from reusing its id
    value: TracedValue
    write_count: int  # of its storage, when `value` was recorded


class OperationTracer(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Associates each tensor that depends on `inputs` with a symbolic tensor or an error."""

    def __init__(
        self, builder: GraphBuilder, inputs: Sequence[torch.Tensor], *, are_shapes_inferred: bool
    ) -> None:
        super().__init__()
        self._builder = builder
        self._first_input = inputs[0]
        self._row_count = len(inputs[0])
        self._are_shapes_inferred = are_shapes_inferred
        self._traced_tensors: dict[int, _TracedTensor] = {}
        self._writes = WriteCounter()
        self._register_tensors(inputs, builder.inputs)

    def find_symbolic(self, value: object) -> TracedValue | None:
        """Return `None` if `value` does not depend on the inputs."""
        traced = self._traced_tensors.get(id(value))
        recorded_count = 0 if traced is None else traced.write_count
        if torch.is_tensor(value) and self._writes.get_count(value) != recorded_count:
            return UnsupportedModelError("it modifies a tensor in place through a view")
        return None if traced is None else traced.value

    def find_first_error(self) -> UnsupportedModelError | None:
        return _find_error(traced.value for traced in self._traced_tensors.values())

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        values = (item for argument in (*args, *kwargs.values()) for item in list_inputs(argument))
        operands = [operand for operand in map(self.find_symbolic, values) if operand is not None]
        if not operands:
            return function(*args, **kwargs)
        name = get_function_name(function).replace("_", "").lower()
        self._builder.operation_name = name
        upstream_error = _find_error(operands)
        call = FunctionCall(name, function, args, kwargs, self.find_symbolic, self._row_count)
        traced = upstream_error or self._trace_call(call, operands)
        if not isinstance(traced, UnsupportedModelError):
            return self._create_result(call, traced)
        result = function(*args, **kwargs)
        _check_value_independent(name, result, upstream_error)
        targets = list_write_targets(call)
        for target in targets:
            self._writes.add_write(target)
        self._register_tensors([*targets, *list_inputs(result)], repeat(traced))
        return result

    def _create_result(self, call: FunctionCall, traced: TraceResult) -> Any:
        """Return tensors that represent `traced`, without running the function."""
        outputs = traced if isinstance(traced, list) else [traced]
        if targets := list_write_targets(call):
            if traced is not self.find_symbolic(targets[0]):  # dropout writes nothing
                self._writes.add_write(targets[0])
            self._register_tensors(targets, outputs)
            return targets[0]
        placeholders = [
            self._first_input.new_zeros(self._row_count, *output.shape) for output in outputs
        ]
        if call.may_return_view:
            for placeholder in placeholders:
                self._writes.add_view(placeholder, (*call.args, *call.kwargs.values())[0])
        self._register_tensors(placeholders, outputs)
        return tuple(placeholders) if isinstance(traced, list) else placeholders[0]

    def _trace_call(
        self, call: FunctionCall, operands: Sequence[Any]
    ) -> TraceResult | UnsupportedModelError:
        try:
            result = trace_call(self._builder, call)
            if self._are_shapes_inferred and len(operands) == 1:
                self._check_not_broadcast(operands[0], result)
        except ShapeMismatchError as error:
            error.input_indices = self._builder.find_input_indices(operands[0])
            raise
        except UnsupportedModelError as error:
            return error
        return result

    def _check_not_broadcast(self, operand: SymbolicTensor, result: TraceResult) -> None:
        """Reject a one-column input that broadcasts against a scaler, which has the true width."""
        if isinstance(result, list) or len(result.shape) != 1 or result.size <= 1:
            return
        is_single_column = operand.shape == (1,) and self._builder.find_source_node(operand) == 0
        if is_single_column and (result.units == operand.units).all() and result.scale.all():
            raise ShapeMismatchError(LAYER_SHAPE_REASON, result.size - 1)

    def _register_tensors(self, tensors: Iterable[Any], values: Iterable[TracedValue]) -> None:
        for tensor, value in zip(tensors, values, strict=False):
            if torch.is_tensor(tensor):
                self._traced_tensors[id(tensor)] = _TracedTensor(
                    tensor, value, self._writes.get_count(tensor)
                )


def _find_error(values: Iterable[TracedValue]) -> UnsupportedModelError | None:
    return next((value for value in values if isinstance(value, UnsupportedModelError)), None)


def _check_value_independent(
    name: str, result: object, upstream_error: UnsupportedModelError | None
) -> None:
    """Raise if `result` is a Python object on which the module could branch differently by row."""
    if name in _SIZE_QUERIES or isinstance(result, torch.Size):
        if upstream_error:  # an unsupported operation, such as `nonzero`, may determine the size
            raise upstream_error
        return
    has_tensors = any(map(torch.is_tensor, list_inputs(result)))
    if not (has_tensors or result is None or name in _TYPE_QUERIES):
        raise upstream_error or UnsupportedModelError(
            "its control flow depends on the values of its input"
        )
