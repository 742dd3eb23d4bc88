"""Expose the outputs of a black box's embeddings as an additional, differentiable input."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from weighin.core.arrays import Array
from weighin.core.errors import WeighinError
from weighin.core.prediction_meter import charge_predictions
from weighin.data.conversion import to_numpy
from weighin.data.table_builder import to_table
from weighin.models.base import ModelAdapter, NetworkStructure, PreprocessingStep
from weighin.models.capabilities import (
    EmbeddingHook,
    EmbeddingRunner,
    HeadNames,
    ModelInputs,
    ModelOutputs,
    SupportsEmbeddings,
    SupportsJacobian,
)
from weighin.models.containers import list_inputs
from weighin.models.wrappers import WrapperAdapter, get_metadata

_EMBEDDED_INPUT_NAME = "embedded"


class SplitInputs(NamedTuple):
    model_inputs: ModelInputs
    embedded: Any  # (row_count, total width of the embeddings' outputs)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExposedEmbeddingsAdapter(WrapperAdapter, SupportsJacobian):
    """Its last preprocessing step appends the embeddings' outputs to the inputs of `inner`."""

    runner: EmbeddingRunner

    def predict(self, inputs: ModelInputs) -> ModelOutputs:
        return self.runner.predict(inputs)

    def compute_jacobian(self, inputs: ModelInputs, heads: HeadNames) -> list[Array]:
        return self.runner.compute_jacobian(inputs, heads)


def expose_embeddings(adapter: ModelAdapter) -> ExposedEmbeddingsAdapter | None:
    embeddings = adapter.get_capability(SupportsEmbeddings)
    if embeddings is None:
        return None
    append_step: PreprocessingStep = partial(_append_embedded_input, embeddings)
    steps = (*adapter.preprocessing.steps, append_step)
    metadata = get_metadata(
        adapter,
        inputs=replace(adapter.inputs, accepts_frames=False, row_shape=None),
        preprocessing=replace(adapter.preprocessing, steps=steps, source_columns=None),
        structure=NetworkStructure(black_box_reason=adapter.structure.black_box_reason),
    )
    return ExposedEmbeddingsAdapter(
        inner=adapter, runner=embeddings.create_embedding_runner(), **metadata
    )


def split_embedded_input(inputs: ModelInputs) -> SplitInputs:
    *arrays, embedded = list_inputs(inputs)
    if isinstance(inputs, dict):
        return SplitInputs(dict(zip(inputs, arrays, strict=False)), embedded)
    return SplitInputs(arrays if len(arrays) > 1 else arrays[0], embedded)


def create_substitution_hook(
    embedded: Any, reshape_like: Callable[[Any, Any], Any]
) -> EmbeddingHook:
    """Return a hook that replaces each embedding's output by the next columns of `embedded`."""
    stop = 0

    def substitute_output(output: Any) -> Any:
        nonlocal stop
        start = stop
        stop += prod(output.shape[1:])
        return reshape_like(embedded[:, start:stop], output)

    return substitute_output


def _append_embedded_input(embeddings: SupportsEmbeddings, X: Any) -> ModelInputs:
    recorded_outputs: list[Array] = []

    def record_output(output: Any) -> Any:
        recorded_outputs.append(to_numpy(output).reshape(len(output), -1))
        return output

    inputs = to_table(X).to_array_table().to_model_input()
    charge_predictions(len(list_inputs(inputs)[0]))
    embeddings.predict_with_embedding_hook(inputs, record_output)
    if not recorded_outputs:
        raise WeighinError("The model has no embedding layer.", code="no_embedding")
    embedded = np.hstack(recorded_outputs, dtype=np.float64)
    if isinstance(inputs, dict):
        return {**inputs, _EMBEDDED_INPUT_NAME: embedded}
    return [*list_inputs(inputs), embedded]
