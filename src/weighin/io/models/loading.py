"""Load a saved model or preprocessing step, selecting the reader by file extension."""

import runpy
import zipfile
from collections.abc import Callable, Collection
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from weighin.core.errors import WeighinError, format_list, import_optional, wrap_errors
from weighin.core.input_files import register_input_file
from weighin.core.validation import check_choice
from weighin.io.extensions import WEIGHT_TABLE_EXTENSIONS
from weighin.io.models.keras_files import load_keras_model
from weighin.io.models.published.matlab import read_matlab_model
from weighin.io.models.published.model import PublishedWeights, build_published_model
from weighin.io.models.published.nnet import parse_nnet_weights
from weighin.io.models.published.weight_table import NeuronAxis, parse_weight_tables
from weighin.io.models.torch_files import load_checkpoint, load_exported_program
from weighin.io.models.trust import check_loader_version, require_trust
from weighin.io.models.weight_arrays import build_network_from_checkpoint, build_network_from_npz
from weighin.io.tables.reading import read_cell_grid, reject_reader_options

_PICKLE_EXTENSIONS = (".pkl", ".pickle", ".joblib", ".sav")
# Every scikit-learn MLP stores its optimizer state, which contains only numbers.
_SAFE_SKOPS_TYPES = (
    "numpy.dtype",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
)
_HDF5_SIGNATURE = b"\x89HDF"
_HEADER_BYTE_COUNT = 64


def load_model(
    path: str | PathLike[str],
    *,
    activation: str | list[str] | None = None,
    output_activation: str | None = None,
    neurons: str | None = None,
    target: str | list[str] | None = None,
    encoding: str | None = None,
    trust: bool = False,
) -> Any:
    """Load a saved model.

    Parameters
    ----------
    path : path
        A .keras, .h5, .onnx, .pt, .pt2, .safetensors, .skops or .npz file; a pickle; a MATLAB .mat
        file; or a text or Excel table of weights, as published in papers or printed by R's nnet.
    activation : str or list of str, optional
        The activation function of the hidden layers, for files that contain only weights. With a
        weight table or a .mat file, only the methods that compute predictions require it.
    output_activation : str, optional
        The activation function of the output layer of such a file. The default is the identity,
        except for R's nnet, whose summary declares it and whose coefficients require it.
    neurons : {"rows", "columns"}, optional
        The axis of a weight table that lists the hidden neurons, if its labels are ambiguous.
    target : str or list of str, optional
        The label or 1-based position of the output weights in a weight table, if its labels are
        ambiguous.
    encoding : str, optional
        The text encoding of a weight table, if it is neither Unicode nor Windows-1252.
    trust : bool, default False
        Whether to load files that can execute arbitrary code: pickles, .pt2 files, and Keras
        models with Lambda layers.

    Returns
    -------
    model
        A model that every method accepts, or a list if a weight table contains several networks.

    Examples
    --------
    >>> import numpy as np, weighin as wi
    >>> np.savez("net.npz", np.ones((3, 8)), np.ones((8, 1)))
    >>> wi.load_model("net.npz", activation="tanh")
    Network(3-8-1; tanh, identity; float64)
    """
    path = register_input_file(path)
    extension = path.suffix.lower()
    _check_extension(path, "model", [*_DESERIALIZERS, ".mat", *WEIGHT_TABLE_EXTENSIONS])
    if _is_truncated(path):
        problem, code = "is truncated", "truncated_file"
    else:
        problem, code = f"cannot be loaded as a {path.suffix} file", "unreadable_model"
    with wrap_errors(f"{path} {problem}", code=code):
        if extension in WEIGHT_TABLE_EXTENSIONS:
            models = [
                build_published_model(weights, activation, output_activation)
                for weights in _read_weight_file(path, neurons, target, encoding)
            ]
            return models if len(models) > 1 else models[0]
        reject_reader_options(
            f"a {extension} file", neurons=neurons, target=target, encoding=encoding
        )
        if extension == ".mat":
            return read_matlab_model(path, activation, output_activation)
        content = _DESERIALIZERS[extension](path, trust)
        if extension == ".npz":
            return build_network_from_npz(content, activation, output_activation)
        if isinstance(content, dict):
            return build_network_from_checkpoint(content, activation, output_activation)
    reject_reader_options(
        f"{path}, which specifies its activation functions",
        activation=activation or None,
        output_activation=output_activation or None,
    )
    return content


