"""Adapters that apply a fitted transformer to the inputs or the outputs of another adapter."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from weighin.core.arrays import Array
from weighin.core.errors import wrap_errors
from weighin.core.process_settings import suppress_warnings
from weighin.core.target_types import OutputKind
from weighin.models.base import ModelAdapter
from weighin.models.capabilities import (
    ModelInputs,
    ModelOutputs,
    SupportsActivationCount,
    SupportsDecisions,
    SupportsEmbeddings,
    SupportsMargins,
    SupportsSequenceAxis,
    SupportsTracing,
)
from weighin.models.outputs import stack_outputs
from weighin.models.sklearn.metadata import match_fitted_input
from weighin.models.wrappers import WrapperAdapter, get_metadata
from weighin.network.graph import Network


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ProjectionAdapter(WrapperAdapter, SupportsDecisions, SupportsMargins):
    """Applies affine transformers before `inner`. Its network has them in the first layer."""

    transformers: tuple[Any, ...]

    def predict(self, inputs: ModelInputs) -> ModelOutputs:
        return self.inner.predict(_apply_transformers(self.transformers, inputs))

    def predict_decisions(self, inputs: ModelInputs) -> Array:
        classifier = cast(SupportsDecisions, self.inner.get_capability(SupportsDecisions))
        return classifier.predict_decisions(_apply_transformers(self.transformers, inputs))

    def predict_margins(self, inputs: ModelInputs) -> Array:
        classifier = cast(SupportsMargins, self.inner.get_capability(SupportsMargins))
        return classifier.predict_margins(_apply_transformers(self.transformers, inputs))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TargetTransformAdapter(WrapperAdapter):
    """Converts the predictions of `inner` from a transformed target to the units of y."""

    # `SupportsEmbeddings` serves to detect category codes. The embedding runner omits the target
    # transform, so callers must compare its outputs with those of `predict` before using it.
    forwarded_capabilities = frozenset(
        {SupportsTracing, SupportsSequenceAxis, SupportsActivationCount, SupportsEmbeddings}
    )

    transformer: Any

    def predict(self, inputs: ModelInputs) -> Array:
        return _invert_target_transform(self.transformer, stack_outputs(self.inner.predict(inputs)))


def wrap_with_projection(
    adapter: ModelAdapter, network: Network, transformers: tuple[Any, ...]
) -> ProjectionAdapter:
    """Merge affine `transformers` into the first layer of `network`, the network of `adapter`."""
    column_count = transformers[0].n_features_in_
    origin_and_basis = np.vstack([np.zeros(column_count), np.eye(column_count)])
    projected = np.asarray(_apply_transformers(transformers, origin_and_basis))
    offset, matrix = projected[0], projected[1:] - projected[0]
    first_layer, *other_layers = network.layers
    merged_layer = replace(
        first_layer,
        weights=(matrix @ first_layer.weights).astype(first_layer.weights.dtype),
        bias=(first_layer.bias + offset @ first_layer.weights).astype(first_layer.bias.dtype),
    )
    network = replace(network, layers=(merged_layer, *other_layers))
    metadata = get_metadata(
        adapter,
        inputs=replace(adapter.inputs, row_shape=None),
        structure=replace(adapter.structure, network=network),
    )
    excluded_capabilities = frozenset[type](
        protocol
        for protocol in (SupportsDecisions, SupportsMargins)
        if adapter.get_capability(protocol) is None
    )
    return ProjectionAdapter(
        inner=adapter,
        transformers=transformers,
        excluded_capabilities=excluded_capabilities,
        **metadata,
    )


def wrap_with_target_transform(adapter: ModelAdapter, transformer: Any) -> TargetTransformAdapter:
    metadata = get_metadata(
        adapter,
        outputs=replace(adapter.outputs, kind=OutputKind.VALUES),
        output_transform=partial(_invert_target_transform, transformer),
    )
    return TargetTransformAdapter(inner=adapter, transformer=transformer, **metadata)


def _apply_transformers(transformers: tuple[Any, ...], X: Any) -> Any:
    for transformer in transformers:
        X = transformer.transform(match_fitted_input(transformer, X))
    return X


def _invert_target_transform(transformer: Any, outputs: Array) -> Array:
    with (
        suppress_warnings(),  # about missing column names
        wrap_errors(
            "The model's outputs cannot be converted to the units of y",
            code="target_transform_failed",
        ),
    ):
        return stack_outputs(transformer.inverse_transform(np.array(outputs)))
