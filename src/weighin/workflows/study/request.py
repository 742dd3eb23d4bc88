"""The validated arguments of `study` that are not common options."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weighin.core.errors import WeighinError
from weighin.core.option_names import format_option
from weighin.core.validation import check_choice, check_integer
from weighin.network.activations import ACTIVATION_ALIASES, ELEMENTWISE_ACTIVATIONS
from weighin.preparation.argument_types import ModelLike, RowValues
from weighin.preparation.options import Options
from weighin.training.task_inference import TASK_NAMES
from weighin.workflows.table_columns import TargetColumns

_MAX_LAG_COUNT = 1000
_MAX_HIDDEN_SIZE = 4096
_MAX_HIDDEN_LAYER_COUNT = 12


@dataclass(frozen=True, eq=False, kw_only=True)
class DatasetRequest:
    """Which columns of the table to use, and in which roles."""

    target: TargetColumns
    event: str | None
    features: Sequence[str] | None
    drop: Sequence[str] | None
    task: str | None
    estimator: ModelLike | None
    lag_count: int
    groups: RowValues | None  # `None` enables detection, and `False` disables it
    time: RowValues | None

    @property
    def has_groups(self) -> bool:
        return self.groups is not None and self.groups is not False

    @property
    def has_time(self) -> bool:
        return self.time is not None and self.time is not False

    def validate(self, options: Options) -> None:
        if self.task is not None:
            check_choice("task", self.task, (*TASK_NAMES, "counts"))
        check_integer("lags", self.lag_count, 0, _MAX_LAG_COUNT)
        if self.has_groups and self.has_time and not self.lag_count:
            raise WeighinError(
                f"{format_option('groups')} and {format_option('time')} each define the folds, so "
                f"they can be combined only with {format_option('lags')}. Pass one of them.",
                code="groups_and_time",
            )
        if self.event is not None:
            _reject_options(
                f"{format_option('event')}, which trains and scores with Cox's partial likelihood",
                task=self.task,
                estimator=self.estimator,
                scoring=options.scoring,
                sample_weight=options.sample_weight,
            )


@dataclass(frozen=True)
class NetworkRequest:
    """The architecture that the user fixed. `None` leaves a choice to model selection."""

    hidden_sizes: tuple[int, ...] | None
    activation: str | None

    @classmethod
    def from_arguments(
        cls, hidden: Sequence[int] | int | None, activation: str | None, estimator: ModelLike | None
    ) -> NetworkRequest:
        if estimator is not None:
            conflict = f"{format_option('estimator')}, which replaces the built-in network"
            _reject_options(conflict, hidden=hidden, activation=activation)
        if activation is not None:
            activation = ACTIVATION_ALIASES.get(activation, activation)
            check_choice("activation", activation, ELEMENTWISE_ACTIVATIONS)
        return cls(None if hidden is None else _parse_hidden_sizes(hidden), activation)

    @property
    def is_unconstrained(self) -> bool:
        return self.hidden_sizes is None and self.activation is None


def _reject_options(conflict: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise WeighinError(
                f"{format_option(name)} cannot be combined with {conflict}. Omit one of them.",
                code="unsupported_option",
            )


def _parse_hidden_sizes(hidden: Sequence[int] | int) -> tuple[int, ...]:
    sizes: list[object] = list(hidden) if np.iterable(hidden) else [hidden]
    check_integer("The number of hidden layers", len(sizes), 0, _MAX_HIDDEN_LAYER_COUNT)
    return tuple(
        check_integer("Each hidden layer size", size, 1, _MAX_HIDDEN_SIZE) for size in sizes
    )
