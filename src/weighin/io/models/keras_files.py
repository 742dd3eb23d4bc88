"""Load .keras files, and Keras 2 .h5 files with the same predictions as under Keras 2."""

import json
import os
import shutil
import sys
import zipfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any, NamedTuple

from weighin.core.arrays import DeviceArray
from weighin.core.errors import WeighinError, import_optional
from weighin.io.models.trust import check_loader_version, require_trust

type _Config = dict[str, Any]  # parsed JSON

_EXECUTABLE_CLASS_NAMES = {"Lambda", "__lambda__", "TorchModuleWrapper", "TFSMLayer"}
_INSTALL_PACKAGES = "keras jax"
_HARD_SIGMOID_CONFIG = {"class_name": "function", "config": "weighin>keras2_hard_sigmoid"}


class _ModelMetadata(NamedTuple):
    config: _Config
    keras_version: str


def load_keras_model(path: Path, trust: bool) -> object:
    config, saved_version = _read_metadata(path)
    class_names = (str(entry.get("class_name")) for entry in _iter_nested_configs(config))
    executable_classes = sorted(_EXECUTABLE_CLASS_NAMES.intersection(class_names))
    if executable_classes:
        class_name = executable_classes[0].replace("__lambda__", "Lambda")
        require_trust(path, f"contains a {class_name} layer", trust)
    keras = _import_keras()
    check_loader_version(path, "keras", keras.__version__, trust)
    safe_mode = not executable_classes
    if saved_version.startswith(("0.", "1.")):
        raise WeighinError(
            f"{path} was saved by Keras {saved_version}. Save it again with Keras 2 or later.",
            code="unsupported_keras_version",
        )
    if saved_version.startswith("2."):
        if path.suffix.lower() != ".keras":
            return _load_keras2_h5(keras, path, config, safe_mode)
        if "hard_sigmoid" in json.dumps(config):
            raise WeighinError(
                f"{path} uses the hard_sigmoid of Keras 2, which Keras 3 defines differently. "
                "Save the model as .h5 with Keras 2.",
                code="keras2_hard_sigmoid",
            )
    with TemporaryDirectory() as directory:
        if not path.suffix.islower():  # Keras selects the format by its lowercase extension
            path = shutil.copyfile(path, Path(directory, path.name.lower()))
        return keras.saving.load_model(path, compile=False, safe_mode=safe_mode)


def _import_keras() -> ModuleType:
    # Importing Keras fails if its default back end, TensorFlow, is not installed.
    if "keras" not in sys.modules and "KERAS_BACKEND" not in os.environ:
        for backend in ("tensorflow", "jax", "torch"):
            if find_spec(backend):
                os.environ["KERAS_BACKEND"] = backend
                break
    keras: ModuleType = import_optional("keras", "A Keras model", _INSTALL_PACKAGES)
    return keras


def _read_metadata(path: Path) -> _ModelMetadata:
    if path.suffix.lower() == ".keras":
        with zipfile.ZipFile(path) as archive:
            version = json.loads(archive.read("metadata.json")).get("keras_version", "3.0")
            return _ModelMetadata(json.loads(archive.read("config.json")), version)
    h5py = import_optional("h5py", "A Keras model", _INSTALL_PACKAGES)
    with h5py.File(path, "r") as h5_file:
        if "model_config" not in h5_file.attrs:
            raise WeighinError(
                f"{path} contains weights but no architecture. Save the model with model.save.",
                code="missing_architecture",
            )
        version = h5_file.attrs.get("keras_version", "2.0")
        if isinstance(version, bytes):
            version = version.decode()
        return _ModelMetadata(json.loads(h5_file.attrs["model_config"]), version)


def _iter_nested_configs(node: object) -> Iterator[_Config]:
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _iter_nested_configs(child)


def _load_keras2_h5(keras: ModuleType, path: Path, config: _Config, safe_mode: bool) -> object:
    import h5py

    if isinstance(config.get("config"), list):  # the format before Keras 2.2.3
        config["config"] = {"name": "sequential", "layers": config["config"]}
    for entry in list(_iter_nested_configs(config)):
        if isinstance(entry.get("config"), dict):
            _upgrade_layer_config(entry.get("class_name"), entry["config"])

    def keras2_hard_sigmoid(x: DeviceArray) -> DeviceArray:
        return keras.ops.clip(0.2 * x + 0.5, 0.0, 1.0)  # Keras 3 changed the slope to 1/6

    keras.saving.register_keras_serializable("weighin")(keras2_hard_sigmoid)
    # Keras reads the configuration from the file, so it must load an edited copy.
    with TemporaryDirectory() as directory:
        temporary_path = shutil.copyfile(path, f"{directory}/model.h5")
        with h5py.File(temporary_path, "r+") as h5_file:
            h5_file.attrs["model_config"] = json.dumps(config)
        return keras.saving.load_model(temporary_path, compile=False, safe_mode=safe_mode)


def _upgrade_layer_config(class_name: object, config: _Config) -> None:
    """Convert the Keras 2 `config` of a layer to its Keras 3 equivalent, in place."""
    if class_name == "Sequential":
        _insert_input_layer(config["layers"])
    if class_name != "InputLayer":
        config.pop("batch_input_shape", None)
    for key in ("activation", "recurrent_activation"):
        if config.get(key) == "hard_sigmoid":
            config[key] = _HARD_SIGMOID_CONFIG
    if config.get("time_major") is False:
        del config["time_major"]
    if class_name in ("LSTM", "GRU"):
        config.pop("implementation", None)
    if class_name == "GRU":
        config.setdefault("reset_after", False)
    axis = config.get("axis")
    if class_name == "BatchNormalization" and isinstance(axis, list) and len(axis) == 1:
        config["axis"] = axis[0]
    # The saved weights overwrite the initial values, and Keras 3 removed some initializer options.
    for key in config:
        if key.endswith("_initializer"):
            config[key] = "zeros"


def _insert_input_layer(layers: list[_Config]) -> None:
    if layers[0]["class_name"] == "InputLayer":
        return
    first_config = layers[0]["config"]
    if shape := first_config.get("batch_input_shape"):
        input_config = {"batch_input_shape": shape, "name": f"{first_config['name']}_input"}
        layers.insert(0, {"class_name": "InputLayer", "config": input_config})
