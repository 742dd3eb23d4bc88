"""Adapt Keras 3 models."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import keras
import numpy as np

from weighin.core.arrays import Array
from weighin.core.errors import WeighinError, format_list
from weighin.core.prediction_meter import charge_predictions
from weighin.core.target_types import OutputKind
from weighin.data.table import Table
from weighin.models.base import (
    BatchLimits,
    InputMetadata,
    ModelAdapter,
    NetworkStructure,
    OutputMetadata,
    Preprocessing,
)
from weighin.models.capabilities import (
    EmbeddingHook,
    EmbeddingRunner,
    HeadNames,
    ModelInputs,
    ModelOutputs,
    SupportsDropoutControl,
    SupportsEmbeddings,
    SupportsJacobian,
    SupportsSequenceAxis,
    SupportsTracing,
)
from weighin.models.containers import list_inputs, map_inputs
from weighin.models.introspection import overrides_methods
from weighin.models.keras.runner import KerasEmbeddingRunner, KerasRunner, apply_embedding_hook
from weighin.models.keras.sigmoid_output import has_sigmoid_output
from weighin.models.keras.tracing.structure import (
    NOISE_LAYER_TYPES,
    find_feature_axis,
    get_builtin_type_name,
    list_layers,
)
from weighin.models.keras.tracing.tracer import trace_model
from weighin.models.sigmoid_output import SupportsSigmoidDetection
from weighin.network.tracing.lowering import TracedNetwork

_EPSILON_BY_DTYPE = {"float16": 2**-10, "bfloat16": 2**-7, "int8": 2**-7}
_BINARY_LOSS_TYPES = (keras.losses.BinaryCrossentropy, keras.losses.BinaryFocalCrossentropy)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class KerasAdapter(
    ModelAdapter,
    SupportsTracing,
    SupportsJacobian,
    SupportsSequenceAxis,
    SupportsDropoutControl,
    SupportsEmbeddings,
    SupportsSigmoidDetection,
):
    runner: KerasRunner
    variable_axis: int | None
    has_custom_predict: bool  # a subclass overrides `predict` or `predict_step`

    def predict(self, inputs: ModelInputs) -> ModelOutputs:
        if not self.has_custom_predict:
            # A traced model is called only for verification, too rarely to repay the compilation.
            return self.runner.predict(inputs, may_compile=self.structure.network is None)
        model = self.runner.model
        if overrides_methods(model, "keras", "predict"):
            return model.predict(inputs)
        return model.predict(inputs, batch_size=len(list_inputs(inputs)[0]), verbose=0)

    def trace_network(self, sample: Table | None, heads: HeadNames) -> TracedNetwork:
        return trace_model(self.runner.model, sample, heads)

    def compute_jacobian(self, inputs: ModelInputs, heads: HeadNames) -> list[Array]:
        return self.runner.compute_jacobian(inputs, heads)

    def find_variable_axis(self, inputs: ModelInputs) -> int | None:
        return self.variable_axis

    def has_sigmoid_output(self, inputs: ModelInputs, heads: HeadNames) -> bool:
        return not self.has_custom_predict and has_sigmoid_output(self.runner, inputs, heads)

    def predict_without_dropout(self, inputs: ModelInputs) -> ModelOutputs:
        """Skip the noise layers only if they are active, so that outputs depend on row order."""
        reversed_inputs = map_inputs(lambda array: array[::-1].copy(), inputs)
        charge_predictions(len(list_inputs(inputs)[0]))
        reversed_outputs = list_inputs(self.runner.predict(reversed_inputs))[0]
        outputs = self.runner.predict(inputs)
        if np.allclose(list_inputs(outputs)[0], reversed_outputs[::-1], rtol=1e-4):
            return outputs
        charge_predictions(len(list_inputs(inputs)[0]))
        return self.runner.predict_by_layer(inputs, _skip_noise_layer)

    def predict_with_embedding_hook(self, inputs: ModelInputs, hook: EmbeddingHook) -> ModelOutputs:
        return self.runner.predict_by_layer(inputs, partial(apply_embedding_hook, hook))

    def create_embedding_runner(self) -> EmbeddingRunner:
        return KerasEmbeddingRunner(self.runner.model)


def adapt_keras_model(model: Any) -> KerasAdapter:
    if not model.built:
        raise WeighinError(
            "The Keras model is not built, so it has no weights. Fit it, or load a trained model.",
            code="model_not_fitted",
        )
    layers = list_layers(model)
    _check_stateless(layers)
    runner = KerasRunner(model)
    first_input = next(iter(runner.named_inputs.values()), None)
    has_custom_predict = overrides_methods(
        model, "keras", "predict", "predict_step", "make_predict_function"
    )
    adapter = KerasAdapter(
        runner=runner,
        variable_axis=find_feature_axis(layers),
        has_custom_predict=has_custom_predict,
        inputs=_get_input_metadata(runner.named_inputs, layers),
        outputs=_get_output_metadata(model, layers),
        preprocessing=Preprocessing(categories=_list_vocabularies(layers)),
        batching=BatchLimits(
            declared_size=None if first_input is None else first_input.shape[0],
            compiles_per_shape=keras.backend.backend() == "jax",
        ),
        is_neural=True,
        excluded_capabilities=_find_excluded_capabilities(layers, has_custom_predict),
    )
    if has_custom_predict:
        structure = NetworkStructure(black_box_reason="it overrides predict or predict_step")
        return replace(adapter, structure=structure)
    return adapter.with_traced_structure()


def _list_vocabularies(layers: list[Any]) -> tuple[Array, ...]:
    return tuple(
        np.array(layer.get_vocabulary(include_special_tokens=False), object)
        for layer in layers
        if isinstance(layer, keras.layers.StringLookup)
    )


def _check_stateless(layers: list[Any]) -> None:
    if names := [layer.name for layer in layers if getattr(layer, "stateful", False)]:
        raise WeighinError(
            f"The model has stateful layers ({format_list(names)}), so the prediction for a row "
            "depends on the preceding rows. Copy the weights into the same model with "
            "stateful=False.",
            code="stateful_model",
        )


def _find_excluded_capabilities(layers: list[Any], has_custom_predict: bool) -> frozenset[type]:
    layer_types = set(map(get_builtin_type_name, layers))
    excluded: set[type] = set()
    if has_custom_predict:
        excluded |= {SupportsTracing, SupportsJacobian, SupportsEmbeddings}
    if "Embedding" not in layer_types:
        excluded.add(SupportsEmbeddings)
    if layer_types.isdisjoint(NOISE_LAYER_TYPES):
        excluded.add(SupportsDropoutControl)
    return frozenset(excluded)


def _get_input_metadata(named_inputs: dict[str, Any], layers: list[Any]) -> InputMetadata:
    row_shapes = [tuple(tensor.shape)[1:] for tensor in named_inputs.values()]
    has_fixed_shape = len(row_shapes) == 1 and None not in row_shapes[0]
    masking = next((layer for layer in layers if isinstance(layer, keras.layers.Masking)), None)
    return InputMetadata(
        accepts_frames=len(row_shapes) > 1 and all(shape in ((), (1,)) for shape in row_shapes),
        argument_names=tuple(named_inputs) or None,
        row_shape=row_shapes[0] if has_fixed_shape else None,
        pad_value=None if masking is None else float(masking.mask_value),
    )


def _get_output_metadata(model: Any, layers: list[Any]) -> OutputMetadata:
    kind = _get_output_kind(model)
    is_multilabel = (
        kind is OutputKind.LOGITS
        and isinstance(model.loss, _BINARY_LOSS_TYPES)
        and getattr(model.layers[-1], "units", 1) > 1
    )
    return OutputMetadata(kind=kind, is_multilabel=is_multilabel, epsilon=_get_epsilon(layers))


def _get_epsilon(layers: list[Any]) -> float:
    dtypes = (dtype for layer in layers for dtype in (layer.compute_dtype, layer.quantization_mode))
    return max(_EPSILON_BY_DTYPE.get(dtype, 0.0) for dtype in dtypes)


def _get_output_kind(model: Any) -> OutputKind | None:
    from_logits = getattr(getattr(model, "loss", None), "from_logits", False)
    if not from_logits or len(getattr(model, "outputs", None) or ()) > 1:
        return None
    is_linear = getattr(model.layers[-1], "activation", None) is keras.activations.linear
    return OutputKind.LOGITS if is_linear else None


def _skip_noise_layer(layer: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    return args[0] if get_builtin_type_name(layer) in NOISE_LAYER_TYPES else layer(*args, **kwargs)
