"""Functions that fit either weighin's own network or a clone of the user's estimator."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from weighin.core.arrays import Array, FloatArray
from weighin.core.errors import wrap_errors
from weighin.core.target_types import TargetType
from weighin.data.conversion import to_frame, to_numpy
from weighin.data.row_batch import RowBatch
from weighin.data.row_selection import select_evenly_spaced_rows
from weighin.network.graph import Network
from weighin.training.adamw import train_with_adamw
from weighin.training.config import DEFAULT_CONFIG, LINEAR_CONFIG, TrainingConfig
from weighin.training.encoder import Encoder
from weighin.training.lbfgs import train_with_lbfgs
from weighin.training.mlp import TrainingSet, predict_design_matrix
from weighin.training.trained_network import TrainedNetwork

# Returns a fitted model, given a batch whose `y_true` is the unencoded y, and a seed.
type Learner = Callable[[RowBatch, int], Any]

_MAX_LINEAR_ROW_COUNT = 20_000
_MAX_TRAINING_ELEMENT_COUNT = 2**24
_CENTERING_ROW_COUNT = 20_000
_MIN_MEAN_COUNT = 1e-6
_MAX_FLOAT32_SHIFT_TO_SCALE_RATIO = 100
_MAX_FLOAT32_SCALE_EXPONENT = 12


def create_learner(
    estimator: Any, y: Array, target_type: TargetType, config: TrainingConfig = DEFAULT_CONFIG
) -> Learner:
    """Return a picklable learner for `estimator`, or for weighin's own network if it is `None`.

    For `TargetType.SURVIVAL`, `y` has a column of times and a column of event indicators. For
    classification, the number of distinct values in `y` selects binary or multiclass outputs.
    """
    if estimator is not None:
        return partial(_fit_estimator_clone, estimator)
    if not target_type.is_classification:
        return partial(_fit_network, target_type, None, config)
    classes = np.unique(y)
    target_type = TargetType.BINARY if len(classes) == 2 else TargetType.MULTICLASS
    return partial(_fit_network, target_type, classes, config)


def build_encoding_pipeline(estimator: Any, target_type: TargetType) -> Any:
    """Prepend weighin's encoder and standardize a regression target, unless given a pipeline."""
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import StandardScaler

    from weighin.training.encoder_step import EncoderStep

    if isinstance(getattr(estimator, "estimator", estimator), Pipeline):
        return estimator
    if target_type is TargetType.REGRESSION:
        estimator = TransformedTargetRegressor(estimator, transformer=StandardScaler())
    return Pipeline([("encode", EncoderStep()), ("model", estimator)])


def _fit_estimator_clone(estimator: Any, batch: RowBatch, seed: int) -> Any:
    from sklearn.base import clone

    with wrap_errors("Fitting the estimator failed", code="estimator_fit_failed"):
        model = clone(estimator)
        seed_parameters = {
            name: seed for name in model.get_params() if name.endswith("random_state")
        }
        fit_parameters = {}
        if batch.weights is not None:
            fit_parameters[_get_weight_parameter_name(model)] = batch.weights
        X = batch.to_table().to_model_input()
        return model.set_params(**seed_parameters).fit(X, batch.y_true, **fit_parameters)


def _get_weight_parameter_name(estimator: Any) -> str:
    if not hasattr(estimator, "steps"):
        return "sample_weight"
    step_name, final_estimator = estimator.steps[-1]
    return f"{step_name}__{_get_weight_parameter_name(final_estimator)}"


def _fit_network(
    target_type: TargetType,
    classes: Array | None,
    config: TrainingConfig,
    batch: RowBatch,
    seed: int,
) -> TrainedNetwork:
    batch = _limit_row_count(_drop_zero_weight_rows(batch), config)
    frame = _to_training_frame(batch)
    encoder = Encoder.fit(frame, piecewise_linear=config != LINEAR_CONFIG)
    X = encoder.build_design_matrix(frame)
    y = batch.y_true.reshape(len(batch), -1)

    def train_network(Y: FloatArray) -> Network:
        training_set = TrainingSet(X, Y, batch.weights)
        if config.l2_penalty is not None:
            return train_with_lbfgs(training_set, target_type, config, seed)
        groups = batch.row_indices if batch.groups is None else batch.groups
        group_indices = np.unique(groups, return_inverse=True)[1]
        return train_with_adamw(
            training_set, target_type, config, seed, group_indices, frame.shape[1]
        )

    match target_type:
        case TargetType.BINARY | TargetType.MULTICLASS:
            one_hot = (y == classes).astype(np.float64)
            network = train_network(one_hot[:, 1:] if target_type is TargetType.BINARY else one_hot)
        case TargetType.COUNTS:
            mean = np.maximum(y.mean(axis=0), _MIN_MEAN_COUNT)
            network = _rescale_output_layer(train_network(y / mean), np.log(mean), np.ones(1))
        case TargetType.SURVIVAL:
            time_ranks = np.unique(y[:, 0], return_inverse=True)[1]
            network = train_network(np.column_stack([time_ranks, y[:, 1]]))
            # Log risks are identified only up to a constant, so center them on the training rows.
            mean = predict_design_matrix(network, X[:_CENTERING_ROW_COUNT]).mean(axis=0)
            network = _rescale_output_layer(network, -mean, np.ones(1))
        case _:
            mean = y.mean(axis=0)
            std = np.where(np.ptp(y, axis=0) > 0, y.std(axis=0), 1.0)
            network = _rescale_output_layer(train_network((y - mean) / std), mean, std)
    return TrainedNetwork(encoder, network, classes)


def _drop_zero_weight_rows(batch: RowBatch) -> RowBatch:
    """Drop the rows with zero weight, and the weights themselves if the rest are equal."""
    if batch.weights is None:
        return batch
    batch = batch.drop_zero_weights()
    return batch if np.ptp(batch.effective_weights) else replace(batch, weights=None)


def _limit_row_count(batch: RowBatch, config: TrainingConfig) -> RowBatch:
    if config == LINEAR_CONFIG:
        return batch.take(np.arange(0, len(batch), len(batch) // _MAX_LINEAR_ROW_COUNT + 1))
    max_count = max(_MAX_TRAINING_ELEMENT_COUNT // batch.table.column_count, _MAX_LINEAR_ROW_COUNT)
    if len(batch) <= max_count:
        return batch
    return batch.take(select_evenly_spaced_rows(len(batch), max_count))


def _to_training_frame(batch: RowBatch) -> pd.DataFrame:
    X = batch.to_table().to_model_input()
    if (frame := to_frame(X)) is not None:
        return frame
    return pd.DataFrame(to_numpy(X)).infer_objects().add_prefix("x")


def _rescale_output_layer(network: Network, shift: FloatArray, scale: FloatArray) -> Network:
    """Fold an affine map into the last layer, using float64 if float32 would lose precision."""
    *layers, output_layer = network.layers
    weights, bias = output_layer.weights * scale, output_layer.bias * scale + shift
    layers.append(replace(output_layer, weights=weights, bias=bias))
    has_small_shift = (np.abs(shift) < _MAX_FLOAT32_SHIFT_TO_SCALE_RATIO * scale).all()
    has_moderate_scale = np.abs(np.log10(scale)).max() < _MAX_FLOAT32_SCALE_EXPONENT
    dtype = np.float32 if has_small_shift and has_moderate_scale else np.float64
    return Network(tuple(layer.astype(dtype) for layer in layers))
