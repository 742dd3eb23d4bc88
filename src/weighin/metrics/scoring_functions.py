"""Convert a user's scoring function or a framework's loss to a metric, and infer its direction."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from weighin.core.arrays import Array, FloatArray
from weighin.core.errors import WeighinError, wrap_errors
from weighin.core.process_settings import suppress_warnings
from weighin.core.seeding import create_rng
from weighin.data.conversion import to_numpy
from weighin.metrics.base import CustomRowwiseMetric, Metric, OpaqueMetric
from weighin.models.losses import FrameworkLoss, find_framework_loss

SMALL_SAMPLE_ROW_COUNT = 255
LARGE_SAMPLE_ROW_COUNT = 4000
NULL_PERMUTATION_COUNT = 12
MIN_Z_SCORE = 4.0  # relative to the scores of permuted predictions
_RELATIVE_TOLERANCE = 1e-9
_PERFECT_PREDICTION_SHRINKAGE = 1e-3  # toward the mean, which keeps a log loss finite


class ScoredSample(NamedTuple):
    y_true: FloatArray
    predictions: FloatArray


type SampleProvider = Callable[[int], ScoredSample]  # takes the maximum row count
type TargetDecoder = Callable[[FloatArray], Array]


@contextmanager
def wrap_scoring_errors() -> Iterator[None]:
    prefix = "scoring failed on the predictions, which are probabilities for a classifier"
    with wrap_errors(prefix, code="scoring_failed"), suppress_warnings():
        yield


@dataclass(frozen=True, eq=False)
class _UserFunction:
    function: Callable[..., Any]
    framework_loss: FrameworkLoss | None
    decode_targets: TargetDecoder

    def __call__(
        self, y_true: FloatArray, predictions: FloatArray, weights: FloatArray | None
    ) -> Array:
        loss = self.framework_loss
        if loss and weights is not None:
            raise WeighinError(
                f"{loss.name} returns a scalar, so it cannot apply sample_weight.",
                code="loss_without_weights",
            )
        with wrap_scoring_errors():
            y = self.decode_targets(y_true)
            if loss:
                return loss.compute(y, np.ascontiguousarray(predictions))
            keywords = {} if weights is None else {"sample_weight": weights}
            return to_numpy(
                self.function(_copy_squeezed(y), _copy_squeezed(predictions), **keywords)
            )

    def compute_terms(
        self, y_true: FloatArray, predictions: FloatArray, weights: FloatArray | None
    ) -> FloatArray:
        """Call a function that returns per-row values. The caller applies `weights`."""
        return np.asarray(self(y_true, predictions, None), float).reshape(len(y_true), -1)

    def compute_mean(self, y_true: FloatArray, predictions: FloatArray) -> float:
        return float(np.mean(self(y_true, predictions, None)))


def wrap_scoring_function(
    function: Callable[..., Any],
    decode_targets: TargetDecoder,
    get_sample: SampleProvider,
    greater_is_better: bool | None,
) -> Metric:
    """Convert `function`. `decode_targets` converts `y_true` to the form that it takes."""
    loss = find_framework_loss(function)
    user_function = _UserFunction(function, loss, decode_targets)
    y_true, predictions = get_sample(SMALL_SAMPLE_ROW_COUNT)
    result = user_function(y_true, predictions, None)
    if result.size != 1 and result.shape[:1] != y_true.shape[:1]:
        raise WeighinError(
            f"scoring must return a scalar or one value per row; got shape {result.shape}.",
            code="invalid_score_shape",
        )
    if greater_is_better is None and loss:
        greater_is_better = loss.higher_is_better
    if greater_is_better is None:
        greater_is_better = _get_direction_from_name(function)
    if greater_is_better is None:
        greater_is_better = _infer_direction(user_function, get_sample)
    is_score = bool(greater_is_better)
    name = loss.name if loss else getattr(function, "__name__", "<lambda>")
    name = name.replace("<lambda>", "score" if is_score else "loss").replace("_", " ")
    if result.size == 1:
        return OpaqueMetric(name=name, score_function=user_function, higher_is_better=is_score)
    return CustomRowwiseMetric(
        name=name, term_function=user_function.compute_terms, higher_is_better=is_score
    )


def _copy_squeezed(values: Array) -> Array:
    """Copy, because the function may mutate its arguments."""
    return (values[:, 0] if values.shape[1:] == (1,) else values).copy()


def _get_direction_from_name(function: Callable[..., Any]) -> bool | None:
    """Apply the naming convention of scikit-learn's metrics."""
    if not str(getattr(function, "__module__", "")).startswith("sklearn.metrics"):
        return None
    suffix = function.__name__.rpartition("_")[2]
    return {"score": True, "error": False, "loss": False, "deviance": False}.get(suffix)


def _infer_direction(function: _UserFunction, get_sample: SampleProvider) -> bool:
    """Return whether greater is better, assuming that permuting the predictions is worse."""
    rng = create_rng(0, "direction")
    for row_count in (SMALL_SAMPLE_ROW_COUNT, LARGE_SAMPLE_ROW_COUNT):
        y_true, predictions = get_sample(row_count)
        null_scores = [
            function.compute_mean(y_true, rng.permutation(predictions))
            for _ in range(NULL_PERMUTATION_COUNT)
        ]
        null_mean, null_std = np.mean(null_scores), np.std(null_scores, ddof=1)
        gain = function.compute_mean(y_true, predictions) - null_mean
        if abs(gain) > MIN_Z_SCORE * null_std + _RELATIVE_TOLERANCE * abs(null_mean):
            return bool(gain > 0)
    # An insignificant gain suffices if perfect predictions have a gain of the same sign.
    if y_true.shape == predictions.shape:
        perfect = y_true + _PERFECT_PREDICTION_SHRINKAGE * (y_true.mean(axis=0) - y_true)
        with suppress(WeighinError):
            perfect_score = function.compute_mean(y_true, perfect)
            if gain * (perfect_score - function.compute_mean(y_true, rng.permutation(perfect))) > 0:
                return bool(gain > 0)
    raise WeighinError(
        "The scoring function returns about the same value for permuted predictions, so its "
        "direction cannot be inferred. Pass greater_is_better=True or False.",
        code="ambiguous_score_direction",
    )
