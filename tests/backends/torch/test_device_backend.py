"""The PyTorch back end gives the results of the host's back ends."""

from copy import deepcopy

import numpy as np
import pytest
from graph_fixtures import INPUTS, RandomGraph, TabularModel, nn, randomize_normalization, torch
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import (
    add_noise,
    assert_same_importance,
    has_note,
    make_random_network,
    raises_code,
    sample_normal,
    wrap_torch_module,
)

import weighin as wi
from weighin.backends.torch import backend, devices
from weighin.data.table_builder import to_table
from weighin.data.tensor_table import TensorTable
from weighin.models.torch.runner import TorchRunner

X = sample_normal(300, 4).astype(np.float32)
SCORED_METHODS = [wi.permutation, wi.conditional, wi.sage]
METHODS = [*SCORED_METHODS, wi.sobol, wi.interactions, wi.sensitivity, wi.integrated_gradients]


def build_mlp(activation=nn.Tanh):
    """Softsign cannot be traced. The last input is unused."""
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(4, 16), activation(), nn.Linear(16, 1))
    module[0].weight.data[:, 3] = 0
    return module


def predict_targets(module, inputs=X):
    return add_noise(wrap_torch_module(module)(inputs))


@pytest.mark.parametrize("activation", [nn.Tanh, nn.Softsign], ids=["network", "black_box"])
@pytest.mark.parametrize("method", METHODS)
def test_method_matches_host(method, activation, device):
    module = build_mlp(activation)
    arguments = (X, predict_targets(module)) if method in SCORED_METHODS else (X,)
    options = {"sample_weight": 1 + np.arange(300) % 3, "by": X[:, 0] > 0}
    actual = method(module, *arguments, device=device, **options)
    expected = method(module, *arguments, **options)
    assert_same_importance(actual, expected, 1e-3)
    np.testing.assert_allclose(actual.high, expected.high, atol=1e-3 * expected.high.max())
    assert actual.values[-1] == 0
    assert next(module.parameters()).device.type == "cpu"


@pytest.mark.parametrize("activation", [nn.Tanh, nn.Softsign], ids=["network", "black_box"])
@pytest.mark.parametrize("tolerance", [0.02, 0.2], ids=["exact", "sampled"])
def test_shapley_and_effects_match_host(activation, tolerance, device):
    module, options = build_mlp(activation), {"background": X[:20], "tolerance": tolerance}
    actual = wi.shapley(module, X[:30], device=device, **options)
    np.testing.assert_allclose(
        actual.values, wi.shapley(module, X[:30], **options).values, atol=1e-5
    )
    curve = wi.effects(module, X, device=device)["x0"]
    np.testing.assert_allclose(curve.values, wi.effects(module, X)["x0"].values, atol=1e-5)


