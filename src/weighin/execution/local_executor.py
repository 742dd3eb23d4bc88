"""The executor for rows in memory, which schedules tasks on threads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import batched
from math import inf
from typing import Any

from weighin.core.parallel import ThreadPool, open_thread_pool, resolve_thread_count
from weighin.core.partial_results import set_partial_statistics
from weighin.data.row_batch import RowBatch
from weighin.evaluation.backend import Backend
from weighin.execution.driver import ProgressCallback, RoundRunner
from weighin.execution.jobs import BatchJob, BatchPlan, LoadedBatch, Round
from weighin.stats.accumulators import Accumulator

_MIN_THREADED_MULTIPLICATIONS = 3e8
_MAX_UNSPLIT_TASK_COUNT = 32
_QUEUED_BATCHES_PER_THREAD = 8
_TASK_CHUNKS_PER_THREAD = 6


@dataclass(frozen=True, eq=False, kw_only=True)
class LocalExecutor:
    backend: Backend
    rows: RowBatch  # the rows to accumulate over, in random order
    sample: RowBatch  # the context's sample, for `BatchJob.bind`
    seed: int
    n_jobs: int | None
    progress: bool | None

    @property
    def row_count(self) -> int:
        return len(self.rows)

    @property
    def is_partitioned(self) -> bool:
        return False

    @contextmanager
    def open_job[S: Accumulator](self, job: BatchJob[S]) -> Iterator[RoundRunner[S]]:
        prediction_count = self.row_count * job.predictions_per_row
        with _open_pool(self.backend, self.n_jobs, prediction_count) as pool:
            yield _Scheduler(self, job.bind(self.backend, self.sample), pool).run_round


class _Scheduler[S: Accumulator]:
    """Merges batches in their own order, so that the result is independent of the thread count."""

    def __init__(self, executor: LocalExecutor, job: BatchJob[S], pool: ThreadPool) -> None:
        self._executor, self._job, self._pool = executor, job, pool
        self._batches = executor.rows.split(job.batch_row_count)
        self._retained_batch: LoadedBatch | None = None

    def run_round(self, round_: Round, advance: ProgressCallback) -> S:
        batches = self._job.select_batches(self._batches, round_)

        def advance_batches(amount: float) -> None:
            advance(amount / len(batches))

        is_by_batch = self._should_schedule_by_batch(len(batches))
        schedule = self._schedule_by_batch if is_by_batch else self._schedule_by_task
        by_batch = schedule(batches, round_, advance_batches)
        total = next(by_batch)
        try:
            # Unlike `functools.reduce`, this frees both operands before the next batch is computed.
            for _ in batches[1:]:
                total = total.merge(next(by_batch))
        except BaseException as error:
            set_partial_statistics(error, total)
            raise
        return total

    def _should_schedule_by_batch(self, batch_count: int) -> bool:
        """Whole batches have better cache locality, but are too coarse for long tasks."""
        task_count = self._job.tasks_per_batch
        is_compiled = self._executor.backend.multiplications_per_prediction is not None
        has_short_batches = is_compiled and task_count <= _MAX_UNSPLIT_TASK_COUNT
        return task_count == 1 or (has_short_batches and batch_count > 4 * self._pool.thread_count)

    def _schedule_by_batch(
        self, batches: Sequence[RowBatch], round_: Round, advance: ProgressCallback
    ) -> Iterator[S]:
        def run_batch(batch: RowBatch) -> S:
            plan = self._job.plan_batch(self._load_batch(batch, retain=len(batches) == 1), round_)
            return plan.combine(self._run_tasks(plan.tasks))

        for chunk in batched(batches, _QUEUED_BATCHES_PER_THREAD * self._pool.thread_count):
            for statistics in self._pool.map(run_batch, chunk):
                advance(1)
                yield statistics

    def _schedule_by_task(
        self, batches: Sequence[RowBatch], round_: Round, advance: ProgressCallback
    ) -> Iterator[S]:
        def plan_batch(batch: RowBatch) -> BatchPlan[Any, S]:
            return self._job.plan_batch(self._load_batch(batch, retain=len(batches) == 1), round_)

        # Loading one batch per thread at a time bounds the memory.
        for chunk in batched(batches, self._pool.thread_count):
            yield from self._run_plans(list(self._pool.map(plan_batch, chunk)), advance)

    def _run_plans(self, plans: list[BatchPlan[Any, S]], advance: ProgressCallback) -> Iterator[S]:
        chunk_count = _TASK_CHUNKS_PER_THREAD * self._pool.thread_count
        # All tasks are submitted before the first result is awaited.
        pending = [
            self._pool.map(self._run_tasks, batched(plan.tasks, -(-len(plan.tasks) // chunk_count)))
            for plan in plans
        ]
        for plan, chunk_results in zip(plans, pending, strict=True):
            yield _combine_chunks(plan, chunk_results, advance)

    def _run_tasks[R](self, tasks: Sequence[Callable[[], R]]) -> list[R]:
        return [task() for task in tasks if not self._pool.cancelled.is_set()]

    def _load_batch(self, rows: RowBatch, retain: bool) -> LoadedBatch:
        """A batch that is alone in its round is retained, because the next round may reuse it."""
        if self._retained_batch is not None and self._retained_batch.rows is rows:
            return self._retained_batch
        evaluator = self._job.load_batch(self._executor.backend, rows)
        batch = LoadedBatch(rows, evaluator, self._executor.seed)
        self._retained_batch = batch if retain else None
        return batch


def run_tasks[R](tasks: Sequence[Callable[[], R]], backend: Backend, n_jobs: int | None) -> list[R]:
    """Run long tasks that need no batch of their own, with the thread policy of `backend`."""
    with _open_pool(backend, n_jobs, prediction_count=inf) as pool:
        return list(pool.map(lambda task: task(), tasks))


def _combine_chunks[R, S: Accumulator](
    plan: BatchPlan[R, S], chunk_results: Iterator[list[R]], advance: ProgressCallback
) -> S:
    results: list[R] = []
    try:
        for chunk_result in chunk_results:
            results += chunk_result
            advance(len(chunk_result) / len(plan.tasks))
    except BaseException as error:
        if results and plan.accepts_prefix:
            set_partial_statistics(error, plan.combine(results))
        raise
    return plan.combine(results)


def _open_pool(
    backend: Backend, n_jobs: int | None, prediction_count: float
) -> AbstractContextManager[ThreadPool]:
    multiplication_count = backend.multiplications_per_prediction
    if multiplication_count is None:  # the model's framework has its own threads
        use_threads = n_jobs is not None
    else:
        use_threads = prediction_count * multiplication_count > _MIN_THREADED_MULTIPLICATIONS
    thread_count = resolve_thread_count(n_jobs) if use_threads else 1
    return open_thread_pool(thread_count, single_threaded_blas=multiplication_count is not None)
