"""Select the heads of a model to explain, and the columns of `y` that belong to each."""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from weighin.core.arrays import Array, IntArray
from weighin.core.errors import WeighinError, format_list
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.core.target_types import OutputKind
from weighin.data.conversion import has_numeric_dtype, to_frame
from weighin.data.lookup import find_index
from weighin.metrics.class_labels import find_class_indices
from weighin.metrics.scoring import is_scoring_function
from weighin.models.base import ModelAdapter
from weighin.models.capabilities import ModelOutputs
from weighin.models.losses import find_framework_loss
from weighin.preparation.head_matching import (
    HeadOutputs,
    assign_columns_by_position,
    check_column_assignment,
    fit_head,
)
from weighin.preparation.options import Options
from weighin.preparation.targets import TargetParts

_ROW_SUM_TOLERANCE = 1e-3
_EQUIVALENT_HEAD_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class HeadSelection:
    heads: tuple[str, ...] | None = None  # `None` if the model returns a plain array
    output: int | str | None = None  # the `output` option, unless it named a head
    row_shapes: tuple[tuple[int, ...], ...] = ()  # of each head, if they are inferred separately
    target_columns: tuple[IntArray, ...] = ()  # of each head
    classes: tuple[str, ...] | None = None  # if the heads are the class columns of a frame
    notes: tuple[Note, ...] = ()


def select_heads(
    heads: HeadOutputs,
    model_result: ModelOutputs,
    parts: TargetParts | None,
    targets: Array | None,
    adapter: ModelAdapter,
    options: Options,
) -> HeadSelection:
    """`heads` and `targets` cover a sample of rows. `model_result` shows the container type."""
    if not parts or (len(parts) == 1 and not _are_named_after_heads(parts, heads)):
        parts = None
    output, is_frame = options.output, to_frame(model_result) is not None
    heads = _drop_predicted_labels(heads, requested_names={str(output), *(parts or ())})
    # With one unnamed head, `output=0` selects a column.
    if len(heads) == 1 and str(output) not in set(heads) - {"0"}:
        return HeadSelection(tuple(heads), output)
    if adapter.outputs.uses_first_head:
        return HeadSelection(tuple(heads)[:1], output)
    if is_frame and (selection := _select_class_columns(heads, parts, targets, options)):
        return selection
    if output is not None:
        name = list(heads)[find_index("output", output, heads)]
        return _select_requested_head(heads, name, parts, targets)
    if targets is None:
        if not is_frame and next(iter(heads)).isdecimal():
            raise _build_ambiguity_error(heads)
        message = (
            f"The outputs {format_list(heads)} are explained together "
            f"({format_option('output')} selects one)."
        )
        return replace(_select_all_heads(heads, {}), notes=(Note(message, code="all_heads"),))
    if parts and _are_named_after_heads(parts, heads):
        return _select_all_heads({name: heads[name] for name in parts}, parts)
    if (columns := assign_columns_by_position(heads, parts, targets)) is not None:
        is_ordered = isinstance(model_result, OrderedDict) or not isinstance(model_result, Mapping)
        check_column_assignment(heads, columns, targets, is_ordered)
        return _select_all_heads(heads, columns)
    return _select_head_for_single_target(heads, targets, options)


def _are_named_after_heads(parts: TargetParts, heads: HeadOutputs) -> bool:
    return set(parts) <= set(heads)


def _select_all_heads(heads: HeadOutputs, columns: TargetParts) -> HeadSelection:
    row_shapes = tuple(outputs.shape[1:] for outputs in heads.values()) if len(heads) > 1 else ()
    return HeadSelection(tuple(heads), None, row_shapes, tuple(columns.values()))


def _select_requested_head(
    heads: HeadOutputs, name: str, parts: TargetParts | None, targets: Array | None
) -> HeadSelection:
    if parts and _are_named_after_heads(parts, heads):
        if name not in parts:
            raise WeighinError(
                f"y has no target for the output {name!r}, only for {format_list(parts)}.",
                code="missing_head_target",
            )
        return HeadSelection((name,), target_columns=(parts[name],))
    if targets is None:
        return HeadSelection((name,))
    columns = assign_columns_by_position(heads, parts, targets)
    if columns is None or (not parts and fit_head(heads[name], targets)):
        return HeadSelection((name,))
    return HeadSelection((name,), target_columns=(columns[name],))


