"""Traced PyTorch graphs and their exports, against PyTorch's own predictions and gradients."""

import copy
import io

import numpy as np
import pytest
from graph_fixtures import (
    CODES,
    INPUTS,
    NUMERIC_VALUES,
    RandomGraph,
    TabularModel,
    assert_runs_compiled,
    nn,
    randomize_normalization,
    torch,
)
from support import (
    add_noise,
    assert_same_importance,
    import_framework,
    raises_code,
    sample_normal,
    wrap_torch_module,
)

import weighin as wi


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def export_program(module):
    return torch.export.export(module, tuple(torch.tensor(values[:7]) for values in INPUTS))


def export_torchscript_onnx(module):
    examples, buffer = tuple(torch.tensor(values[:1]) for values in INPUTS), io.BytesIO()
    torch.onnx.export(module, examples, buffer, dynamo=False, opset_version=17)
    return import_framework("onnx").load_from_string(buffer.getvalue())


def export_dynamo_onnx(module):
    examples = tuple(torch.tensor(values[:3]) for values in INPUTS)
    return torch.onnx.export(module, examples, dynamo=True, verbose=False).model_proto


def compute_autograd_sensitivity(module):
    """Treat the outputs of each embedding as one feature."""
    x = module.embed_inputs(*map(torch.tensor, INPUTS)).detach().requires_grad_()
    values = []
    for output in module.run_steps(x).unbind(1):
        gradients = torch.autograd.grad(output.sum(), x, retain_graph=True)[0].numpy()
        values.append([])
        for columns in ([0, 1], range(2, 7), [7], [8], [9]):
            covariance = np.atleast_2d(np.cov(x.detach().numpy()[:, columns].T, ddof=0))
            block = gradients[:, columns]
            values[-1].append(((block @ covariance) * block).sum(axis=1).mean() ** 0.5)
    return np.mean(values, axis=0)


EXPORTERS = (export_program, export_torchscript_onnx, export_dynamo_onnx)


@pytest.mark.parametrize(
    ("seed", "export"),
    [(seed, None) for seed in range(30)]
    + [(seed, export) for seed in range(5) for export in EXPORTERS],
)
def test_random_graphs_match_torch(seed, export):
    module = randomize_normalization(RandomGraph(seed), *INPUTS)
    model, black_box = export(module) if export else module, wrap_torch_module(module)
    y = add_noise(black_box(INPUTS), 0.01)
    assert_runs_compiled(model, INPUTS)
    for method, options in ((wi.permutation, {}), (wi.sage, {"tolerance": 0.5})):
        expected = method(black_box, INPUTS, y, scoring="mse", **options)
        assert_same_importance(method(model, INPUTS, y, scoring="mse", **options), expected, 2e-4)
    expected = compute_autograd_sensitivity(module)
    actual = wi.sensitivity(model, INPUTS).values
    np.testing.assert_allclose(actual, expected, atol=1e-4 * expected.max())


class UntraceableWrapper(nn.Module):
    """Computes the same function, with an operation that the tracer does not support."""

    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, codes, numeric_values):
        return self.module(codes, numeric_values).clamp(-1e6, 1e6)


@pytest.mark.parametrize("method", [wi.sensitivity, wi.integrated_gradients])
def test_gradients_pass_through_embeddings_of_black_box(method):
    module = randomize_normalization(RandomGraph(3), *INPUTS)
    actual, expected = method(UntraceableWrapper(module), INPUTS), method(module, INPUTS)
    assert_same_importance(actual, expected, 1e-3)
    np.testing.assert_allclose(actual.standard_errors, expected.standard_errors, rtol=1e-2)


def compute_garson_fractions(magnitudes):
    return (magnitudes / magnitudes.sum(axis=0)).mean(axis=1)


