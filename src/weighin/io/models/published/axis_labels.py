"""Classify the row or column labels of a weight table as neurons, biases or outputs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from weighin.core.arrays import BoolArray

EXPLICIT_BIAS_LABEL = re.compile(
    r"(?i)(.*\W)?(bias(es)?|threshold|intercept)(\W.*|\d)?|const(ant)?"
)
ABBREVIATED_BIAS_LABEL = re.compile(r"(?i)(b|θ|theta)[ _]?(\d|[hijko]|in|out)?")
_OUTPUT_LABEL = re.compile(
    r"(?i).*(output|hidden.{1,4}out).*|(out|target|response|lw|w2|w_?h_?o|w_?o|o|y)[ _]?\d?"
)
_ABBREVIATED_OUTPUT_LABEL = re.compile(r"(?i)[oy][ _]?\d?")
_NEURON_LABEL = re.compile(
    r"(?i)(h|n|hn|hidden|neuron|node|unit|hidden (neuron|node|unit))[ _#.-]*\d+(\.\d+)?|\d+"
)
_NETWORK_TERM = re.compile(r"(?i)output|hidden|neuron|node|bias|^(h|n|unit)[ _]?\d|^(lw|w2)")
_TRAILING_LABEL_COUNT = 3  # hidden bias, output weights and output bias


@dataclass(frozen=True, eq=False)
class AxisLabels:
    names: list[str]
    headings: list[str]  # for each name, the outer label that spans it, or ""

    @cached_property
    def is_bias_candidate(self) -> BoolArray:
        """The labels that denote a bias, judged without the values.

        An abbreviation such as "b" may be an input, so it qualifies only as the last label or, if
        no label is explicit, as the first or one of the trailing labels.
        """
        is_explicit = match_labels(EXPLICIT_BIAS_LABEL, self.names)
        label_count = len(self.names)
        indices = np.arange(label_count)
        if is_explicit.any():
            is_eligible = indices == label_count - 1
        else:
            is_eligible = (indices == 0) | (indices >= label_count - _TRAILING_LABEL_COUNT)
        is_abbreviated = match_labels(ABBREVIATED_BIAS_LABEL, self.names)
        return np.asarray(is_explicit | (is_eligible & is_abbreviated))

    @property
    def has_network_terms(self) -> bool:
        """Distinguishes a weight table from a dataset with numbered rows and a column "y"."""
        return any(map(_NETWORK_TERM.search, [*self.names, *self.headings]))

    @property
    def has_neuron_names(self) -> bool:
        is_unclassified = ~(self.is_bias_candidate | self._has_output_label)
        is_neuron = match_labels(_NEURON_LABEL, self.names)[is_unclassified]
        return bool(is_neuron.size and is_neuron.all())

    @property
    def _has_output_label(self) -> BoolArray:
        return match_labels(_OUTPUT_LABEL, self.names) | match_labels(_OUTPUT_LABEL, self.headings)

    def detect_outputs(self, output_names: Sequence[str]) -> BoolArray:
        """Return a mask of the labels in `output_names` or, if it is empty, of inferred outputs."""
        if output_names:
            folded_names = [name.casefold() for name in self.names]
            return np.isin(folded_names, [name.casefold() for name in output_names])
        # Only trailing labels qualify, because an input may be named "power output".
        has_label, is_bias = self._has_output_label, self.is_bias_candidate
        is_trailing = np.logical_and.accumulate((has_label | is_bias)[::-1])[::-1]
        is_output = has_label & ~is_bias & is_trailing
        is_explicit = is_output & (
            ~match_labels(_ABBREVIATED_OUTPUT_LABEL, self.names)
            | match_labels(_OUTPUT_LABEL, self.headings)
        )
        if is_explicit.any():  # in "x, y, Output", y is a coordinate
            is_output &= np.logical_or.accumulate(is_explicit)
        is_after_bias = is_output & np.logical_or.accumulate(is_bias)
        return np.asarray(is_after_bias if is_after_bias.any() else is_output)


def match_labels(pattern: re.Pattern[str], labels: Sequence[str]) -> BoolArray:
    return np.array([pattern.fullmatch(label) is not None for label in labels], bool)


def is_bias_label(label: str) -> bool:
    return bool(EXPLICIT_BIAS_LABEL.fullmatch(label) or ABBREVIATED_BIAS_LABEL.fullmatch(label))
