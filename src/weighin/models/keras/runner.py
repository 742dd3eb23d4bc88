"""Predictions and gradients of a Keras model, on whichever back end is active."""

import sys
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from typing import Any

import keras
import numpy as np

from weighin.core.arrays import Array
from weighin.core.errors import WeighinError, format_list
from weighin.data.columns import find_column_indices
from weighin.data.conversion import has_numeric_dtype
from weighin.models.capabilities import EmbeddingHook, HeadNames, ModelInputs, ModelOutputs
from weighin.models.containers import list_inputs, map_inputs, pack_inputs
from weighin.models.embeddings import create_substitution_hook, split_embedded_input
from weighin.models.jacobians import stack_jacobians, substitute_inputs
from weighin.models.keras.autodiff import compute_gradients
from weighin.models.keras.tracing.structure import (
    LayerFunction,
    get_builtin_type_name,
    get_declared_input,
    get_named_inputs,
    name_outputs,
    run_layers,
    tensor_to_numpy,
)
from weighin.models.outputs import select_heads

_MIN_COMPILED_ROW_COUNT = 256  # smaller batches do not repay the compilation


class KerasRunner:
    """Calls the model directly, because `Model.predict` has tens of milliseconds of overhead."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.named_inputs = get_named_inputs(model)
        self._can_compile = True

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model,)  # a compiled function cannot be pickled

    def predict(self, inputs: ModelInputs, *, may_compile: bool = True) -> ModelOutputs:
        inputs = self._prepare_inputs(inputs)
        if may_compile and self._should_compile(inputs):
            try:
                return self._predict_compiled(inputs)
            except Exception:  # data-dependent control flow, or an error that recurs below
                self._can_compile = False
        return self._predict_eagerly(inputs)

    def predict_by_layer(self, inputs: ModelInputs, apply_layer: LayerFunction) -> ModelOutputs:
        """Predict with `apply_layer` in place of each layer's call."""
        return self._predict_eagerly(self._prepare_inputs(inputs), apply_layer)

    def compute_jacobian(self, inputs: ModelInputs, heads: HeadNames) -> list[Array]:
        inputs = _to_tensors(self._prepare_inputs(inputs))
        tensors = list_inputs(inputs)
        float_indices = [
            index for index, tensor in enumerate(tensors) if "float" in keras.ops.dtype(tensor)
        ]

        def compute_outputs(*float_tensors: Any) -> Any:
            arguments = substitute_inputs(tensors, float_indices, float_tensors)
            outputs = select_heads(heads, self._call_model(pack_inputs(inputs, arguments)))
            return keras.ops.hstack([keras.ops.reshape(head, (len(head), -1)) for head in outputs])

        gradients = compute_gradients(compute_outputs, [tensors[index] for index in float_indices])
        return stack_jacobians(gradients, float_indices, tensors, tensor_to_numpy)

    def _should_compile(self, inputs: ModelInputs) -> bool:
        arrays = list_inputs(inputs)
        return (
            self._can_compile
            and keras.backend.backend() != "torch"
            and len(arrays[0]) >= _MIN_COMPILED_ROW_COUNT
            and all(has_numeric_dtype(array) for array in arrays)
        )

    def _predict_compiled(self, inputs: ModelInputs) -> ModelOutputs:
        return keras.tree.map_structure(tensor_to_numpy, self._compiled_model(inputs))

    def _predict_eagerly(
        self, inputs: ModelInputs, apply_layer: LayerFunction | None = None
    ) -> ModelOutputs:
        with _disable_gradients():
            outputs = self._call_model(_to_tensors(inputs), apply_layer)
            return keras.tree.map_structure(tensor_to_numpy, outputs)

    def _call_model(self, inputs: ModelInputs, apply_layer: LayerFunction | None = None) -> Any:
        if isinstance(inputs, dict) and self.named_inputs:
            tensors = [inputs[name] for name in self.named_inputs]
            inputs = pack_inputs(get_declared_input(self.model), tensors)
        with keras.StatelessScope():  # discards updates to the model's variables
            if apply_layer is None:
                outputs = self.model(inputs, training=False)
            else:
                outputs = run_layers(self.model, [inputs], {}, apply_layer)
        return name_outputs(self.model, outputs)

    def _prepare_inputs(self, inputs: ModelInputs) -> ModelInputs:
        """Convert `inputs` to arrays with the structure and dtypes that the model declares."""
        names = list(self.named_inputs)
        if isinstance(inputs, dict) and names and find_column_indices(names, inputs) is None:
            raise _build_input_name_error(names, list(inputs))
        if hasattr(inputs, "columns"):
            inputs = self._split_frame(inputs)
        elif isinstance(inputs, dict | list) and len(inputs) == len(names):
            order = list(inputs) if isinstance(inputs, dict) else names
            arrays = [
                _promote_integers(array, self.named_inputs[name])
                for array, name in zip(list_inputs(inputs), order, strict=True)
            ]
            inputs = pack_inputs(inputs, arrays)
        if self.model.compute_dtype == "float64":
            return inputs
        return map_inputs(_demote_float64, inputs)

    def _split_frame(self, frame: Any) -> ModelInputs:
        """Give each input one column: by name if the names match, and otherwise by position."""
        names = list(self.named_inputs)
        columns = names if find_column_indices(names, frame.columns) else list(frame.columns)
        requires_names = isinstance(self.model.input, dict)
        if len(columns) != len(names) or (requires_names and columns != names):
            raise _build_input_name_error(names, columns)
        arrays = [
            frame[column].to_numpy().reshape(-1, *tensor.shape[1:])
            for column, tensor in zip(columns, self.named_inputs.values(), strict=True)
        ]
        return pack_inputs(self.model.input, arrays)

    @cached_property
    def _compiled_model(self) -> Any:
        if keras.backend.backend() == "jax":
            import jax

            return jax.jit(self._call_model)
        import tensorflow as tf

        return tf.function(self._call_model, reduce_retracing=True, autograph=False)


