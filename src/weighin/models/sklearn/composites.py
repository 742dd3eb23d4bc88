"""Unwrap pipelines, searches and other meta-estimators, so that an inner network can be used."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from weighin.core.arrays import IntArray
from weighin.core.errors import WeighinError
from weighin.models.base import ModelAdapter
from weighin.models.sklearn.adapter import adapt_final_estimator
from weighin.models.sklearn.metadata import (
    get_categories,
    get_encoded_names,
    get_fitted_names,
    get_sklearn_class_name,
    get_sklearn_class_names,
    has_builtin_predict,
    has_builtin_transform,
    is_sklearn_class,
)
from weighin.models.sklearn.transforms import wrap_with_projection, wrap_with_target_transform

# Adapts an inner model, which may come from any framework.
type AdapterFactory = Callable[[Any], ModelAdapter]

_PROJECTIONS = ("PCA", "IncrementalPCA", "TruncatedSVD")
_SCALERS = ("StandardScaler", "RobustScaler")
_COLUMNWISE_TRANSFORMERS = (*_SCALERS, "MinMaxScaler", "MaxAbsScaler")


def adapt_estimator(estimator: Any, adapt_inner: AdapterFactory) -> ModelAdapter:
    class_names = get_sklearn_class_names(estimator)
    can_unwrap = has_builtin_predict(estimator)
    if can_unwrap and "Pipeline" in class_names:
        return _adapt_pipeline(estimator, adapt_inner)
    if can_unwrap and "FrozenEstimator" in class_names:
        return adapt_inner(estimator.estimator)
    if "BaseEstimator" in class_names:
        _check_fitted(estimator)
    if can_unwrap and "BaseSearchCV" in class_names and hasattr(estimator, "best_estimator_"):
        return adapt_inner(estimator.best_estimator_)
    if can_unwrap and "TransformedTargetRegressor" in class_names:
        return wrap_with_target_transform(adapt_inner(estimator.regressor_), estimator.transformer_)
    return adapt_final_estimator(estimator)


def build_not_fitted_error(estimator: Any) -> WeighinError:
    return WeighinError(
        f"The {type(estimator).__name__} is not fitted. Call its fit method first.",
        code="model_not_fitted",
    )


def _check_fitted(estimator: Any) -> None:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        with suppress(TypeError):  # it has no `fit` method
            check_is_fitted(estimator)
    except NotFittedError:
        # Third-party wrappers around a trained model often have no fitted attributes.
        if is_sklearn_class(type(estimator)):
            raise build_not_fitted_error(estimator) from None


def _adapt_pipeline(pipeline: Any, adapt_inner: AdapterFactory) -> ModelAdapter:
    *transformers, final_estimator = _iter_active_steps(pipeline)
    adapter = adapt_inner(final_estimator)
    if not transformers:
        return adapter
    column_names = get_fitted_names(transformers[0])
    network, inner = adapter.structure.network, adapter.preprocessing
    if network is not None and network.is_plain and network.scale is None and not inner.steps:
        start = _find_projection_start(transformers)
        if start < len(transformers):
            adapter = wrap_with_projection(adapter, network, tuple(transformers[start:]))
            transformers = transformers[:start]
    preprocessing = replace(
        inner,
        steps=(*(transformer.transform for transformer in transformers), *inner.steps),
        source_columns=None if inner.steps else _get_source_columns(transformers),
        encoded_names=None if inner.steps else get_encoded_names(transformers),
        categories=get_categories(pipeline) + inner.categories,
    )
    inputs = replace(adapter.inputs, column_names=column_names)
    return replace(adapter, inputs=inputs, preprocessing=preprocessing)


def _iter_active_steps(pipeline: Any) -> Iterator[Any]:
    """Yield the steps that run at prediction time, with nested pipelines flattened."""
    for _, step in pipeline.steps:
        is_pipeline = "Pipeline" in get_sklearn_class_names(step)
        is_resampler = hasattr(step, "fit_resample") and not hasattr(step, "transform")
        if is_pipeline and has_builtin_predict(step) and has_builtin_transform(step):
            yield from _iter_active_steps(step)
        elif step is not None and step != "passthrough" and not is_resampler:
            yield step


def _get_source_columns(transformers: list[Any]) -> IntArray | None:
    """Built-in scalers keep the columns separate, so they need no separability test."""
    are_columnwise = all(
        get_sklearn_class_name(step) in _COLUMNWISE_TRANSFORMERS and has_builtin_transform(step)
        for step in transformers
    )
    if not (transformers and are_columnwise and hasattr(transformers[0], "n_features_in_")):
        return None
    return np.arange(transformers[0].n_features_in_)


def _find_projection_start(transformers: list[Any]) -> int:
    """Return the index of the first projection that only affine steps follow, or the length."""
    start = len(transformers)
    for index in reversed(range(len(transformers))):
        step = transformers[index]
        class_name = get_sklearn_class_name(step) if has_builtin_transform(step) else None
        if class_name in _PROJECTIONS:
            start = index
        elif class_name not in _SCALERS:
            break
    return start
