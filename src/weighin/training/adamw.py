"""Minibatch training with AdamW, weight averaging and early stopping."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from weighin.core.arrays import FloatArray, IntArray
from weighin.core.seeding import create_rng
from weighin.core.target_types import TargetType
from weighin.network.graph import Network
from weighin.training.config import (
    GROUP_LASSO_COLUMN_THRESHOLD,
    PEAK_LEARNING_RATE,
    REFIT_ROW_THRESHOLD,
    TrainingConfig,
)
from weighin.training.losses import compute_losses
from weighin.training.mlp import MLP, TrainingSet, predict_design_matrix
from weighin.training.parallel import check_cancelled, limit_interpreter_bound_fits

_VALIDATION_FRACTION = 0.15
_MIN_VALIDATION_ROW_COUNT = 5
_MAX_VALIDATION_ROW_COUNT = 5000
_MAX_CHECKPOINTS_WITHOUT_IMPROVEMENT = 24

_MAX_GROUP_LASSO_STRENGTH = 1.5
_FULL_GROUP_LASSO_COLUMN_COUNT = 100

_TARGET_STEPS_PER_EPOCH = 16
_MIN_BATCH_SIZE = 16
_MIN_SURVIVAL_BATCH_SIZE = 64  # the Cox loss compares the rows within a batch
_MAX_BATCH_SIZE = 256
_MAX_STEPS_PER_CHECKPOINT = 250
_WARMUP_STEP_COUNT = 30

_FIRST_MOMENT_RATE = 0.1  # 1 - beta_1
_SECOND_MOMENT_RATE = 0.01  # 1 - beta_2
_ADAM_EPSILON = 1e-7
_FLUSH_TO_ZERO_THRESHOLD = 1e-18


class _Schedule(NamedTuple):
    batch_size: int
    steps_per_checkpoint: int
    step_count: int
    weight_decay: float

    def compute_learning_rate(self, step: int) -> float:
        """Apply linear warmup, and cosine decay to a tenth of the peak rate."""
        decay_factor = 0.55 + 0.45 * float(np.cos(np.pi * step / self.step_count))
        return PEAK_LEARNING_RATE * min(1, step / _WARMUP_STEP_COUNT) * decay_factor

    def compute_averaging_rate(self, step: int) -> float:
        """Average over the last quarter of the steps so far, or three checkpoints at most."""
        return max(1 / (3 * self.steps_per_checkpoint), 4 / (step + 3))


class _Checkpoint(NamedTuple):
    position: int
    network: Network
    validation_loss: float


def train_with_adamw(
    training_set: TrainingSet,
    target_type: TargetType,
    config: TrainingConfig,
    seed: int,
    group_indices: IntArray,
    raw_column_count: int,
) -> Network:
    """Train with early stopping, and refit a small training set for the best number of steps.

    The validation split keeps together the rows that share a value of `group_indices`.
    """
    rng = create_rng(seed, "training")
    training_set = TrainingSet(
        training_set.X, training_set.Y.astype(np.float32), training_set.weights
    )
    mlp = MLP(training_set, target_type, config)
    group_lasso_strength = _compute_group_lasso_strength(raw_column_count)

    def iter_checkpoints(rows: TrainingSet) -> Iterator[Network]:
        return _iter_checkpoints(mlp, rows, group_lasso_strength, rng)

    group_count = group_indices.max() + 1
    fraction = min(_VALIDATION_FRACTION, _MAX_VALIDATION_ROW_COUNT / len(training_set))
    validation_mask = (rng.permutation(group_count) < group_count * fraction)[group_indices]
    if validation_mask.all() or validation_mask.sum() < _MIN_VALIDATION_ROW_COUNT:
        return _get_last_network(iter_checkpoints(training_set))
    best = _find_best_checkpoint(
        iter_checkpoints(training_set.take(~validation_mask)),
        training_set.take(validation_mask),
        target_type,
    )
    if len(training_set) >= REFIT_ROW_THRESHOLD:
        return best.network
    return _get_last_network(islice(iter_checkpoints(training_set), best.position + 1))


def _compute_group_lasso_strength(column_count: int) -> float:
    """Increase the penalty with `column_count`, because wide tables have many null features."""
    excess_count = max(column_count - GROUP_LASSO_COLUMN_THRESHOLD, 0)
    max_excess_count = _FULL_GROUP_LASSO_COLUMN_COUNT - GROUP_LASSO_COLUMN_THRESHOLD
    return _MAX_GROUP_LASSO_STRENGTH * min(excess_count / max_excess_count, 1)


def _get_last_network(networks: Iterable[Network]) -> Network:
    return deque(networks, maxlen=1).pop()


def _find_best_checkpoint(
    networks: Iterable[Network], validation_set: TrainingSet, target_type: TargetType
) -> _Checkpoint:
    def evaluate_checkpoint(position: int, network: Network) -> _Checkpoint:
        outputs = predict_design_matrix(network, validation_set.X)
        losses = compute_losses(target_type, validation_set.Y, outputs)
        return _Checkpoint(position, network, np.average(losses, weights=validation_set.weights))

    checkpoints = (evaluate_checkpoint(*item) for item in enumerate(networks))
    best = next(checkpoints)
    for checkpoint in checkpoints:
        if checkpoint.validation_loss < best.validation_loss:
            best = checkpoint
        elif checkpoint.position - best.position > _MAX_CHECKPOINTS_WITHOUT_IMPROVEMENT:
            break
    return best


def _build_schedule(row_count: int, target_type: TargetType) -> _Schedule:
    is_survival = target_type is TargetType.SURVIVAL
    min_batch_size = _MIN_SURVIVAL_BATCH_SIZE if is_survival else _MIN_BATCH_SIZE
    batch_size = max(row_count // _TARGET_STEPS_PER_EPOCH, min_batch_size)
    batch_size = min(batch_size, _MAX_BATCH_SIZE, row_count)
    steps_per_epoch = row_count // batch_size
    # 80 epochs and at least 400 steps, limited to 20 epochs but to between 5,000 and 20,000 steps.
    max_step_count = max(5000, min(20 * steps_per_epoch, 20_000))
    return _Schedule(
        batch_size=batch_size,
        steps_per_checkpoint=min(steps_per_epoch, _MAX_STEPS_PER_CHECKPOINT),
        step_count=min(max(80 * steps_per_epoch, 400), max_step_count),
        weight_decay=(1000 / max(row_count, 200)) ** 0.5,
    )


class _AdamW:
    """Updates `parameters` in place."""

    def __init__(self, parameters: FloatArray, weight_decay: float) -> None:
        self.parameters = parameters
        self.weight_decay = weight_decay
        self.first_moment = np.zeros_like(parameters)
        self.second_moment = np.zeros_like(parameters)

    def apply_gradient(self, gradient: FloatArray, learning_rate: float, step: int) -> None:
        self.first_moment += _FIRST_MOMENT_RATE * (gradient - self.first_moment)
        self.second_moment += _SECOND_MOMENT_RATE * (gradient * gradient - self.second_moment)
        self.parameters *= 1 - learning_rate * self.weight_decay
        first_correction = 1 - (1 - _FIRST_MOMENT_RATE) ** step
        second_correction = 1 - (1 - _SECOND_MOMENT_RATE) ** step
        step_size = learning_rate * second_correction**0.5 / first_correction
        denominator = np.sqrt(self.second_moment) + _ADAM_EPSILON
        self.parameters -= step_size * self.first_moment / denominator


def _iter_checkpoints(
    mlp: MLP, training_set: TrainingSet, group_lasso_strength: float, rng: np.random.Generator
) -> Iterator[Network]:
    """Train from a new initialization, and yield the weight-averaged network at each checkpoint."""
    X, Y, weights = training_set.X, training_set.Y, training_set.weights
    is_dense = isinstance(X, np.ndarray)
    probabilities = None if weights is None else weights / weights.sum()
    schedule = _build_schedule(len(Y), mlp.target_type)
    parameters = mlp.initialize_parameters(rng, np.float32)
    averaged_parameters = parameters.copy()
    gradient = np.zeros_like(parameters)
    layers, layer_gradients = mlp.split_parameters(parameters), mlp.split_parameters(gradient)
    optimizer = _AdamW(parameters, schedule.weight_decay)
    for first_step in range(1, schedule.step_count + 1, schedule.steps_per_checkpoint):
        shape = (schedule.steps_per_checkpoint, schedule.batch_size)
        batches = rng.choice(len(Y), shape, replace=probabilities is not None, p=probabilities)
        with limit_interpreter_bound_fits(schedule.batch_size * mlp.parameter_count):
            for step, rows in enumerate(batches, first_step):
                check_cancelled()
                batch_inputs = X.take(rows, axis=0) if is_dense else X[rows]
                mlp.backpropagate(layers, batch_inputs, Y.take(rows, axis=0), layer_gradients)
                learning_rate = schedule.compute_learning_rate(step)
                optimizer.apply_gradient(gradient, learning_rate, step)
                if group_lasso_strength:
                    _apply_group_lasso(layers[0].weights, learning_rate * group_lasso_strength)
                averaging_rate = schedule.compute_averaging_rate(step)
                averaged_parameters += averaging_rate * (parameters - averaged_parameters)
        # The state of dead units decays to subnormal numbers, on which arithmetic is slow.
        for state in (
            parameters,
            optimizer.first_moment,
            optimizer.second_moment,
            averaged_parameters,
        ):
            state[np.abs(state) < _FLUSH_TO_ZERO_THRESHOLD] = 0
        yield mlp.build_network(averaged_parameters)


def _apply_group_lasso(weights: FloatArray, threshold: float) -> None:
    """Apply the proximal step in place, reducing the norm of each row by up to `threshold`."""
    norms = np.sqrt(np.einsum("ij,ij->i", weights, weights))
    weights *= np.maximum(1 - threshold / (norms + 1e-12), 0)[:, None]
