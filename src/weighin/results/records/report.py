"""The results of several methods for one model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from weighin.core.notes import Note
from weighin.results.records.attributions import AttributionsRecord
from weighin.results.records.base import Record
from weighin.results.records.effects import EffectsRecord
from weighin.results.records.importance import ImportanceRecord
from weighin.results.records.model_fit import ModelFit
from weighin.results.records.network_diagram import NetworkDiagram

type Settings = Mapping[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class ReportRecord(Record):
    """The fields of `Report`, and the quantities derived from them."""

    json_type = "Report"

    results: tuple[ImportanceRecord, ...]
    notes: tuple[Note, ...] = ()
    settings: Settings = field(default_factory=dict)
    effects: EffectsRecord | None = None
    wiring: NetworkDiagram | None = None
    models: tuple[Any, ...] = field(default=(), compare=False)  # never saved
    interactions: ImportanceRecord | None = None
    attributions: AttributionsRecord | None = None
    comparison: ImportanceRecord | None = None
    what_ifs: EffectsRecord | None = None  # partial dependence, which the summary describes
    fit: ModelFit | None = None
    clusters: ImportanceRecord | None = None  # correlated features that are jointly significant
    n_predictions: int | None = field(default=None, compare=False)  # rows that the model predicted

    @property
    def primary_result(self) -> ImportanceRecord:
        """The result of the first method, on which the summary and the main table are based."""
        return self.results[0]

    @property
    def has_requested_methods(self) -> bool:
        """Whether the caller selected the methods instead of using the defaults."""
        return bool(self.settings.get("methods_chosen"))

    @property
    def verdicts(self) -> dict[str, str] | None:
        """For `study`, the verdict of each feature except the probes: "yes", "shared" or "no"."""
        result = self.primary_result
        if result.verdicts is None:
            return None
        return {
            name: verdict
            for name, verdict in zip(result.features, result.verdicts, strict=True)
            if name not in result.probes
        }

    @property
    def compared(self) -> tuple[ImportanceRecord, ...]:
        """The results that the comparison of methods includes.

        Unless it was requested, sensitivity only supplies directions, because it overestimates
        the importance of heavy-tailed features.
        """
        if self.has_requested_methods:
            return self.results
        secondary_results = (
            result for result in self.results[1:] if result.method != "sensitivity"
        )
        return (self.primary_result, *secondary_results)

    def find_result(self, method: str) -> ImportanceRecord | None:
        return next((result for result in self.results if result.method == method), None)

    def to_frame(self) -> pd.DataFrame:
        """Return one row per feature, with columns such as `permutation` and `permutation_low`."""
        frames = [
            result.to_frame()
            .add_prefix(f"{result.method}_")
            .rename(columns={f"{result.method}_value": result.method})
            for result in self.results
        ]
        return pd.concat(frames, axis=1)

    def ranks(self) -> pd.DataFrame:
        """Return the rank of each feature under each method, where 1 is the most important."""
        ranks = {result.method: result.ranks(result.values) for result in self.results}
        return pd.DataFrame(ranks, index=pd.Index(self.primary_result.features, name="feature"))
