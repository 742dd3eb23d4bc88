"""The executor for Dask input, which runs a `LocalExecutor` on each partition."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from weighin.core.prediction_meter import (
    BudgetExhausted,
    charge_predictions,
    get_meter,
    open_isolated_meter,
)
from weighin.execution.dask_partitions import DaskPartitions, PartitionColumns
from weighin.execution.driver import ProgressCallback, RoundRunner
from weighin.execution.jobs import BatchJob, Round
from weighin.execution.local_executor import LocalExecutor
from weighin.stats.accumulators import Accumulator

# Builds the executor for a partition from its columns and its index. It must be picklable, and its
# table must start with the table of the context's sample, so that donor indices remain valid.
type PartitionExecutorFactory = Callable[[PartitionColumns, int], LocalExecutor]


@dataclass(frozen=True, eq=False)
class DaskExecutor:
    partitions: DaskPartitions
    create_partition_executor: PartitionExecutorFactory

    @property
    def row_count(self) -> int:
        return self.partitions.row_count

    @property
    def is_partitioned(self) -> bool:
        return True

    @property
    def progress(self) -> bool:
        return False  # Dask has its own diagnostics

    @contextmanager
    def open_job[S: Accumulator](self, job: BatchJob[S]) -> Iterator[RoundRunner[S]]:
        def run_round(round_: Round, advance: ProgressCallback) -> S:
            charge_predictions(0)  # a round cannot be interrupted, so check the deadline first
            budget_per_row = get_meter().remaining_predictions / self.row_count
            result = self.partitions.map_reduce(
                partial(_run_partition, self.create_partition_executor, job, round_, budget_per_row)
            )
            get_meter().record(result.prediction_count)
            if result.statistics is None:
                raise BudgetExhausted
            return result.statistics

        yield run_round


@dataclass(frozen=True, eq=False)
class _MeteredStatistics[S: Accumulator]:
    statistics: S | None  # `None` if a partition exhausted its share of the budget
    prediction_count: int

    def merge(self, other: _MeteredStatistics[S]) -> _MeteredStatistics[S]:
        count = self.prediction_count + other.prediction_count
        if self.statistics is None or other.statistics is None:
            return _MeteredStatistics(None, count)
        return _MeteredStatistics(self.statistics.merge(other.statistics), count)


def _run_partition[S: Accumulator](
    create_executor: PartitionExecutorFactory,
    job: BatchJob[S],
    round_: Round,
    budget_per_row: float,
    columns: PartitionColumns,
    partition_index: int,
) -> _MeteredStatistics[S]:
    statistics = None
    with (
        open_isolated_meter(budget_per_row * len(columns["X"])) as meter,
        suppress(BudgetExhausted),
        create_executor(columns, partition_index).open_job(job) as run_round,
    ):
        statistics = run_round(round_, lambda amount: None)
    return _MeteredStatistics(statistics, meter.count)
