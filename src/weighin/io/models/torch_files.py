"""Load PyTorch checkpoints and exported programs."""

import pickle
import zipfile
from pathlib import Path
from types import ModuleType

from weighin.core.errors import WeighinError, import_optional
from weighin.io.models.trust import check_loader_version, require_trust


def load_exported_program(path: Path, trust: bool) -> object:
    _reject_torchscript(path)
    require_trust(path, "contains pickles", trust)
    return import_optional("torch", "A PyTorch file").export.load(path)


def load_checkpoint(path: Path, trust: bool) -> object:
    _reject_torchscript(path)
    torch = import_optional("torch", "A PyTorch file")
    check_loader_version(path, "torch", torch.__version__, trust)
    has_pickled_objects = _has_pickled_objects(torch, path)
    if has_pickled_objects:
        require_trust(path, "contains a pickled model rather than only its weights", trust)
    return torch.load(path, map_location="cpu", weights_only=not has_pickled_objects)


def _reject_torchscript(path: Path) -> None:
    """Raise for a TorchScript archive, which is detected from the ZIP entry names alone."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        entries = [name.partition("/")[2] for name in archive.namelist()]
    if "constants.pkl" in entries and any(entry.startswith("code/") for entry in entries):
        raise WeighinError(
            f"{path} is a TorchScript archive, which PyTorch 2.16 and later cannot load. Export "
            "the original module with torch.export.export, and save it as .pt2 with "
            "torch.export.save.",
            code="torchscript_archive",
        )


def _has_pickled_objects(torch: ModuleType, path: Path) -> bool:
    if zipfile.is_zipfile(path):
        return bool(torch.serialization.get_unsafe_globals_in_checkpoint(path))
    try:  # the format before PyTorch 1.6 cannot be inspected without loading it
        torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        return path.read_bytes().startswith(pickle.dumps(torch.serialization.MAGIC_NUMBER, 2))
    return False
