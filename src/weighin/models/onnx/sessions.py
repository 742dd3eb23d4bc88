"""Create ONNX Runtime sessions, and recover the graph that a caller's session runs."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from weighin.core.arrays import Array
from weighin.core.errors import import_optional
from weighin.core.seeding import create_rng
from weighin.models.onnx.tracing.structure import ModelProto, get_attributes

_LOG_SEVERITY_FATAL = 4
_PROBE_SIZE = 8  # of each dynamic axis


def import_onnx_module(module_name: str) -> Any:
    return import_optional(module_name, "An ONNX model", "onnx onnxruntime")


def create_session(proto: ModelProto, providers: list[str]) -> Any:
    runtime = import_onnx_module("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level = _LOG_SEVERITY_FATAL  # errors are raised as exceptions anyway
    return runtime.InferenceSession(proto.SerializeToString(), options, providers)


def get_element_type(spec: Any) -> str:
    """Return the NumPy name of the element type of an input or output, or "string"."""
    element_type: str = spec.type.removeprefix("tensor(").removesuffix(")")
    return "float32" if element_type == "float" else element_type


def unzip_maps(rows: list[dict[Any, float]], keys: Sequence[Any]) -> Array:
    """Convert the output of a ZipMap to a column for each of `keys`."""
    return np.array(list(map(itemgetter(*keys), rows)), np.float32)


def load_session_proto(session: Any) -> ModelProto | None:
    """Return the graph that `session` runs, or `None` if its file no longer reproduces it."""
    onnx = import_onnx_module("onnx")
    try:
        # A session retains the bytes or the path that it was created from.
        if session._model_bytes:
            return onnx.load_from_string(session._model_bytes)
        proto = onnx.load(session._model_path)
        return proto if _reproduces_session(proto, session) else None
    except Exception:  # the file is gone, is in the ORT format, or has other inputs or outputs
        return None


def _reproduces_session(proto: ModelProto, session: Any) -> bool:
    rng = create_rng(0, "reading")
    feeds = {spec.name: _create_probe(spec, proto, rng) for spec in session.get_inputs()}
    actual_outputs = create_session(proto, session.get_providers()).run(None, feeds)
    pairs = zip(actual_outputs, session.run(None, feeds), strict=True)
    return all(_are_outputs_equal(actual, expected) for actual, expected in pairs)


def _create_probe(spec: Any, proto: ModelProto, rng: np.random.Generator) -> Array:
    """Return values in [0, 1), which are also valid as category codes, or a known category."""
    shape = [size if isinstance(size, int) else _PROBE_SIZE for size in spec.shape]
    element_type = get_element_type(spec)
    if element_type == "string":
        return np.full(shape, _find_first_category(proto, spec.name), object)
    return rng.random(shape).astype(element_type)


def _find_first_category(proto: ModelProto, input_name: str) -> str:
    names = {input_name}
    for node in proto.graph.node:
        if not names.isdisjoint(node.input):
            if categories := get_attributes(node).get("cats_strings"):
                return str(categories[0].decode())
            names.update(node.output)
    return ""


def _are_outputs_equal(actual: Any, expected: Any) -> bool:
    if isinstance(expected, list):
        keys = list(expected[0])  # a missing key raises
        return _are_outputs_equal(unzip_maps(actual, keys), unzip_maps(expected, keys))
    if expected.dtype.kind != "f" or actual.shape != expected.shape:
        return np.array_equal(actual, expected)
    return np.allclose(actual, expected, rtol=1e-4, atol=1e-6, equal_nan=True)
