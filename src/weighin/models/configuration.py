"""How an analysis calls a model. The same configuration applies to every fold's model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from weighin.core.arrays import Array
from weighin.core.target_types import OutputKind
from weighin.models.base import ModelAdapter
from weighin.models.capabilities import HeadNames, ModelInputs, SupportsDecisions, SupportsMargins
from weighin.models.wrappers import AppendedResponseAdapter, MarginAdapter, get_metadata
from weighin.network.graph import Network


@dataclass(frozen=True, kw_only=True)
class CallSettings:
    heads: HeadNames = None
    batch_size: int | None = None  # the maximum row count per call
    is_batch_size_fixed: bool = False  # smaller batches are padded to `batch_size`
    uses_buckets: bool = False  # of a few batch sizes, because the model compiles for each
    device: str | None = None  # of the PyTorch back end; `None` selects the host's back ends


@dataclass(frozen=True, eq=False)
class ConfiguredModel:
    """An adapter with its call settings, ready to be bound to any table."""

    adapter: ModelAdapter
    settings: CallSettings = CallSettings()


@dataclass(frozen=True)
class ModelConfiguration:
    """The choices made for one model, which make others of the same type respond consistently."""

    settings: CallSettings = CallSettings()
    classes: tuple[Any, ...] | None = None  # overrides those of the adapter
    response: str = ""  # what the metric reads; "decisions" and "margins" may come from the model

    def apply(self, adapter: ModelAdapter) -> ConfiguredModel:
        if self.classes:
            adapter = replace(adapter, outputs=replace(adapter.outputs, classes=self.classes))
        if self.response == "margins" and (classifier := adapter.get_capability(SupportsMargins)):
            if adapter.structure.network is None:
                return self._append_response(adapter, classifier.predict_margins)
            margins = _create_margin_adapter(adapter, adapter.structure.network, classifier)
            return ConfiguredModel(margins, self.settings)
        if self.response == "decisions" and (rule := adapter.get_capability(SupportsDecisions)):
            return self._append_response(adapter, rule.predict_decisions)
        return ConfiguredModel(adapter, self.settings)

    def _append_response(
        self, adapter: ModelAdapter, predict_response: Callable[[ModelInputs], Array]
    ) -> ConfiguredModel:
        structure = adapter.structure
        if structure.network is not None:
            structure = structure.to_black_box("it has a custom decision rule")
        outputs = replace(adapter.outputs, has_appended_response=True)
        wrapper = AppendedResponseAdapter(
            inner=adapter,
            probability_heads=self.settings.heads,
            predict_response=predict_response,
            **get_metadata(adapter, structure=structure, outputs=outputs),
        )
        return ConfiguredModel(wrapper, replace(self.settings, heads=None))


def _create_margin_adapter(
    adapter: ModelAdapter, network: Network, classifier: SupportsMargins
) -> MarginAdapter:
    *hidden_layers, output_layer = network.layers
    layers = (*hidden_layers, replace(output_layer, activation="identity"))
    metadata = get_metadata(
        adapter,
        structure=replace(adapter.structure, network=replace(network, layers=layers)),
        outputs=replace(adapter.outputs, kind=OutputKind.LOGITS),
    )
    return MarginAdapter(inner=adapter, classifier=classifier, **metadata)
