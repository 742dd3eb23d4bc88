"""Count the rows that a call predicts, and enforce its `budget` and `timeout`."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from math import inf


class LimitReached(BaseException):
    """Stops a computation. Like `KeyboardInterrupt`, it passes handlers of the model's errors."""


class BudgetExhausted(LimitReached):
    pass


class DeadlinePassed(LimitReached):
    pass


@dataclass(eq=False, kw_only=True)
class PredictionMeter:
    """The predictions of a call, or of a part of it, which also count toward `parent`."""

    budget: float = inf
    deadline: float = inf  # on the clock of `time.monotonic`
    # A deadline interrupts predictions only where an earlier estimate can be returned instead.
    is_interruptible: bool = False
    parent: PredictionMeter | None = None
    count: int = 0
    reserve: int = 0  # the part of `budget` that is kept for checks, which estimators cannot plan
    lock: threading.RLock = field(default_factory=threading.RLock)

    @property
    def remaining_predictions(self) -> float:
        inherited = inf if self.parent is None else self.parent.remaining_predictions
        return min(self.budget - self.reserve - self.count, inherited)

    @property
    def remaining_seconds(self) -> float:
        return self.deadline - time.monotonic()

    @property
    def has_budget(self) -> bool:
        return self.remaining_predictions < inf

    @property
    def has_limits(self) -> bool:
        return self.has_budget or self.deadline < inf

    def iter_ancestors(self) -> Iterator[PredictionMeter]:
        """Yield this meter, and then each one that encloses it."""
        yield self
        if self.parent is not None:
            yield from self.parent.iter_ancestors()

    def release_reserve(self, row_count: int) -> None:
        """Make `row_count` predictions available to this meter, from the nearest reserve."""
        with self.lock:
            meters = list(self.iter_ancestors())
            for depth, meter in enumerate(meters):
                if meter.reserve >= row_count:
                    meter.reserve -= row_count
                    for nested in meters[:depth]:
                        nested.budget += row_count
                    return

    def charge(self, row_count: int) -> None:
        """Count rows that are about to be predicted, or raise `LimitReached` to prevent that."""
        if self.is_interruptible and self.remaining_seconds <= 0:
            raise DeadlinePassed
        with self.lock:
            if row_count > self.remaining_predictions:
                raise BudgetExhausted
            self.record(row_count)

    def record(self, row_count: int) -> None:
        """Count rows without checking the limits, because they have been predicted already."""
        with self.lock:
            for meter in self.iter_ancestors():
                meter.count += row_count


_active_meter: ContextVar[PredictionMeter | None] = ContextVar("meter", default=None)


def get_meter() -> PredictionMeter:
    """Return the innermost open meter, or one without limits."""
    return _active_meter.get() or PredictionMeter()


def charge_predictions(row_count: int) -> None:
    if meter := _active_meter.get():
        meter.charge(row_count)


def suspend_meter() -> AbstractContextManager[PredictionMeter]:
    """Do not count the enclosed evaluations, which repeat counted rows or check weighin itself."""
    return open_isolated_meter(inf)


def open_isolated_meter(budget: float) -> AbstractContextManager[PredictionMeter]:
    """Meter the enclosed predictions apart from any enclosing meter, as in another process."""
    return _activate_meter(PredictionMeter(budget=budget))


def open_meter(
    budget: float | None = None, timeout: float | None = None, *, is_interruptible: bool = False
) -> AbstractContextManager[PredictionMeter]:
    """Meter the enclosed predictions, within the limits of any enclosing meter."""
    parent = get_meter()
    meter = PredictionMeter(
        budget=inf if budget is None else budget,
        deadline=min(inf if timeout is None else time.monotonic() + timeout, parent.deadline),
        is_interruptible=is_interruptible or parent.is_interruptible,
        parent=parent,
        lock=parent.lock,
    )
    return _activate_meter(meter)


@contextmanager
def _activate_meter(meter: PredictionMeter) -> Iterator[PredictionMeter]:
    token = _active_meter.set(meter)
    try:
        yield meter
    finally:
        _active_meter.reset(token)
