"""Adapt a single estimator: any object with `predict` or `predict_proba`."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from weighin.core.arrays import Array
from weighin.core.errors import WeighinError
from weighin.core.target_types import OutputKind
from weighin.data.conversion import to_numpy
from weighin.models.base import InputMetadata, ModelAdapter, NetworkStructure, OutputMetadata
from weighin.models.capabilities import (
    ModelInputs,
    ModelOutputs,
    SupportsDecisions,
    SupportsMargins,
)
from weighin.models.outputs import get_named_outputs, stack_outputs
from weighin.models.sklearn.metadata import (
    get_fitted_names,
    get_sklearn_class_name,
    get_sklearn_class_names,
    has_builtin_predict,
    has_builtin_scores,
    match_fitted_input,
)
from weighin.network.graph import Network

_LINEAR_REGRESSORS = (
    "LinearRegression",
    "Ridge",
    "RidgeCV",
    "Lasso",
    "LassoCV",
    "ElasticNet",
    "ElasticNetCV",
)
_LOGISTIC_REGRESSORS = ("LogisticRegression", "LogisticRegressionCV")
_NORMALIZATION_CHECK_ROW_COUNT = 8


class _ResponseMethod(Enum):
    PROBABILITIES = auto()
    MARGINS = auto()
    DECISIONS = auto()
    VALUES = auto()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EstimatorAdapter(ModelAdapter, SupportsDecisions, SupportsMargins):
    estimator: Any
    response_method: _ResponseMethod

    def predict(self, inputs: ModelInputs) -> ModelOutputs:
        match self.response_method:
            case _ResponseMethod.PROBABILITIES:
                return self._predict_probabilities(inputs)
            case _ResponseMethod.MARGINS:
                return self.predict_margins(inputs)
            case _ResponseMethod.DECISIONS:
                return self.predict_decisions(inputs)
        return self.estimator.predict(match_fitted_input(self.estimator, inputs))

    def predict_margins(self, inputs: ModelInputs) -> Array:
        margins: Array = self.estimator.decision_function(
            match_fitted_input(self.estimator, inputs)
        )
        return margins

    def predict_decisions(self, inputs: ModelInputs) -> Array:
        labels = to_numpy(self.estimator.predict(match_fitted_input(self.estimator, inputs)))
        labels = labels.reshape(len(labels), -1)
        indicators = labels if labels.shape[1] > 1 else labels == self.estimator.classes_
        return np.asarray(indicators, np.float64)

    def _predict_probabilities(self, inputs: ModelInputs) -> ModelOutputs:
        """Return only the positive class's column for a binary target."""
        estimator = self.estimator
        result = estimator.predict_proba(match_fitted_input(estimator, inputs))
        if isinstance(result, list) and np.ndim(result[0]) == 2:
            return _stack_label_probabilities(result)
        if not isinstance(result, np.ndarray) and get_named_outputs(result):
            return result
        probabilities = stack_outputs(result)
        is_binary = (
            len(getattr(estimator, "classes_", ())) == 2
            and getattr(estimator, "n_outputs_", 1) == 1
            and np.allclose(probabilities[:_NORMALIZATION_CHECK_ROW_COUNT].sum(axis=1), 1)
        )
        return probabilities[:, 1:] if is_binary else probabilities


def adapt_final_estimator(estimator: Any) -> EstimatorAdapter:
    """Adapt `estimator` through its own prediction methods, without unwrapping it."""
    classes: Any = getattr(estimator, "classes_", None)
    response_method = _select_response_method(estimator, has_classes=classes is not None)
    is_classifier = hasattr(estimator, "classes_")
    structure = _extract_structure(estimator, is_classifier=is_classifier)
    network = structure.network
    # The built-in classifiers that are networks predict the most probable class.
    has_default_rule = is_classifier and network is not None and has_builtin_predict(estimator)
    has_custom_rule = is_classifier and not has_default_rule and hasattr(estimator, "predict")
    has_margins = (
        is_classifier
        and response_method is _ResponseMethod.PROBABILITIES
        and _has_class_margins(estimator)
    )
    is_supported: dict[type, bool] = {
        SupportsDecisions: has_custom_rule,
        SupportsMargins: has_margins,
    }
    return EstimatorAdapter(
        estimator=estimator,
        response_method=response_method,
        is_thread_safe=network is not None,  # scikit-learn's own `predict` keeps no state
        inputs=InputMetadata(
            accepts_frames=network is None, column_names=get_fitted_names(estimator)
        ),
        outputs=OutputMetadata(
            kind=_get_output_kind(estimator, response_method),
            classes=tuple(classes.tolist()) if getattr(classes, "ndim", 0) == 1 else None,
            is_multilabel=has_default_rule and _has_multilabel_output(network),
        ),
        structure=structure,
        excluded_capabilities=frozenset(
            protocol for protocol, is_enabled in is_supported.items() if not is_enabled
        ),
    )


