"""Traces a Sequential or functional Keras model, layer by layer."""

from functools import partial, reduce
from typing import Any, cast

import keras
import numpy as np

from weighin.core.arrays import IntArray
from weighin.data.table import Table
from weighin.models.containers import list_inputs, pack_inputs
from weighin.models.keras.tracing.activations import find_activation_name
from weighin.models.keras.tracing.structure import (
    NOISE_LAYER_TYPES,
    get_builtin_type_name,
    get_named_inputs,
    name_outputs,
    run_layers,
    tensor_to_numpy,
)
from weighin.models.outputs import select_heads
from weighin.network.tracing.builder import GraphBuilder
from weighin.network.tracing.errors import (
    SEQUENCE_OUTPUT_REASON,
    VARIABLE_LENGTH_REASON,
    UnsupportedModelError,
)
from weighin.network.tracing.lowering import TracedNetwork, lower_graph
from weighin.network.tracing.symbolic_tensor import (
    SymbolicTensor,
    negate_operand,
    trace_rearrangement,
)

_IDENTITY_TYPES = ("InputLayer", "Identity", "ActivityRegularization", *NOISE_LAYER_TYPES)
_REARRANGEMENT_TYPES = (
    "GetItem", "Split", "Squeeze", "ExpandDims", "Stack", "Reshape", "Permute", "Concatenate",
    "Flatten",
)  # fmt: skip
_DIVISION_TYPES = ("TrueDivide", "Divide")
_ARITHMETIC_TYPES = ("Add", "Multiply", "Subtract", *_DIVISION_TYPES)
_MASK_DEPENDENT_TYPES = ("Multiply", "Softmax")
_ACTIVATIONS = {
    "Relu": "relu", "Sigmoid": "sigmoid", "Tanh": "tanh", "Silu": "silu", "Selu": "selu",
    "Softplus": "softplus",
}  # fmt: skip
_KERAS_LEAKY_RELU_SLOPE = 0.2
_TRACE_ROW_COUNT = 2


def trace_model(
    model: keras.Model, sample: Table | None, heads: tuple[str, ...] | None
) -> TracedNetwork:
    """Trace `model`. `sample` supplies the input shapes if the model declares none."""
    named_inputs = get_named_inputs(model)
    shapes = [tuple(tensor.shape[1:]) for tensor in named_inputs.values()]
    if not shapes and sample is not None:
        shapes = [spec.shape for spec in sample.inputs]
    if not get_builtin_type_name(model) or not shapes:
        raise UnsupportedModelError(
            f"it is a {type(model).__name__}, whose call method cannot be traced"
        )
    if any(None in shape for shape in shapes):
        raise UnsupportedModelError(VARIABLE_LENGTH_REASON)
    builder = GraphBuilder(shapes)
    inputs = builder.inputs if len(shapes) > 1 else builder.inputs[0]
    trace_layer = partial(_trace_masked_layer, builder, set())
    result = name_outputs(model, run_layers(model, [inputs], {}, trace_layer))
    outputs = select_heads(heads, result) if heads else list_inputs(result)
    if any(len(output.shape) > 1 for output in outputs):
        raise UnsupportedModelError(SEQUENCE_OUTPUT_REASON)
    return lower_graph(builder, outputs, tuple(named_inputs) or None)


def _trace_masked_layer(
    builder: GraphBuilder,
    masked_tensors: set[SymbolicTensor],
    layer: keras.Layer,
    args: list[Any],
    kwargs: dict[str, Any],
) -> Any:
    """Trace `layer`, and follow the mask that an embedding with `mask_zero` attaches implicitly."""
    if not args:
        raise UnsupportedModelError(f"its layer {layer.name!r} is called with keywords only")
    type_name = get_builtin_type_name(layer)
    operands = (value for value in list_inputs(args[0]) if isinstance(value, SymbolicTensor))
    is_masked = not masked_tensors.isdisjoint(operands) and isinstance(layer, keras.Layer)
    if is_masked and type_name in _MASK_DEPENDENT_TYPES:
        raise UnsupportedModelError(f"its layer {layer.name!r} receives a mask")
    outputs = _trace_layer(builder, layer, args, kwargs)
    if (is_masked and layer.supports_masking) or (type_name == "Embedding" and layer.mask_zero):
        masked_tensors.add(outputs)
    return outputs


