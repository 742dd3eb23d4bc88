import sys

import pytest
from model_file_fixtures import MODEL_FORMATS, REFERENCE_NETWORK, X, Y
from support import assert_same_importance, raises_code

import weighin as wi

MISSING_OPTION_CODES = {"activation": "activation_required", "trust": "trust_required"}


@pytest.mark.parametrize("name", MODEL_FORMATS)
def test_each_format_matches_reference_and_rejects_corrupt_files(name, tmp_path):
    save, options = MODEL_FORMATS[name]
    path = tmp_path / name
    save(path)
    model = wi.load_model(path, **options)
    expected = wi.permutation(REFERENCE_NETWORK, X, Y)
    assert_same_importance(wi.permutation(model, X, Y), expected, 1e-4)
    assert_same_importance(wi.olden(model), wi.olden(REFERENCE_NETWORK), 1e-4)
    for option in options:
        with raises_code(MISSING_OPTION_CODES[option], f"{option}="):
            wi.load_model(path)
    corrupt_path = tmp_path / f"corrupt{path.suffix}"
    for content in (path.read_bytes()[: path.stat().st_size // 2], b"", b"a,b\n1,2\n"):
        corrupt_path.write_bytes(content)
        with pytest.raises(wi.WeighinError, match=corrupt_path.name) as exception_info:
            wi.load_model(corrupt_path, **options)
        assert exception_info.value.code in ("truncated_file", "unreadable_model")
        assert "\n" not in str(exception_info.value)


@pytest.mark.parametrize("name", ["keras.h5", "model.keras", "state.pt"])
def test_truncation_is_distinguished_from_invalid_content(name, tmp_path):
    path = tmp_path / name
    MODEL_FORMATS[name].save(path)
    path.write_bytes(path.read_bytes()[:-200])
    with raises_code("truncated_file"):
        wi.load_model(path)
    path.write_bytes(b"a,b\n" * 99)
    with raises_code("unreadable_model"):
        wi.load_model(path)


def test_missing_dependency_reports_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    (tmp_path / "model.onnx").touch()
    with raises_code("missing_dependency", "pip install onnx onnxruntime"):
        wi.load_model(tmp_path / "model.onnx")


def test_unknown_extension_is_rejected(tmp_path):
    (tmp_path / "model.docx").touch()
    with raises_code("unknown_file_extension", ".onnx"):
        wi.load_model(tmp_path / "model.docx")


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("activation", "relu"),
        ("output_activation", "sigmoid"),
        ("neurons", "rows"),
        ("target", "y"),
        ("encoding", "cp1251"),
    ],
)
def test_inapplicable_option_is_rejected(option, value, tmp_path):
    MODEL_FORMATS["model.pkl"].save(tmp_path / "model.pkl")
    with raises_code("unsupported_option", option):
        wi.load_model(tmp_path / "model.pkl", trust=True, **{option: value})
