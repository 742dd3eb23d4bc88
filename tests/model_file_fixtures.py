"""One reference network, and a writer for each model file format."""

import pickle
from collections.abc import Callable
from typing import NamedTuple

import joblib
import numpy as np
from model_builders import (
    BIASES,
    WEIGHTS,
    build_keras_mlp,
    build_sklearn_mlp,
    build_torch_mlp,
    export_to_onnx,
)
from support import add_noise, import_framework, sample_normal

import weighin as wi

REFERENCE_NETWORK = wi.Network.from_weights(WEIGHTS, BIASES)
X = sample_normal(200, 4).astype(np.float32)
Y = add_noise(REFERENCE_NETWORK.predict(X))[:, 0]


class ModelFormat(NamedTuple):
    save: Callable
    required_options: dict


def save_npz(path):
    weights = {f"W{index}": matrix for index, matrix in enumerate(WEIGHTS)}
    np.savez(path, **weights, **{f"b{index}": bias for index, bias in enumerate(BIASES)})


def _save_keras(path):
    build_keras_mlp().save(path)


def _save_onnx(path):
    import_framework("onnx").save(export_to_onnx(build_torch_mlp(), 4), path)


def _save_skops(path):
    import_framework("skops.io").dump(build_sklearn_mlp(), path)


def _save_safetensors(path):
    import_framework("safetensors.torch").save_file(build_torch_mlp().state_dict(), path)


def _save_exported_program(path):
    torch = import_framework("torch")
    torch.export.save(torch.export.export(build_torch_mlp().eval(), (torch.zeros(2, 4),)), path)


def _create_torch_writer(build_checkpoint):
    return lambda path: import_framework("torch").save(build_checkpoint(build_torch_mlp()), path)


_ACTIVATION = {"activation": "relu"}
_TRUST = {"trust": True}
MODEL_FORMATS = {
    "model.keras": ModelFormat(_save_keras, {}),
    "keras.h5": ModelFormat(_save_keras, {}),
    "model.onnx": ModelFormat(_save_onnx, {}),
    "model.skops": ModelFormat(_save_skops, {}),
    "model.npz": ModelFormat(save_npz, _ACTIVATION),
    "state.pt": ModelFormat(_create_torch_writer(lambda module: module.state_dict()), _ACTIVATION),
    "checkpoint.pth": ModelFormat(
        _create_torch_writer(lambda module: {"epoch": 3, "model_state_dict": module.state_dict()}),
        _ACTIVATION,
    ),
    "best.pth.tar": ModelFormat(
        _create_torch_writer(
            lambda module: {"net": module.state_dict(), "optimizer": {"state": {}}, "acc": 0.9}
        ),
        _ACTIVATION,
    ),
    "model.safetensors": ModelFormat(_save_safetensors, _ACTIVATION),
    "module.pt": ModelFormat(_create_torch_writer(lambda module: module), _TRUST),
    "model.pt2": ModelFormat(_save_exported_program, _TRUST),
    "model.joblib": ModelFormat(lambda path: joblib.dump(build_sklearn_mlp(), path), _TRUST),
    "model.pkl": ModelFormat(
        lambda path: path.write_bytes(pickle.dumps(build_sklearn_mlp())), _TRUST
    ),
}
