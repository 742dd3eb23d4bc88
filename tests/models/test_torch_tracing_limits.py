"""PyTorch operations that resemble traceable ones. Tracing alone must handle them, without data."""

import numpy as np
import pytest
from support import import_framework, sample_normal, wrap_torch_module

from weighin.models.dispatch import adapt_model

torch = import_framework("torch")
nn, functional = torch.nn, torch.nn.functional

X = 8 * sample_normal(200, 3).astype(np.float32)


@torch.library.custom_op("weighin_tests::tanh", mutates_args=())
def clipped_tanh(x: torch.Tensor) -> torch.Tensor:
    return torch.where(x > 4, 0, x.tanh())


@torch.library.custom_op("weighin_tests::clip", mutates_args=("x",))
def clip_in_place(x: torch.Tensor) -> None:
    x.clamp_(max=4)


def relu(x):
    if torch.overrides.has_torch_function_unary(x):
        return torch.overrides.handle_torch_function(relu, (x,), x)
    return x.clamp(0, 6)


class TransformedMlp(nn.Module):
    """Two linear layers around `transform`. If that returns `None`, it works in place."""

    def __init__(self, transform):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last, self.transform = nn.Linear(3, 4), nn.Linear(4, 1), transform

    def forward(self, x):
        hidden = self.first(x)
        result = self.transform(hidden)
        return self.last(hidden if result is None else result)


def assign_to_column(hidden):
    hidden[:, 0][hidden[:, 1] > 4] = 5


def assign_to_data(hidden):
    hidden.data[hidden > 4] = 5


def scale_column(hidden):
    hidden[:, 0].mul_(2)


def fill_detached(hidden):
    hidden.detach().masked_fill_(hidden > 4, 5)


def write_to_out_argument(hidden):
    torch.clamp(hidden.clone(), max=4, out=hidden)


def read_stale_view(hidden):
    view = hidden.view(-1, 4)
    hidden.relu_()
    return view


def write_to_constant_buffer(hidden):
    buffer = torch.zeros(len(hidden), 4)
    buffer[:, 0].add_(hidden[:, 1])
    return hidden + buffer


def write_to_clone(hidden):
    clone = hidden.clone()
    clone.relu_()
    return clone + hidden


def add_residual_in_place(hidden):
    output = functional.dropout(hidden.tanh(), training=False, inplace=True)
    output += hidden
    return output.view(len(output), -1).relu_()


UNTRACEABLE_TRANSFORMS = {
    "column assignment": assign_to_column,
    "data assignment": assign_to_data,
    "scaled column": scale_column,
    "detached view": fill_detached,
    "out argument": write_to_out_argument,
    "stale view": read_stale_view,
    "constant buffer": write_to_constant_buffer,
    "custom operator": clipped_tanh,
    "mutating custom operator": clip_in_place,
    "function named relu": relu,
    "branch on size": lambda hidden: hidden * 2 if len(hidden[hidden > 4]) else hidden,
    "branch on equality": lambda hidden: hidden if torch.equal(hidden, hidden.relu()) else -hidden,
    "integer cast": lambda hidden: hidden.long().float(),
    "boolean cast": lambda hidden: hidden.to(torch.bool).float(),
    "softplus threshold": lambda hidden: functional.softplus(hidden, threshold=3),
}
TRACEABLE_TRANSFORMS = {
    "clone": write_to_clone,
    "residual": add_residual_in_place,
    "softplus beta": lambda hidden: functional.softplus(hidden, beta=3),
    "gate resembling silu": lambda hidden: hidden * (hidden - 3 * (hidden - 4).relu()).sigmoid(),
    "size query": lambda hidden: hidden.tanh().reshape(hidden.shape[0], hidden.size(1)),
}


@pytest.mark.parametrize("name", UNTRACEABLE_TRANSFORMS)
def test_unrecognized_operation_makes_a_black_box(name):
    module = TransformedMlp(UNTRACEABLE_TRANSFORMS[name])
    with torch.no_grad():
        assert module(torch.tensor(X)).shape == (200, 1)
    assert adapt_model(module).structure.network is None


@pytest.mark.parametrize("name", TRACEABLE_TRANSFORMS)
def test_recognized_operation_is_traced_exactly(name):
    module = TransformedMlp(TRACEABLE_TRANSFORMS[name])
    actual = adapt_model(module).structure.network.predict(X)
    np.testing.assert_allclose(actual, wrap_torch_module(module)(X), atol=1e-4)


def test_softmax_over_rows_makes_a_black_box():
    module = nn.Sequential(nn.Linear(3, 2), nn.Softmax(dim=0))
    assert "feature axis" in adapt_model(module).structure.black_box_reason
