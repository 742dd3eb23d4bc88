"""Read the attributes of fitted estimators and transformers, without importing scikit-learn."""

from typing import Any

import numpy as np
import pandas as pd

from weighin.core.arrays import Array
from weighin.models.introspection import is_defined_in, overrides_methods

# The public methods, and the private ones through which they compute their results.
_SCORE_METHODS = (
    "predict_proba",
    "decision_function",
    "_predict_proba_lr",
    "_decision_function",
    "_forward_pass_fast",
)
_PREDICTION_METHODS = ("predict", "_predict", *_SCORE_METHODS)
_TRANSFORM_METHODS = ("transform", "inverse_transform", "_transform")
_LIBRARIES = ("sklearn", "imblearn")


def get_fitted_names(estimator: Any) -> tuple[str, ...] | None:
    names = getattr(estimator, "feature_names_in_", None)
    return None if names is None else tuple(map(str, names))


def get_encoded_names(transformers: list[Any]) -> tuple[str, ...] | None:
    """Return the output column names of a chain of transformers, if all of them provide names."""
    names = None
    for transformer in transformers:
        try:
            names = transformer.get_feature_names_out(names)
        except (AttributeError, ValueError):
            return None
    return None if names is None else tuple(map(str, names))


def get_categories(transformer: Any) -> tuple[Array, ...]:
    """Return the categories of every encoder in a fitted transformer, including nested ones."""
    entries = getattr(transformer, "transformers_", None) or getattr(transformer, "steps", ())
    nested = tuple(categories for entry in entries for categories in get_categories(entry[1]))
    return tuple(getattr(transformer, "categories_", ())) + nested


def get_sklearn_class_names(estimator: Any) -> set[str]:
    """Return the names of the scikit-learn classes that `estimator` is an instance of."""
    return {base.__name__ for base in type(estimator).__mro__ if is_sklearn_class(base)}


def get_sklearn_class_name(estimator: Any) -> str | None:
    """Return the name of the most derived scikit-learn class of `estimator`."""
    return next((base.__name__ for base in type(estimator).__mro__ if is_sklearn_class(base)), None)


def is_sklearn_class(estimator_class: type) -> bool:
    return is_defined_in(estimator_class, "sklearn")


def has_builtin_predict(estimator: Any) -> bool:
    """Return whether no prediction method is overridden, so that unwrapping is safe."""
    return _has_builtin_methods(estimator, _PREDICTION_METHODS)


def has_builtin_scores(classifier: Any) -> bool:
    """Return whether the probabilities and margins are built in, whatever the decision rule."""
    return _has_builtin_methods(classifier, _SCORE_METHODS)


def has_builtin_transform(transformer: Any) -> bool:
    return _has_builtin_methods(transformer, _TRANSFORM_METHODS)


def _has_builtin_methods(estimator: Any, method_names: tuple[str, ...]) -> bool:
    return not any(
        all(overrides_methods(estimator, library, name) for library in _LIBRARIES)
        for name in method_names
    )


def match_fitted_input(estimator: Any, X: Any) -> Any:
    """Return `X` with column names if and only if `estimator` was fitted with column names."""
    names = get_fitted_names(estimator)
    if names:
        return pd.DataFrame(X, columns=names) if isinstance(X, np.ndarray) else X
    requires_array = (
        isinstance(X, pd.DataFrame)
        and is_sklearn_class(type(estimator))
        and "BaseEstimator" in get_sklearn_class_names(estimator)
    )
    return X.to_numpy() if requires_array else X
