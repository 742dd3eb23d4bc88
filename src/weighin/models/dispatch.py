"""Select the adapter for a model. Only frameworks that are already imported are considered."""

from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

from weighin.core.errors import WeighinError, wrap_errors
from weighin.data.columns import reorder_columns
from weighin.models.base import (
    FunctionAdapter,
    InputMetadata,
    ModelAdapter,
    NetworkAdapter,
    NetworkStructure,
)
from weighin.models.introspection import is_instance_of, overrides_methods
from weighin.models.sklearn.composites import adapt_estimator
from weighin.models.sklearn.framework_wrappers import adapt_framework_wrapper
from weighin.models.sklearn.metadata import get_categories, get_encoded_names, get_fitted_names
from weighin.network.graph import Network

_NETWORK_METHODS = ("predict", "predict_from_input_terms", "compute_input_terms", "forward")


def adapt_model(model: Any, preprocess: Any = None, *, has_data: bool = False) -> ModelAdapter:
    """With `has_data`, a PyTorch module is not traced until its input shapes are known."""
    with wrap_errors(f"The {type(model).__name__} cannot be analyzed", code="model_read_failed"):
        adapter = _select_adapter(model, defer_tracing=has_data and preprocess is None)
        return adapter if preprocess is None else _prepend_preprocessing(adapter, preprocess)


def _select_adapter(model: Any, *, defer_tracing: bool = False) -> ModelAdapter:
    if isinstance(model, ModelAdapter):
        return model
    if isinstance(model, Network):
        if overrides_methods(model, "weighin", *_NETWORK_METHODS):
            reason = "it overrides a prediction method"
            return FunctionAdapter(
                function=model.predict, structure=NetworkStructure(black_box_reason=reason)
            )
        return NetworkAdapter(structure=NetworkStructure(network=model))
    _check_is_instance(model)
    if hasattr(model, "weighin_model"):
        return _select_adapter(model.weighin_model)
    # Keras comes first: on the PyTorch back end, a Keras model is also a `torch.nn.Module`.
    if is_instance_of(model, "keras", "Model"):
        from weighin.models.keras.adapter import adapt_keras_model

        return adapt_keras_model(model)
    if _is_torch_module(model) or is_instance_of(model, "torch.export", "ExportedProgram"):
        from weighin.models.torch.adapter import adapt_torch_module

        return adapt_torch_module(model, defer_tracing=defer_tracing)
    if _is_onnx_model(model):
        from weighin.models.onnx.adapter import adapt_onnx_model

        return adapt_onnx_model(model)
    if _is_framework_wrapper(model):
        return adapt_framework_wrapper(model, _select_adapter)
    if hasattr(model, "predict") or hasattr(model, "predict_proba"):
        return adapt_estimator(model, _select_adapter)
    if callable(model):
        return _adapt_callable(model)
    raise WeighinError(
        f"model must be a fitted model or a function of X; got {type(model).__name__}. For weight "
        "matrices, use Network.from_weights.",
        code="unsupported_model_type",
    )


def _check_is_instance(model: Any) -> None:
    if isinstance(model, str | PathLike):
        raise WeighinError(
            f"model is a path. Load it first: weighin.load_model({str(model)!r}).",
            code="model_is_path",
        )
    if isinstance(model, type):
        raise WeighinError(
            f"model is the class {model.__name__}. Pass a fitted instance of it.",
            code="model_is_class",
        )


def _is_torch_module(model: Any) -> bool:
    is_module = is_instance_of(model, "torch.nn", "Module")
    return is_module and not is_instance_of(model, "keras", "Model")


def _is_onnx_model(model: Any) -> bool:
    is_proto = is_instance_of(model, "onnx", "ModelProto")
    return is_proto or is_instance_of(model, "onnxruntime", "InferenceSession")


def _is_framework_wrapper(model: Any) -> bool:
    is_skorch = is_instance_of(model, "skorch", "NeuralNet")
    return is_skorch or is_instance_of(model, "scikeras.wrappers", "BaseWrapper")


def _adapt_callable(function: Any) -> ModelAdapter:
    """Treat the main prediction method of a model as that model, which may have a network."""
    instance: Any = getattr(function, "__self__", None)
    name = getattr(function, "__name__", "")
    if _is_torch_module(instance):
        if function in (instance.forward, instance.__call__) or not hasattr(instance, name):
            return _select_adapter(instance)
        from weighin.models.torch.adapter import adapt_torch_method

        return adapt_torch_method(instance, name)
    main_method_name = "predict_proba" if hasattr(instance, "predict_proba") else "predict"
    if name == main_method_name and function == getattr(instance, name, None):
        return _select_adapter(instance)
    return FunctionAdapter(
        function=function,
        inputs=InputMetadata(accepts_frames=True),
        structure=NetworkStructure(black_box_reason="it is a function, which has no weights"),
    )


def _prepend_preprocessing(adapter: ModelAdapter, preprocess: Any) -> ModelAdapter:
    transform = getattr(preprocess, "transform", preprocess)
    if not callable(transform):
        raise WeighinError(
            "preprocess must be a fitted transformer or a function of X; got "
            f"{type(preprocess).__name__}.",
            code="invalid_preprocess",
        )
    inner, column_names = adapter.preprocessing, adapter.inputs.column_names
    reordering = (partial(reorder_columns, column_names),) if column_names else ()
    preprocessing = replace(
        inner,
        steps=(transform, *reordering, *inner.steps),
        source_columns=None,  # those of `inner` refer to the output of `transform`
        encoded_names=inner.encoded_names or column_names or get_encoded_names([preprocess]),
        categories=get_categories(preprocess) + inner.categories,
    )
    inputs = replace(adapter.inputs, column_names=get_fitted_names(preprocess))
    return replace(adapter, inputs=inputs, preprocessing=preprocessing)
