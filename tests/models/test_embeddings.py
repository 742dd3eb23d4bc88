import numpy as np
import pytest
from model_builders import export_to_onnx
from support import add_noise, sample_normal, wrap_torch_module
from torch_fixtures import (
    LambdaModule,
    SingleInputModule,
    build_untraceable_module,
    seed_torch,  # noqa: F401
    torch,
)

import weighin as wi
from weighin.models.capabilities import SupportsJacobian
from weighin.models.dispatch import adapt_model
from weighin.models.embeddings import expose_embeddings

nn = torch.nn
X = sample_normal(300, 4).astype(np.float32)
CATEGORY_CODES = np.random.default_rng(0).integers(30, size=300)


class TabularModule(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(5, 3)
        self.output = nn.Linear(7, 1)

    def forward(self, numeric, category):
        return self.output(torch.cat([numeric, self.embedding(category)], dim=1))


@pytest.mark.parametrize("container", ["list", "dict", "matrix"])
def test_embedded_feature_has_exact_importances(container):
    model, codes = TabularModule(), np.random.default_rng(0).integers(5, size=300)
    y = model(torch.tensor(X), torch.tensor(codes)).detach().numpy()
    effects = (model.embedding.weight @ model.output.weight[0, 4:]).detach().numpy()[codes]
    inputs = {
        "list": [X, codes],
        "dict": {"numeric": X, "category": codes},
        "matrix": np.c_[X, codes],
    }[container]
    if container == "matrix":
        model = SingleInputModule(
            lambda module, x: module.inner(x[:, :4], x[:, 4].long()), inner=model
        )
    result = wi.permutation(model, inputs, y, n_repeats=299)
    assert result.values[4] == pytest.approx(2 * effects.var(ddof=1), rel=1e-4)
    assert result.features[4] == ("category" if container == "dict" else "x4")
    assert wi.conditional(model, inputs, y).matters[4]
    assert wi.sensitivity(model, inputs).values[4] == pytest.approx(effects.std(), rel=1e-2)
    mean_absolute_deviation = np.abs(effects - effects.mean()).mean()
    integrated_gradient = wi.integrated_gradients(model, inputs).values[4]
    assert integrated_gradient == pytest.approx(mean_absolute_deviation, rel=1e-3)


def test_exposed_embeddings_preserve_predictions_and_have_a_jacobian():
    model, inputs = TabularModule(), [X, CATEGORY_CODES % 5]
    adapter = expose_embeddings(adapt_model(model))
    (append_embedded,) = adapter.preprocessing.steps
    extended_inputs = append_embedded(inputs)
    np.testing.assert_array_equal(extended_inputs[2], model.embedding.weight.detach()[inputs[1]])
    np.testing.assert_array_equal(
        adapter.predict(extended_inputs), wrap_torch_module(model)(inputs)
    )
    jacobians = adapter.get_capability(SupportsJacobian).compute_jacobian(extended_inputs, None)
    np.testing.assert_allclose(jacobians[2][0], model.output.weight.detach()[:, 4:])


@pytest.mark.parametrize("variant", ["list", "matrix", "onnx", "function"])
def test_effects_treat_embedding_inputs_as_categories(variant):
    embedding = nn.Embedding(31, 1)
    inputs, options = np.c_[X[:, :1], CATEGORY_CODES].astype(np.float32), {}
    model = LambdaModule(
        lambda module, x: x[:, :1] + module.embedding(x[:, 1].long() + 1), embedding=embedding
    )
    if variant == "list":
        model = LambdaModule(
            lambda module, x, codes: x + module.embedding(codes + 1), embedding=embedding
        )
        inputs = [X[:, :1], CATEGORY_CODES]
    elif variant == "onnx":
        model = export_to_onnx(model, 2)
    elif variant == "function":
        model, options = wrap_torch_module(model), {"categorical": ["x1"]}
    effects = wi.effects(model, inputs, kind="partial_dependence", grid_size=30, **options)
    assert not effects["x0"].is_categorical
    assert effects["x1"].grid == tuple(map(str, range(30)))
    expected = embedding.weight.detach().numpy()[1:] + X[:, 0].mean()
    np.testing.assert_allclose(effects["x1"].values, expected, atol=1e-5)


def test_conditional_samples_embedding_inputs_as_categories():
    codes = np.random.default_rng(0).integers(30, size=3000)
    parity = codes % 2
    embedding = nn.Embedding(30, 1)
    embedding.weight.data[:, 0] = torch.arange(30) % 2
    model = LambdaModule(lambda module, x: module.embedding(x[:, 0].long()), embedding=embedding)
    assert wi.conditional(model, np.c_[codes, parity], add_noise(1.0 * parity)).values[0] < 0.02


def test_integer_inputs_without_an_embedding_stay_numeric():
    assert not wi.effects(build_untraceable_module(), np.round(9 * X))["x0"].is_categorical