def _drop_predicted_labels(heads: HeadOutputs, requested_names: set[str]) -> HeadOutputs:
    """Drop heads of predicted labels, which are redundant beside the scores they derive from."""
    heads = {
        name: outputs for name, outputs in heads.items() if has_numeric_dtype(outputs)
    } or heads
    integer_names = {
        name
        for name, outputs in heads.items()
        if has_numeric_dtype(outputs) and not (outputs.astype(float) % 1).any()
    }
    scores = [
        outputs.reshape(len(outputs), -1)
        for name, outputs in heads.items()
        if name not in integer_names
    ]
    if not scores:
        return heads
    return {
        name: outputs
        for name, outputs in heads.items()
        if name not in integer_names - requested_names or not _is_predicted_label(outputs, scores)
    }


def _is_predicted_label(outputs: Array, scores: list[Array]) -> bool:
    """Return whether `outputs` is a function of a threshold on a score, or of an argmax."""
    codes = pd.factorize(outputs.ravel())[0]
    if len(codes) != len(scores[0]):
        return False
    if any(np.count_nonzero(np.diff(codes[score[:, -1].argsort()])) <= 1 for score in scores):
        return True
    argmaxes = (
        score.argmax(axis=1) for score in (*scores, np.hstack(scores)) if score.shape[1] > 1
    )
    return any(len(set(zip(argmax, codes, strict=True))) == len(set(argmax)) for argmax in argmaxes)


def _select_class_columns(
    heads: HeadOutputs, parts: TargetParts | None, targets: Array | None, options: Options
) -> HeadSelection | None:
    """Treat a frame as one head if its columns sum to 1, are class labels, or are numbered."""
    names = tuple(parts) if parts and set(parts) == set(heads) else tuple(heads)
    labels = [] if targets is None or targets.shape[1] > 1 else pd.unique(targets[:, 0]).tolist()
    are_numbered = names == tuple(map(str, range(len(names))))
    are_labels = not are_numbered and len(labels) > 1 and bool(find_class_indices(labels, names))
    sums_to_one = np.allclose(sum(heads.values()), 1, atol=_ROW_SUM_TOLERANCE)
    declares_classes = options.output_kind not in (None, OutputKind.VALUES)
    if not (are_labels or sums_to_one or are_numbered or declares_classes):
        return None
    are_class_names = are_labels or (sums_to_one and not labels and not are_numbered)
    return HeadSelection(names, options.output, classes=names if are_class_names else None)


def _select_head_for_single_target(
    heads: HeadOutputs, targets: Array, options: Options
) -> HeadSelection:
    """Select the only head that can predict `targets`, or the first of several equivalent ones."""
    fits = {name: fit for name, outputs in heads.items() if (fit := fit_head(outputs, targets))}
    # Prefer heads whose classes all occur in `targets`.
    fits = {name: fit for name, fit in fits.items() if fit.y_true.any(axis=0).all()} or fits
    if fits and _are_all_close([fit.predictions for fit in fits.values()]):
        name = next(iter(fits))
        message = (
            f"Of the outputs {format_list(heads)}, {name} is scored "
            f"({format_option('output')} overrides this)."
        )
        return HeadSelection((name,), notes=(Note(message, code="head_selected"),))
    if is_scoring_function(options.scoring) and not find_framework_loss(options.scoring):
        message = f"scoring receives the outputs {format_list(heads)} as columns."
        return HeadSelection(tuple(heads), notes=(Note(message, code="heads_concatenated"),))
    raise _build_ambiguity_error(heads)


def _are_all_close(arrays: list[Array]) -> bool:
    first = arrays[0]
    return all(
        array.shape == first.shape and np.allclose(array, first, atol=_EQUIVALENT_HEAD_TOLERANCE)
        for array in arrays
    )


def _build_ambiguity_error(heads: HeadOutputs) -> WeighinError:
    descriptions = (f"{name} (width {outputs[0].size})" for name, outputs in heads.items())
    return WeighinError(
        f"The model has several outputs: {format_list(descriptions)}. Select one with "
        f"{format_option('output=')}, or pass y as a dict keyed by output name.",
        code="ambiguous_head",
    )
