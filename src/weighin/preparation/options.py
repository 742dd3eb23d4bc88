"""The validated options that the public functions share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

from weighin.core.arrays import IntArray
from weighin.core.errors import WeighinError
from weighin.core.option_names import format_option
from weighin.core.seeding import RandomState, resolve_seed
from weighin.data.features import ColumnSelection, FeatureGroups
from weighin.data.sampling_units import DEFAULT_TIME_BLOCK_COUNT, assign_time_blocks, encode_groups
from weighin.metrics.scoring import is_scoring_function
from weighin.preparation.argument_types import Device, Preprocessor, RowValues, Scoring
from weighin.preparation.option_table import OPTION_SPECS
from weighin.preparation.public import document_parameters

ROW_OPTIONS = ("sample_weight", "groups", "time", "by")
_DEPENDENCE_OPTIONS = ("groups", "time")
_REPEAT_COUNT_STEP = 5
_MAX_DEFAULT_REPEAT_COUNT = 20
# The stratified repeats whose Monte Carlo error is at most that of so many independent ones.
_STRATIFIED_REPEAT_COUNTS = {5: 3, 10: 5, 15: 5, 20: 5}
_DEFAULT_PAIR_BUDGET = 100_000  # rows times repeats


@document_parameters
@dataclass(frozen=True, eq=False, kw_only=True)
class Options:
    """The shared options, which are validated on construction.

    Parameters
    ----------

    Notes
    -----
    `OPTION_SPECS` supplies the parameter descriptions, from which the API pages are generated.
    """

    scoring: Scoring | None = None
    greater_is_better: bool | None = None
    n_repeats: int | None = None
    budget: int | None = None
    timeout: float | None = None
    tolerance: float | None = None
    top_k: int | None = None
    sample_weight: RowValues = None
    groups: RowValues = None
    time: RowValues = None
    by: RowValues = None
    feature_names: Sequence[str] | None = None
    feature_groups: FeatureGroups | None = None
    feature_axis: int | None = None
    lags: bool = False
    padding: float | bool | None = None
    categorical: ColumnSelection = None
    preprocess: Preprocessor = None
    probes: ColumnSelection = None
    output: int | str | None = None
    output_kind: str | None = None
    batch_size: int | None = None
    device: Device | None = None
    random_state: RandomState = 0  # replaced by an integer on construction
    n_jobs: int | None = None
    progress: bool | None = None
    _detected_options: frozenset[str] = frozenset()  # those that the rows may determine

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any], **overrides: Any) -> Self:
        """Select the options from the arguments of a public function, such as its `locals()`.

        `groups` and `time` are detected only if the function has them, and they are `None`.
        """
        values = {name: value for name, value in arguments.items() if name in cls.__annotations__}
        detected = {name for name in _DEPENDENCE_OPTIONS if values.get(name, False) is None}
        return cls(**values | overrides, _detected_options=frozenset(detected - overrides.keys()))

    def __post_init__(self) -> None:
        for name in _DEPENDENCE_OPTIONS:
            if getattr(self, name) is False:
                object.__setattr__(self, name, None)
        for name, value in vars(self).items():
            validator = OPTION_SPECS[name].validator if name in OPTION_SPECS else None
            if validator and value is not None:
                validator(value)
        if self.greater_is_better is not None and not is_scoring_function(self.scoring):
            raise WeighinError(
                "greater_is_better applies only if scoring is a function. Omit it.",
                code="direction_without_function",
            )
        if self.groups is not None and self.time is not None:
            raise WeighinError(
                f"Pass {format_option('groups')} or {format_option('time')}, not both, because "
                "each defines which rows are dependent.",
                code="groups_and_time",
            )
        object.__setattr__(self, "random_state", resolve_seed(self.random_state))

    @property
    def seed(self) -> int:
        return cast(int, self.random_state)

    @property
    def row_arguments(self) -> dict[str, RowValues]:
        """The per-row options that were passed, by name."""
        values = {name: getattr(self, name) for name in ROW_OPTIONS}
        return {name: value for name, value in values.items() if value is not None}

    def should_detect(self, option: str) -> bool:
        """Return whether the rows determine `groups` or `time`, because neither was passed."""
        return option in self._detected_options and self.groups is None and self.time is None

    def get_repeat_count(self, row_count: int, *, is_stratified: bool = True) -> int:
        if self.n_repeats:
            return int(self.n_repeats)
        step_count = max(1, _DEFAULT_PAIR_BUDGET // _REPEAT_COUNT_STEP // row_count)
        independent_count = int(min(_REPEAT_COUNT_STEP * step_count, _MAX_DEFAULT_REPEAT_COUNT))
        return _STRATIFIED_REPEAT_COUNTS[independent_count] if is_stratified else independent_count

    def compute_group_codes(
        self, row_count: int, time_block_count: int = DEFAULT_TIME_BLOCK_COUNT
    ) -> IntArray | None:
        """Return a code for each set of dependent rows. Time blocks are in chronological order."""
        if self.time is not None:
            return assign_time_blocks(self.time, row_count, time_block_count)
        return None if self.groups is None else encode_groups(self.groups, row_count)
