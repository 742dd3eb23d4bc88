"""Time SAGE, conditional importance, gradients, effects and black boxes against their peers."""

from functools import partial

import numpy as np
import sage
import torch
from captum.attr import IntegratedGradients
from hidimstat import CFI
from sklearn.inspection import partial_dependence
from torch import nn

import weighin as wi

from .networks import (
    LstmRegressor,
    UntraceableResidualNetwork,
    convert_to_sklearn,
    make_dataset,
    train_mlp,
    train_module,
)
from .peers import create_loop_peers, create_sklearn_peers
from .timing import compare_with_peers, print_table_header


def create_mlp_case(row_count, feature_count, hidden_sizes=(64, 32), class_count=0):
    """Return a PyTorch module, the equivalent scikit-learn estimator, X and y."""
    module = train_mlp(feature_count, hidden_sizes, class_count=class_count)
    X, y = make_dataset(row_count, feature_count, class_count)
    return module, convert_to_sklearn(module, X, y, class_count=class_count), X, y


def benchmark_sage(name, class_count=0):
    """Both stop at a standard error of 2.5% of the range. The peer has 128 background rows."""
    _, model, X, y = create_mlp_case(5000, 20, class_count=class_count)
    imputer, loss = sage.MarginalImputer(model, X[:128]), "cross entropy" if class_count else "mse"
    estimator = sage.PermutationEstimator(imputer, loss, random_state=0)

    def run_peer(batch_size):
        return estimator(X, y, batch_size, thresh=0.025, bar=False).values

    peers = {f"sage-importance, batch {size}": partial(run_peer, size) for size in (32, 512)}
    compare_with_peers(name, lambda: wi.sage(model, X, y, tolerance=0.025).values, peers, 0.2)


def benchmark_conditional(name):
    _, model, X, y = create_mlp_case(5000, 30)
    correlations = 0.6 ** np.abs(np.subtract.outer(range(30), range(30)))
    X = X @ np.linalg.cholesky(correlations).T.astype(np.float32)
    y = model.predict(X) + 0.3 * y / y.std()

    def run_peer(n_jobs):
        return CFI(model, n_permutations=50, n_jobs=n_jobs, random_state=0).fit_importance(X, y)

    peers = {f"hidimstat CFI, n_jobs={n_jobs}": partial(run_peer, n_jobs) for n_jobs in (1, 2)}
    compare_with_peers(name, lambda: wi.conditional(model, X, y, n_repeats=50).values, peers)


def benchmark_integrated_gradients(name):
    module, _, X, _ = create_mlp_case(20_000, 50)
    inputs, method = torch.from_numpy(X), IntegratedGradients(module)

    def run_peer(batch_size):
        attributions = [
            method.attribute(batch, inputs.mean(0, keepdim=True), target=0, n_steps=50)
            for batch in inputs.split(batch_size)
        ]
        return torch.cat(attributions).abs().mean(0).numpy()

    peers = {f"Captum, batch {size}": partial(run_peer, size) for size in (128, 512, 4096)}
    compare_with_peers(
        name, lambda: wi.integrated_gradients(module, X, n_steps=50).values, peers, 1e-3
    )


def benchmark_partial_dependence(name):
    _, model, X, _ = create_mlp_case(20_000, 20)

    def compute_curves():
        return wi.effects(model, X, kind="partial_dependence").curves

    grids = [curve.grid for curve in compute_curves()]

    def run_peer():
        return [
            partial_dependence(model, X, [index], custom_values={index: grid})["average"]
            for index, grid in enumerate(grids)
        ]

    peers = {"scikit-learn": run_peer}
    compare_with_peers(name, lambda: [curve.values for curve in compute_curves()], peers, 1e-3)


def benchmark_black_box(name, module, X, y, batch_sizes):
    module = train_module(module, X, y, step_count=300)
    peers = create_loop_peers(module, X, y, 0, 5, batch_sizes)
    compare_with_peers(name, lambda: wi.permutation(module, X, y, n_repeats=5).values, peers)


def benchmark_lstm_lags(name):
    X, y = make_dataset(1000, 12 * 8)
    sequences, module = X.reshape(-1, 12, 8), LstmRegressor()
    flat_module = train_module(
        nn.Sequential(nn.Unflatten(1, (12, 8)), module), X, y, step_count=300
    )

    def run_weighin():
        return wi.permutation(module, sequences, y, n_repeats=5, lags=True).values.reshape(8, 12).T

    compare_with_peers(
        name, run_weighin, create_loop_peers(flat_module, X, y, 0, 5, (256, 1000)), 0.15
    )


def benchmark_residual_network(name, is_discrete=False):
    X, y = make_dataset(20_000, 50)
    X = X.round().clip(-1, 1) if is_discrete else X
    benchmark_black_box(name, UntraceableResidualNetwork(50), X, y, (1024, 4096, 20_000))


def benchmark_keras(name):
    """The peer calls `predict` with its default batch size, as published recipes do."""
    import keras

    X, y = make_dataset(5000, 20)
    inputs = keras.Input((20,))
    hidden = keras.layers.Dense(64, "relu")(inputs)
    outputs = keras.layers.Dense(1)(hidden + keras.layers.Dense(64, "relu")(hidden))
    model = keras.Model(inputs, outputs)
    model.compile("adam", "mse")
    model.fit(X, y, epochs=3, verbose=0)

    def evaluate_loss(rows):
        return np.mean((model.predict(rows, verbose=0)[:, 0] - y) ** 2)

    def run_peer():
        rng, mean_losses = np.random.default_rng(0), np.zeros(20)
        for feature_index in np.arange(20).repeat(5):
            permuted = X.copy()
            permuted[:, feature_index] = rng.permutation(X[:, feature_index])
            mean_losses[feature_index] += evaluate_loss(permuted) / 5
        return mean_losses - evaluate_loss(X)

    compare_with_peers(
        f"{name} ({keras.backend.backend()})",
        lambda: wi.permutation(model, X, y, n_repeats=5).values,
        {"predict loop": run_peer},
    )


def benchmark_small_input(name):
    _, model, X, y = create_mlp_case(179, 5, (16,))
    peers = create_sklearn_peers(model, X, y, "neg_mean_squared_error", 30)
    compare_with_peers(name, lambda: wi.permutation(model, X, y, n_repeats=30).values, peers, 0.1)


CASES = {
    "`sage`, 5,000 x 20": benchmark_sage,
    "`sage`, 5,000 x 20, 2 classes": partial(benchmark_sage, class_count=2),
    "`conditional`, 5,000 x 30, 50 repeats": benchmark_conditional,
    "`integrated_gradients`, 20,000 x 50, 50 steps": benchmark_integrated_gradients,
    "`effects`, partial dependence, 20,000 x 20": benchmark_partial_dependence,
    "LSTM, a black box, 1,000 x 12 x 8, `lags=True`": benchmark_lstm_lags,
    "Residual black box, 20,000 x 50": benchmark_residual_network,
    "Residual black box, 20,000 x 50 of 3 values": partial(
        benchmark_residual_network, is_discrete=True
    ),
    "Keras residual, 5,000 x 20": benchmark_keras,
    "179 x 5, (16), 30 repeats": benchmark_small_input,
}


def run_benchmarks(arguments):
    print_table_header()
    for name, benchmark in CASES.items():
        if arguments.only in name:
            torch.manual_seed(0)
            benchmark(name)
