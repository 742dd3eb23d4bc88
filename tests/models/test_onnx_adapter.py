"""ONNX graphs and sessions, against ONNX Runtime's own outputs."""

import pickle

import numpy as np
import pytest
from sklearn.metrics import log_loss
from support import SAMPLES_DIRECTORY, import_framework, raises_code, sample_normal

import weighin as wi
from weighin.models.capabilities import SupportsDecisions
from weighin.models.dispatch import adapt_model

onnx, runtime = import_framework("onnx"), import_framework("onnxruntime")
make_node, make_info = onnx.helper.make_node, onnx.helper.make_tensor_value_info
FLOAT, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64

X = sample_normal(500, 2).astype(np.float32)
DENSE_NODE = make_node("MatMul", ["X", "weights"], ["z"])


def build_model(nodes, outputs=None, input_type=FLOAT, functions=(), **constants):
    initializers = [
        onnx.numpy_helper.from_array(np.array(value, np.float32), name)
        for name, value in ({"weights": [[2], [0]]} | constants).items()
    ]
    output_infos = [
        make_info(name, type_, None) for name, type_ in (outputs or {"y": FLOAT}).items()
    ]
    inputs = [make_info("X", input_type, [None, 2])]
    graph = onnx.helper.make_graph(nodes, "model", inputs, output_infos, initializers)
    versions = {"": 17, "ai.onnx.ml": 1, "custom": 1}
    opsets = [onnx.helper.make_opsetid(*item) for item in versions.items()]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9, functions=functions)


def run_model(model, rows):
    return runtime.InferenceSession(model.SerializeToString()).run(None, {"X": rows})


@pytest.mark.parametrize("offset", [0, 1, 16])
def test_mirrored_logits_keep_both_columns(offset):
    nodes = [
        DENSE_NODE,
        make_node("Sub", ["offset", "z"], ["mirrored"]),
        make_node("Concat", ["mirrored", "z"], ["y"], axis=1),
    ]
    model = build_model(nodes, offset=[offset])
    adapter, (expected,) = adapt_model(model), run_model(model, X)
    np.testing.assert_array_equal(adapter.predict(X), expected)
    np.testing.assert_allclose(adapter.structure.network.predict(X), expected, atol=1e-5)


