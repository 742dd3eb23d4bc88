"""Track the files that this process has read, so that no result overwrites one."""

import os
from contextlib import suppress
from os import PathLike
from pathlib import Path

from weighin.core.errors import WeighinError

_input_paths: set[Path] = set()


def register_input_file(path: str | PathLike[str]) -> Path:
    """Check that `path` is an existing file, and protect it from being overwritten."""
    input_path = Path(path).expanduser()
    if input_path.is_dir():
        raise WeighinError(f"{input_path} is a directory; expected a file.", code="not_a_file")
    if not input_path.exists():
        raise WeighinError(f"{input_path} does not exist.", code="file_not_found")
    _input_paths.add(input_path.resolve())
    return input_path


def is_input_file(path: Path) -> bool:
    if not path.exists():
        return False
    with suppress(OSError):  # standard input may be closed
        if os.path.samestat(os.fstat(0), path.stat()):
            return True
    return any(input_path.exists() and path.samefile(input_path) for input_path in _input_paths)
