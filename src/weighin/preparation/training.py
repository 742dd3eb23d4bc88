"""Prepare cross-fitting for `study`, `Selector` and `drop_column`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from weighin.core.errors import WeighinError
from weighin.core.notes import Note
from weighin.core.seeding import create_rng
from weighin.core.target_types import TargetType
from weighin.data.conversion import to_numpy
from weighin.data.feature_inference import infer_features
from weighin.data.numeric_view import encode_column
from weighin.data.row_batch import RowBatch
from weighin.data.sampling_units import DEFAULT_TIME_BLOCK_COUNT, validate_sample_weight
from weighin.data.table_builder import to_table
from weighin.preparation.argument_types import InputData, ModelLike, RowValues, Scoring
from weighin.preparation.context import AnalysisContext
from weighin.preparation.options import Options
from weighin.preparation.prepare import prepare_context
from weighin.preparation.row_alignment import build_alignment_error, find_index_permutation
from weighin.preparation.row_checks import detect_leakage, detect_row_dependence
from weighin.preparation.targets import to_target_matrix
from weighin.training.cross_fit import CrossFit
from weighin.training.folds import assign_folds, keep_duplicates_together
from weighin.training.learners import create_learner
from weighin.training.task_inference import infer_task

type CrossValidator = Any  # a fold count, or a scikit-learn splitter


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingPlan:
    """The task and the folds of a dataset, which are inferred once for all fits."""

    estimator: ModelLike
    y: RowValues
    options: Options  # with the detected `groups` or `time`
    cv: CrossValidator
    is_classification: bool
    notes: tuple[Note, ...]

    def create_cross_fit(self, X: InputData) -> CrossFit:
        return prepare_cross_fit(
            self.estimator, X, self.y, self.options, self.cv, self.is_classification
        )

    def train_models(self, cross_fit: CrossFit, X: InputData) -> AnalysisContext:
        context = prepare_context(cross_fit, X, self.y, self.options)
        spec = context.require_objective().output_spec
        warnings = detect_leakage(context.sample, spec, context.features)
        return context.with_notes((*self.notes, *warnings))


def plan_training(
    estimator: ModelLike,
    X: InputData,
    y: RowValues,
    options: Options,
    cv: CrossValidator,
    task: str | None,
) -> TrainingPlan:
    is_classification, notes = _infer_is_classification(y, task, estimator, options.scoring)
    table = to_table(X)
    targets = to_target_matrix(y, len(table))
    target_columns = pd.DataFrame(targets).infer_objects().items()
    encoded_targets = np.column_stack([encode_column(column) for _, column in target_columns])
    dependence = detect_row_dependence(table, encoded_targets, options)
    if dependence.duplicate_groups is not None:
        classes = targets.squeeze() if is_classification else None
        cv = keep_duplicates_together(cv, dependence.duplicate_groups, options.seed, classes)
    if dependence.times is not None:
        options = replace(options, time=dependence.times)
    elif dependence.duplicate_groups is not None:
        options = replace(options, groups=dependence.duplicate_groups)
    return TrainingPlan(
        estimator=estimator,
        y=y,
        options=options,
        cv=cv,
        is_classification=is_classification,
        notes=(*notes, *dependence.notes),
    )


def prepare_cross_fit(
    estimator: ModelLike,
    X: InputData,
    y: RowValues,
    options: Options,
    cv: CrossValidator,
    is_classification: bool,
) -> CrossFit:
    """Validate the arguments and assign folds. Training starts when the models are accessed."""
    table = to_table(X)
    if find_index_permutation(X, y) is not None:
        raise build_alignment_error("y")
    row_count = len(table)
    targets = to_target_matrix(y, row_count)
    targets = targets[:, 0] if targets.shape[1] == 1 else targets
    # Report invalid feature options before the cost of training.
    infer_features(table, options.feature_names, options.feature_groups).with_probes(options.probes)
    # Every fold needs a time block.
    block_count = max(DEFAULT_TIME_BLOCK_COUNT, cv if isinstance(cv, int) else 0)
    groups = options.compute_group_codes(row_count, block_count)
    weights = validate_sample_weight(options.sample_weight, row_count)
    classes = targets if is_classification else None
    folds = assign_folds(
        cv, row_count, options.seed, classes, groups, contiguous=options.time is not None
    )
    batch = RowBatch(table, np.arange(row_count), folds, targets, weights, groups, folds)
    seeds = create_rng(options.seed, "fits").integers(2**31, size=folds.max() + 1)
    target_type = TargetType.MULTICLASS if is_classification else TargetType.REGRESSION
    learner = create_learner(estimator, targets, target_type)
    return CrossFit(learner, batch, tuple(seeds.tolist()), options.n_jobs, options.progress)


def _infer_is_classification(
    y: RowValues, task: str | None, estimator: ModelLike, scoring: Scoring | None
) -> tuple[bool, list[Note]]:
    """Infer the task for any form of `y`. There is no note if the estimator determines it."""
    values = to_numpy(y)
    if values.ndim == 0:
        raise WeighinError(
            "Training requires y, the true targets of the rows in X.", code="missing_targets"
        )
    if values.ndim > 1 and values.shape[1] > 1 and estimator is None:
        return False, []
    column = y if isinstance(y, pd.Series) else pd.DataFrame(values).iloc[:, 0].rename(None)
    target_type, note = infer_task(column.infer_objects(), task, estimator, scoring)
    return target_type.is_classification, [note] if estimator is None else []
