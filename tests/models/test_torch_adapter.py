import copy

import numpy as np
import pytest
from model_builders import BIASES, WEIGHTS, build_torch_linears, build_torch_mlp, export_to_onnx
from support import (
    add_noise,
    assert_same_importance,
    has_note,
    import_framework,
    raises_code,
    sample_labels,
    sample_normal,
    wrap_torch_module,
)
from torch_fixtures import (
    LambdaModule,
    SingleInputModule,
    assert_matches_function,
    build_untraceable_module,
    seed_torch,  # noqa: F401
    torch,
)

import weighin as wi
from weighin.models.capabilities import SupportsDevice, SupportsJacobian
from weighin.models.dispatch import adapt_model

nn, functional = torch.nn, torch.nn.functional

X = sample_normal(300, 4).astype(np.float32)
REFERENCE = wi.Network.from_weights(WEIGHTS, BIASES)
Y = add_noise(REFERENCE.predict(X))


def build_reference_module(function):
    """Register the reference layers in reverse order, together with an unused layer."""
    first, second, last = build_torch_linears()
    return SingleInputModule(
        function, last=last, unused=nn.Linear(4, 4), second=second, first=first
    )


def test_layers_are_traced_in_call_order():
    def forward(module, x):
        hidden = functional.relu(module.first(x.view(x.size(0), -1)))
        return module.last(module.second(hidden).relu()).squeeze(-1)

    model = build_reference_module(forward)
    assert_same_importance(wi.garson(model), wi.garson(REFERENCE))
    assert_same_importance(
        wi.permutation(model, torch.tensor(X), torch.tensor(Y)), wi.permutation(REFERENCE, X, Y)
    )


def test_dropout_that_ignores_eval_mode_is_disabled():
    def forward(module, x):
        return module.last(module.second(functional.dropout(module.first(x).relu(), 0.5)).relu())

    result = wi.permutation(build_reference_module(forward), X, Y)
    assert_same_importance(result, wi.permutation(REFERENCE, X, Y))
    assert has_note(result, "dropout_disabled")


@pytest.mark.parametrize(
    "export",
    [
        pytest.param(lambda module: module, id="module"),
        pytest.param(lambda module: export_to_onnx(module, 4), id="onnx"),
        pytest.param(
            lambda module: torch.export.export(module.eval(), (torch.zeros(2, 4),)), id="exported"
        ),
    ],
)
def test_batch_norm_prelu_and_layers_without_bias_are_traced(export):
    model = nn.Sequential(
        nn.BatchNorm1d(4),
        nn.Linear(4, 6, bias=False),
        nn.BatchNorm1d(6),
        nn.PReLU(6),
        nn.BatchNorm1d(6),
        nn.Linear(6, 5),
        nn.GELU("tanh"),
        nn.Linear(5, 3),
        nn.LogSoftmax(dim=1),
    )
    model(torch.tensor(3 * X + 1))
    nn.init.uniform_(model[3].weight, 0, 0.5)
    function = wrap_torch_module(model)
    y = sample_labels(np.exp(function(X)))
    exported = export(model)
    assert_same_importance(wi.permutation(exported, X, y), wi.permutation(function, X, y), 1e-3)
    assert wi.garson(exported).values.sum() == pytest.approx(1)


def test_untraceable_operation_gives_black_box_with_autograd():
    model = SingleInputModule(
        lambda module, x: module.output(x + module.hidden(x).sin()),
        hidden=nn.Linear(4, 4),
        output=nn.Linear(4, 2),
    )
    with raises_code("network_required", "'sin'"):
        wi.garson(model)
    function = wrap_torch_module(model)
    for method in (wi.sensitivity, wi.integrated_gradients):
        result = method(model, X, output_kind="logits")
        assert not has_note(result, "finite_difference_gradients")
        expected = method(lambda X: function(X.astype(np.float32)), X, output_kind="logits")
        assert_same_importance(result, expected, 2e-3)


def test_attention_model_matches_function_and_onnx_export():
    encoder = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    model = SingleInputModule(
        lambda module, x: module.encoder(x).mean(dim=1)[:, 0], encoder=encoder
    )
    sequences = sample_normal(200, 20).reshape(200, 5, 4).astype(np.float32)
    function = wrap_torch_module(model)
    y = function(sequences)
    assert model.training
    assert_same_importance(
        wi.permutation(model, sequences, y), wi.permutation(function, sequences, y), 1e-4
    )
    assert_same_importance(
        wi.permutation(export_to_onnx(model, 5, 4), sequences[:40], y[:40]),
        wi.permutation(model, sequences[:40], y[:40]),
        1e-4,
    )


