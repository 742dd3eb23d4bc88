"""A progress bar on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_DISPLAY_DELAY_SECONDS = 0.5  # shorter runs avoid the cost of importing Rich


@contextmanager
def open_progress_bar(
    label: str, total: float, enabled: bool | None
) -> Iterator[Callable[[float], None]]:
    """Yield `advance(amount)`. If `enabled` is `None`, only a slow run on a terminal has a bar."""
    if enabled is False or (enabled is None and not (sys.stderr and sys.stderr.isatty())):
        yield lambda amount: None
        return
    start_time, completed = time.monotonic(), 0.0
    bar: Any = None

    def advance(amount: float) -> None:
        nonlocal bar, completed
        completed += amount
        if bar is None and (enabled or time.monotonic() - start_time > _DISPLAY_DELAY_SECONDS):
            from rich.console import Console
            from rich.progress import Progress

            bar = stack.enter_context(Progress(console=Console(stderr=True), transient=not enabled))
            bar.add_task(label, total=total)
        if bar is not None:
            bar.update(bar.task_ids[0], completed=completed)

    with ExitStack() as stack:
        yield advance