def load_preprocess(path: str | PathLike[str], trust: bool) -> object:
    """Load a fitted transformer, or the function `preprocess` of a Python file."""
    path = register_input_file(path)
    extension = path.suffix.lower()
    _check_extension(path, "preprocessing", (".skops", ".py", *_PICKLE_EXTENSIONS))
    with wrap_errors(f"{path} cannot be loaded", code="unreadable_preprocess"):
        if extension != ".py":
            return _DESERIALIZERS[extension](path, trust)
        require_trust(path, "is a Python program", trust)
        namespace = runpy.run_path(str(path))
    if "preprocess" not in namespace:
        raise WeighinError(
            f"{path} must define a function named preprocess.", code="missing_preprocess_function"
        )
    return namespace["preprocess"]


def _check_extension(path: Path, file_role: str, supported_extensions: Collection[str]) -> None:
    if path.suffix.lower() not in supported_extensions:
        raise WeighinError(
            f"{path} is not a supported {file_role} file. Supported extensions: "
            f"{format_list(supported_extensions, 30)}.",
            code="unknown_file_extension",
        )


def _is_truncated(path: Path) -> bool:
    """Detect an empty file, a ZIP archive without its index, or HDF5 below its declared size."""
    with path.open("rb") as stream:
        header = stream.read(_HEADER_BYTE_COUNT)
    if header.startswith(_HDF5_SIGNATURE) and len(header) == _HEADER_BYTE_COUNT:
        superblock_version = header[8]
        size_offset = 40 if superblock_version == 0 else 28
        declared_size = int.from_bytes(header[size_offset : size_offset + 8], "little")
        return declared_size > path.stat().st_size
    return not header or (header.startswith(b"PK") and not zipfile.is_zipfile(path))


def _read_weight_file(
    path: Path, neurons: str | None, target: str | list[str] | None, encoding: str | None
) -> list[PublishedWeights]:
    if neurons is not None:
        check_choice("neurons", neurons, [axis.value for axis in NeuronAxis])
    grid = read_cell_grid(path, encoding)
    nnet_weights = parse_nnet_weights(grid)
    if nnet_weights is not None:
        reject_reader_options("the weights of R's nnet", neurons=neurons, target=target)
        return [nnet_weights]
    output_keys = [] if target is None else list(map(str, np.atleast_1d(target).tolist()))
    return parse_weight_tables(grid, NeuronAxis(neurons) if neurons else None, output_keys)


def _load_onnx(path: Path, trust: bool) -> object:
    onnx = import_optional("onnx", "An ONNX model", "onnx onnxruntime")
    check_loader_version(path, "onnx", onnx.__version__, trust)
    proto = onnx.load(str(path))
    onnx.checker.check_model(proto)
    return proto


def _load_npz(path: Path, trust: bool) -> object:
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)


def _load_safetensors(path: Path, trust: bool) -> object:
    # The NumPy loader has no bfloat16.
    safetensors = import_optional("safetensors.torch", "A .safetensors file", "safetensors torch")
    return safetensors.load_file(path)


def _load_skops(path: Path, trust: bool) -> object:
    skops_io = import_optional("skops.io", "A .skops file", "skops")
    check_loader_version(path, "skops", import_module("skops").__version__, trust)
    untrusted_types = skops_io.get_untrusted_types(file=path)
    if unsafe_types := [name for name in untrusted_types if name not in _SAFE_SKOPS_TYPES]:
        require_trust(path, f"references {format_list(unsafe_types, 4)}", trust)
    return skops_io.load(path, trusted=untrusted_types)


def _load_pickle(path: Path, trust: bool) -> object:
    require_trust(path, "is a pickle", trust)
    return import_optional("joblib", "A pickle").load(path)


_DESERIALIZERS: dict[str, Callable[[Path, bool], Any]] = {
    **dict.fromkeys((".keras", ".h5", ".hdf5"), load_keras_model),
    ".onnx": _load_onnx,
    ".pt2": load_exported_program,
    ".skops": _load_skops,
    ".npz": _load_npz,
    ".safetensors": _load_safetensors,
    **dict.fromkeys((".pt", ".pth", ".ckpt", ".bin", ".tar"), load_checkpoint),
    **dict.fromkeys(_PICKLE_EXTENSIONS, _load_pickle),
}
