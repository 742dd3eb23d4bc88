"""Enumerations of target types and model output types. Their values appear in saved results."""

from enum import StrEnum


class TargetType(StrEnum):
    REGRESSION = "regression"
    COUNTS = "counts"
    SURVIVAL = "survival"
    BINARY = "binary"
    MULTICLASS = "multiclass"
    MULTILABEL = "multilabel"
    MULTI_HEAD = "several heads"

    @property
    def is_classification(self) -> bool:
        return self in (TargetType.BINARY, TargetType.MULTICLASS, TargetType.MULTILABEL)

    @property
    def has_exclusive_classes(self) -> bool:
        return self in (TargetType.BINARY, TargetType.MULTICLASS)


class OutputKind(StrEnum):
    """The values of the `output_kind` option."""

    VALUES = "values"
    LOGITS = "logits"
    PROBABILITIES = "probabilities"
    LOG_PROBABILITIES = "log_probabilities"
