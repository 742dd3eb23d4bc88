"""Adapt ONNX models and ONNX Runtime sessions."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weighin.core.arrays import Array
from weighin.core.errors import WeighinError, format_list
from weighin.data.table import Table
from weighin.models.base import (
    InputMetadata,
    ModelAdapter,
    NetworkStructure,
    OutputMetadata,
    Preprocessing,
)
from weighin.models.capabilities import (
    HeadNames,
    ModelInputs,
    ModelOutputs,
    SupportsDecisions,
    SupportsSequenceAxis,
    SupportsTracing,
)
from weighin.models.onnx.runner import OnnxRunner
from weighin.models.onnx.sessions import import_onnx_module, load_session_proto
from weighin.models.onnx.sigmoid_output import has_sigmoid_output
from weighin.models.onnx.tracing.structure import (
    find_feature_axis,
    get_attributes,
    is_argmax_label,
    map_output_values,
)
from weighin.models.onnx.tracing.tracer import trace_graph
from weighin.models.sigmoid_output import SupportsSigmoidDetection
from weighin.network.tracing.lowering import TracedNetwork

_INT8_EPSILON = 2**-7
_LABEL_OUTPUT_NAMES = ("label", "output_label")  # of ONNX-ML classifiers
_UNKNOWN_GRAPH_REASON = "the file that its session was created from does not reproduce the session"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OnnxAdapter(
    ModelAdapter, SupportsTracing, SupportsSequenceAxis, SupportsDecisions, SupportsSigmoidDetection
):
    runner: OnnxRunner
    proto: Any  # `None` if only a session is available
    label_name: str | None  # the output with the predicted class
    # skl2onnx gives a binary classifier two columns, of which its network computes the second.
    drops_negative_class: bool = False

    def predict(self, inputs: ModelInputs) -> ModelOutputs:
        outputs = self.runner.predict(inputs)
        if self.drops_negative_class and getattr(outputs, "shape", ())[1:] == (2,):
            return outputs[:, 1:]
        return outputs

    def predict_decisions(self, inputs: ModelInputs) -> Array:
        names = [str(self.label_name), self.runner.head_names[0]]
        labels, scores = self.runner.compute_outputs(inputs, names)
        declared_classes = self.outputs.classes or self.runner.zipmap_keys.get(names[1])
        classes = declared_classes or range(max(scores[0].size, 2))
        indicators = labels.reshape(-1, 1) == np.array(classes, object)
        if not indicators.any(axis=1).all():
            raise WeighinError(
                f"The model's output {self.label_name} contains values other than its classes, "
                f"{format_list(classes)}. Pass a function that returns the scores or decisions.",
                code="unknown_predicted_label",
            )
        return np.asarray(indicators, np.float64)

    def trace_network(self, sample: Table | None, heads: HeadNames) -> TracedNetwork:
        value_names = map_output_values(self.proto.graph)
        outputs = {name: value_names[name] for name in self.runner.head_names}
        return trace_graph(self.proto, outputs, sample, heads)

    def has_sigmoid_output(self, inputs: ModelInputs, heads: HeadNames) -> bool:
        value_names = map_output_values(self.proto.graph)
        names = [value_names[name] for name in heads or self.runner.head_names]
        return has_sigmoid_output(self.proto.graph, names)

    def find_variable_axis(self, inputs: ModelInputs) -> int | None:
        return find_feature_axis(self.proto.graph)


def adapt_onnx_model(model: Any) -> OnnxAdapter:
    """Adapt a `ModelProto`, or an `InferenceSession`, which then computes the predictions."""
    if isinstance(model, import_onnx_module("onnx").ModelProto):
        return _adapt_proto(model, OnnxRunner(model))
    proto = load_session_proto(model)
    runner = OnnxRunner(proto, model)
    return _adapt_session(runner) if proto is None else _adapt_proto(proto, runner)


def _adapt_session(runner: OnnxRunner) -> OnnxAdapter:
    """Adapt a session whose graph is unknown, as a black box."""
    label_name = _find_label_output(runner, has_classes=False)
    excluded: set[type] = {SupportsTracing, SupportsSequenceAxis, SupportsSigmoidDetection}
    return OnnxAdapter(
        runner=runner,
        proto=None,
        label_name=label_name,
        inputs=_get_input_metadata(runner),
        structure=NetworkStructure(black_box_reason=_UNKNOWN_GRAPH_REASON),
        is_neural=True,
        excluded_capabilities=frozenset(excluded if label_name else {*excluded, SupportsDecisions}),
    )


def _adapt_proto(proto: Any, runner: OnnxRunner) -> OnnxAdapter:
    graph = proto.graph
    classes = _find_classes(graph)
    label_name = _find_label_output(runner, has_classes=classes is not None)
    score_name = map_output_values(graph)[runner.head_names[0]]
    has_custom_rule = label_name and not is_argmax_label(graph, label_name, score_name)
    is_quantized = any(node.op_type == "DynamicQuantizeLinear" for node in graph.node)
    adapter = OnnxAdapter(
        runner=runner,
        proto=proto,
        label_name=label_name,
        inputs=_get_input_metadata(runner),
        outputs=OutputMetadata(classes=classes, epsilon=_INT8_EPSILON if is_quantized else 0.0),
        preprocessing=Preprocessing(categories=_find_categories(graph)),
        is_neural=not any(node.domain == "ai.onnx.ml" for node in graph.node),
        excluded_capabilities=frozenset(() if has_custom_rule else {SupportsDecisions}),
    ).with_traced_structure()
    network = adapter.structure.network
    return replace(adapter, drops_negative_class=network is not None and network.widths[-1] == 1)


def _find_label_output(runner: OnnxRunner, *, has_classes: bool) -> str | None:
    """Return the output that holds the class which a classifier with one head predicts."""
    names = [
        name for name in runner.other_output_names if has_classes or name in _LABEL_OUTPUT_NAMES
    ]
    names = [name for name in names if name in _LABEL_OUTPUT_NAMES] or names
    return names[0] if len(names) == len(runner.head_names) == 1 else None


def _get_input_metadata(runner: OnnxRunner) -> InputMetadata:
    names = tuple(runner.input_names)
    row_shapes = [tuple(spec.shape[1:]) for spec in runner.input_specs]
    has_input_per_column = len(names) > 1 and all(shape in ((), (1,)) for shape in row_shapes)
    has_fixed_shape = len(names) == 1 and all(isinstance(size, int) for size in row_shapes[0])
    return InputMetadata(
        accepts_frames=has_input_per_column,
        argument_names=names,
        column_names=names if has_input_per_column else None,
        row_shape=row_shapes[0] if has_fixed_shape and row_shapes[0] else None,
    )


def _find_categories(graph: Any) -> tuple[Array, ...]:
    return tuple(
        np.array([category.decode() for category in attributes["cats_strings"]], object)
        for attributes in map(get_attributes, graph.node)
        if "cats_strings" in attributes
    )


def _find_classes(graph: Any) -> tuple[Any, ...] | None:
    from onnx.numpy_helper import to_array

    label_lists = [
        value
        for node in graph.node
        for name, value in get_attributes(node).items()
        if name.startswith("classlabels")
    ]
    label_lists += [
        to_array(tensor).tolist() for tensor in graph.initializer if tensor.name == "classes"
    ]
    if not label_lists or np.ndim(label_lists[0]) != 1:
        return None
    return tuple(label.decode() if isinstance(label, bytes) else label for label in label_lists[0])
