import copy
import threading

import numpy as np
import pytest
from support import assert_same_importance, raises_code, sample_normal, wrap_torch_module
from torch_fixtures import (
    LambdaModule,
    SingleInputModule,
    assert_matches_function,
    build_untraceable_module,
    seed_torch,  # noqa: F401
    torch,
)

import weighin as wi
from weighin.models.torch.isolation import use_evaluation_mode

nn = torch.nn
X = sample_normal(300, 4).astype(np.float32)


def test_training_flags_and_weights_are_unchanged_even_after_an_error():
    model = SingleInputModule(
        lambda module, x: module.output(x + module.hidden(x)),
        hidden=nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout()),
        output=nn.Linear(4, 1),
    )
    model.hidden[0].eval()
    flags = [module.training for module in model.modules()]
    state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    wi.explain(model, X, X[:, 0])
    with raises_code("column_count_mismatch"):
        wi.permutation(model, X[:, :3], X[:, 0])
    assert [module.training for module in model.modules()] == flags
    assert all(torch.equal(tensor, state[name]) for name, tensor in model.state_dict().items())
    assert all(parameter.grad is None for parameter in model.parameters())


def test_overridden_train_method_is_called_on_a_copy():
    class WeightMergingLinear(nn.Linear):
        def train(self, mode=True):
            if mode != self.training:
                self.weight.data += -1 if mode else 1
            return super().train(mode)

    model = WeightMergingLinear(4, 1)
    original_weight = model.weight.clone()
    assert_matches_function(model, X)
    assert model.training
    assert torch.equal(model.weight, original_weight)


@pytest.mark.parametrize("reference", ["closure", "lock", "method"])
def test_module_that_cannot_be_isolated_is_restored(reference):
    class ModuleWithPredict(LambdaModule):
        def predict(self, X):
            return self(torch.tensor(X))

    inner = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(), build_untraceable_module())
    model = ModuleWithPredict(lambda _, x: inner(x), inner=inner)
    if reference == "lock":
        model.lock = threading.Lock()
    inputs = np.tile(X, (20, 1))
    expected = wi.permutation(wrap_torch_module(inner), inputs, inputs[:, 0])
    if reference == "method":
        model = model.predict
    assert_same_importance(wi.permutation(model, inputs, inputs[:, 0], n_jobs=2), expected, 1e-4)
    assert inner[0].training
    assert inner[0].num_batches_tracked == 0


def test_concurrent_threads_do_not_observe_training_mode():
    trained = SingleInputModule(
        lambda module, x: module.output(module.hidden(x).cumsum(1).tanh()),
        hidden=nn.Sequential(nn.Linear(12, 64), nn.BatchNorm1d(64), nn.Dropout(0.5)),
        output=nn.Linear(64, 1),
    )
    inputs = torch.randn(8000, 12) * 3 + 1
    y = wrap_torch_module(trained)(inputs.numpy())
    expected = wi.permutation(copy.deepcopy(trained), inputs, y, n_repeats=5).values
    for _ in range(20):  # a race condition would not occur in every run
        model = copy.deepcopy(trained)
        values = wi.permutation(model, inputs, y, n_repeats=5, n_jobs=2).values
        assert all(module.training for module in model.modules())
        assert model.hidden[1].num_batches_tracked == 0
        np.testing.assert_allclose(values, expected, rtol=1e-3)


def test_evaluation_mode_lasts_until_the_last_overlapping_call_exits():
    module = nn.Dropout()
    first_call, second_call = use_evaluation_mode([module]), use_evaluation_mode([module])
    first_call.__enter__()
    with second_call:
        first_call.__exit__(None, None, None)
        assert not module.training
    assert module.training
