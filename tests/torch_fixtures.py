"""PyTorch modules whose forward pass is defined by a test."""

import pytest
from support import (
    add_noise,
    assert_same_importance,
    import_framework,
    wrap_torch_module,
)

import weighin as wi

torch = import_framework("torch")


class LambdaModule(torch.nn.Module):
    """Computes `function(self, *inputs)`, with `attributes` registered on the module."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, *inputs):
        return self.function(self, *inputs)


class SingleInputModule(LambdaModule):
    def forward(self, x):
        return self.function(self, x)


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def build_untraceable_module():
    """Return a module with 4 inputs and 1 output, which the sine makes a black box."""
    return LambdaModule(
        lambda module, x: module.output(x + module.hidden(x).sin()),
        hidden=torch.nn.Linear(4, 4),
        output=torch.nn.Linear(4, 1),
    )


def assert_matches_function(model, X, reference=None, tolerance=1e-4, **options):
    """Compare permutation importances of `model` and of a function that calls `reference`."""
    function = wrap_torch_module(reference or model)
    y = add_noise(function(X).astype(float), 0.01)
    result = wi.permutation(model, X, y, **options)
    assert_same_importance(result, wi.permutation(function, X, y, **options), tolerance)
    return result