@pytest.mark.parametrize("scoring", [None, "roc_auc_ovr", "accuracy"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_scikit_learn_pipeline_keeps_float64(scoring, device):
    inputs, y = 1000 + X.astype(float), X[:, :3].argmax(axis=1)
    model = make_pipeline(StandardScaler(), MLPClassifier(max_iter=50, random_state=0)).fit(
        inputs, y
    )
    actual = wi.explain(model, inputs, y, scoring=scoring, device=device)
    expected = wi.explain(model, inputs, y, scoring=scoring)
    assert_same_importance(actual["permutation"], expected["permutation"], 1e-10)
    assert_same_importance(actual["sensitivity"], expected["sensitivity"], 1e-7)


@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_match_host(seed, device):
    torch.manual_seed(seed)
    module = randomize_normalization(RandomGraph(seed), *INPUTS)
    for method in (wi.sobol, wi.integrated_gradients):
        assert_same_importance(method(module, INPUTS, device=device), method(module, INPUTS), 1e-3)


def test_model_and_tensors_on_the_device_stay_there(device, monkeypatch):
    module, y = build_mlp(), predict_targets(build_mlp())
    expected = wi.permutation(module, X, y)
    table = TensorTable(torch.tensor(X, device=device), to_table(X).inputs)
    monkeypatch.setattr(TensorTable, "values", property(lambda table: pytest.fail("copied")))
    actual = wi.permutation(module.to(device), table, torch.tensor(y, device=device), device=device)
    assert_same_importance(actual, expected, 1e-4)


def test_black_box_rows_are_transferred_once(device, monkeypatch):
    torch.manual_seed(0)
    module = randomize_normalization(TabularModel(), *INPUTS)
    module.layers[1] = nn.Softsign()
    y, options = (
        predict_targets(module, INPUTS),
        {"n_repeats": 30, "feature_groups": {"pair": [2, 3]}},
    )
    expected = wi.permutation(module, INPUTS, y, **options)
    row_counts, to_tensors = [], TorchRunner._to_tensors

    def record_transfer(runner, inputs, *args, **kwargs):
        row_counts.append(len(inputs[0]))
        return to_tensors(runner, inputs, *args, **kwargs)

    monkeypatch.setattr(TorchRunner, "_to_tensors", record_transfer)
    assert_same_importance(
        wi.permutation(module, INPUTS, y, device=device, **options), expected, 1e-3
    )
    assert 0 < sum(row_counts) < 6 * len(y)  # the checks; all pairs would be 120 * len(y)


class SmallMemoryModule(nn.Module):
    """Also overwrites its input."""

    def __init__(self):
        super().__init__()
        self.layers = build_mlp(nn.Softsign)

    def forward(self, x):
        if len(x) > 280:
            raise torch.OutOfMemoryError
        return self.layers(x.mul_(2))


def test_chunks_halve_when_memory_runs_out(device):
    module = SmallMemoryModule()
    y = predict_targets(module.layers, 2 * X)
    expected = wi.permutation(module.layers, 2 * X, y)
    assert_same_importance(wi.permutation(module, X, y, device=device), expected, 1e-4)


def test_input_larger_than_the_device_streams_through_it(device, monkeypatch):
    network, inputs = make_random_network((4, 8, 1), "tanh"), sample_normal(4000, 4)
    y, transferred_counts, to_tensor = network.predict(inputs), [], devices.to_tensor
    monkeypatch.setattr(backend, "count_free_bytes", lambda device: 400_000)
    monkeypatch.setattr(
        devices, "to_tensor", lambda x, d: transferred_counts.append(len(x)) or to_tensor(x, d)
    )
    actual = wi.permutation(network, inputs, y, device=device)
    assert_same_importance(actual, wi.permutation(network, inputs, y), 0.03)
    assert max(transferred_counts) <= 256


def test_rule_in_one_row_makes_the_model_a_black_box(device, monkeypatch):
    inputs, call_module = sample_normal(20_000, 4).astype(np.float32), TorchRunner.call_module
    inputs[12_345, 1] = 0.125

    def apply_untraced_rule(runner, template, tensors):
        outputs, (rows,) = call_module(runner, template, tensors), tensors
        return outputs if len(rows) <= 2 else outputs + 1000 * (rows[:, 1:2] == 0.125)

    monkeypatch.setattr(TorchRunner, "call_module", apply_untraced_rule)
    result = wi.sobol(build_mlp(), inputs, device=device)
    assert has_note(result, "network_mismatch")
    assert result.values[1] > 0.9


def test_budget_counts_device_predictions(device):
    result = wi.permutation(
        build_mlp(), X, predict_targets(build_mlp()), device=device, budget=2500
    )
    assert 2000 < result.n_predictions <= 2500


def test_unavailable_or_inapplicable_device_is_an_error(device):
    with raises_code("device_unavailable", "cuda:99"):
        wi.sobol(build_mlp(), X, device="cuda:99")
    with raises_code("device_not_applicable"):
        wi.sobol(lambda X: X[:, 0], X, device=device)


@pytest.mark.parametrize("activation", [nn.Tanh, nn.Softsign], ids=["network", "black_box"])
def test_missing_values_are_named(activation, device):
    inputs = np.where(np.arange(1200).reshape(300, 4) == 1001, np.nan, X)
    with raises_code("non_finite_input", "x1"):
        wi.sobol(build_mlp(activation), inputs, device=device)


@pytest.mark.parametrize("wrap", [nn.DataParallel, torch.compile])
def test_execution_wrappers_are_unwrapped(wrap):
    module = build_mlp()
    assert_same_importance(wi.garson(wrap(deepcopy(module))), wi.garson(module))


def test_distributed_wrapper_is_unwrapped(tmp_path):
    module, store = build_mlp(), torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        wrapped = nn.parallel.DistributedDataParallel(module)
        assert_same_importance(wi.garson(wrapped), wi.garson(module))
    finally:
        torch.distributed.destroy_process_group()
