"""Traces a PyTorch module by intercepting the functions that one forward pass calls."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import torch

from weighin.core.errors import WeighinError
from weighin.core.prediction_meter import charge_predictions
from weighin.data.table import Table
from weighin.models.outputs import get_named_outputs, select_heads
from weighin.models.torch.tracing.operation_tracer import OperationTracer
from weighin.network.tracing.builder import GraphBuilder
from weighin.network.tracing.errors import (
    SEQUENCE_OUTPUT_REASON,
    ShapeMismatchError,
    UnsupportedModelError,
)
from weighin.network.tracing.lowering import TracedNetwork, lower_graph
from weighin.network.tracing.symbolic_tensor import SymbolicTensor

type InputShapes = Sequence[tuple[int, ...]]
type InputTemplate = dict[Any, None] | None  # the keys, if the inputs are passed by name

_MAX_SHAPE_TRIAL_COUNT = 400
_MAX_RANK_SEARCH_INPUT_COUNT = 4  # further inputs are assumed to be 2-D
_MAX_CAUSE_LENGTH = 100
_UNTRACEABLE_REASON = "its forward method cannot be traced"


@dataclass(frozen=True, eq=False, kw_only=True)
class TraceableModule:
    """A module, with the information that is required to call it."""

    module: torch.nn.Module
    call: Callable[[InputTemplate, list[torch.Tensor]], Any]
    evaluation_mode: Callable[[], AbstractContextManager[Any]]
    dtype: torch.dtype
    device: torch.device
    required_inputs: tuple[str, ...] | None  # parameter names of `forward`
    possible_inputs: tuple[str, ...]  # also those that default to `None`
    row_count: int


class _ForwardError(UnsupportedModelError):
    """The module raised an exception, possibly because of the shapes of its inputs."""


def trace_module(
    target: TraceableModule, sample: Table | None, heads: tuple[str, ...] | None
) -> TracedNetwork:
    """Trace with the input shapes of `sample`, or else with declared or inferred shapes."""
    if sample is not None:
        keys = [spec.key for spec in sample.inputs]
        template = dict.fromkeys(keys) if isinstance(keys[0], str) else None
        return _trace_with_shapes(target, heads, [spec.shape for spec in sample.inputs], template)
    if shapes := _get_exported_shapes(target.module):
        return _trace_with_shapes(target, heads, shapes)
    required_count = len(target.required_inputs) if target.required_inputs else 1
    input_counts = range(required_count, max(required_count, len(target.possible_inputs)) + 1)
    trace = partial(_trace_with_shapes, target, heads, are_shapes_inferred=True)
    traced = _search_input_shapes(trace, input_counts)
    input_count = len(traced.input_shapes)
    if traced.input_mapping is None or input_count == required_count:
        return traced
    input_mapping = replace(traced.input_mapping, names=target.possible_inputs[:input_count])
    return replace(traced, input_mapping=input_mapping)


def _trace_with_shapes(
    target: TraceableModule,
    heads: tuple[str, ...] | None,
    shapes: InputShapes,
    template: InputTemplate = None,
    *,
    are_shapes_inferred: bool = False,
) -> TracedNetwork:
    builder = GraphBuilder(shapes)
    inputs = [
        torch.zeros(target.row_count, *shape, dtype=target.dtype, device=target.device)
        for shape in shapes
    ]
    charge_predictions(target.row_count)
    tracer = OperationTracer(builder, inputs, are_shapes_inferred=are_shapes_inferred)
    try:
        with target.evaluation_mode(), torch.no_grad(), tracer:
            result = target.call(template, inputs)
    except (UnsupportedModelError, WeighinError):
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0][:_MAX_CAUSE_LENGTH]
        forward_error = _ForwardError(f"{_UNTRACEABLE_REASON} ({cause})")
        raise tracer.find_first_error() or forward_error from error
    if heads:
        outputs = select_heads(heads, result)
    else:
        outputs = list((get_named_outputs(result) or {"": result}).values())
    return lower_graph(builder, [_require_symbolic(tracer, output) for output in outputs])


def _require_symbolic(tracer: OperationTracer, output: object) -> SymbolicTensor:
    value = tracer.find_symbolic(output) or UnsupportedModelError(_UNTRACEABLE_REASON)
    if isinstance(value, UnsupportedModelError):
        raise value
    if len(value.shape) > 1:
        raise UnsupportedModelError(SEQUENCE_OUTPUT_REASON)
    return value


def _get_exported_shapes(module: torch.nn.Module) -> InputShapes:
    """Return the static row shapes that an exported program declares, or an empty list."""
    nodes = module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ()
    examples = [node.meta.get("val") for node in nodes if node.op == "placeholder"]
    shapes = [tuple(example.shape[1:]) for example in examples if torch.is_tensor(example)]
    return shapes if all(isinstance(size, int) for shape in shapes for size in shape) else []


def _search_input_shapes(
    trace: Callable[[InputShapes], TracedNetwork], input_counts: range
) -> TracedNetwork:
    """Widen each input from one column until the layers accept it. Modules declare no shapes."""
    candidates = deque(
        (*shapes, *[(1,)] * (count - len(shapes)))
        for count in input_counts
        for shapes in product([(1,), ()], repeat=min(count, _MAX_RANK_SEARCH_INPUT_COUNT))
    )
    visited: set[InputShapes] = set()
    errors: list[UnsupportedModelError] = []
    while candidates and len(visited) < _MAX_SHAPE_TRIAL_COUNT:
        shapes = candidates.popleft()
        if shapes in visited:
            continue
        visited.add(shapes)
        try:
            return trace(shapes)
        except ShapeMismatchError as error:
            errors.append(error)
            for index in reversed(error.input_indices or range(len(shapes))):
                if shapes[index] and error.missing_count > 0:
                    widened_shape = (shapes[index][0] + error.missing_count,)
                    candidates.appendleft((*shapes[:index], widened_shape, *shapes[index + 1 :]))
        except UnsupportedModelError as error:
            errors.append(error)
    shape_independent_errors = (
        error for error in errors if not isinstance(error, ShapeMismatchError | _ForwardError)
    )
    raise next(shape_independent_errors, errors[0])