@pytest.mark.parametrize("change", ["none", "overwritten", "deleted"])
def test_session_is_explained_as_it_runs(change, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(build_model([DENSE_NODE], {"z": FLOAT}), path)
    session = runtime.InferenceSession(path)
    if change == "overwritten":
        onnx.save(build_model([DENSE_NODE], {"z": FLOAT}, weights=[[0], [2]]), path)
    elif change == "deleted":
        path.unlink()
    result = wi.permutation(session, X, 2 * X[:, 0])
    assert result.baseline < 1e-10
    assert result.values[1] == 0
    if change == "none":
        assert wi.olden(session).values.tolist() == [2, 0]
        restored = pickle.loads(pickle.dumps(adapt_model(session)))
        np.testing.assert_allclose(restored.predict(X), 2 * X[:, :1])
    else:
        with raises_code("network_required", "file"):
            wi.olden(session)


@pytest.mark.parametrize("is_file_deleted", [False, True])
@pytest.mark.parametrize("class_count", [2, 3])
def test_session_with_zipmap_matches_its_source_model(class_count, is_file_deleted, tmp_path):
    source, path = SAMPLES_DIRECTORY / f"skl2onnx_{class_count}_classes.onnx", tmp_path / "m.onnx"
    path.write_bytes(source.read_bytes())
    session = runtime.InferenceSession(path)
    if is_file_deleted:
        path.unlink()
    with np.load(source.with_suffix(".npz")) as arrays:
        rows, y, probabilities = arrays["X"], arrays["y"], arrays["predictions"]
    assert wi.permutation(session, rows, y).baseline == pytest.approx(
        log_loss(y, probabilities), 1e-4
    )
    accuracy = (np.unique(y)[probabilities.argmax(axis=1)] == y).mean()
    assert wi.permutation(session, rows, y, scoring="accuracy").baseline == pytest.approx(accuracy)


def test_session_with_string_input_keeps_the_categories_of_its_graph():
    adapter = adapt_model(runtime.InferenceSession(SAMPLES_DIRECTORY / "skl2onnx_columns.onnx"))
    assert "red" in adapter.preprocessing.categories[0]


def test_argmax_label_needs_no_second_prediction():
    adapter = adapt_model(wi.load_model(SAMPLES_DIRECTORY / "skl2onnx_2_classes.onnx"))
    assert adapter.get_capability(SupportsDecisions) is None


SVM_NODE = make_node(
    "SVMClassifier", ["X"], ["label", "y"], domain="ai.onnx.ml", classlabels_ints=[3, 7],
    kernel_type="RBF", kernel_params=[0.5, 0.0, 3.0], support_vectors=[-1.0, 0.0, 1.0, 0.0],
    vectors_per_class=[1, 1], coefficients=[1.0, -1.0], rho=[0.1],
)  # fmt: skip
THRESHOLD_NODES = [
    DENSE_NODE,
    make_node("Sigmoid", ["z"], ["y"]),
    make_node("Greater", ["y", "threshold"], ["is_positive"]),
    make_node("Cast", ["is_positive"], ["label"], to=INT64),
]


@pytest.mark.parametrize(("nodes", "classes"), [([SVM_NODE], [3, 7]), (THRESHOLD_NODES, [0, 1])])
def test_accuracy_is_that_of_the_label_output(nodes, classes):
    model = build_model(nodes, {"label": INT64, "y": FLOAT}, threshold=0.8)
    y = np.where(X[:, 0] > 0, classes[1], classes[0])
    expected = (run_model(model, X)[0].ravel() == y).mean()
    assert 0.6 < expected < 1
    assert wi.permutation(model, X, y, scoring="accuracy").baseline == pytest.approx(expected)


UNTRACEABLE_NODES = {
    "custom domain": [make_node("Relu", ["z"], ["y"], domain="custom")],
    "selu attribute": [make_node("Selu", ["z"], ["y"], gamma=2.0)],
    "softmax over rows": [make_node("Softmax", ["z"], ["y"], axis=0)],
    "integer cast": [
        make_node("Cast", ["z"], ["truncated"], to=INT64),
        make_node("Cast", ["truncated"], ["y"], to=FLOAT),
    ],
    "clipped softplus": [
        make_node("Softplus", ["z"], ["softplus"]),
        make_node("Greater", ["z", "limit"], ["is_large"]),
        make_node("Where", ["is_large", "limit", "softplus"], ["y"]),
    ],
}


@pytest.mark.parametrize("name", UNTRACEABLE_NODES)
def test_unrecognized_node_makes_a_black_box(name):
    body, opsets = [make_node("Abs", ["a"], ["b"])], [onnx.helper.make_opsetid("", 17)]
    function = onnx.helper.make_function("custom", "Relu", ["a"], ["b"], body, opsets)
    model = build_model([DENSE_NODE, *UNTRACEABLE_NODES[name]], functions=[function], limit=30)
    assert adapt_model(model).structure.network is None


@pytest.mark.parametrize(
    ("node", "max_code"),
    [
        (make_node("Gather", ["table", "X"], ["vectors"]), 2),
        (make_node("OneHot", ["X", "depth", "values"], ["vectors"]), 5),
    ],
)
def test_lookup_accepts_the_codes_that_the_runtime_accepts(node, max_code):
    nodes = [node, make_node("Flatten", ["vectors"], ["flat"])]
    nodes.append(make_node("MatMul", ["flat", "weights"], ["y"]))
    constants = {"table": sample_normal(3, 3), "weights": sample_normal(6, 1), "values": [0, 1]}
    model = build_model(nodes, input_type=INT64, depth=3, **constants)
    codes = np.random.default_rng(0).integers(-max_code - 1, max_code + 1, size=(100, 2))
    structure = adapt_model(model).structure
    actual = structure.network.predict(structure.input_mapping.transform(codes))
    np.testing.assert_allclose(actual, run_model(model, codes)[0], atol=1e-5)
