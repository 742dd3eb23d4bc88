"""Cross-fitting: one model per fold, trained on the other folds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from weighin.core.arrays import Array, FloatArray
from weighin.data.row_batch import RowBatch
from weighin.training.learners import Learner
from weighin.training.parallel import run_fits

_MAX_CHUNK_ELEMENT_COUNT = 2**22


@dataclass(frozen=True, eq=False)
class CrossFit:
    """A cross-fitting plan. The models are trained on the first access to `models`."""

    learner: Learner
    batch: RowBatch  # all rows in table order, with the unencoded y as `y_true`
    seeds: tuple[int, ...]  # one per fold
    n_jobs: int | None
    progress: bool | None
    time_steps: Array | None = None  # the rank of each row's timestamp
    purge_step_count: int = 0  # time steps on each side of a fold that are excluded from training

    @property
    def fold_count(self) -> int:
        return len(self.seeds)

    @cached_property
    def models(self) -> list[Any]:
        argument_tuples = [(fold_index,) for fold_index in range(self.fold_count)]
        return run_fits(self.fit_fold, argument_tuples, self.n_jobs, "Training", self.progress)

    def fit_fold(self, fold_index: int) -> Any:
        """Train a new model for which the fold is held out."""
        excluded_mask = self.batch.folds == fold_index
        if self.purge_step_count and self.time_steps is not None:
            fold_steps = self.time_steps[excluded_mask]
            first_step = fold_steps.min() - self.purge_step_count
            last_step = fold_steps.max() + self.purge_step_count
            excluded_mask = (first_step <= self.time_steps) & (self.time_steps <= last_step)
        return self.learner(self.batch.take(np.flatnonzero(~excluded_mask)), self.seeds[fold_index])

    def predict_held_out(self) -> FloatArray:
        """Return out-of-fold outputs in table order. Each model must be a `TrainedNetwork`."""
        rows_by_fold = [
            np.flatnonzero(self.batch.folds == index) for index in range(self.fold_count)
        ]
        outputs = []
        for model, fold_rows in zip(self.models, rows_by_fold, strict=True):
            element_count = len(fold_rows) * len(model.encoder.source_columns)
            for rows in np.array_split(fold_rows, element_count // _MAX_CHUNK_ELEMENT_COUNT + 1):
                outputs.append(model.predict_outputs(self.batch.table.take(rows).to_model_input()))
        return np.concatenate(outputs)[np.argsort(np.concatenate(rows_by_fold))].astype(np.float64)
