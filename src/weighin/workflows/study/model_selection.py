"""Select a study's training configuration by held-out loss."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from weighin.core.arrays import FloatArray, IntArray
from weighin.core.seeding import create_rng
from weighin.preparation.argument_types import ModelLike
from weighin.preparation.options import Options
from weighin.preparation.prepare import prepare_context
from weighin.preparation.training import prepare_cross_fit
from weighin.training.config import DEFAULT_HIDDEN_SIZES, LINEAR_CONFIG, TrainingConfig
from weighin.training.cross_fit import CrossFit
from weighin.training.learners import build_encoding_pipeline, create_learner
from weighin.workflows.study.dataset import StudyDataset
from weighin.workflows.study.outliers import exclude_from_training, find_outliers
from weighin.workflows.study.request import NetworkRequest
from weighin.workflows.study.target import StudyTarget

type CrossValidator = Any  # a fold count, or a scikit-learn splitter

_SMALL_ROW_COUNT = 200
_SMALL_HIDDEN_UNIT_COUNT = 16
_MAX_FULL_BATCH_ELEMENT_COUNT = 400_000
_SMALL_HIDDEN_SIZES = (8,)
_L2_PENALTIES = (0.03, 0.3, 3.0)
# To replace a candidate, another needs at most this fraction of its loss.
_SMALL_NETWORK_LOSS_RATIO = 0.98
_LINEAR_MODEL_LOSS_RATIO = 0.97
_REPEATED_CROSS_FIT_COUNT = 3
_REPEATED_ROW_COUNT_LIMIT = 1000
_MAX_REPEATED_COLUMN_COUNT = 200
_PREDICTION_BATCH_ROW_COUNT = 2**15


@dataclass(frozen=True, eq=False)
class Candidate:
    config: TrainingConfig | None  # `None` for the user's estimator
    cross_fit: CrossFit
    held_out_predictions: FloatArray
    loss: float


@dataclass(frozen=True, eq=False)
class ModelSelection:
    best: Candidate
    linear_baseline: Candidate
    outlier_rows: IntArray
    cross_fits: tuple[CrossFit, ...]  # that of `best`, then its repetitions with other folds


@dataclass(frozen=True, eq=False)
class ModelSelector:
    dataset: StudyDataset
    X: pd.DataFrame  # the dataset's features and the probes
    options: Options
    cv: CrossValidator
    network: NetworkRequest
    estimator: ModelLike | None
    purge_step_count: int

    def select_model(self) -> ModelSelection:
        target = self.dataset.target
        cross_fit = self._create_cross_fit(self.options.seed)
        config = self._create_config(DEFAULT_HIDDEN_SIZES, "relu")
        if self.estimator is None:
            best = evaluate_config(cross_fit, target, config)
        else:
            best = self._evaluate_estimator(cross_fit)
        outlier_rows = find_outliers(target, best.held_out_predictions)
        if len(outlier_rows) and self.estimator is None:
            cross_fit = exclude_from_training(cross_fit, outlier_rows)
            best = evaluate_config(cross_fit, target, config)
        linear_baseline = evaluate_config(replace(cross_fit, progress=False), target, LINEAR_CONFIG)
        if self.estimator is None:
            best = self._select_candidate(best, linear_baseline)
        cross_fits = (best.cross_fit, *self._repeat_cross_fit(best.cross_fit))
        return ModelSelection(best, linear_baseline, outlier_rows, cross_fits)

    def _create_cross_fit(self, seed: int) -> CrossFit:
        target, dependence = self.dataset.target, self.dataset.dependence
        estimator = self.estimator
        if estimator is not None:
            estimator = build_encoding_pipeline(estimator, target.target_type)
        groups = None if dependence.is_large_spatial else self.options.groups
        options = replace(self.options, random_state=seed, groups=groups)
        cross_fit = prepare_cross_fit(
            estimator, self.X, target.y, options, self.cv, target.target_type.is_classification
        )
        times = dependence.times
        time_steps = None if times is None else times.rank(method="dense").to_numpy()
        return replace(cross_fit, time_steps=time_steps, purge_step_count=self.purge_step_count)

    def _create_config(
        self, hidden_sizes: tuple[int, ...], activation: str, l2_penalty: float | None = None
    ) -> TrainingConfig:
        """The architecture that the user requested overrides the arguments."""
        if self.network.hidden_sizes is not None:
            hidden_sizes = self.network.hidden_sizes
        return TrainingConfig(hidden_sizes, self.network.activation or activation, l2_penalty)

    def _evaluate_estimator(self, cross_fit: CrossFit) -> Candidate:
        target = self.dataset.target
        context = prepare_context(cross_fit, self.X, target.y, self.options)
        link = context.output_spec.without_selection().link
        batches = cross_fit.batch.split(_PREDICTION_BATCH_ROW_COUNT)
        predictions = np.concatenate([context.predict(batch, link) for batch in batches])
        loss = target.compute_loss(predictions, cross_fit.batch.weights)
        return Candidate(None, cross_fit, predictions, loss)

    def _select_candidate(self, default: Candidate, linear_baseline: Candidate) -> Candidate:
        """Return `default`, unless a small penalized network or the linear model is better."""
        best = default
        if self._should_try_small_networks(default, linear_baseline):
            configs = [self._create_config(_SMALL_HIDDEN_SIZES, "tanh", p) for p in _L2_PENALTIES]
            target = self.dataset.target
            candidates = (evaluate_config(default.cross_fit, target, config) for config in configs)
            small_network = min(candidates, key=lambda candidate: candidate.loss)
            if small_network.loss < _SMALL_NETWORK_LOSS_RATIO * default.loss:
                best = small_network
        is_linear_better = linear_baseline.loss < _LINEAR_MODEL_LOSS_RATIO * best.loss
        return linear_baseline if is_linear_better and self.network.is_unconstrained else best

    def _should_try_small_networks(self, default: Candidate, linear_baseline: Candidate) -> bool:
        batch, hidden_sizes = default.cross_fit.batch, self.network.hidden_sizes
        unit_count = sum(hidden_sizes or ())
        if len(batch) * (batch.table.column_count + unit_count) > _MAX_FULL_BATCH_ELEMENT_COUNT:
            return False
        return (
            len(batch) < _SMALL_ROW_COUNT
            or (hidden_sizes is not None and unit_count <= _SMALL_HIDDEN_UNIT_COUNT)
            or linear_baseline.loss < _SMALL_NETWORK_LOSS_RATIO * default.loss
        )

    def _repeat_cross_fit(self, cross_fit: CrossFit) -> Iterator[CrossFit]:
        """Yield copies with other folds and seeds, if one split could decide the verdicts."""
        row_count, column_count = self.X.shape
        if row_count >= _REPEATED_ROW_COUNT_LIMIT or column_count > _MAX_REPEATED_COLUMN_COUNT:
            return
        if hasattr(self.cv, "split"):
            return
        rng = create_rng(self.options.seed, "repeats")
        for seed in rng.integers(2**31, size=_REPEATED_CROSS_FIT_COUNT - 1).tolist():
            resplit = self._create_cross_fit(seed)
            folds, sampling_units = resplit.batch.folds, resplit.batch.sampling_units
            batch = replace(cross_fit.batch, folds=folds, sampling_units=sampling_units)
            yield replace(cross_fit, batch=batch, seeds=resplit.seeds)


def evaluate_config(cross_fit: CrossFit, target: StudyTarget, config: TrainingConfig) -> Candidate:
    """Train a network with `config` for each fold of `cross_fit`, and score the held-out rows."""
    learner = create_learner(None, cross_fit.batch.y_true, target.target_type, config)
    cross_fit = replace(cross_fit, learner=learner)
    if config.l2_penalty is not None and len(cross_fit.batch) < _SMALL_ROW_COUNT:
        cross_fit = replace(cross_fit, n_jobs=1)  # parallelism costs more than such a fit
    predictions = cross_fit.predict_held_out()
    loss = target.compute_loss(predictions, cross_fit.batch.weights)
    return Candidate(config, cross_fit, predictions, loss)
