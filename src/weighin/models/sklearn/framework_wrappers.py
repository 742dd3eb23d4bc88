"""Adapt skorch and SciKeras, which wrap a PyTorch or Keras model as a scikit-learn estimator."""

import copy
from dataclasses import replace
from typing import Any

from weighin.core.target_types import OutputKind
from weighin.models.base import ModelAdapter, PreprocessingStep
from weighin.models.introspection import is_defined_in, is_instance_of, overrides_methods
from weighin.models.sklearn.adapter import adapt_final_estimator
from weighin.models.sklearn.composites import AdapterFactory, build_not_fitted_error
from weighin.models.sklearn.metadata import (
    get_fitted_names,
    get_sklearn_class_name,
    has_builtin_transform,
)
from weighin.models.sklearn.transforms import wrap_with_target_transform

_PREDICTION_METHODS = (
    "predict",
    "predict_proba",
    "forward",
    "forward_iter",
    "infer",
    "evaluation_step",
    "get_dataset",
    "get_iterator",
    "_get_predict_nonlinearity",
    "_predict_raw",
    "_validate_data",
)
# The arguments of skorch's prediction loader that do not change the rows.
_NEUTRAL_LOADER_ARGUMENTS = frozenset(
    {"batch_size", "num_workers", "persistent_workers", "pin_memory", "prefetch_factor"}
)
_REGRESSOR_CLASSES = ("NeuralNetRegressor", "KerasRegressor")


def adapt_framework_wrapper(wrapper: Any, adapt_inner: AdapterFactory) -> ModelAdapter:
    if not wrapper.initialized_:
        raise build_not_fitted_error(wrapper)
    is_skorch = hasattr(wrapper, "module_")
    if _has_custom_prediction(wrapper, is_skorch=is_skorch):
        return _adapt_as_black_box(_copy_skorch_net(wrapper) if is_skorch else wrapper)
    adapter = adapt_inner(wrapper.module_ if is_skorch else wrapper.model_)
    if not is_skorch and _has_custom_target_encoder(wrapper):
        adapter = wrap_with_target_transform(adapter, wrapper.target_encoder_)
    outputs = replace(
        adapter.outputs, classes=_get_classes(wrapper), kind=_get_output_kind(wrapper, adapter)
    )
    if is_skorch:
        threshold = getattr(wrapper, "threshold", outputs.threshold)
        is_multilabel = _has_criterion(wrapper, "BCEWithLogitsLoss", "BCELoss")
        outputs = replace(
            outputs, uses_first_head=True, threshold=threshold, is_multilabel=is_multilabel
        )
    return replace(
        adapter,
        inputs=replace(adapter.inputs, column_names=get_fitted_names(wrapper)),
        outputs=outputs,
        preprocessing=replace(adapter.preprocessing, steps=_get_encoder_steps(wrapper)),
    )


def _copy_skorch_net(net: Any) -> Any:
    """skorch changes its module's mode when it predicts, so it runs as a copy.

    `copy.deepcopy(net)` would serialize the module, which fails for many nets.
    """
    net_copy = object.__new__(type(net))
    vars(net_copy).update(copy.deepcopy(vars(net), {id(net): net_copy}))
    return net_copy


def _adapt_as_black_box(wrapper: Any) -> ModelAdapter:
    adapter = adapt_final_estimator(wrapper)
    return replace(
        adapter,
        inputs=replace(adapter.inputs, accepts_frames=False),
        structure=adapter.structure.to_black_box("its wrapper customizes prediction"),
    )


def _get_classes(wrapper: Any) -> tuple[Any, ...] | None:
    try:
        return tuple(wrapper.classes_.tolist())
    except AttributeError:  # a regressor, or a classifier that was fitted without labels
        return None


def _get_output_kind(wrapper: Any, adapter: ModelAdapter) -> OutputKind | None:
    # For these criteria, skorch applies a softmax or a sigmoid to whatever the module returns.
    has_logit_loss = _has_criterion(wrapper, "CrossEntropyLoss", "BCEWithLogitsLoss")
    if has_logit_loss and wrapper.predict_nonlinearity == "auto":
        return OutputKind.LOGITS
    if any(base.__name__ in _REGRESSOR_CLASSES for base in type(wrapper).__mro__):
        return OutputKind.VALUES
    return adapter.outputs.kind


def _has_criterion(wrapper: Any, *class_names: str) -> bool:
    criterion = getattr(wrapper, "criterion_", None)
    uncompiled = getattr(criterion, "_orig_mod", criterion)
    return is_instance_of(uncompiled, "torch.nn", *class_names)


def _get_encoder_steps(wrapper: Any) -> tuple[PreprocessingStep, ...]:
    encoder = getattr(wrapper, "feature_encoder_", None)
    return () if encoder is None or _is_identity(encoder, "func") else (encoder.transform,)


def _has_custom_target_encoder(wrapper: Any) -> bool:
    encoder = getattr(wrapper, "target_encoder_", None)
    if encoder is None or _is_identity(encoder, "inverse_func"):
        return False
    return overrides_methods(encoder, "scikeras", "inverse_transform")


def _is_identity(encoder: Any, function_name: str) -> bool:
    """SciKeras defaults to a `FunctionTransformer` without a function, which is the identity."""
    return (
        get_sklearn_class_name(encoder) == "FunctionTransformer"
        and has_builtin_transform(encoder)
        and getattr(encoder, function_name) is None
    )


def _has_custom_prediction(wrapper: Any, *, is_skorch: bool) -> bool:
    if overrides_methods(wrapper, "skorch" if is_skorch else "scikeras", *_PREDICTION_METHODS):
        return True
    if is_skorch:
        return callable(wrapper.predict_nonlinearity) or _has_custom_loader(wrapper)
    return hasattr(wrapper, "predict_proba") and _has_custom_target_encoder(wrapper)


def _has_custom_loader(net: Any) -> bool:
    """A dataset or a loader may transform the rows before they reach skorch's module."""
    return not (
        is_defined_in(net.dataset, "skorch")
        and is_defined_in(net.iterator_valid, "torch")
        and net.get_params_for("iterator_valid").keys() <= _NEUTRAL_LOADER_ARGUMENTS
    )
