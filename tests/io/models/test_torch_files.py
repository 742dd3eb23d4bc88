import pickle
import zipfile

import pytest
from model_builders import build_torch_linears
from model_file_fixtures import REFERENCE_NETWORK, X
from support import assert_same_importance, import_framework, raises_code

import weighin as wi


def reload_state_dict(module, directory):
    import_framework("torch").save(module.state_dict(), directory / "state.pt")
    return wi.load_model(directory / "state.pt", activation="relu")


@pytest.mark.parametrize("extension", [".pt", ".pt2"])
@pytest.mark.parametrize("trust", [False, True])
def test_torchscript_archive_is_rejected_regardless_of_trust(extension, trust, tmp_path):
    path = tmp_path / f"model{extension}"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}, 2))
        archive.writestr("model/code/__torch__.py", "class Net(Module):\n  training : bool\n")
        archive.writestr("model/constants.pkl", pickle.dumps((), 2))
        archive.writestr("model/version", "3\n")
    with raises_code("torchscript_archive", "torch.export") as exception_info:
        wi.load_model(path, trust=trust)
    assert "trust" not in str(exception_info.value).removeprefix(str(path))


def test_state_dict_layers_are_ordered_by_shape(tmp_path):
    nn = import_framework("torch").nn
    first, second, last = build_torch_linears()
    module = nn.ModuleDict({"out": last, "start": first, "middle": second})
    assert_same_importance(
        wi.olden(reload_state_dict(module, tmp_path)), wi.olden(REFERENCE_NETWORK)
    )


def test_state_dict_batch_norm_is_applied(tmp_path):
    torch = import_framework("torch")
    nn = torch.nn
    first, second, last = build_torch_linears()
    module = nn.Sequential(first, nn.BatchNorm1d(7), nn.ReLU(), second, nn.ReLU(), last)
    module(torch.tensor(X))  # updates the running statistics
    assert_same_importance(wi.olden(reload_state_dict(module, tmp_path)), wi.olden(module))


def test_underdetermined_state_dicts_are_rejected(tmp_path):
    nn = import_framework("torch").nn
    modules_by_code = {
        "ambiguous_layer_order": {"a": nn.Linear(4, 4), "b": nn.Linear(4, 4), "c": nn.Linear(4, 1)},
        "ambiguous_batch_norm_position": {"bn": nn.BatchNorm1d(7), "fc": nn.Linear(4, 7)},
        "unsupported_state_dict_module": {"lstm": nn.LSTM(2, 2), "fc": nn.Linear(2, 1)},
    }
    for code, modules in modules_by_code.items():
        with raises_code(code, next(iter(modules))):
            reload_state_dict(nn.ModuleDict(modules), tmp_path)


def test_matrix_that_may_be_an_embedding_is_rejected(tmp_path):
    nn = import_framework("torch").nn
    for module in (
        nn.ModuleDict({"embedding": nn.Embedding(16, 8), "output": nn.Linear(16, 1)}),
        nn.ModuleDict({"a": nn.Linear(3, 8), "table": nn.Embedding(16, 8), "b": nn.Linear(16, 1)}),
        nn.Sequential(nn.Embedding(16, 8), nn.Flatten(), nn.Linear(16, 1)),
    ):
        with raises_code("ambiguous_state_dict_module"):
            reload_state_dict(module, tmp_path)


def test_linear_layers_without_bias_load_where_no_embedding_fits(tmp_path):
    nn = import_framework("torch").nn
    first, last = nn.Linear(4, 7, bias=False), nn.Linear(7, 1, bias=False)
    module = nn.Sequential(first, nn.BatchNorm1d(7), nn.ReLU(), last)
    assert_same_importance(wi.olden(reload_state_dict(module, tmp_path)), wi.olden(module))


def test_bfloat16_safetensors_file_loads(tmp_path):
    torch = import_framework("torch")
    module = torch.nn.Sequential(torch.nn.Linear(4, 7), torch.nn.ReLU(), torch.nn.Linear(7, 1))
    path = tmp_path / "model.safetensors"
    import_framework("safetensors.torch").save_file(module.bfloat16().state_dict(), path)
    assert_same_importance(
        wi.olden(wi.load_model(path, activation="relu")), wi.olden(module.float())
    )


def test_uppercase_extension_loads_the_same_exported_program(tmp_path):
    torch = import_framework("torch")
    module = torch.nn.Linear(4, 1)
    torch.export.save(torch.export.export(module, (torch.zeros(2, 4),)), tmp_path / "model.pt2")
    path = (tmp_path / "model.pt2").rename(tmp_path / "COPY.PT2")
    assert_same_importance(wi.olden(wi.load_model(path, trust=True)), wi.olden(module))
