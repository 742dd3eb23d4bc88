"""The state that is sent to a Dask worker, which builds a local executor for each partition."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from weighin.backends.composite import EnsembleMember, create_ensemble_backend
from weighin.backends.selection import create_backend
from weighin.core.seeding import create_rng
from weighin.data.features import FeatureSet
from weighin.data.row_batch import RowBatch
from weighin.data.segments import Segments
from weighin.data.table import Table
from weighin.data.table_builder import to_table
from weighin.evaluation.backend import Backend
from weighin.execution.local_executor import LocalExecutor
from weighin.metrics.links import OutputLink
from weighin.metrics.objective import Objective
from weighin.models.configuration import ConfiguredModel
from weighin.preparation.batches import build_row_batch
from weighin.preparation.options import Options
from weighin.preparation.partition_units import assign_global_units
from weighin.preparation.prepared_model import PreparedModel
from weighin.preparation.table_preparation import reorder_columns
from weighin.preparation.targets import to_target_matrix
from weighin.preparation.time_blocks import TimeBlockBoundaries


@dataclass(frozen=True, eq=False)
class _PortableModel:
    """It is bound and verified on each partition, whose rows the sample does not cover."""

    model: ConfiguredModel
    features: FeatureSet
    sample_row_count: int  # the leading rows of each table, which preparation has verified

    def create_backend(self, table: Table) -> Backend:
        return create_backend(
            [self.model], table, self.features, verified_row_count=self.sample_row_count
        )


@dataclass(frozen=True, eq=False)
class _PortableEnsemble:
    members: tuple[_PortableModel | _PortableEnsemble, ...]
    links: tuple[OutputLink, ...]
    features: FeatureSet

    def create_backend(self, table: Table) -> Backend:
        members = [
            EnsembleMember(member.create_backend(table), link)
            for member, link in zip(self.members, self.links, strict=True)
        ]
        return create_ensemble_backend(members, table, self.features)


@dataclass(frozen=True, eq=False, kw_only=True)
class PartitionExecutorBuilder:
    """A picklable `PartitionExecutorFactory`."""

    model: _PortableModel | _PortableEnsemble
    objective: Objective | None
    sample: RowBatch
    segments: Segments | None
    time_boundaries: TimeBlockBoundaries | None
    seed: int

    @classmethod
    def from_prepared_model(cls, prepared: PreparedModel) -> PartitionExecutorBuilder:
        return cls(
            model=_to_portable(prepared),
            objective=prepared.objective,
            sample=prepared.sample,
            segments=prepared.segments,
            time_boundaries=prepared.time_boundaries,
            seed=prepared.options.seed,
        )

    def __call__(self, columns: dict[str, Any], partition_index: int) -> LocalExecutor:
        """Append the partition to the sample's table, so that rows of both can be donors."""
        seed = int(create_rng(self.seed, "partition", partition_index).integers(2**31))
        rows = self._build_partition_batch(columns, seed)
        table = self.sample.table.concatenate(rows.table)
        return LocalExecutor(
            backend=self.model.create_backend(table),
            rows=replace(rows, table=table, row_indices=rows.row_indices + len(self.sample.table)),
            sample=replace(self.sample, table=table),
            seed=seed,
            n_jobs=1,
            progress=False,
        )

    def _build_partition_batch(self, columns: dict[str, Any], seed: int) -> RowBatch:
        # `segments` refers to a column by its index in the sample, which may be reordered.
        table = reorder_columns(to_table(columns["X"]), self.sample.table.column_names)
        y_true = None
        if self.objective is not None:
            targets = to_target_matrix(columns["y"], len(table))
            y_true = self.objective.encode_targets(targets, table)
        options = Options.from_arguments(columns, random_state=seed, time=None)
        batch = build_row_batch(table, y_true, options, segments=self.segments)
        return assign_global_units(batch, options.groups, columns.get("time"), self.time_boundaries)


def _to_portable(prepared: PreparedModel) -> _PortableModel | _PortableEnsemble:
    if members := prepared.ensemble_members:
        links = tuple(member.member_link for member in members)
        return _PortableEnsemble(tuple(map(_to_portable, members)), links, prepared.features)
    model = prepared.backend.model
    return _PortableModel(model.to_portable(), model.features, len(prepared.sample.table))