def _trace_layer(
    builder: GraphBuilder, layer: keras.Layer, args: list[Any], kwargs: dict[str, Any]
) -> Any:
    builder.operation_name = layer.name
    type_name, x = get_builtin_type_name(layer), args[0]
    if type_name in _IDENTITY_TYPES:
        return x
    if kwargs.get("training"):
        raise UnsupportedModelError(f"its layer {layer.name!r} is called with training=True")
    if getattr(layer, "quantization_mode", None):
        raise UnsupportedModelError(f"its layer {layer.name!r} is quantized")
    if type_name in _REARRANGEMENT_TYPES:
        return _trace_rearrangement(layer, args, kwargs)
    # The operation `keras.ops.average` has the same class name as the layer, but is a reduction.
    is_average = type_name == "Average" and isinstance(layer, keras.Layer)
    if type_name in _ARITHMETIC_TYPES or is_average:
        return _trace_arithmetic(builder, layer, list_inputs(x) if len(args) == 1 else args)
    options = [*args[1:], *(value for name, value in kwargs.items() if name != "training")]
    if any(option is not None for option in options):
        raise _build_unsupported_error(layer)
    if type_name == "Dense":
        outputs = builder.apply_dense(x, tensor_to_numpy(layer.kernel), tensor_to_numpy(layer.bias))
        return _trace_activation(builder, layer.activation, outputs)
    if type_name == "Cast":
        return builder.apply_cast(x, layer.dtype)
    return (
        _trace_normalization(builder, layer, x)
        or _trace_lookup(builder, layer, x)
        or _trace_activation_layer(builder, layer, x)
    )


def _trace_rearrangement(
    layer: keras.Layer, args: list[Any], kwargs: dict[str, Any]
) -> SymbolicTensor | list[SymbolicTensor]:
    type_name, operands = get_builtin_type_name(layer), list_inputs(args[0])

    def rearrange_indices(*index_batches: IntArray) -> list[IntArray]:
        if type_name == "Concatenate":
            return [np.concatenate(index_batches, layer.axis)]
        indices = pack_inputs(args[0], [batch.astype(np.int32) for batch in index_batches])
        return list(map(tensor_to_numpy, list_inputs(layer.call(indices, *args[1:], **kwargs))))

    if not all(isinstance(operand, SymbolicTensor) for operand in operands):
        raise UnsupportedModelError(f"its layer {layer.name!r} concatenates a constant")
    outputs = trace_rearrangement(operands, _TRACE_ROW_COUNT, rearrange_indices)
    return outputs if type_name == "Split" else outputs[0]


def _trace_arithmetic(builder: GraphBuilder, layer: keras.Layer, args: list[Any]) -> SymbolicTensor:
    type_name = get_builtin_type_name(layer)
    operands: list[Any] = [
        argument if isinstance(argument, SymbolicTensor) else np.asarray(argument)
        for argument in args
    ]
    if type_name in _DIVISION_TYPES:
        dividend, divisor = operands
        if isinstance(divisor, SymbolicTensor):
            raise _build_unsupported_error(layer)
        return builder.multiply(dividend, 1 / divisor)
    if type_name == "Subtract":
        operands[1:] = map(negate_operand, operands[1:])
    operator = builder.multiply if type_name == "Multiply" else builder.add
    result = cast(SymbolicTensor, reduce(operator, operands))
    return result.apply_affine(1 / len(operands)) if type_name == "Average" else result


def _trace_normalization(
    builder: GraphBuilder, layer: keras.Layer, x: SymbolicTensor
) -> SymbolicTensor | None:
    match get_builtin_type_name(layer):
        case "BatchNormalization":
            builder.check_last_axis(x, layer.axis)
            variance = tensor_to_numpy(layer.moving_variance) + layer.epsilon
            gain, offset = tensor_to_numpy(layer.gamma), tensor_to_numpy(layer.beta)
            return x.normalize(tensor_to_numpy(layer.moving_mean), variance, gain, offset)
        case "LayerNormalization" if not layer.rms_scaling:
            builder.check_last_axis(x, layer.axis)
            gain, offset = tensor_to_numpy(layer.gamma), tensor_to_numpy(layer.beta)
            outputs = builder.apply_activation(x, "layer_norm", layer.epsilon)
            return outputs.normalize(0.0, 1.0, gain, offset)
        case "Normalization":
            mean, variance = tensor_to_numpy(layer.mean), tensor_to_numpy(layer.variance)
            if layer.invert:
                return x.apply_affine(np.sqrt(variance), mean)
            return x.normalize(mean, np.maximum(variance, keras.config.epsilon() ** 2))
        case "Rescaling":
            return x.apply_affine(layer.scale, layer.offset)
    return None


