"""The driver: the one loop that runs a job over rounds and merges its statistics."""

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, closing
from typing import Protocol

from weighin.core.partial_results import set_partial_statistics
from weighin.core.prediction_meter import LimitReached, open_meter
from weighin.core.progress import open_progress_bar
from weighin.execution.jobs import BatchJob, Round
from weighin.execution.stopping import StoppingRule
from weighin.stats.accumulators import Accumulator

type ProgressCallback = Callable[[float], None]  # receives increments that sum to 1
type RoundRunner[S] = Callable[[Round, ProgressCallback], S]


class Executor(Protocol):
    """Owns the rows and the back end, and runs the rounds of a job on them."""

    @property
    def row_count(self) -> int: ...

    @property
    def is_partitioned(self) -> bool:
        """Whether batches are limited to a partition, so that none can contain all rows."""

    @property
    def progress(self) -> bool | None: ...

    def open_job[S: Accumulator](self, job: BatchJob[S]) -> AbstractContextManager[RoundRunner[S]]:
        """Acquire the resources that the rounds of `job` share."""


def accumulate_statistics[S: Accumulator](
    job: BatchJob[S], executor: Executor, stopping: StoppingRule[S] | None = None
) -> S:
    """Run `job` until `stopping` ends it, or for one round, and return the merged statistics."""
    return select_last_estimate(iter_rounds(job, executor, stopping))


def iter_rounds[S: Accumulator](
    job: BatchJob[S],
    executor: Executor,
    stopping: StoppingRule[S] | None = None,
    first_round: S | None = None,
) -> Generator[S]:
    """Yield the merged statistics after each round.

    `first_round` holds the statistics of round 0, if a pilot run has computed them already.
    """
    with (
        executor.open_job(job) as run_round,
        open_progress_bar(job.label, 1.0, executor.progress) as advance,
    ):
        round_, displayed_fraction = Round(), float(first_round is None)
        statistics = first_round or run_round(round_, advance)
        yield statistics
        while stopping and (next_round := stopping.plan_next_round(statistics, round_)):
            # The bar tracked the first round. From here on, it tracks the whole run.
            fraction = stopping.estimate_progress(statistics)
            advance(fraction - displayed_fraction)
            round_, displayed_fraction = next_round, fraction
            statistics = statistics.merge(run_round(round_, lambda amount: None))
            yield statistics


def select_last_estimate[S](estimates: Generator[S]) -> S:
    """Return the last of the increasingly precise `estimates` that the meter's limits allow.

    After the first estimate, any other exception carries the last one as `partial_statistics`.
    """
    with closing(estimates):
        latest = next(estimates)
        try:
            with open_meter(is_interruptible=True):
                for estimate in estimates:
                    latest = estimate
        except LimitReached:
            pass
        except BaseException as error:
            set_partial_statistics(error, latest)
            raise
        return latest
