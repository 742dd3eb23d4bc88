"""Predictions of an ONNX model, computed by ONNX Runtime."""

import copy
from collections import OrderedDict
from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from weighin.core.arrays import Array
from weighin.core.errors import WeighinError, format_list
from weighin.models.capabilities import ModelInputs, ModelOutputs
from weighin.models.containers import list_inputs
from weighin.models.onnx.sessions import create_session, get_element_type, unzip_maps
from weighin.models.onnx.tracing.structure import ModelProto, find_zipmap_keys, map_output_values

# The number of fixed-size batches on which a dynamic batch size is tested.
_TRIAL_BATCH_COUNT = 4
_SCORE_TYPES = ("tensor(float", "tensor(double", "tensor(bfloat", "seq(map(")


class OnnxRunner:
    def __init__(self, proto: ModelProto | None, session: Any = None) -> None:
        """Run the caller's `session`, or else `proto`. With a session, the graph may be unknown."""
        self._providers = session.get_providers() if session else ["CPUExecutionProvider"]
        self._caller_session = session
        self._value_names = {} if proto is None else map_output_values(proto.graph)
        # Without a graph, the keys are recorded from the first output.
        self.zipmap_keys = {} if proto is None else find_zipmap_keys(proto.graph)
        self._proto = None if proto is None else _remove_zipmap_outputs(proto)
        specs = self._session.get_outputs()
        output_names = [spec.name for spec in specs] if session else list(self._value_names)
        is_score = [spec.type.startswith(_SCORE_TYPES) for spec in specs]
        self.head_names = list(compress(output_names, is_score)) or output_names
        self.other_output_names = [name for name in output_names if name not in self.head_names]
        first_shape = self.input_specs[0].shape
        size = first_shape[0] if first_shape else None
        self._fixed_batch_size = size if isinstance(size, int) and size > 0 else None
        self._has_tried_dynamic_batch_size = proto is None

    @cached_property
    def _session(self) -> Any:
        return self._caller_session or create_session(self._proto, self._providers)

    @cached_property
    def input_specs(self) -> list[Any]:
        return list(self._session.get_inputs())

    @property
    def input_names(self) -> list[str]:
        return [spec.name for spec in self.input_specs]

    def __getstate__(self) -> dict[str, Any]:
        """Omit the sessions, which cannot be pickled. One is recreated on first use."""
        if self._proto is None:
            raise WeighinError(
                "The InferenceSession cannot be sent to another process, and its file does not "
                "reproduce it. Pass the result of load_model instead.",
                code="session_not_serializable",
            )
        cached_names = ("_session", "input_specs")
        state = {name: value for name, value in vars(self).items() if name not in cached_names}
        return state | {"_caller_session": None}

    def predict(self, inputs: ModelInputs) -> ModelOutputs:
        heads = self.compute_outputs(inputs, self.head_names)
        if len(heads) == 1:
            return heads[0]
        return OrderedDict(zip(self.head_names, heads, strict=True))

    def compute_outputs(self, inputs: ModelInputs, names: Sequence[str]) -> list[Array]:
        arrays = self._prepare_inputs(inputs)
        if self._fixed_batch_size and not self._has_tried_dynamic_batch_size:
            trial_row_count = _TRIAL_BATCH_COUNT * self._fixed_batch_size
            if len(arrays[0]) > trial_row_count:
                self._try_dynamic_batch_size([array[:trial_row_count] for array in arrays])
        return self._run_in_batches(arrays, names)

    def _prepare_inputs(self, inputs: ModelInputs) -> list[Array]:
        names = self.input_names
        has_matching_keys = isinstance(inputs, dict) and set(inputs) == set(names)
        if hasattr(inputs, "columns") or has_matching_keys:
            arrays = [np.asarray(inputs[name]) for name in names]
        else:
            arrays = list_inputs(inputs)
            if isinstance(inputs, dict) or len(arrays) != len(names):
                raise WeighinError(
                    f"The model expects the inputs {format_list(names)}. Pass X as a dict with "
                    "those keys.",
                    code="input_name_mismatch",
                )
        return [
            _convert_input(array, spec)
            for array, spec in zip(arrays, self.input_specs, strict=True)
        ]

    def _run_session(self, session: Any, arrays: list[Array], names: Sequence[str]) -> list[Array]:
        feeds = dict(zip(self.input_names, arrays, strict=True))
        is_original = session is self._caller_session
        value_names = list(names) if is_original else [self._value_names[name] for name in names]
        return list(map(self._to_array, names, session.run(value_names, feeds)))

    def _to_array(self, name: str, output: Any) -> Array:
        if not isinstance(output, list):
            return np.atleast_1d(np.asarray(output))
        return unzip_maps(output, self.zipmap_keys.setdefault(name, sorted(output[0])))

    def _run_in_batches(self, arrays: list[Array], names: Sequence[str]) -> list[Array]:
        batch_size, row_count = self._fixed_batch_size, len(arrays[0])
        if batch_size is None:
            return self._run_session(self._session, arrays, names)
        padded_row_count = -(-row_count // batch_size) * batch_size
        batches = (np.arange(padded_row_count) % row_count).reshape(-1, batch_size)
        outputs = [
            self._run_session(self._session, [array[row_indices] for array in arrays], names)
            for row_indices in batches
        ]
        return [np.concatenate(head)[:row_count] for head in zip(*outputs, strict=True)]

    def _try_dynamic_batch_size(self, arrays: list[Array]) -> None:
        """Remove the fixed batch size if the outputs are unchanged. Most graphs only declare it."""
        self._has_tried_dynamic_batch_size = True
        expected_heads = self._run_in_batches(arrays, self.head_names)
        proto = _make_batch_size_dynamic(self._proto, self.input_names)
        try:
            session = create_session(proto, self._providers)
            actual_heads = self._run_session(session, arrays, self.head_names)
        except Exception:  # the batch size is a constant of a Reshape node
            return
        if all(
            actual.shape == expected.shape and np.allclose(actual, expected, rtol=1e-4, atol=1e-6)
            for actual, expected in zip(actual_heads, expected_heads, strict=True)
        ):
            self._proto = proto
            self._session = session
            self._fixed_batch_size = None


def _convert_input(array: Array, spec: Any) -> Array:
    """Convert `array` to the element type and the rank of the graph input `spec`."""
    element_type = get_element_type(spec)
    if element_type == "string":
        array = array.astype(str).astype(object)
    elif element_type.startswith(("int", "uint")) and array.dtype.kind == "f" and (array % 1).any():
        raise WeighinError(
            f"The model's input {spec.name} has type {element_type}, but X contains non-integer "
            "values for it.",
            code="non_integer_input",
        )
    else:
        array = array.astype(element_type)
    if array.ndim == 1 and len(spec.shape) == 2:
        return array[:, None]
    return array[:, 0] if array.shape[1:] == (1,) and len(spec.shape) == 1 else array


def _make_batch_size_dynamic(proto: Any, input_names: list[str]) -> Any:
    proto = copy.deepcopy(proto)
    del proto.graph.value_info[:]
    inputs = [value for value in proto.graph.input if value.name in input_names]
    for value in (*inputs, *proto.graph.output):
        for dimension in value.type.tensor_type.shape.dim[:1]:
            dimension.dim_param = "rows"
    return proto


def _remove_zipmap_outputs(proto: ModelProto) -> ModelProto:
    """Output the input of each ZipMap instead, which is faster than a dict for each row."""
    from onnx.helper import make_empty_tensor_value_info

    value_names = map_output_values(proto.graph).values()
    proto = copy.deepcopy(proto)
    del proto.graph.output[:]
    proto.graph.output.extend(map(make_empty_tensor_value_info, value_names))
    return proto
