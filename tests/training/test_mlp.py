import numpy as np
import pytest
from scipy.optimize import approx_fprime
from support import sample_normal

from weighin.core.target_types import TargetType
from weighin.training.config import TrainingConfig
from weighin.training.losses import apply_output_activation, compute_losses
from weighin.training.mlp import MLP, TrainingSet

X = sample_normal(30, 3)
LABELS = np.arange(30) % 3
TARGETS = {
    TargetType.REGRESSION: sample_normal(30, 2, seed=1),
    TargetType.BINARY: np.eye(3)[LABELS, :1],
    TargetType.MULTICLASS: np.eye(3)[LABELS],
    TargetType.COUNTS: LABELS[:, None].astype(float),
    TargetType.SURVIVAL: np.c_[np.arange(30.0) // 2, LABELS > 0],
}


@pytest.mark.parametrize("target_type", TARGETS)
def test_backpropagation_matches_finite_differences(target_type):
    Y = TARGETS[target_type]
    mlp = MLP(TrainingSet(X, Y, None), target_type, TrainingConfig((4, 3), "tanh"))

    def compute_loss_and_gradient(parameters):
        gradient = np.zeros_like(parameters)
        layers, layer_gradients = mlp.split_parameters(parameters), mlp.split_parameters(gradient)
        preactivations = mlp.backpropagate(layers, X, Y, layer_gradients)
        outputs = apply_output_activation(target_type, preactivations)
        return compute_losses(target_type, Y, outputs).mean(), gradient

    parameters = mlp.initialize_parameters(np.random.default_rng(0), np.float64)
    expected = approx_fprime(parameters, lambda point: compute_loss_and_gradient(point)[0])
    np.testing.assert_allclose(compute_loss_and_gradient(parameters)[1], expected, atol=1e-6)
