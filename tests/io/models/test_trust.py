import pickle

import numpy as np
import pytest
from model_builders import build_keras_mlp
from model_file_fixtures import MODEL_FORMATS, REFERENCE_NETWORK, X, Y
from sklearn.neural_network._stochastic_optimizers import BaseOptimizer
from support import assert_same_importance, import_framework, raises_code

import weighin as wi
from weighin.io.models.loading import load_preprocess


class FileCreatingObject:
    """Creates the file `marker_path` when it is unpickled."""

    def __init__(self, marker_path):
        self.marker_path = marker_path

    def __reduce__(self):
        return open, (str(self.marker_path), "w")


@pytest.mark.parametrize(
    ("name", "package_name", "unsafe_version", "min_safe_version"),
    [
        ("model.keras", "keras", "3.15.1", "3.16"),
        ("state.pt", "torch", "2.15.1+cpu", "2.16"),
        ("state.pt", "torch", "2.9.1", "2.16"),
        ("model.skops", "skops", "0.14.0", "0.15"),
        ("model.onnx", "onnx", "1.23.1", "1.24"),
    ],
)
def test_unsafe_loader_version_requires_trust(
    name, package_name, unsafe_version, min_safe_version, tmp_path, monkeypatch
):
    save, options = MODEL_FORMATS[name]
    path, package = tmp_path / name, import_framework(package_name)
    save(path)
    expected = wi.olden(REFERENCE_NETWORK)
    monkeypatch.setattr(package, "__version__", unsafe_version)
    with raises_code("unsafe_loader_version", f"{package_name} {unsafe_version}", min_safe_version):
        wi.load_model(path, **options)
    assert_same_importance(wi.olden(wi.load_model(path, trust=True, **options)), expected, 1e-4)
    monkeypatch.setattr(package, "__version__", f"{min_safe_version}.0")
    assert_same_importance(wi.olden(wi.load_model(path, **options)), expected, 1e-4)


def test_skops_types_are_trusted_by_exact_name(tmp_path):
    import_framework("skops.io").dump(BaseOptimizer(), tmp_path / "model.skops")
    with raises_code("trust_required", "BaseOptimizer"):
        wi.load_model(tmp_path / "model.skops")


@pytest.mark.parametrize(
    "extension", [".pkl", ".joblib", ".pt", ".pt2", ".npz", ".skops", ".onnx", ".safetensors"]
)
def test_load_model_executes_no_code_by_default(extension, tmp_path):
    content, path = FileCreatingObject(tmp_path / "marker"), tmp_path / f"model{extension}"
    if extension == ".npz":
        np.savez(path, W=np.array([content]))
    elif extension == ".pt":
        import_framework("torch").save(content, path)
    else:
        path.write_bytes(pickle.dumps(content))
    with pytest.raises(wi.WeighinError):
        wi.load_model(path)
    assert not content.marker_path.exists()


@pytest.mark.parametrize("is_zip_format", [True, False])
def test_pickled_torch_module_requires_trust(is_zip_format, tmp_path):
    torch, path = import_framework("torch"), tmp_path / "model.pt"
    torch.save(torch.nn.Linear(4, 1), path, _use_new_zipfile_serialization=is_zip_format)
    with raises_code("trust_required"):
        wi.load_model(path)
    assert isinstance(wi.load_model(path, trust=True), torch.nn.Linear)


def test_load_preprocess_executes_no_code_by_default(tmp_path):
    marker_path = tmp_path / "marker"
    (tmp_path / "scaler.pkl").write_bytes(pickle.dumps(FileCreatingObject(marker_path)))
    (tmp_path / "scaler.py").write_text(f"open({str(marker_path)!r}, 'w').close()")
    for name in ("scaler.pkl", "scaler.py"):
        with raises_code("trust_required"):
            load_preprocess(tmp_path / name, trust=False)
    assert not marker_path.exists()


@pytest.mark.parametrize("extension", [".keras", ".h5"])
def test_nested_keras_lambda_layer_requires_trust(extension, tmp_path):
    keras, path = import_framework("keras"), tmp_path / f"model{extension}"
    doubling_layer = keras.layers.Lambda(lambda x: 2 * x, output_shape=(4,))
    layers = [keras.Input((4,)), keras.Sequential([doubling_layer]), build_keras_mlp()]
    keras.Sequential(layers).save(path)
    with raises_code("trust_required", "Lambda", "trust=True"):
        wi.load_model(path)
    assert_same_importance(
        wi.permutation(wi.load_model(path, trust=True), X / 2, Y),
        wi.permutation(REFERENCE_NETWORK, X, Y),
        1e-4,
    )