def test_recurrent_and_convolutional_models_determine_the_variable_axis():
    sequences = sample_normal(150, 18).reshape(150, 6, 3).astype(np.float32)
    lstm = SingleInputModule(
        lambda module, x: module.output(module.lstm(x)[0][:, -1]),
        lstm=nn.LSTM(3, 4, batch_first=True),
        output=nn.Linear(4, 1),
    )
    convolution = nn.Sequential(nn.Conv1d(3, 2, 3), nn.Flatten(), nn.Linear(8, 1))
    for model, inputs, axis in ((lstm, sequences, 2), (convolution, sequences.swapaxes(1, 2), 1)):
        function = wrap_torch_module(model)
        y = function(inputs)
        result = wi.permutation(model, inputs, y)
        assert len(result.features) == 3
        assert_same_importance(result, wi.permutation(function, inputs, y, feature_axis=axis), 1e-4)
        assert list(wi.explain(model, inputs, y)) == ["permutation", "sensitivity"]


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("use_onnx", [False, True])
def test_square_sequence_uses_the_variable_axis_of_the_model(is_transposed, use_onnx):
    convolution = nn.Conv1d(3, 1, 2)
    convolution.weight.data[:, 1:] = 0
    model = LambdaModule(
        lambda module, x: module.convolution(x.transpose(1, 2) if is_transposed else x).sum(2),
        convolution=convolution,
    )
    sequences = sample_normal(300, 9).reshape(300, 3, 3).astype(np.float32)
    y = wrap_torch_module(model)(sequences)
    result = wi.permutation(export_to_onnx(model, 3, 3) if use_onnx else model, sequences, y)
    assert result.values[1:].tolist() == [0, 0]
    with raises_code("ambiguous_feature_axis", "feature_axis=1"):
        wi.sensitivity(torch.export.export(model, (torch.tensor(sequences),)), sequences)


def test_dense_layer_applied_to_each_step_matches_function():
    layer, sequences = nn.Linear(2, 1), X.reshape(300, 2, 2)
    function = wrap_torch_module(layer)
    y = function(sequences)
    assert_same_importance(
        wi.permutation(layer, sequences, y), wi.permutation(function, sequences, y)
    )


def test_dict_of_heads_is_matched_to_target_columns():
    model = SingleInputModule(lambda _, x: {"p": x[:, 0], "q": x[:, 1:2]})
    assert wi.permutation(model, X, X[:, :2]).matters.tolist() == [True, True, False, False]


def test_skorch_classifier_is_scored_with_its_labels():
    skorch = import_framework("skorch")
    y = (X[:, 0] > 0).astype(np.int64) + (X[:, 1] > 0)
    classifier = skorch.NeuralNetClassifier(
        nn.Linear(4, 3), criterion=nn.CrossEntropyLoss, lr=0.3, verbose=0
    ).fit(X, y)
    log_loss = -np.log(classifier.predict_proba(X)[np.arange(300), y]).mean()
    assert wi.permutation(classifier, X, y).baseline == pytest.approx(log_loss, rel=1e-5)
    with raises_code("model_not_fitted"):
        wi.garson(skorch.NeuralNetClassifier(nn.Linear(4, 3)))


def test_lazy_module_is_rejected():
    with raises_code("model_not_fitted"):
        wi.garson(nn.LazyLinear(1))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_traced_module_may_have_any_float_dtype(dtype):
    result = wi.permutation(build_torch_mlp().to(dtype), X, Y)
    assert_same_importance(result, wi.permutation(REFERENCE, X, Y), 0.02)


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(
            lambda module: torch.export.export(module.eval(), (torch.zeros(2, 4),)), id="exported"
        ),
        pytest.param(lambda module: torch.ao.quantization.quantize_dynamic(module), id="quantized"),
        pytest.param(lambda module: module.bfloat16(), id="bfloat16"),
        pytest.param(lambda module: module.half(), id="float16"),
    ],
)
@pytest.mark.filterwarnings(  # PyTorch deprecates its quantization API, but still ships it
    "ignore:torch.ao.quantization is deprecated:DeprecationWarning",
    "ignore:torch.quantize_per_tensor:UserWarning",
    "ignore:quantized..linear_dynamic. an autograd kernel:UserWarning",
)
def test_exported_quantized_and_half_precision_black_boxes(convert):
    model = build_untraceable_module()
    converted = convert(copy.deepcopy(model))
    assert_matches_function(converted, X, model, 0.05)
    assert "permutation" in wi.explain(converted, X, wrap_torch_module(model)(X))


def test_half_precision_module_supports_weight_methods():
    model = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 1))
    assert_same_importance(wi.garson(copy.deepcopy(model).bfloat16()), wi.garson(model), 0.02)


@pytest.mark.parametrize("create_layer", [nn.Dropout, lambda: nn.BatchNorm1d(4)])
def test_export_in_training_mode_is_rejected(create_layer):
    module = nn.Sequential(create_layer(), nn.Linear(4, 1))
    program = torch.export.export(module, (torch.zeros(8, 4),))
    with raises_code("exported_in_training_mode"):
        wi.permutation(program, X, X[:, 0])


def test_module_has_jacobian_and_device_capabilities():
    adapter = adapt_model(build_torch_mlp())
    assert adapter.get_capability(SupportsJacobian) is adapter
    assert adapter.get_capability(SupportsDevice) is adapter


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_gpu_module_is_evaluated_on_its_device():
    model = SingleInputModule(lambda module, x: module.output(x + x.tanh()), output=nn.Linear(4, 1))
    expected, device_types = wi.permutation(model, X, Y), set()
    model.cuda().register_forward_pre_hook(
        lambda _, inputs: device_types.add(inputs[0].device.type)
    )
    assert_same_importance(wi.permutation(model, X, Y), expected, 1e-3)
    assert device_types == {"cuda"}
