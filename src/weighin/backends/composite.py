"""Back ends that combine other back ends: one model per fold, and the mean of an ensemble."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from weighin.backends.base import BatchPredictor
from weighin.backends.black_box.backend import BlackBoxBackend
from weighin.backends.lazy_property import lazy_property
from weighin.core.arrays import Array, FloatArray, IntArray, to_host
from weighin.data.features import FeatureSet
from weighin.data.row_batch import RowBatch
from weighin.data.table import Table
from weighin.data.table_builder import to_table
from weighin.evaluation.backend import Backend, BatchEvaluator
from weighin.evaluation.perturbations import (
    FeatureReplacement,
    IntegrationPath,
    RowPairs,
    SequentialReplacement,
)
from weighin.metrics.links import OutputLink
from weighin.models.base import FunctionAdapter, InputMetadata, ModelInputs, NetworkStructure
from weighin.models.binding import bind_model
from weighin.models.bound_model import BoundModel
from weighin.models.configuration import ConfiguredModel


class FoldBackend(Backend):
    """Predicts each row with the model for which it is held out.

    A batch without folds is predicted by the first model.
    """

    def __init__(self, backends: Sequence[Backend]) -> None:
        self._backends = tuple(backends)
        first = backends[0]
        self.model = first.model
        self.model_count = first.model_count
        self.default_prediction_budget = first.default_prediction_budget
        if all(backend.multiplications_per_prediction for backend in backends):
            self.multiplications_per_prediction = first.multiplications_per_prediction

    @property
    def has_exact_gradients(self) -> bool:  # type: ignore[override]
        return all(backend.has_exact_gradients for backend in self._backends)

    @property
    def fold_backends(self) -> tuple[Backend, ...]:
        return self._backends

    def load_batch(self, batch: RowBatch, link: OutputLink) -> BatchEvaluator:
        if batch.folds is None:
            return self._backends[0].load_batch(batch, link)
        return _FoldEvaluator(self._backends, batch, batch.folds, link)

    def predict_encoded(self, encoded: Table) -> Array:
        return self._backends[0].predict_encoded(encoded)


class _FoldPairs(NamedTuple):
    """The pairs whose rows belong to one fold."""

    evaluator: BatchEvaluator
    positions: IntArray  # among the rows of the original pairs
    pairs: RowPairs


class _FoldEvaluator(BatchEvaluator):
    def __init__(
        self, backends: Sequence[Backend], batch: RowBatch, folds: IntArray, link: OutputLink
    ) -> None:
        self._backends = backends
        self._batch = batch
        self._folds = folds
        self._link = link
        # Every model loads all rows, because a donor may belong to any fold.
        self._evaluators = [backend.load_batch(batch, link) for backend in backends]

    @property
    def baseline_predictions(self) -> FloatArray:
        return self._baseline_predictions

    def predict_perturbed(self, perturbation: FeatureReplacement) -> FloatArray:
        folds = self._split_pairs(perturbation.pairs)
        predictions = [
            fold.evaluator.predict_perturbed(replace(perturbation, pairs=fold.pairs))
            for fold in folds
        ]
        return _interleave_folds(perturbation.pairs, folds, predictions)

    def predict_sequence(self, perturbation: SequentialReplacement) -> Iterator[FloatArray]:
        folds, orders = self._split_pairs(perturbation.pairs), perturbation.feature_orders
        sequences = [
            fold.evaluator.predict_sequence(
                SequentialReplacement(orders[fold.positions], fold.pairs)
            )
            for fold in folds
        ]
        for predictions in zip(*sequences, strict=True):
            yield _interleave_folds(perturbation.pairs, folds, predictions)

    def compute_gradients(self, path: IntegrationPath, column_stds: FloatArray) -> FloatArray:
        """This requires that all folds encode the table into the same columns."""
        return self._map_held_out_rows(
            lambda evaluator, rows: evaluator.compute_gradients(
                replace(path, start=path.start[rows], end=path.end[rows]), column_stds
            )
        )

    def predict_at(self, points: FloatArray) -> FloatArray:
        return self._map_held_out_rows(lambda evaluator, rows: evaluator.predict_at(points[rows]))

    @lazy_property
    def _baseline_predictions(self) -> FloatArray:
        rows = np.arange(len(self._folds))
        pairs = RowPairs(rows, rows[:, None])
        folds = self._split_pairs(pairs)
        predictions = [
            to_host(fold.evaluator.baseline_predictions)[fold.positions] for fold in folds
        ]
        return _interleave_folds(pairs, folds, predictions)

    def _split_pairs(self, pairs: RowPairs) -> list[_FoldPairs]:
        row_folds, folds = self._folds[pairs.rows], []
        for fold, evaluator in enumerate(self._evaluators):
            positions = np.flatnonzero(row_folds == fold)
            if len(positions):
                fold_pairs = RowPairs(pairs.rows[positions], pairs.donors[positions])
                folds.append(_FoldPairs(evaluator, positions, fold_pairs))
        return folds

    def _map_held_out_rows(
        self, evaluate: Callable[[BatchEvaluator, IntArray], FloatArray]
    ) -> FloatArray:
        """Call `evaluate(evaluator, rows)` on each fold's own rows, and restore the row order."""
        results = []
        for fold in np.unique(self._folds).tolist():
            rows = np.flatnonzero(self._folds == fold)
            evaluator = self._backends[fold].load_batch(self._batch.take(rows), self._link)
            results.append(evaluate(evaluator, rows))
        return np.concatenate(results)[np.argsort(np.argsort(self._folds, kind="stable"))]


