"""The base of back ends for a single bound model, and their evaluator."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from weighin.backends.lazy_property import lazy_property
from weighin.core.arrays import DeviceArray, FloatArray
from weighin.data.row_batch import RowBatch
from weighin.data.table import Table
from weighin.evaluation.backend import Backend, BatchEvaluator, predict_each_feature, stack_steps
from weighin.evaluation.perturbations import (
    FeatureReplacement,
    IntegrationPath,
    SeparateReplacements,
    SequentialReplacement,
)
from weighin.metrics.links import OutputLink
from weighin.models.bound_model import BoundModel


class BatchPredictor(ABC):
    """The prediction methods of `BatchEvaluator`. Its constructor may do expensive work."""

    baseline_predictions: DeviceArray
    raw_rows: DeviceArray | None = None

    @abstractmethod
    def predict_perturbed(self, perturbation: FeatureReplacement) -> FloatArray: ...

    @abstractmethod
    def predict_sequence(self, perturbation: SequentialReplacement) -> Iterator[FloatArray]: ...

    def predict_separately(self, perturbation: SeparateReplacements) -> DeviceArray:
        return predict_each_feature(self.predict_perturbed, perturbation)

    def predict_steps(self, perturbation: SequentialReplacement, step_count: int) -> FloatArray:
        steps: FloatArray = stack_steps(self.predict_sequence(perturbation), step_count)
        return steps


@dataclass(frozen=True, eq=False)
class EncodedRows:
    """A batch that is encoded on first use. A network's gradients never need the table."""

    model: BoundModel
    batch: RowBatch

    @lazy_property
    def table(self) -> Table:
        return self.model.encode(self.batch.table, self.batch.row_indices)


class SingleModelBackend(Backend):
    def __init__(self, model: BoundModel) -> None:
        self.model = model

    def load_batch(self, batch: RowBatch, link: OutputLink) -> BatchEvaluator:
        return _LazyEvaluator(self, batch, link)

    def encode_batch(self, batch: RowBatch) -> Table:
        return self.model.encode(batch.table, batch.row_indices)

    @abstractmethod
    def create_predictor(self, batch: RowBatch, link: OutputLink) -> BatchPredictor: ...

    @abstractmethod
    def compute_gradients(
        self, rows: EncodedRows, link: OutputLink, path: IntegrationPath, column_stds: FloatArray
    ) -> FloatArray:
        """Implement `BatchEvaluator.compute_gradients` for `rows`."""

    @abstractmethod
    def predict_at(self, rows: EncodedRows, link: OutputLink, points: FloatArray) -> FloatArray:
        """Implement `BatchEvaluator.predict_at` for `rows`."""


class _LazyEvaluator(BatchEvaluator):
    """Creates the predictor on first use, so that gradient methods never pay for it."""

    def __init__(self, backend: SingleModelBackend, batch: RowBatch, link: OutputLink) -> None:
        self._backend = backend
        self._batch = batch
        self._link = link
        self._rows = EncodedRows(backend.model, batch)

    @lazy_property
    def _predictor(self) -> BatchPredictor:
        return self._backend.create_predictor(self._batch, self._link)

    @property
    def baseline_predictions(self) -> DeviceArray:
        return self._predictor.baseline_predictions

    @property
    def raw_rows(self) -> DeviceArray | None:
        return self._predictor.raw_rows

    def predict_separately(self, perturbation: SeparateReplacements) -> DeviceArray:
        return self._predictor.predict_separately(perturbation)

    def predict_perturbed(self, perturbation: FeatureReplacement) -> FloatArray:
        return self._predictor.predict_perturbed(perturbation)

    def predict_sequence(self, perturbation: SequentialReplacement) -> Iterator[FloatArray]:
        return self._predictor.predict_sequence(perturbation)

    def predict_steps(self, perturbation: SequentialReplacement, step_count: int) -> FloatArray:
        return self._predictor.predict_steps(perturbation, step_count)

    def compute_gradients(self, path: IntegrationPath, column_stds: FloatArray) -> FloatArray:
        return self._backend.compute_gradients(self._rows, self._link, path, column_stds)

    def predict_at(self, points: FloatArray) -> FloatArray:
        return self._backend.predict_at(self._rows, self._link, points)
