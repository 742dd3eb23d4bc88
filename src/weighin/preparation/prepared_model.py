"""The result of all input inference, from which a context and its executor are built."""

from __future__ import annotations

from dataclasses import dataclass

from weighin.core.notes import Note
from weighin.data.features import FeatureSet
from weighin.data.row_batch import RowBatch
from weighin.data.segments import Segments
from weighin.evaluation.backend import Backend
from weighin.metrics.links import OutputLink
from weighin.metrics.objective import Objective
from weighin.metrics.output_spec import OutputSpec
from weighin.models.configuration import ModelConfiguration
from weighin.preparation.options import Options
from weighin.preparation.time_blocks import TimeBlockBoundaries
from weighin.training.cross_fit import CrossFit


@dataclass(frozen=True, eq=False, kw_only=True)
class PreparedModel:
    """Fields that `AnalysisContext` also has are documented there."""

    backend: Backend
    features: FeatureSet
    output_spec: OutputSpec
    objective: Objective | None = None
    sample: RowBatch
    options: Options
    notes: tuple[Note, ...]
    segments: Segments | None = None
    time_boundaries: TimeBlockBoundaries | None = None
    cross_fit: CrossFit | None = None
    ensemble_members: tuple[PreparedModel, ...] = ()
    has_data: bool = True
    model_configuration: ModelConfiguration

    @property
    def member_link(self) -> OutputLink:
        """The link to the predictions that an ensemble averages."""
        return self.output_spec.without_selection().link