def _interleave_folds(
    pairs: RowPairs, folds: Sequence[_FoldPairs], predictions: Sequence[FloatArray]
) -> FloatArray:
    output_count = predictions[0].shape[1]
    merged = np.empty((output_count, *pairs.donors.shape))
    for fold, fold_predictions in zip(folds, predictions, strict=True):
        by_row = to_host(fold_predictions).T.reshape(output_count, len(fold.positions), -1)
        merged[:, fold.positions] = by_row
    return merged.reshape(output_count, -1).T


class EnsembleMember(NamedTuple):
    backend: Backend
    link: OutputLink  # to the values or probabilities that are averaged


def create_ensemble_backend(
    members: Sequence[EnsembleMember], table: Table, features: FeatureSet
) -> Backend:
    """Create the back end for the mean of the members' linked predictions."""
    adapter = FunctionAdapter(
        function=partial(_predict_mean, members),
        inputs=InputMetadata(accepts_frames=True),
        charges_own_predictions=True,
        structure=NetworkStructure(
            black_box_reason="it is an ensemble with a member that is not a supported network"
        ),
    )
    model = bind_model(ConfiguredModel(adapter), table, features)
    return _EnsembleBackend(replace(model, padding=members[0].backend.model.padding), members)


def _predict_mean(members: Sequence[EnsembleMember], X: ModelInputs) -> FloatArray:
    table = to_table(X)
    rows = np.arange(len(table))
    predictions = (
        link(backend.predict_outputs(table, rows).reshape(len(rows), -1).astype(np.float64))
        for backend, link in members
    )
    return np.asarray(sum(predictions) / len(members))


class _EnsembleBackend(BlackBoxBackend):
    """Each member evaluates the replacements with its own back end."""

    def __init__(self, model: BoundModel, members: Sequence[EnsembleMember]) -> None:
        super().__init__(model)
        self._members = members
        self.model_count = sum(member.backend.model_count for member in members)
        costs = [member.backend.multiplications_per_prediction or 0 for member in members]
        self.multiplications_per_prediction = sum(costs) if all(costs) else None
        min_budget = min(member.backend.default_prediction_budget for member in members)
        self.default_prediction_budget = min_budget // len(members)

    def create_predictor(self, batch: RowBatch, link: OutputLink) -> BatchPredictor:
        evaluators = [member.backend.load_batch(batch, member.link) for member in self._members]
        return _EnsemblePredictor(evaluators, link)


class _EnsemblePredictor(BatchPredictor):
    def __init__(self, evaluators: Sequence[BatchEvaluator], link: OutputLink) -> None:
        self._evaluators = evaluators
        self._link = link
        self.baseline_predictions = self._average_members(
            evaluator.baseline_predictions for evaluator in evaluators
        )

    def predict_perturbed(self, perturbation: FeatureReplacement) -> FloatArray:
        return self._average_members(
            evaluator.predict_perturbed(perturbation) for evaluator in self._evaluators
        )

    def predict_sequence(self, perturbation: SequentialReplacement) -> Iterator[FloatArray]:
        sequences = (evaluator.predict_sequence(perturbation) for evaluator in self._evaluators)
        return map(self._average_members, zip(*sequences, strict=True))

    def _average_members(self, predictions: Iterable[FloatArray]) -> FloatArray:
        total = np.asfortranarray(sum(map(to_host, predictions)))
        return np.asarray(self._link(total / len(self._evaluators)))
