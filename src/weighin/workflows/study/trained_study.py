"""The trained models of a study, their analysis contexts, and notes on their quality."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypedDict

import numpy as np
import pandas as pd

from weighin.core.arrays import FloatArray
from weighin.core.errors import format_list
from weighin.core.notes import Note, create_warning
from weighin.core.target_types import TargetType
from weighin.data.features import FeatureGroups
from weighin.data.sampling_units import validate_sample_weight
from weighin.preparation.context import AnalysisContext
from weighin.preparation.options import Options
from weighin.preparation.prepare import prepare_context
from weighin.results.types.importance import Importance
from weighin.stats.survival import compute_cox_loss
from weighin.training.cross_fit import CrossFit
from weighin.workflows.pooling import pool_importances
from weighin.workflows.report_builder import run_method
from weighin.workflows.study.dataset import StudyDataset
from weighin.workflows.study.model_selection import ModelSelection

_MAX_EXPLAINED_ELEMENT_COUNT = 2**24  # rows times encoded columns
_MIN_EXPLAINED_ROW_COUNT = 5000
_POOLED_ROW_COUNT_LIMIT = 300
_NOTABLE_LOSS_RATIO = 0.995


class ModelQuality(TypedDict):
    """The held-out scores that are saved as `settings["quality"]`."""

    score: str
    model: float
    linear: float


@dataclass(frozen=True, eq=False)
class TrainedStudy:
    dataset: StudyDataset
    X: pd.DataFrame  # the dataset's features and the probes
    options: Options
    selection: ModelSelection

    @property
    def reported_cross_fits(self) -> tuple[CrossFit, ...]:
        """The cross-fits over which the report's values are averaged. The verdicts use all."""
        cross_fits = self.selection.cross_fits
        return cross_fits if len(self.X) < _POOLED_ROW_COUNT_LIMIT else cross_fits[:1]

    @property
    def uses_absolute_error(self) -> bool:
        """Whether outliers have changed the default metric."""
        return bool(len(self.selection.outlier_rows)) and self.options.scoring is None

    @cached_property
    def quality(self) -> ModelQuality:
        target, selection = self.dataset.target, self.selection
        weights = validate_sample_weight(self.options.sample_weight, len(self.X))
        (name, model_score), (_, linear_score) = (
            target.compute_conventional_score(candidate.held_out_predictions, weights)
            for candidate in (selection.best, selection.linear_baseline)
        )
        return ModelQuality(score=name, model=model_score, linear=linear_score)

    def prepare_contexts(self) -> list[AnalysisContext]:
        """Return a context for each cross-fit, starting with the reported ones."""
        options = self._resolve_scoring()
        return [self._prepare_context(fit, options) for fit in self.selection.cross_fits]

    def permute_jointly(self, feature_groups: FeatureGroups) -> Importance:
        """Compute permutation importance with other feature groups."""
        options = replace(self._resolve_scoring(), feature_groups=feature_groups, by=None)
        contexts = (self._prepare_context(fit, options) for fit in self.reported_cross_fits)
        return pool_importances([run_method(context, "permutation") for context in contexts])

    def correct_constant_baseline(self, result: Importance) -> Importance:
        """Under Cox's loss, the constant baseline has its own baseline hazard."""
        target = self.dataset.target
        is_survival = target.target_type == TargetType.SURVIVAL
        if not is_survival or result.baseline is None or result.method == "sage":
            return result
        null_risks = np.zeros_like(self.selection.best.held_out_predictions)
        return replace(result, constant_baseline=target.compute_loss(null_risks, None))

    def describe_outliers(self, row_numbers: pd.Index) -> list[Note]:
        """`row_numbers` has the spreadsheet's number of each row of the dataset."""
        outlier_numbers = row_numbers[self.selection.outlier_rows]
        if not len(outlier_numbers):
            return []
        noun = "rows" if len(outlier_numbers) > 1 else "row"
        sentences = [
            f"Check {noun} {format_list(outlier_numbers)} (numbered as in a spreadsheet), where "
            f"{self.dataset.target.name} is an outlier: it is far from the held-out prediction.",
            "Outliers have a limited influence on the verdicts.",
        ]
        if self.selection.best.config is not None:
            sentences.append("They are excluded from training.")
        if self.uses_absolute_error:
            sentences.append("The metric is absolute error, which is robust to them.")
        return [create_warning(" ".join(sentences), code="outliers")]

    def compare_with_linear_baseline(self) -> list[Note]:
        best, linear_baseline = self.selection.best, self.selection.linear_baseline
        if best is linear_baseline:
            text = (
                "The linear baseline predicts the held-out rows better than the networks, so it is "
                "the model that is explained."
            )
            return [Note(text, code="linear_baseline_selected")]
        if linear_baseline.loss >= _NOTABLE_LOSS_RATIO * best.loss:
            return []
        text = (
            "The linear baseline predicts the held-out rows better than the model "
            f"({self.dataset.target.training_loss.name} {linear_baseline.loss:.4g} against "
            f"{best.loss:.4g}), so the coefficients of a linear model may be sufficient."
        )
        return [Note(text, code="linear_baseline_better")]

    def _resolve_scoring(self) -> Options:
        target_type = self.dataset.target.target_type
        if target_type == TargetType.SURVIVAL:
            return replace(self.options, scoring=_compute_cox_row_losses, greater_is_better=False)
        if self.uses_absolute_error:
            return replace(self.options, scoring="mae")
        if target_type == TargetType.COUNTS and self.options.scoring is None:
            return replace(self.options, scoring="poisson")
        return self.options

    def _prepare_context(self, cross_fit: CrossFit, options: Options) -> AnalysisContext:
        target = self.dataset.target
        y = target.y
        if target.target_type == TargetType.SURVIVAL:
            y = target.get_y_true(self.selection.best.held_out_predictions)
        context = prepare_context(cross_fit, self.X, y, options)
        max_row_count = _MAX_EXPLAINED_ELEMENT_COUNT // context.model.encoded_column_count
        max_row_count = max(max_row_count, _MIN_EXPLAINED_ROW_COUNT)
        if context.row_count <= max_row_count:
            return context
        note = Note(
            f"Importance is estimated on a random sample of {max_row_count:,} of the "
            f"{context.row_count:,} rows.",
            code="rows_subsampled",
        )
        return context.subsample(max_row_count).with_notes([note])


def _compute_cox_row_losses(y_true: FloatArray, log_risks: FloatArray) -> FloatArray:
    return compute_cox_loss(y_true, log_risks)[:, 0]


_compute_cox_row_losses.__name__ = "Cox_loss"  # results name a metric after its function
