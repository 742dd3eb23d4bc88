"""The meaning of a model's outputs, and the encoding of `y` that corresponds to them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, Self

import numpy as np

from weighin.core.arrays import Array, FloatArray
from weighin.core.errors import format_list
from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.core.target_types import OutputKind, TargetType
from weighin.data.conversion import infer_array_dtype
from weighin.data.lookup import find_index
from weighin.metrics.class_labels import encode_class_labels
from weighin.metrics.links import IDENTITY_LINK, LinkOperation, OutputLink, concatenate_links

DEFAULT_THRESHOLD = 0.5


class Response(StrEnum):
    """The quantity that the link of a classifier returns."""

    PROBABILITIES = "probabilities"
    DECISIONS = "decisions"  # 0 or 1, at the threshold
    MARGINS = "margins"  # logits
    OUTPUTS = "outputs"  # the raw outputs
    LINKED = "linked"  # the outputs, to which a link has been applied already


@dataclass(frozen=True)
class OutputSpec:
    """Describes one head. `link` gives values or probabilities, in one column if it is binary."""

    target_type: TargetType
    output_kind: OutputKind
    labels: tuple[Any, ...]  # the classes, or the names of the outputs
    step_count: int = 1  # of a sequence output
    selected_index: int | None = None  # of the label that the `output` option names
    is_kind_assumed: bool = False  # nothing indicates whether the values are logits
    has_sigmoid_output: bool = False  # of a regression, whose additive scale is then the logit
    column_range: tuple[int, int] | None = None  # of this head, among the raw outputs
    sums_to_one: bool = True  # otherwise exclusive classes have a sigmoid each
    response: Response = Response.PROBABILITIES
    threshold: float = DEFAULT_THRESHOLD

    @property
    def is_classification(self) -> bool:
        return self.target_type.is_classification

    @property
    def is_multi_head(self) -> bool:
        return self.target_type == TargetType.MULTI_HEAD

    @property
    def heads(self) -> tuple[OutputSpec, ...]:
        return (self,)

    @property
    def output_names(self) -> tuple[str, ...]:
        """The name of each column that `link` returns for one step."""
        names = tuple(map(str, self.labels))
        if self.selected_index is not None:
            return (names[self.selected_index],)
        return names[1:] if self._is_binary else names

    @property
    def scale_name(self) -> str:
        """The quantity that `link` returns, which the methods without a metric explain."""
        if self.is_classification:
            return "probability"
        return "raw output" if self.is_kind_assumed else "prediction"

    @cached_property
    def link(self) -> OutputLink:
        link = IDENTITY_LINK
        if self.column_range:
            link = link.with_step(LinkOperation.SLICE_COLUMNS, *self.column_range)
        if self.step_count > 1:
            link = link.with_step(LinkOperation.SPLIT_STEPS, self.step_count)
        link = self._append_selection(self._append_response(link))
        if self.step_count == 1:
            return link
        if link.steps[-1].operation == LinkOperation.SPLIT_STEPS:  # joining would only undo it
            return OutputLink(link.steps[:-1])
        return link.with_step(LinkOperation.JOIN_STEPS, self.step_count)

    @property
    def logit_link(self) -> OutputLink:
        """The link of a classifier to its logits."""
        unselected = self.without_selection()
        is_multiclass = self.target_type == TargetType.MULTICLASS
        if self.output_kind == OutputKind.LOGITS:
            link = replace(unselected, response=Response.MARGINS).link
        else:
            link = unselected.link.with_step(
                LinkOperation.LOG if is_multiclass else LinkOperation.LOGIT
            )
        if is_multiclass and self.step_count == 1:  # softmax is invariant to a common offset
            link = link.with_step(LinkOperation.CENTER)
        return link if self._is_binary else self._append_selection(link)

    @property
    def log_link(self) -> OutputLink:
        return self.link.with_step(LinkOperation.LOG)

    @property
    def label_rescaling(self) -> OutputLink:
        """Maps a single output that was trained on two numeric labels to 0 and 1."""
        if len(self.labels) != 2 or isinstance(self.labels[0], str):
            return IDENTITY_LINK
        return IDENTITY_LINK.with_step(LinkOperation.RESCALE, *map(float, self.labels))

    def encode_targets(self, y: Array) -> FloatArray:
        """Encode `y`, which has one step per row, as values or as class indicators."""
        if self.target_type.has_exclusive_classes and y.shape[1] == 1:
            class_indices = encode_class_labels(y[:, 0], self.labels)
            y = (class_indices == np.arange(len(self.labels))[:, None]).T
        elif self.target_type == TargetType.MULTILABEL:
            y = y == y.max() if y.min() < y.max() else y > 0
        elif y.shape[1] != len(self.labels):  # it belongs to one output, or to a custom metric
            return y.astype(np.float64)
        y = y[:, 1:] if self._is_binary else y
        return np.asarray(self._append_selection(IDENTITY_LINK)(y.astype(np.float64)))

    def select_output(self, output: object) -> Self:
        """Select a label by name, or else by index. `None` selects nothing."""
        if output is None:
            return self
        names = [str(label) for label in self.labels]
        return replace(self, selected_index=find_index("output", output, names))

    def without_selection(self) -> Self:
        return replace(self, selected_index=None)

    def to_step_spec(self, column_range: tuple[int, int] | None = None) -> Self:
        """Return the spec for outputs that have one sequence step per row."""
        return replace(self, step_count=1, column_range=column_range)

    def get_output_names(self, count: int) -> tuple[str, ...]:
        return get_names_or_indices(self.output_names, count)

    def describe(self) -> tuple[Note, ...]:
        if not self.is_classification:
            return ()
        classes = repr(str(self.labels[1])) if self._is_binary else format_list(self.labels, 6)
        conversion = ""
        if self.output_kind == OutputKind.LOGITS:
            function = "softmax" if self.target_type == TargetType.MULTICLASS else "sigmoid"
            conversion = f", and converted to probabilities by a {function}"
        kind_name = self.output_kind.replace("_", "-")
        message = (
            f"The outputs are interpreted as {kind_name} of {classes}{conversion} "
            f"({format_option('output_kind')} overrides this)."
        )
        return (Note(message, code="output_kind_inferred"),)

    @property
    def _is_binary(self) -> bool:
        return self.target_type == TargetType.BINARY

    def _append_response(self, link: OutputLink) -> OutputLink:
        if not self.is_classification or self.response in (Response.OUTPUTS, Response.LINKED):
            return link
        if self.response == Response.MARGINS:
            return link.with_step(LinkOperation.BINARY_MARGIN) if self._is_binary else link
        link = self._append_probabilities(link)
        if self.response == Response.DECISIONS:
            return link.with_step(LinkOperation.THRESHOLD, self.threshold)
        return link

    def _append_probabilities(self, link: OutputLink) -> OutputLink:
        is_exclusive = self.target_type.has_exclusive_classes
        if self.output_kind == OutputKind.LOGITS:
            if self._is_binary:
                return link.with_step(LinkOperation.BINARY_PROBABILITY)
            return link.with_step(LinkOperation.SOFTMAX if is_exclusive else LinkOperation.SIGMOID)
        if self.output_kind == OutputKind.LOG_PROBABILITIES:
            link = link.with_step(LinkOperation.EXP)
        elif self.output_kind == OutputKind.VALUES:
            link = OutputLink(link.steps + self.label_rescaling.steps).with_step(LinkOperation.CLIP)
        elif is_exclusive and not self.sums_to_one:
            link = link.with_step(LinkOperation.NORMALIZE)
        return link.with_step(LinkOperation.SLICE_COLUMNS, -1, None) if self._is_binary else link

    def _append_selection(self, link: OutputLink) -> OutputLink:
        index = self.selected_index
        if index is None:
            return link
        if self._is_binary:
            return link if index else link.with_step(LinkOperation.COMPLEMENT)
        return link.with_step(LinkOperation.SLICE_COLUMNS, index, index + 1)


@dataclass(frozen=True)
class MultiHeadSpec(OutputSpec):
    """Describes several heads whose outputs are concatenated. `labels` names the heads."""

    head_specs: tuple[OutputSpec, ...] = ()
    target_widths: tuple[int, ...] = ()  # the number of columns of each head in `y`

    @classmethod
    def from_heads(
        cls, specs: Mapping[str, OutputSpec], target_widths: Iterable[int] = ()
    ) -> MultiHeadSpec:
        return cls(
            TargetType.MULTI_HEAD,
            OutputKind.VALUES,
            tuple(specs),
            head_specs=tuple(specs.values()),
            target_widths=tuple(target_widths),
        )

    @property
    def heads(self) -> tuple[OutputSpec, ...]:
        return self.head_specs

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(
            f"{head_name}: {output_name}" if head.is_classification else output_name
            for head_name, head in zip(self.labels, self.heads, strict=True)
            for output_name in head.output_names
        )

    @property
    def scale_name(self) -> str:
        return " or ".join(sorted({head.scale_name for head in self.heads}))

    @cached_property
    def link(self) -> OutputLink:
        if self.response == Response.LINKED:
            return IDENTITY_LINK
        return concatenate_links([head.link for head in self.heads])

    def encode_targets(self, y: Array) -> FloatArray:
        row_count, encoded = len(y), []
        head_targets = np.split(y, np.cumsum(self.target_widths)[:-1], axis=1)
        for head, targets in zip(self.heads, head_targets, strict=True):
            step_targets = infer_array_dtype(targets).reshape(row_count * head.step_count, -1)
            encoded.append(head.encode_targets(step_targets).reshape(row_count, -1))
        return np.hstack(encoded)

    def describe(self) -> tuple[Note, ...]:
        return tuple(
            note.with_prefix(f"{name}: ")
            for name, head in zip(self.labels, self.heads, strict=True)
            for note in head.describe()
        )


def get_names_or_indices(names: tuple[str, ...], count: int) -> tuple[str, ...]:
    """Return `names` if there are `count` of them, or else indices, as for sequence steps."""
    return names if len(names) == count else tuple(map(str, range(count)))