def test_garson_weights_embedding_levels_equally_or_by_frequency():
    model = randomize_normalization(TabularModel(), *INPUTS)
    weights = model.layers[0].weight.detach().numpy().T
    tables = [embedding.weight.detach().numpy() for embedding in model.embeddings]
    level_effects = [tables[0] @ weights[:2], tables[1] @ weights[2:7]]

    result = wi.garson(model)
    magnitudes = np.vstack([*(effects.std(axis=0) for effects in level_effects), abs(weights[7:])])
    assert result.features == ("x_cat[0]", "x_cat[1]", "x_cont[0]", "x_cont[1]", "x_cont[2]")
    np.testing.assert_allclose(result.values, compute_garson_fractions(magnitudes), rtol=1e-4)

    input_stds = model.input_norm(torch.tensor(NUMERIC_VALUES)).detach().numpy().std(axis=0)
    effect_stds = [
        effects[codes].std(axis=0) for effects, codes in zip(level_effects, CODES.T, strict=True)
    ]
    magnitudes = np.vstack([*effect_stds, abs(weights[7:]) * input_stds[:, None]])
    frame = wi.garson(model, {"x_cont": NUMERIC_VALUES, "x_cat": CODES}).to_frame()
    actual = frame.value[list(result.features)]
    np.testing.assert_allclose(actual, compute_garson_fractions(magnitudes), rtol=1e-4)


def test_embedding_input_is_categorical_and_its_codes_are_validated():
    model = randomize_normalization(TabularModel(), *INPUTS)
    assert wi.effects(model, INPUTS)["x1"].is_categorical
    codes = CODES.copy()
    codes[1] = [0, 11]
    with raises_code("category_code_out_of_range", 11):
        wi.sensitivity(model, [codes, NUMERIC_VALUES])


class SkipConnectionModel(nn.Module):
    """Hidden units h = (a + b, 3 b), and the output h[0] + 3 h[1] - 4 a."""

    def forward(self, x):
        hidden = (x @ torch.tensor([[1.0, 0], [1, 3]])).relu()
        return torch.cat([hidden, x], 1) @ torch.tensor([[1.0], [3], [-4], [0]])


def test_weight_methods_follow_skip_connections(tmp_path):
    model = SkipConnectionModel()
    assert wi.olden(model).values.tolist() == [1 - 4, 1 + 9]
    assert wi.gedeon(model).values == pytest.approx([4 / 8 + 1 / 16, 1 / 16 + 3 / 8])
    assert wi.garson(model).values == pytest.approx([4 / 8 + 1 / 8, 1 / 8 + 2 / 8])
    report = wi.explain(model)
    assert len(report.plot(kind="network").collections) == 3
    report.save(tmp_path / "report.json")
    assert wi.load(tmp_path / "report.json") == report


def test_olden_linearizes_layer_normalization():
    model = nn.Sequential(nn.Linear(3, 6), nn.LayerNorm(6), nn.ReLU(), nn.Linear(6, 1))
    randomize_normalization(model, NUMERIC_VALUES)
    first, gain, last = (model[index].weight.detach().numpy() for index in (0, 1, 3))
    products = ((first - first.mean(axis=0)).T * gain) @ last[0]
    np.testing.assert_allclose(wi.olden(model).values, products, rtol=1e-4)
    mean_std = np.sqrt(wrap_torch_module(model[0])(NUMERIC_VALUES).var(axis=1) + 1e-5).mean()
    expected = products * NUMERIC_VALUES.std(axis=0) / mean_std
    np.testing.assert_allclose(wi.olden(model, NUMERIC_VALUES).values, expected, rtol=1e-4)

    counts = 1 + 3 * (np.abs(NUMERIC_VALUES[:, 0]) > 1)
    weighted = wi.olden(model, NUMERIC_VALUES, sample_weight=counts)
    assert_same_importance(weighted, wi.olden(model, NUMERIC_VALUES.repeat(counts, axis=0)), 1e-5)


def test_gated_network_is_compiled_but_has_no_weight_methods():
    model = nn.Sequential(nn.Linear(3, 6), nn.GLU(), nn.Linear(3, 1))
    with raises_code("unsupported_gate", "'glu'"):
        wi.garson(model)
    assert_runs_compiled(model, NUMERIC_VALUES)
    report = wi.explain(model, NUMERIC_VALUES, wrap_torch_module(model)(NUMERIC_VALUES))
    assert list(report) == ["permutation", "sensitivity"]
    assert not any("black_box" in note.code for note in report.notes)


