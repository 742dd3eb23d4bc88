"""The float16 kernels match the float32 network. Without a GPU, Triton interprets them."""

from dataclasses import replace

import numpy as np
import pytest
from graph_fixtures import INPUTS, RandomGraph, TabularModel, nn, randomize_normalization, torch
from support import add_noise, import_framework, make_random_network, sample_normal

import weighin as wi
from weighin.backends.torch import backend
from weighin.network.activations import ELEMENTWISE_ACTIVATIONS

pytest.importorskip("triton")  # PyTorch includes it only on Linux
FusedPredictor = import_framework("weighin.backends.torch.fused_predictor").FusedPredictor

X = sample_normal(70, 3).astype(np.float32)
FEW_INPUTS = [array[:70] for array in INPUTS]


@pytest.fixture(autouse=True)
def accuracy_flags(monkeypatch):
    """Use the kernels at any size, and record for each feature whether they passed their check."""
    monkeypatch.setattr(backend, "_MIN_FUSED_ELEMENT_COUNT", 0)
    flags, check_accuracy = [], FusedPredictor._check_accuracy

    def record_flags(*arguments):
        is_accurate = check_accuracy(*arguments)
        flags.extend(is_accurate.tolist())
        return is_accurate

    monkeypatch.setattr(FusedPredictor, "_check_accuracy", record_flags)
    return flags


def assert_matches_host(model, inputs, device, y=None, **options):
    method, arguments = (wi.sobol, ()) if y is None else (wi.permutation, (y,))
    actual = method(model, inputs, *arguments, n_repeats=3, device=device, **options)
    expected = method(model, inputs, *arguments, n_repeats=3, **options)
    tolerance = 1e-6 * np.abs(expected.values).max()
    np.testing.assert_allclose(actual.values, expected.values, rtol=0.01, atol=tolerance)
    np.testing.assert_allclose(
        actual.standard_errors, expected.standard_errors, rtol=0.02, atol=tolerance
    )
    return actual, expected


class ResidualNetwork(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.stem, self.head = nn.Linear(3, width), nn.Linear(width, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, 40), nn.GELU(), nn.Linear(40, width)
            )
            for _ in range(2)
        )

    def forward(self, x):
        x = self.stem(x).relu()
        for block in self.blocks:
            x = x + block(x)
        return self.head(x)


@pytest.mark.parametrize("activation", ELEMENTWISE_ACTIVATIONS)
def test_activations(activation, device, accuracy_flags):
    assert_matches_host(make_random_network((3, 20, 9, 1), activation, dtype=np.float32), X, device)
    assert accuracy_flags == [True] * 3


@pytest.mark.parametrize("widths", [(3, 1), (3, 12, 1), (3, 12, 4), (3, 40, 300, 150, 1)])
def test_layer_shapes(widths, device, accuracy_flags):
    assert_matches_host(make_random_network(widths, dtype=np.float32), X, device)
    assert accuracy_flags == [True] * 3


@pytest.mark.parametrize("width", [24, 300])
def test_residual_blocks_with_layer_normalization(width, device, accuracy_flags):
    torch.manual_seed(0)
    assert_matches_host(randomize_normalization(ResidualNetwork(width), X), X, device)
    assert accuracy_flags == [True] * 3


@pytest.mark.parametrize("seed", [None, 0, 1, 2])
def test_embeddings_and_random_graphs(seed, device, accuracy_flags):
    torch.manual_seed(seed or 0)
    module = randomize_normalization(TabularModel() if seed is None else RandomGraph(seed), *INPUTS)
    assert_matches_host(module, FEW_INPUTS, device)
    assert all(accuracy_flags)
    assert accuracy_flags or seed is not None  # a random graph with a gate runs in float32


def test_sums_with_weights_groups_and_segments(device):
    network = make_random_network((3, 12, 1), dtype=np.float32)
    options = {
        "sample_weight": 1 + np.arange(70) % 3,
        "groups": np.arange(70) % 30,
        "by": X[:, 0] > 0,
    }
    actual, expected = assert_matches_host(
        network, X, device, add_noise(network.predict(X)), **options
    )
    np.testing.assert_allclose(actual.p_values, expected.p_values, rtol=0.05)
    np.testing.assert_allclose(
        actual.segments[True].values, expected.segments[True].values, rtol=0.01
    )


@pytest.mark.parametrize("factor", [1e-8, 1e8])
def test_differences_are_scaled_into_the_range_of_float16(factor, device, accuracy_flags):
    network = make_random_network((3, 20, 20, 9, 1), dtype=np.float32)
    first, *others = network.layers
    weights = first.weights * np.float32([[1], [1e-2], [0]])
    layers = [replace(first, weights=weights), *others]
    layers = [replace(layer, bias=layer.bias * np.float32(factor)) for layer in layers]
    actual, _ = assert_matches_host(
        replace(network, layers=tuple(layers)), X * np.float32(factor), device
    )
    assert accuracy_flags == [True] * 3
    assert actual.values[2] == 0


def test_feature_with_a_huge_value_falls_back_to_float32(device, accuracy_flags):
    inputs = X.copy()
    inputs[69, 1] = 1e12
    assert_matches_host(
        make_random_network((3, 20, 9, 1), "tanh", dtype=np.float32), inputs, device
    )
    assert not accuracy_flags[1]


def test_float64_network_does_not_use_the_kernels(device, accuracy_flags):
    actual, expected = assert_matches_host(make_random_network((3, 20, 9, 1)), X, device)
    np.testing.assert_allclose(actual.values, expected.values, rtol=1e-10)
    assert not accuracy_flags