class KerasEmbeddingRunner(KerasRunner):
    """Calls the model with the last input in place of its embeddings' outputs."""

    def _should_compile(self, inputs: ModelInputs) -> bool:
        return False

    def _prepare_inputs(self, inputs: ModelInputs) -> ModelInputs:
        model_inputs, embedded = split_embedded_input(inputs)
        arrays = list_inputs(super()._prepare_inputs(model_inputs))
        return pack_inputs(inputs, [*arrays, embedded.astype(np.float32)])

    def _call_model(self, inputs: ModelInputs, apply_layer: LayerFunction | None = None) -> Any:
        model_inputs, embedded = split_embedded_input(inputs)
        hook = create_substitution_hook(
            embedded, lambda columns, output: keras.ops.reshape(columns, (-1, *output.shape[1:]))
        )
        return super()._call_model(model_inputs, partial(apply_embedding_hook, hook))


def apply_embedding_hook(
    hook: EmbeddingHook, layer: Any, args: list[Any], kwargs: dict[str, Any]
) -> Any:
    output = layer(*args, **kwargs)
    return hook(output) if get_builtin_type_name(layer) == "Embedding" else output


def _build_input_name_error(expected: list[str], actual: list[Any]) -> WeighinError:
    return WeighinError(
        f"The model expects the inputs {format_list(expected)}, but X has {format_list(actual)}.",
        code="input_name_mismatch",
    )


def _promote_integers(array: Array, declared_tensor: Any) -> Array:
    """Convert integers for a floating-point input to floats, which have gradients."""
    should_promote = array.dtype.kind in "iu" and "float" in declared_tensor.dtype
    return array.astype(np.float64) if should_promote else array


def _demote_float64(array: Array) -> Array:
    return array.astype(np.float32) if array.dtype == np.float64 else array


def _disable_gradients() -> AbstractContextManager[Any]:
    return sys.modules["torch"].no_grad() if keras.backend.backend() == "torch" else nullcontext()


def _to_tensors(inputs: ModelInputs) -> ModelInputs:
    """Only TensorFlow has string tensors. On other back ends, lookup layers take NumPy strings."""
    dtype_kinds = "biufOSU" if keras.backend.backend() == "tensorflow" else "biuf"

    def convert_array(array: Array) -> Any:
        return keras.ops.convert_to_tensor(array) if array.dtype.kind in dtype_kinds else array

    return map_inputs(convert_array, inputs)
