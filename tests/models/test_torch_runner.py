import numpy as np
import pytest
from support import assert_same_importance, has_note, raises_code, sample_normal, wrap_torch_module
from torch_fixtures import (
    LambdaModule,
    SingleInputModule,
    assert_matches_function,
    build_untraceable_module,
    seed_torch,  # noqa: F401
    torch,
)

import weighin as wi

X = sample_normal(300, 4).astype(np.float32)
CATEGORY_CODES = np.random.default_rng(0).integers(30, size=300)


def test_boolean_and_integer_inputs_keep_their_dtypes():
    def forward(_, x, mask, codes):
        assert (mask.dtype, codes.dtype) == (torch.bool, torch.int64)
        return (x * ~mask).sum(1) + torch.nn.functional.one_hot(codes, 30)[:, :9].sum(1)

    result = assert_matches_function(LambdaModule(forward), [X, X[::-1] > 0, CATEGORY_CODES])
    assert result.values[-1] > 0.2


def test_integer_inputs_are_converted_for_a_float_module_and_have_gradients():
    model, counts = build_untraceable_module(), np.round(3 * X).astype(int)
    program = torch.export.export(model, (torch.zeros(300, 4),))
    y = wrap_torch_module(model)(counts.astype(np.float32))
    expected = wi.permutation(model, 1.0 * counts, y)
    for variant in (model, program):
        assert_same_importance(wi.permutation(variant, counts, y), expected, 1e-4)
    two_input_model = LambdaModule(
        lambda module, left, right: module.inner(torch.cat([left, right], 1)), inner=model
    )
    for method in (wi.sensitivity, wi.integrated_gradients):
        expected = method(model, 1.0 * counts)
        assert_same_importance(method(model, counts), expected, 1e-4)
        mixed_inputs = [1.0 * counts[:, :2], counts[:, 2:]]
        assert_same_importance(method(two_input_model, mixed_inputs), expected, 1e-4)


@pytest.mark.parametrize(
    "forward",
    [
        pytest.param(lambda _, x: x.mul_(2)[:, 0].sin(), id="overwrites"),
        pytest.param(lambda _, x: x[:, 0], id="returns_view"),
    ],
)
def test_module_may_overwrite_or_return_its_input(forward):
    model, inputs = SingleInputModule(forward), sample_normal(12_000, 4).astype(np.float32)
    function = wrap_torch_module(model)
    y = function(inputs)
    assert_same_importance(wi.permutation(model, inputs, y), wi.permutation(function, inputs, y))


def test_forward_may_call_autograd():
    def compute_derivative(_, x):
        x = x.requires_grad_()
        return torch.autograd.grad((x**3).sum(), x, create_graph=True)[0][:, 0]

    model, y = LambdaModule(compute_derivative), 3 * X[:, 0] ** 2
    expected = wi.permutation(lambda X: 3 * X[:, 0] ** 2, X, y)
    assert_same_importance(wi.permutation(model, X, y), expected, 1e-4)
    assert wi.sensitivity(model, X).values[0] == pytest.approx(6 * X[:, 0].var(), rel=0.02)


def test_partly_detached_gradient_is_not_used():
    model = LambdaModule(lambda _, x: x.sum(1) + 2 * x[:, 0].detach())
    assert wi.sensitivity(model, X).values == pytest.approx([3, 1, 1, 1] * X.std(0), rel=1e-2)


def test_branch_under_no_grad_contributes_to_sensitivity():
    def forward(_, x):
        with torch.no_grad():
            frozen = 3 * x[:, :1]
        return torch.cat([frozen, x], 1) @ torch.tensor([[1.0], [0.1], [1.0], [0.0]])

    inputs = sample_normal(1000, 3).astype(np.float32)
    result = wi.sensitivity(SingleInputModule(forward), inputs)
    assert result.values[0] == pytest.approx(3.1 * inputs[:, 0].std(), abs=0.1)


def test_missing_backward_falls_back_to_finite_differences():
    class ForwardOnlySine(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.sin())

    model = LambdaModule(lambda _, x: ForwardOnlySine.apply(x)[:, 0])
    assert has_note(wi.sensitivity(model, X), "finite_difference_gradients")


def test_framework_exception_is_wrapped():
    with raises_code("prediction_failed", "RuntimeError"):
        wi.permutation(build_untraceable_module(), X[:, :3], X[:, 0])


def test_large_activations_reduce_the_batch_size():
    batch_sizes = []

    def forward(_, x):
        batch_sizes.append(len(x))
        return torch.sin(x[:, :, None] * torch.arange(1024)).mean(dim=(1, 2))

    inputs = sample_normal(3000, 4).astype(np.float32)
    wi.permutation(SingleInputModule(forward), inputs, inputs[:, 0], n_repeats=2)
    assert 128 < max(batch_sizes) <= 2**20 // (4 * 1024)
