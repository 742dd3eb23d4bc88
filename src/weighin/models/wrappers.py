"""Adapters that modify the predictions of another adapter."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from weighin.core.arrays import Array
from weighin.models.base import ModelAdapter
from weighin.models.capabilities import (
    HeadNames,
    ModelInputs,
    ModelOutputs,
    SupportsDropoutControl,
    SupportsMargins,
    SupportsSequenceAxis,
    SupportsTracing,
)
from weighin.models.outputs import stack_outputs

_METADATA_FIELDS = [
    field.name for field in fields(ModelAdapter) if field.name != "excluded_capabilities"
]


def get_metadata(adapter: ModelAdapter, **overrides: Any) -> dict[str, Any]:
    """Return the keyword arguments that give a new adapter the metadata of `adapter`."""
    return {name: getattr(adapter, name) for name in _METADATA_FIELDS} | overrides


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WrapperAdapter(ModelAdapter):
    """Exposes only those capabilities of `inner` that remain valid for its own predictions."""

    forwarded_capabilities: ClassVar[frozenset[type]] = frozenset()

    inner: ModelAdapter

    def get_capability[P](self, protocol: Callable[..., P]) -> P | None:
        if protocol in self.forwarded_capabilities:
            return self.inner.get_capability(protocol)
        return super().get_capability(protocol)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DropoutFreeAdapter(WrapperAdapter):
    """Predicts with dropout disabled. The Jacobian and embeddings of `inner` would apply it."""

    forwarded_capabilities = frozenset({SupportsTracing, SupportsSequenceAxis})

    dropout_control: SupportsDropoutControl

    def predict(self, inputs: ModelInputs) -> ModelOutputs:
        return self.dropout_control.predict_without_dropout(inputs)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MarginAdapter(WrapperAdapter):
    """Predicts a classifier's decision function instead of its probabilities."""

    classifier: SupportsMargins

    def predict(self, inputs: ModelInputs) -> Array:
        return self.classifier.predict_margins(inputs)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AppendedResponseAdapter(WrapperAdapter):
    """Predicts a classifier's probabilities, followed by as many decisions or margins.

    The metric reads the second half, and methods without a metric explain the first half.
    """

    probability_heads: HeadNames
    predict_response: Callable[[ModelInputs], Array]

    def predict(self, inputs: ModelInputs) -> Array:
        probabilities = stack_outputs(self.inner.predict(copy.copy(inputs)), self.probability_heads)
        responses = stack_outputs(self.predict_response(inputs))
        # With two classes, either array may have a single column.
        width = min(probabilities.shape[1], responses.shape[1])
        return np.hstack([probabilities[:, -width:], responses[:, -width:]])
