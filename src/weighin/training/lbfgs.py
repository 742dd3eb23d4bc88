"""Full-batch L-BFGS training, for a linear model or a small network on a small table."""

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.core.seeding import create_rng
from weighin.core.target_types import TargetType
from weighin.network.graph import Network
from weighin.training.config import TrainingConfig
from weighin.training.losses import apply_output_activation, compute_losses
from weighin.training.mlp import MLP, TrainingSet
from weighin.training.parallel import check_cancelled

_NETWORK_ITERATION_COUNT = 200
_LINEAR_ITERATION_COUNT = 100


def train_with_lbfgs(
    training_set: TrainingSet, target_type: TargetType, config: TrainingConfig, seed: int
) -> Network:
    """Minimize the mean loss plus `config.l2_penalty` on the weights, but not the biases."""
    from scipy.optimize import minimize

    X, Y, weights = training_set.X.astype(np.float64), training_set.Y, training_set.weights
    row_weights = np.ones(len(Y)) if weights is None else weights / weights.mean()
    mlp = MLP(training_set, target_type, config)
    parameters, gradient, penalties = np.zeros((3, mlp.parameter_count))
    layers, layer_gradients = mlp.split_parameters(parameters), mlp.split_parameters(gradient)
    for layer_penalties in mlp.split_parameters(penalties):
        layer_penalties.weights[:] = (config.l2_penalty or 0.0) / len(Y)

    def compute_loss_and_gradient(candidate: FloatArray) -> tuple[float, FloatArray]:
        check_cancelled()
        parameters[:] = candidate
        preactivations = mlp.backpropagate(layers, X, Y, layer_gradients, row_weights[:, None])
        outputs = apply_output_activation(target_type, preactivations)
        mean_loss = row_weights @ compute_losses(target_type, Y, outputs) / len(Y)
        return mean_loss + penalties @ candidate**2 / 2, gradient + penalties * candidate

    if config.hidden_sizes:
        initial_parameters = mlp.initialize_parameters(create_rng(seed, "training"), np.float64)
        max_iteration_count = _NETWORK_ITERATION_COUNT
    else:
        initial_parameters = np.zeros(mlp.parameter_count)
        max_iteration_count = _LINEAR_ITERATION_COUNT
    solution = minimize(
        compute_loss_and_gradient,
        initial_parameters,
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": max_iteration_count},
    )
    return mlp.build_network(solution.x)
