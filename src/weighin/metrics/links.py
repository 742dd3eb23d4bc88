"""Links, which map raw model outputs to predictions such as probabilities."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from weighin.core.arrays import DeviceArray, FloatArray, get_namespace
from weighin.network.gradients import estimate_jacobian

_MIN_PROBABILITY = 1e-300
_MIN_COMPLEMENT = 1e-17
_MIN_ROW_SUM = 1e-30


class LinkOperation(Enum):
    """An operation on an array of shape (row_count, column_count). Comments list parameters."""

    SLICE_COLUMNS = auto()  # start, stop
    SPLIT_STEPS = auto()  # step_count; gives each sequence step its own row
    JOIN_STEPS = auto()  # step_count
    SIGMOID = auto()
    SOFTMAX = auto()
    BINARY_PROBABILITY = auto()  # of the positive class, from one logit or two
    BINARY_MARGIN = auto()  # likewise
    EXP = auto()
    RESCALE = auto()  # the values that map to 0 and 1; applies to a single column only
    CLIP = auto()  # to [0, 1]
    NORMALIZE = auto()  # rows to a sum of 1; applies to several columns only
    THRESHOLD = auto()  # threshold
    COMPLEMENT = auto()
    LOG = auto()
    LOGIT = auto()
    CENTER = auto()  # subtracts the mean of each row


class LinkStep(NamedTuple):
    operation: LinkOperation
    parameters: tuple[float | None, ...] = ()


@dataclass(frozen=True)
class OutputLink:
    """A sequence of operations. It is data, so that a back end can inspect or compile it."""

    steps: tuple[LinkStep, ...] = ()

    def __call__(self, outputs: DeviceArray) -> DeviceArray:
        """Map (row_count, raw_output_count) to (row_count, output_count) without mutating it."""
        for operation, parameters in self.steps:
            outputs = _OPERATIONS[operation](outputs, *parameters)
        return outputs

    @property
    def is_identity(self) -> bool:
        return not self.steps

    @property
    def is_softmax(self) -> bool:
        return self.steps == (LinkStep(LinkOperation.SOFTMAX),)

    @property
    def is_exponential(self) -> bool:
        return self.steps == (LinkStep(LinkOperation.EXP),)

    def with_step(self, operation: LinkOperation, *parameters: float | None) -> "OutputLink":
        return OutputLink((*self.steps, LinkStep(operation, parameters)))

    def compute_jacobian(self, outputs: FloatArray) -> FloatArray:
        """Differentiate at `outputs`, giving shape (output_count, row_count, raw_output_count)."""
        return estimate_jacobian(self, outputs)


@dataclass(frozen=True)
class ConcatenatedLink(OutputLink):
    """Applies every part to the same outputs, and concatenates the columns."""

    parts: tuple[OutputLink, ...] = ()

    def __call__(self, outputs: DeviceArray) -> DeviceArray:
        columns = get_namespace(outputs).concat([part(outputs) for part in self.parts], axis=1)
        return super().__call__(columns)

    @property
    def is_identity(self) -> bool:
        return False

    @property
    def is_softmax(self) -> bool:
        return False

    @property
    def is_exponential(self) -> bool:
        return False

    def with_step(self, operation: LinkOperation, *parameters: float | None) -> OutputLink:
        return ConcatenatedLink(super().with_step(operation, *parameters).steps, self.parts)


IDENTITY_LINK = OutputLink()


def concatenate_links(links: Sequence[OutputLink]) -> OutputLink:
    return links[0] if len(links) == 1 else ConcatenatedLink(parts=tuple(links))


def _slice_columns(values: DeviceArray, start: int, stop: int | None) -> DeviceArray:
    return values[:, start:stop]


def _split_steps(values: DeviceArray, step_count: int) -> DeviceArray:
    return get_namespace(values).reshape(values, (values.shape[0] * step_count, -1))


def _join_steps(values: DeviceArray, step_count: int) -> DeviceArray:
    return get_namespace(values).reshape(values, (values.shape[0] // step_count, -1))


def _apply_sigmoid(logits: DeviceArray) -> DeviceArray:
    with np.errstate(over="ignore"):
        return 1.0 / (1.0 + get_namespace(logits).exp(-1.0 * logits))


def _apply_softmax(logits: DeviceArray) -> DeviceArray:
    xp = get_namespace(logits)
    odds = logits - xp.max(logits, axis=-1, keepdims=True)
    if xp is not np:  # automatic differentiation needs the intermediate values
        odds = xp.exp(odds)
        return odds / xp.sum(odds, axis=-1, keepdims=True)
    np.exp(odds, out=odds)
    odds /= xp.sum(odds, axis=-1, keepdims=True)
    return odds


def _compute_binary_probability(logits: DeviceArray) -> DeviceArray:
    return _apply_sigmoid(logits) if logits.shape[1] == 1 else _apply_softmax(logits)[:, -1:]


def _compute_binary_margin(logits: DeviceArray) -> DeviceArray:
    return logits[:, 1:] - logits[:, :1] if logits.shape[1] == 2 else logits


def _apply_exp(values: DeviceArray) -> DeviceArray:
    return get_namespace(values).exp(values)


def _rescale_column(values: DeviceArray, low: float, high: float) -> DeviceArray:
    return (values - low) / (high - low) if values.shape[1] == 1 else values


def _clip_probabilities(values: DeviceArray) -> DeviceArray:
    return get_namespace(values).clip(values, 0.0, 1.0)


def _clip_below(values: DeviceArray, minimum: float) -> DeviceArray:
    xp = get_namespace(values)
    return np.maximum(values, minimum) if xp is np else xp.clip(values, minimum, None)


def _normalize_rows(values: DeviceArray) -> DeviceArray:
    if values.shape[1] == 1:
        return values
    row_sums = get_namespace(values).sum(values, axis=1, keepdims=True)
    return values / _clip_below(row_sums, _MIN_ROW_SUM)


def _apply_threshold(probabilities: DeviceArray, threshold: float) -> DeviceArray:
    xp = get_namespace(probabilities)
    return xp.astype(probabilities > threshold, xp.float64)


def _compute_complement(probabilities: DeviceArray) -> DeviceArray:
    return 1 - probabilities


def _apply_log(values: DeviceArray) -> DeviceArray:
    return get_namespace(values).log(_clip_below(values, _MIN_PROBABILITY))


def _apply_logit(probabilities: DeviceArray) -> DeviceArray:
    logits = _apply_log(probabilities)
    logits -= get_namespace(logits).log(_clip_below(1 - probabilities, _MIN_COMPLEMENT))
    return logits


def _center_rows(values: DeviceArray) -> DeviceArray:
    return values - get_namespace(values).mean(values, axis=1, keepdims=True)


_OPERATIONS: dict[LinkOperation, Callable[..., DeviceArray]] = {
    LinkOperation.SLICE_COLUMNS: _slice_columns,
    LinkOperation.SPLIT_STEPS: _split_steps,
    LinkOperation.JOIN_STEPS: _join_steps,
    LinkOperation.SIGMOID: _apply_sigmoid,
    LinkOperation.SOFTMAX: _apply_softmax,
    LinkOperation.BINARY_PROBABILITY: _compute_binary_probability,
    LinkOperation.BINARY_MARGIN: _compute_binary_margin,
    LinkOperation.EXP: _apply_exp,
    LinkOperation.RESCALE: _rescale_column,
    LinkOperation.CLIP: _clip_probabilities,
    LinkOperation.NORMALIZE: _normalize_rows,
    LinkOperation.THRESHOLD: _apply_threshold,
    LinkOperation.COMPLEMENT: _compute_complement,
    LinkOperation.LOG: _apply_log,
    LinkOperation.LOGIT: _apply_logit,
    LinkOperation.CENTER: _center_rows,
}
