"""Retrain and score a cross-fitted model without some of its features."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from weighin.backends.selection import create_backend
from weighin.core.arrays import FloatArray, IntArray
from weighin.core.errors import WeighinError
from weighin.data.features import FeatureSet
from weighin.data.row_batch import RowBatch
from weighin.data.table import Table
from weighin.evaluation.reducers.baseline import summarize_baseline
from weighin.evaluation.reducers.loss_change import select_unbounded_loss
from weighin.metrics.objective import Objective
from weighin.models.configuration import ModelConfiguration
from weighin.models.dispatch import adapt_model
from weighin.models.padding import Padding
from weighin.preparation.context import AnalysisContext
from weighin.stats.accumulators import BaselineAccumulator
from weighin.training.cross_fit import CrossFit


class FoldScore(NamedTuple):
    totals: BaselineAccumulator
    row_losses: FloatArray | None  # (term_count, row_count), if the loss can have a heavy tail


@dataclass(frozen=True, eq=False, kw_only=True)
class Retrainer:
    """Trains and scores one model. It holds no trained model, so it is cheap to pickle."""

    cross_fit: CrossFit
    configuration: ModelConfiguration
    features: FeatureSet
    padding: Padding | None
    rows: RowBatch
    objective: Objective
    constant_prediction: FloatArray

    @classmethod
    def from_context(cls, context: AnalysisContext) -> Self:
        if context.cross_fit is None:
            raise WeighinError(
                "drop_column retrains the model, so it cannot be applied to a trained model. Pass "
                "a table to train on, or call weighin.drop_column with an estimator.",
                code="training_required",
            )
        return cls(
            cross_fit=replace(context.cross_fit),  # a copy has no cached models
            configuration=context.model_configuration,
            features=context.features,
            padding=context.model.padding,
            rows=context.sample,
            objective=context.require_objective(),
            constant_prediction=context.constant_prediction,
        )

    def get_held_out_rows(self, fold: int) -> RowBatch:
        return self.rows.take(np.flatnonzero(self.rows.folds == fold))

    def score_trained_models(self, context: AnalysisContext) -> list[FoldScore]:
        """Score the models of `context`, which have all features."""
        batches = map(self.get_held_out_rows, range(context.fold_count))
        return [
            self._score_predictions(rows, fold_context.predict(rows, self.objective.link))
            for rows, fold_context in zip(batches, context.fold_contexts, strict=True)
        ]

    def remove_features(self, feature_indices: Iterable[int]) -> Table:
        columns = [self.features.columns[index] for index in feature_indices]
        return replace_with_constants(self.rows.table, columns)

    def fit_and_score(self, table: Table, fold: int, seed: int) -> FoldScore:
        batch, seeds = (
            replace(self.cross_fit.batch, table=table),
            (seed,) * self.cross_fit.fold_count,
        )
        model = replace(self.cross_fit, batch=batch, seeds=seeds).fit_fold(fold)
        return self.score_model(model, table, fold)

    def score_model(self, model: Any, table: Table, fold: int) -> FoldScore:
        configured = self.configuration.apply(adapt_model(model))
        backend = create_backend([configured], table, self.features, self.padding)
        rows = self.get_held_out_rows(fold)
        outputs = backend.predict_outputs(table, rows.row_indices).reshape(len(rows), -1)
        return self._score_predictions(rows, self.objective.link(outputs.astype(np.float64)))

    def _score_predictions(self, rows: RowBatch, predictions: FloatArray) -> FoldScore:
        totals = summarize_baseline(self.objective, rows, predictions, self.constant_prediction)
        loss = select_unbounded_loss(self.objective.metric)
        if loss is None:
            return FoldScore(totals, None)
        terms = loss.compute_terms(rows.y_true, predictions, None)
        return FoldScore(totals, loss.loss_sign * terms.T)


def replace_with_constants(table: Table, feature_columns: Iterable[tuple[int, ...]]) -> Table:
    """Set each feature to its value in its median row. Unlike removal, any pipeline allows it."""
    donors_by_column: dict[int, IntArray] = {}
    for columns in feature_columns:
        donors = np.broadcast_to(_find_median_row(table, columns[0]), len(table))
        donors_by_column |= dict.fromkeys(columns, donors)
    if not donors_by_column:
        return table
    return table.take_with_donors(np.arange(len(table)), donors_by_column)


def _find_median_row(table: Table, column_index: int) -> int:
    observed = table.get_column(column_index).reset_index(drop=True).dropna()
    order = observed.sort_values(
        key=lambda column: column.astype(str) if column.dtype.kind == "O" else column
    ).index
    return int(order[len(observed) // 2]) if len(observed) else 0
