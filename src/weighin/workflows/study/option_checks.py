"""Reject before training the options that the report would reject after it."""

import numpy as np

from weighin.core.errors import WeighinError, format_list
from weighin.core.method_registry import METHODS
from weighin.core.option_names import format_option
from weighin.core.target_types import TargetType
from weighin.data.conversion import to_numpy
from weighin.data.lookup import find_index
from weighin.data.segments import Segments
from weighin.metrics.base import RowwiseMetric
from weighin.metrics.builtin import REGRESSION_METRICS
from weighin.metrics.scoring import BINARY_METRICS, resolve_metric_name
from weighin.preparation.options import Options
from weighin.workflows.method_selection import check_row_options
from weighin.workflows.study.dataset import StudyDataset
from weighin.workflows.study.target import StudyTarget

_TRAINING_OPTIONS = ("groups", "time", "scoring")  # applied whichever methods run
_BINARY_SCORING_NAMES = ("f1", "precision", "recall", "jaccard")


def check_method_options(
    methods: tuple[str, ...] | None, options: Options, row: int | None
) -> None:
    """Check the combinations that do not depend on the table."""
    if methods is None:
        return
    if not any(METHODS[name].has_feature_values for name in methods):
        methods = ("permutation", *methods)
    check_row_options(methods, options, ignored=_TRAINING_OPTIONS)
    if "shapley" in methods and row is not None and options.by is not None:
        raise WeighinError(
            f"{format_option('by')} does not apply to the Shapley values of a single "
            f"{format_option('row')}. Omit one of the two.",
            code="unsupported_option",
        )
    if "sage" in methods and (name := resolve_metric_name(options.scoring)):
        metric = {**BINARY_METRICS, **REGRESSION_METRICS}.get(name)
        if not (isinstance(metric, RowwiseMetric) and metric.is_row_mean):
            raise WeighinError(
                f"SAGE requires a metric that is a mean over rows, which {name} is not. Omit "
                f"{format_option('scoring')}.",
                code="metric_not_rowwise",
            )


def check_dataset_options(
    dataset: StudyDataset, methods: tuple[str, ...] | None, options: Options
) -> None:
    """Check `options`, which are resolved to the rows of `dataset`."""
    target = dataset.target
    if options.by is not None:
        Segments.from_values(options.by)
    if options.output is not None:
        find_index("output", options.output, _get_output_names(target))
    elif target.target_type == TargetType.MULTICLASS and options.scoring in _BINARY_SCORING_NAMES:
        averaged_name = f"{options.scoring}_macro"
        raise WeighinError(
            f"{format_option(f'scoring={options.scoring!r}')} requires two classes, but "
            f"{target.name} has {target.y.nunique()}. Pass "
            f"{format_option(f'scoring={averaged_name!r}')}.",
            code="scoring_requires_two_classes",
        )
    if "interactions" in (methods or ()) and dataset.X.shape[1] < 2:
        raise WeighinError(
            f"interactions requires at least two features; got {format_list(dataset.X)}.",
            code="invalid_pair_count",
        )


def _get_output_names(target: StudyTarget) -> list[str]:
    if target.target_type.is_classification:
        return [str(label) for label in np.unique(to_numpy(target.y))]
    if target.target_type == TargetType.SURVIVAL:
        return ["y"]  # the log hazard
    return [target.name] if target.y.ndim == 1 else [str(name) for name in target.y]
