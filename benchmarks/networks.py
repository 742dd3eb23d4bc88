"""Synthetic datasets and trained networks, with equal weights in PyTorch and scikit-learn."""

from itertools import pairwise

import numpy as np
import torch
from sklearn.neural_network import MLPClassifier, MLPRegressor
from torch import nn

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "gelu": nn.GELU}


def make_dataset(row_count, feature_count, class_count=0, dtype=np.float32, seed=0):
    """Use ten features with decreasing coefficients, a sine and a product; the rest are null."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, feature_count))
    informative_count = min(feature_count, 10)
    y = X[:, :informative_count] @ (0.75 ** np.arange(informative_count))
    y = y + np.sin(2 * X[:, 1]) + X[:, 2] * X[:, 3] / 2 + 0.3 * rng.normal(size=row_count)
    if class_count:
        thresholds = np.quantile(y, np.linspace(0, 1, class_count + 1)[1:-1])
        return X.astype(dtype), np.digitize(y, thresholds)
    return X.astype(dtype), y.astype(dtype)


def train_module(module, X, y, class_count=0, step_count=800):
    """Train with Adam and no regularization, which would make the network sparser.

    `X` is an array, or a list with one array per input.
    """
    inputs = [torch.from_numpy(array) for array in (X if isinstance(X, list) else [X])]
    targets, optimizer = torch.from_numpy(y), torch.optim.Adam(module.parameters(), 1e-3)
    for rows in torch.randint(len(y), (step_count, 200)):
        optimizer.zero_grad()
        outputs = module(*(tensor[rows] for tensor in inputs))
        compute_loss(outputs, targets[rows], class_count).backward()
        optimizer.step()
    return module.eval()


def compute_loss(outputs, y, class_count):
    if class_count > 2:
        return nn.functional.cross_entropy(outputs, y)
    loss = nn.functional.binary_cross_entropy_with_logits if class_count else nn.functional.mse_loss
    return loss(outputs[:, 0], y.to(outputs.dtype))


def train_mlp(feature_count, hidden_sizes, activation="relu", class_count=0, dtype=np.float32):
    torch.manual_seed(0)
    layers = []
    for fan_in, fan_out in pairwise((feature_count, *hidden_sizes)):
        layers += [nn.Linear(fan_in, fan_out), ACTIVATIONS[activation]()]
    module = nn.Sequential(
        *layers, nn.Linear(hidden_sizes[-1], class_count if class_count > 2 else 1)
    )
    module = module.double() if dtype == np.float64 else module
    X, y = make_dataset(20_000, feature_count, class_count, dtype, seed=1)
    return train_module(module, X, y, class_count)


def convert_to_sklearn(module, X, y, activation="relu", class_count=0):
    linear_layers = [layer for layer in module if isinstance(layer, nn.Linear)]
    hidden_sizes = [layer.out_features for layer in linear_layers[:-1]]
    estimator_class = MLPClassifier if class_count else MLPRegressor
    model = estimator_class(hidden_layer_sizes=hidden_sizes, activation=activation, max_iter=1)
    model.fit(X[:500], y[:500])
    model.coefs_ = [
        np.ascontiguousarray(layer.weight.detach().numpy().T) for layer in linear_layers
    ]
    model.intercepts_ = [layer.bias.detach().numpy() for layer in linear_layers]
    return model


class LstmRegressor(nn.Module):
    def __init__(self, variable_count=8):
        super().__init__()
        self.lstm, self.head = nn.LSTM(variable_count, 32, batch_first=True), nn.Linear(32, 1)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


class UntraceableResidualNetwork(nn.Module):
    """weighin does not trace ReLU6, so this network runs as a black box."""

    def __init__(self, feature_count):
        super().__init__()
        self.stem, self.head = nn.Linear(feature_count, 64), nn.Linear(64, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 64), nn.ReLU6()) for _ in range(2)
        )

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = x + block(x)
        return self.head(x)