@pytest.mark.parametrize(
    ("class_name", "options"),
    [
        ("MLP", {"dropout": 0.1}),
        ("ResNet", {"d_hidden_multiplier": 2, "dropout1": 0.2, "dropout2": 0.1}),
    ],
)
def test_rtdl_models_are_traced(class_name, options):
    model_class = getattr(import_framework("rtdl_revisiting_models"), class_name)
    model = model_class(d_in=3, d_out=1, n_blocks=2, d_block=24, **options)
    randomize_normalization(model, NUMERIC_VALUES)
    assert_runs_compiled(model, NUMERIC_VALUES)
    black_box = wrap_torch_module(model)
    y = black_box(NUMERIC_VALUES)
    expected = wi.permutation(black_box, NUMERIC_VALUES, y)
    assert_same_importance(wi.permutation(model, NUMERIC_VALUES, y), expected, 1e-4)

    linearized = copy.deepcopy(model)
    for parent in linearized.modules():
        for name, child in parent.named_children():
            if isinstance(child, nn.ReLU):
                setattr(parent, name, nn.Identity())
    jacobian = torch.autograd.functional.jacobian(linearized, torch.zeros(1, 3)).ravel()
    np.testing.assert_allclose(wi.olden(model).values, jacobian, rtol=1e-3)


class TwoHeadModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(3, 9)
        self.regressor = nn.Linear(9, 1)
        self.classifier = nn.Linear(9, 3)

    def forward(self, x):
        hidden = self.body(x).tanh()
        return {"price": self.regressor(hidden), "category": self.classifier(hidden).softmax(1)}


def test_several_heads_are_compiled_as_one_network():
    model = TwoHeadModel()
    y = {"price": NUMERIC_VALUES[:, 0], "category": NUMERIC_VALUES.argmax(axis=1)}
    assert_runs_compiled(model, NUMERIC_VALUES)
    expected = wi.permutation(lambda X: model(torch.tensor(X)), NUMERIC_VALUES, y)
    assert_same_importance(wi.permutation(model, NUMERIC_VALUES, y), expected, 1e-4)
    assert wi.gedeon(model).by_output.shape == (3, 4)
    single_head = nn.Sequential(model.body, nn.Tanh(), model.regressor)
    assert_same_importance(wi.olden(model, output="price"), wi.olden(single_head))


class PreprocessedLinear(nn.Module):
    def __init__(self, preprocess):
        super().__init__()
        self.preprocess = preprocess
        self.linear = nn.Linear(3, 1)

    def forward(self, x):
        return self.linear(self.preprocess(x))


@pytest.mark.parametrize(
    "scaler", [lambda x: (x - torch.arange(3.0)) / 2, nn.BatchNorm1d(3).eval()]
)
def test_input_width_is_inferred_from_scaler_without_data(scaler):
    model = PreprocessedLinear(scaler)
    weights = np.abs(model.linear.weight.detach().numpy()[0])
    np.testing.assert_allclose(wi.garson(model).values, weights / weights.sum(), rtol=1e-5)


def test_module_may_ignore_trailing_columns():
    model, X = PreprocessedLinear(lambda x: x[:, :3]), sample_normal(300, 5).astype(np.float32)
    black_box = wrap_torch_module(model)
    y = add_noise(black_box(X))
    assert_same_importance(wi.permutation(model, X, y), wi.permutation(black_box, X, y), 1e-4)
    assert list(wi.garson(model, X).values[3:]) == [0, 0]


class WideAndDeepModel(nn.Module):
    def __init__(self, level_count):
        super().__init__()
        self.embedding = nn.Embedding(level_count, 9)
        self.hidden_layer = nn.Linear(12, 20)
        self.output_layer = nn.Linear(32, 1)

    def forward(self, codes, numeric_values):
        x = torch.cat([self.embedding(codes), numeric_values], 1)
        return self.output_layer(torch.cat([x, self.hidden_layer(x).relu()], 1))


@pytest.mark.parametrize("level_count", [3, 40])
def test_wide_embedding_with_skip_connection_matches_torch(level_count):
    model, X = WideAndDeepModel(level_count), [np.arange(300) % level_count, NUMERIC_VALUES]
    black_box, options = wrap_torch_module(model), {"feature_groups": {"numeric": [1, 2, 3]}}
    y = add_noise(black_box(X))
    for method in (wi.permutation, wi.sage):
        expected = method(black_box, X, y, **options)
        assert_same_importance(method(model, X, y, **options), expected, 1e-4)
