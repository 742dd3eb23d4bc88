"""The parsed command-line arguments, and the flags that each mode of the command accepts."""

from dataclasses import dataclass, fields
from enum import Enum
from pathlib import Path

from weighin.core.errors import WeighinError
from weighin.io.extensions import TEXT_EXTENSIONS, WEIGHT_TABLE_EXTENSIONS

_IMAGE_EXTENSIONS = (".pdf", ".png", ".svg")


class Mode(Enum):
    """The operation that the input arguments select. The values appear in error messages."""

    TRAINING = "training on a table"
    DEMO = "--demo"
    MODEL_WITH_TABLE = "--model with a table file"
    MODEL_WITH_DIRECTORY = "--model with a directory of Parquet files"
    MODEL_ONLY = "--model without a table"
    SAVED_RESULTS = "--compare with saved results"


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """One field per flag. An omitted flag is `None`, or `False` if it takes no value."""

    table: str | None
    target: list[str] | None
    features: list[str] | None
    drop: list[str] | None
    categorical: list[str] | None
    feature_groups: list[tuple[str, list[str]]] | None
    groups: str | None
    time: str | None
    sheet: str | None
    encoding: str | None
    na_values: list[str] | None
    demo: bool

    method: list[str] | None
    scoring: str | None
    repeats: int | None
    budget: int | None
    timeout: float | None
    tolerance: float | None
    top_k: int | None
    by: str | None
    row: int | None
    compare: list[str] | None
    output: str | None
    activation: str | None
    seed: int | None
    jobs: int | None
    scheduler: str | None

    out: list[str] | None
    include_rows: bool
    figure: str | None
    size: tuple[float, float] | None
    dpi: int | None

    task: str | None
    event: str | None
    lags: int | None
    hidden: list[int] | None
    weights: str | None
    cv: int | None
    probes: int | None
    no_time: bool
    no_groups: bool

    model: str | None
    preprocess: str | None
    rows: str | None
    output_activation: str | None
    neurons: str | None
    output_kind: str | None
    batch_size: int | None
    device: str | None
    trust: bool

    @property
    def mode(self) -> Mode:
        if self.model is not None:
            if self.table is None:
                return Mode.MODEL_ONLY
            is_directory = self.table != "-" and Path(self.table).is_dir()
            return Mode.MODEL_WITH_DIRECTORY if is_directory else Mode.MODEL_WITH_TABLE
        if self.demo:
            return Mode.DEMO
        return Mode.SAVED_RESULTS if self.table is None else Mode.TRAINING

    @property
    def has_weight_table(self) -> bool:
        return (self.model or "").lower().endswith(WEIGHT_TABLE_EXTENSIONS)

    @property
    def has_text_model(self) -> bool:
        return (self.model or "").lower().endswith(TEXT_EXTENSIONS)

    @property
    def specified_names(self) -> list[str]:
        """The names of the fields whose flags are present."""
        values = vars(self).items()
        return [name for name, value in values if value is not None and value is not False]


