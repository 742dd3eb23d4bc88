import numpy as np
import pytest
from support import assert_same_importance, has_note, raises_code, sample_normal, wrap_torch_module
from torch_fixtures import (
    LambdaModule,
    assert_matches_function,
    build_untraceable_module,
    seed_torch,  # noqa: F401
    torch,
)

import weighin as wi
from weighin.data.features import create_column_features
from weighin.data.table_builder import to_table
from weighin.models.capabilities import SupportsEmbeddings, SupportsJacobian
from weighin.models.configuration import ConfiguredModel
from weighin.models.dispatch import adapt_model
from weighin.models.verification import bind_verified_model

nn = torch.nn
X = sample_normal(300, 4).astype(np.float32)
SEQUENCES = sample_normal(300, 18).reshape(300, 6, 3).astype(np.float32)


def test_incorrectly_traced_network_falls_back_to_black_box():
    def double_without_tracing(_, inputs):
        with torch._C.DisableTorchFunction():  # simulates a compiled extension
            inputs[0].numpy()[:] *= 2

    model = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 1)).requires_grad_(False)
    model[2].register_forward_pre_hook(double_without_tracing)
    assert has_note(assert_matches_function(model, X, tolerance=1e-6), "network_mismatch")
    with raises_code("network_required", "do not reproduce"):
        wi.garson(model)


def test_dropout_free_adapter_has_no_capability_that_applies_dropout():
    module = LambdaModule(
        lambda module, x: module.output(nn.functional.dropout(x, 0.5)), output=nn.Linear(4, 1)
    )
    model = ConfiguredModel(adapt_model(module))
    bound_model = bind_verified_model(model, to_table(X), create_column_features(None, 4))
    assert has_note(bound_model, "dropout_disabled")
    assert bound_model.adapter.get_capability(SupportsJacobian) is None
    assert bound_model.adapter.get_capability(SupportsEmbeddings) is None


def test_network_that_differs_only_on_extreme_rows_is_rejected():
    model = nn.Sequential(nn.Linear(4, 3), nn.ReLU(), nn.Linear(3, 1))

    def clamp_without_tracing(_, inputs):
        with torch._C.DisableTorchFunction():  # simulates a compiled extension
            inputs[0].clamp_(max=20)

    model[2].register_forward_pre_hook(clamp_without_tracing)
    inputs = sample_normal(3000, 4).astype(np.float32)
    inputs[7, 1] = 1e4
    assert has_note(assert_matches_function(model, inputs), "network_mismatch")


@pytest.mark.parametrize("sentinel", [99_999_999, 1e30])
@pytest.mark.parametrize("method", [wi.permutation, wi.sage])
def test_large_sentinel_value_causes_no_cancellation(sentinel, method):
    model, inputs = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1)), X.copy()
    inputs[::5, 0] = sentinel
    function = wrap_torch_module(model)
    y = function(inputs)
    result = method(model, inputs, y)
    assert not has_note(result, "network_mismatch")
    assert_same_importance(result, method(function, inputs, y), 1e-4)


def test_batch_dependent_model_is_rejected():
    time_major_lstm = LambdaModule(
        lambda module, x: module.lstm(x)[0][:, -1, 0], lstm=nn.LSTM(3, 4)
    )
    batch_normalized = nn.Sequential(nn.BatchNorm1d(4, track_running_stats=False), nn.Linear(4, 1))
    for model, inputs in (
        (time_major_lstm, SEQUENCES),
        (batch_normalized, X),
        (lambda X: X[:, 0] - X[:, 0].mean(), X),
    ):
        with raises_code("batch_dependent_model", "batch_size=1"):
            wi.permutation(model, inputs, X[:, 0])
    function = wrap_torch_module(time_major_lstm)
    y = np.concatenate([function(row[None]) for row in SEQUENCES[:30]])
    result = wi.permutation(time_major_lstm, SEQUENCES[:30], y, batch_size=1, n_repeats=1)
    assert result.baseline < 1e-12


def test_nondeterministic_model_is_rejected():
    rng = np.random.default_rng(0)
    with raises_code("nondeterministic_model"):
        wi.permutation(lambda X: X[:, 0] + rng.normal(size=len(X)), X, X[:, 0])


def test_different_code_path_for_large_batches_is_detected():
    def predict(X):
        return X[:, int(len(X) > 1000)]

    with raises_code("batch_size_dependent_model", "batch_size=96"):
        wi.permutation(predict, X, X[:, 0])
    assert wi.permutation(predict, X, X[:, 0], batch_size=96).ranking[0] == "x0"


def test_common_fixed_batch_size_is_detected():
    inner = build_untraceable_module()
    model = LambdaModule(lambda module, x: module.inner(x + torch.zeros(32, 4)), inner=inner)
    assert_matches_function(model, X, inner)
    assert_same_importance(wi.sensitivity(model, X), wi.sensitivity(inner, X), 1e-4)


def test_uncommon_fixed_batch_size_requires_the_option():
    model = LambdaModule(lambda module, x: module.dense(x.view(37, -1)), dense=nn.Linear(4, 1))
    assert_matches_function(model, X, model.dense, batch_size=37)
    with raises_code("prediction_failed", "batch_size="):
        wi.permutation(model, X, X[:, 0])
