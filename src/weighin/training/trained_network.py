"""A network that weighin trained, with a scikit-learn style prediction interface."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from weighin.core.arrays import Array, FloatArray
from weighin.core.errors import WeighinError, wrap_errors
from weighin.core.target_types import OutputKind
from weighin.data.conversion import to_frame
from weighin.models.base import (
    InputMetadata,
    ModelAdapter,
    NetworkAdapter,
    NetworkStructure,
    OutputMetadata,
    Preprocessing,
)
from weighin.network.graph import Network
from weighin.training.encoder import Encoder


@dataclass(frozen=True, eq=False)
class TrainedNetwork:
    """A network and its encoder, which together predict from raw rows."""

    encoder: Encoder
    network: Network
    classes_: Array | None = None

    @property
    def weighin_model(self) -> ModelAdapter:
        """The adapter through which weighin evaluates this model."""
        if self.classes_ is None:
            outputs = OutputMetadata(kind=OutputKind.VALUES)
        else:
            classes = tuple(self.classes_.tolist())
            outputs = OutputMetadata(kind=OutputKind.PROBABILITIES, classes=classes)
        return NetworkAdapter(
            structure=NetworkStructure(network=self.network),
            inputs=InputMetadata(column_names=tuple(map(str, self.encoder.feature_names_in_))),
            preprocessing=Preprocessing(
                steps=(self.encoder.transform,), source_columns=self.encoder.source_columns
            ),
            outputs=outputs,
        )

    def predict(self, X: Any) -> Array:
        """Return class labels for a classifier, and predicted values otherwise."""
        if self.classes_ is not None:
            return np.asarray(self.classes_[self.predict_proba(X).argmax(axis=1)])
        outputs = self.predict_outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def predict_proba(self, X: Any) -> FloatArray:
        """Return probabilities of shape (row_count, class_count), in the order of `classes_`."""
        if self.classes_ is None:
            raise WeighinError(
                "predict_proba requires a classifier, but this network predicts numeric values. "
                "Call predict instead.",
                code="not_a_classifier",
            )
        probabilities = self.predict_outputs(X)
        if probabilities.shape[1] == 1:
            return np.hstack([1 - probabilities, probabilities])
        return probabilities

    def predict_outputs(self, X: Any) -> FloatArray:
        """Return the network's outputs, with shape (row_count, output_count)."""
        frame = to_frame(X)
        prefix = "X must contain the columns that the network was trained on"
        with wrap_errors(prefix, code="column_mismatch"):
            raw_inputs = X if frame is None else frame[list(self.encoder.feature_names_in_)]
            return self.network.predict(self.encoder.transform(raw_inputs))
