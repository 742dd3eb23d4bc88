"""Reducers of a single array of predictions, and helpers for the pair axis."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from weighin.core.arrays import DeviceArray, FloatArray, get_namespace, to_host
from weighin.evaluation.backend import BatchEvaluator
from weighin.evaluation.perturbations import FeatureReplacement, SeparateReplacements


class PredictionReducer[S](ABC):
    """A reducer that needs only the predictions of a `FeatureReplacement`."""

    def reduce(self, evaluator: BatchEvaluator, perturbation: FeatureReplacement) -> S:
        return self.reduce_predictions(evaluator.predict_perturbed(perturbation))

    @abstractmethod
    def reduce_predictions(self, predictions: DeviceArray) -> S: ...


class PairReducer[S](ABC):
    """A reducer that also attributes each prediction to its donor."""

    def reduce(self, evaluator: BatchEvaluator, perturbation: SeparateReplacements) -> S:
        return self.reduce_pairs(evaluator.predict_separately(perturbation), perturbation.donors)

    @abstractmethod
    def reduce_pairs(self, predictions: DeviceArray, donors: DeviceArray) -> S:
        """The arguments have the layout of `SeparateReplacements`."""


class PredictionGather(PredictionReducer[FloatArray]):
    """Copy the predictions to the host."""

    def reduce_predictions(self, predictions: DeviceArray) -> FloatArray:
        return to_host(predictions)


@dataclass(frozen=True)
class DonorMean(PredictionReducer[FloatArray]):
    """Average each row's predictions over its donors."""

    repeat_count: int

    def reduce_predictions(self, predictions: DeviceArray) -> FloatArray:
        return to_host(average_over_donors(predictions, self.repeat_count))


def repeat_rows(values: DeviceArray, repeat_count: int) -> DeviceArray:
    """Repeat each row once per donor, keeping column-major order."""
    return get_namespace(values).repeat(values.T, repeat_count, axis=1).T


def average_over_donors(predictions: DeviceArray, repeat_count: int) -> DeviceArray:
    """Return (row_count, output_count) means, which are exact where all donors agree."""
    xp = get_namespace(predictions)
    by_row = xp.reshape(predictions.T, (predictions.shape[1], -1, repeat_count))
    return (by_row[..., 0] + xp.mean(by_row - by_row[..., :1], axis=2)).T