def _select_response_method(estimator: Any, *, has_classes: bool) -> _ResponseMethod:
    if hasattr(estimator, "predict_proba"):
        return _ResponseMethod.PROBABILITIES
    if not has_classes:
        return _ResponseMethod.VALUES
    return _ResponseMethod.MARGINS if _has_class_margins(estimator) else _ResponseMethod.DECISIONS


def _has_class_margins(classifier: Any) -> bool:
    """A one-against-one SVM, even a nested one, has a margin for each pair of classes instead."""
    if not hasattr(classifier, "decision_function"):
        return False
    is_estimator = "BaseEstimator" in get_sklearn_class_names(classifier)
    if not is_estimator or np.size(classifier.classes_) <= 2:
        return True
    return not any(
        name.endswith("decision_function_shape") and value == "ovo"
        for name, value in classifier.get_params().items()
    )


def _get_output_kind(estimator: Any, response_method: _ResponseMethod) -> OutputKind | None:
    match response_method:
        case _ResponseMethod.PROBABILITIES | _ResponseMethod.DECISIONS:
            return OutputKind.PROBABILITIES
        case _ResponseMethod.MARGINS:
            return OutputKind.LOGITS
    return OutputKind.VALUES if "RegressorMixin" in get_sklearn_class_names(estimator) else None


def _has_multilabel_output(network: Network | None) -> bool:
    if network is None:
        return False
    output_layer = network.layers[-1]
    return output_layer.activation == "sigmoid" and len(output_layer.bias) > 1


def _stack_label_probabilities(matrices: list[Array]) -> Array:
    """Combine the probability matrices of a multi-output classifier, one for each label."""
    if any(matrix.shape[1] > 2 for matrix in matrices):
        raise WeighinError(
            "The model predicts several targets with more than two classes, which is not "
            "supported. Pass a function that returns the probabilities of one target.",
            code="multioutput_multiclass_model",
        )
    return np.column_stack([matrix[:, -1] for matrix in matrices])


def _extract_structure(estimator: Any, *, is_classifier: bool) -> NetworkStructure:
    name, network = type(estimator).__name__, _extract_network(estimator)
    if network is None:
        return NetworkStructure(black_box_reason=f"a {name} is not a network")
    # A classifier's network gives its probabilities; `predict` is only its decision rule.
    if not (has_builtin_scores if is_classifier else has_builtin_predict)(estimator):
        return NetworkStructure(black_box_reason=f"the {name} overrides a prediction method")
    return NetworkStructure(network=network)


def _extract_network(estimator: Any) -> Network | None:
    if "BaseMultilayerPerceptron" in get_sklearn_class_names(estimator):
        if estimator.out_activation_ == "exp":
            return None
        return Network.from_weights(
            estimator.coefs_, estimator.intercepts_, estimator.activation, estimator.out_activation_
        )
    class_name = get_sklearn_class_name(estimator)
    if class_name not in (*_LINEAR_REGRESSORS, *_LOGISTIC_REGRESSORS):
        return None
    weights = np.atleast_2d(to_numpy(estimator.coef_)).T
    bias = np.broadcast_to(estimator.intercept_, weights.shape[1])
    output_activation = "identity"
    if class_name in _LOGISTIC_REGRESSORS:
        output_activation = "sigmoid" if len(bias) == 1 else "softmax"
    return Network.from_weights([weights], [bias], output_activation=output_activation)
