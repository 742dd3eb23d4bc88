import json
import shutil

import numpy as np
import pytest
from model_builders import build_keras_mlp
from support import SAMPLES_DIRECTORY, assert_same_importance, import_framework

import weighin as wi


def assert_keras2_predictions(path, sample_name):
    import_framework("keras")
    with np.load(SAMPLES_DIRECTORY / "keras2_predictions.npz") as arrays:
        X, expected = arrays[f"{sample_name}_X"], arrays[f"{sample_name}_y"]
    assert wi.permutation(wi.load_model(path), X, expected).baseline < 1e-12


@pytest.mark.parametrize("name", ["dense", "residual", "lstm"])
def test_keras2_files_reproduce_keras2_predictions(name):
    assert_keras2_predictions(SAMPLES_DIRECTORY / f"keras2_{name}.h5", name)


def test_keras2_sequential_loads_without_input_layer(tmp_path):
    path = shutil.copy(SAMPLES_DIRECTORY / "keras2_dense.h5", tmp_path)
    with import_framework("h5py").File(path, "r+") as h5_file:
        config = json.loads(h5_file.attrs["model_config"])
        layers = config["config"]["layers"]
        input_layer = layers.pop(0)
        layers[0]["config"]["batch_input_shape"] = input_layer["config"]["batch_input_shape"]
        h5_file.attrs["model_config"] = json.dumps(config)
    assert_keras2_predictions(path, "dense")


@pytest.mark.parametrize("extension", [".h5", ".keras"])
def test_uppercase_extension_loads_the_same_keras_model(extension, tmp_path):
    model = build_keras_mlp()
    model.save(tmp_path / f"model{extension}")
    path = (tmp_path / f"model{extension}").rename(tmp_path / f"COPY{extension.upper()}")
    assert_same_importance(wi.olden(wi.load_model(path)), wi.olden(model))