def _trace_lookup(
    builder: GraphBuilder, layer: keras.Layer, x: SymbolicTensor
) -> SymbolicTensor | None:
    match get_builtin_type_name(layer):
        case "Embedding":
            table = tensor_to_numpy(layer.embeddings)
            return builder.apply_lookup(x, table, wraps_negative_codes=True)
        case "CategoryEncoding" if x.size == 1:
            accepts_unknown = layer.output_mode != "count"
            indicators = builder.apply_one_hot(
                x, layer.num_tokens, accepts_unknown_codes=accepts_unknown
            )
            return indicators.flatten()
        case "StringLookup" | "IntegerLookup" if layer.num_oov_indices <= 1 and not layer.invert:
            return _trace_vocabulary_lookup(builder, layer, x)
    return None


def _trace_vocabulary_lookup(
    builder: GraphBuilder, layer: keras.Layer, x: SymbolicTensor
) -> SymbolicTensor | None:
    """Tabulate the layer's output for each token, and for an out-of-vocabulary value."""
    returns_codes = layer.output_mode == "int"
    if not returns_codes and x.size > 1:
        return None
    vocabulary = np.array(layer.get_vocabulary()).tolist()
    if layer.mask_token is not None and layer.mask_token not in vocabulary:
        vocabulary.append(layer.mask_token)  # only the "int" mode lists it
    if not layer.num_oov_indices:
        fallback_token = vocabulary[0]
    else:
        vocabulary = [token for token in vocabulary if token != layer.oov_token]
        is_text = get_builtin_type_name(layer) == "StringLookup"
        fallback_token = f"{max(vocabulary, key=len)}?" if is_text else max(vocabulary) + 1
    tokens = np.array([*vocabulary, fallback_token])
    table = np.asarray(keras.ops.convert_to_numpy(layer(tokens[:, None])), np.float32)
    outputs = builder.apply_lookup(x, table.reshape(len(tokens), -1), vocabulary)
    return outputs.reshape(x.shape if returns_codes else (-1,))


def _trace_activation_layer(
    builder: GraphBuilder, layer: keras.Layer, x: SymbolicTensor
) -> SymbolicTensor:
    match get_builtin_type_name(layer):
        case "Activation":
            return _trace_activation(builder, layer.activation, x)
        case "ReLU" if layer.max_value is None and not layer.threshold:
            name = "leaky_relu" if layer.negative_slope else "relu"
            return builder.apply_activation(x, name, layer.negative_slope)
        case "LeakyReLU" | "LeakyRelu":
            return builder.apply_activation(x, "leaky_relu", layer.negative_slope)
        case "PReLU":
            return builder.apply_activation(x, "leaky_relu", tensor_to_numpy(layer.alpha))
        case "Softmax" | "LogSoftmax" as type_name:
            builder.check_last_axis(x, layer.axis)
            name = "softmax" if type_name == "Softmax" else "log_softmax"
            return builder.apply_activation(x, name)
        case "ELU" | "Elu":
            return builder.apply_activation(x, "elu", layer.alpha)
        case "Gelu":
            return builder.apply_activation(x, "gelu_tanh" if layer.approximate else "gelu")
        case type_name if type_name in _ACTIVATIONS:
            return builder.apply_activation(x, _ACTIVATIONS[type_name])
    raise _build_unsupported_error(layer)


def _trace_activation(
    builder: GraphBuilder, activation: object, x: SymbolicTensor
) -> SymbolicTensor:
    """Trace the `activation` attribute of a layer, which is a function or another layer."""
    if isinstance(activation, keras.Layer):
        return _trace_activation_layer(builder, activation, x)
    name = find_activation_name(activation)
    if name is None:
        return builder.apply_unknown_function(x, partial(np.full_like, fill_value=np.nan))
    if name == "glu":
        return builder.apply_glu(x, -1)
    slope = _KERAS_LEAKY_RELU_SLOPE if name == "leaky_relu" else None
    return builder.apply_activation(x, name, slope)


def _build_unsupported_error(layer: keras.Layer) -> UnsupportedModelError:
    return UnsupportedModelError(f"its layer {layer.name!r} is a {type(layer).__name__}")