_FIGURE_FIELDS = {"figure", "size", "dpi"}
_RESULT_FIELDS = _FIGURE_FIELDS | {"out", "include_rows", "compare"}
_ANALYSIS_FIELDS = _RESULT_FIELDS | {
    "method", "features", "feature_groups", "output", "activation", "seed", "jobs",
}  # fmt: skip
_DATA_FIELDS = _ANALYSIS_FIELDS | {
    "table", "target", "drop", "categorical", "groups", "time", "by", "row", "scoring", "repeats",
    "no_time", "no_groups",
}  # fmt: skip
_TABLE_FILE_FIELDS = {"sheet", "encoding", "na_values"}
_TRAINING_FIELDS = {
    "task", "event", "lags", "hidden", "weights", "cv", "probes",
}  # fmt: skip
_MODEL_FIELDS = {
    "model", "preprocess", "output_activation", "neurons", "output_kind", "batch_size", "trust",
    "device",
}  # fmt: skip
SAMPLING_FIELDS = {"budget", "timeout", "tolerance", "top_k"}
_PREDICTION_FIELDS = _DATA_FIELDS | _MODEL_FIELDS | SAMPLING_FIELDS
_SUPPORTED_FIELDS = {
    Mode.TRAINING: _DATA_FIELDS | _TRAINING_FIELDS | _TABLE_FILE_FIELDS | {"scheduler"},
    Mode.DEMO: _DATA_FIELDS | _TRAINING_FIELDS | {"demo", "scheduler"},
    Mode.MODEL_WITH_TABLE: _PREDICTION_FIELDS | _TABLE_FILE_FIELDS | {"rows"},
    Mode.MODEL_WITH_DIRECTORY: _PREDICTION_FIELDS | {"scheduler"},
    Mode.MODEL_ONLY: _ANALYSIS_FIELDS | _MODEL_FIELDS,
    Mode.SAVED_RESULTS: _RESULT_FIELDS,
}


def format_flag(field_name: str) -> str:
    if field_name == "feature_groups":
        return "--feature-group"
    return f"--{field_name.replace('_', '-')}"


def get_flag_names() -> dict[str, str]:
    """Map each option of the Python API to its command-line equivalent."""
    return {field.name: format_flag(field.name) for field in fields(Arguments)} | {
        "X": "a table",
        "y": "--target",
        "save": "--out",
        "methods": "--method",
        "feature_names": "--features",
        "n_repeats": "--repeats",
        "n_jobs": "--jobs",
        "random_state": "--seed",
        "time=False": "--no-time",
        "groups=False": "--no-groups",
        "trust=True": "--trust",
        "na_values=[]": '--na-values ""',
    }


def validate_arguments(arguments: Arguments) -> None:
    """Raise `WeighinError` if flags conflict, or if the selected mode cannot apply one."""
    specified_names = set(arguments.specified_names)
    if not specified_names & {"table", "model", "demo", "compare"}:
        raise WeighinError(
            "Pass a table with --target, or --model, or --demo. See weighin --help.",
            code="missing_input",
        )
    if {"demo", "table"} <= specified_names:
        raise WeighinError(
            "--demo uses a bundled dataset. Omit either --demo or the table.",
            code="conflicting_options",
        )
    _check_mode_support(arguments)
    for name in ("time", "groups"):
        if {name, f"no_{name}"} <= specified_names:
            raise WeighinError(
                f"--{name} and --no-{name} are mutually exclusive.", code="conflicting_options"
            )
    has_image = any(path.lower().endswith(_IMAGE_EXTENSIONS) for path in arguments.out or ())
    if not has_image and (figure_names := specified_names & _FIGURE_FIELDS):
        raise WeighinError(
            f"{format_flag(min(figure_names))} requires --out with a .pdf, .png or .svg file.",
            code="unsupported_option",
        )
    group_names = [name for name, _ in arguments.feature_groups or ()]
    if duplicates := [name for name in group_names if group_names.count(name) > 1]:
        raise WeighinError(
            f"--feature-group defines the group {duplicates[0]!r} more than once.",
            code="duplicate_feature_group",
        )


def _check_mode_support(arguments: Arguments) -> None:
    mode = arguments.mode
    supported_names = set(_SUPPORTED_FIELDS[mode])
    if arguments.has_text_model:
        supported_names.add("encoding")
    if arguments.has_weight_table and mode == Mode.MODEL_ONLY:
        supported_names |= {"target", "encoding"}  # --target selects the output weights
    for name in arguments.specified_names:
        if name not in supported_names:
            supporting_modes = [other.value for other in Mode if name in _SUPPORTED_FIELDS[other]]
            raise WeighinError(
                f"{format_flag(name)} does not apply to {mode.value}. It applies to: "
                f"{'; '.join(supporting_modes)}.",
                code="unsupported_option",
            )
