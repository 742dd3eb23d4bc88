"""Write a result atomically, in the format that the file extension specifies."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path

import pandas as pd

from weighin.core.errors import WeighinError, format_list
from weighin.core.input_files import is_input_file
from weighin.core.validation import check_choice
from weighin.results.records.base import Record
from weighin.results.writers.html import render_html
from weighin.results.writers.images import FigureOptions, render_image
from weighin.results.writers.json import render_json
from weighin.results.writers.latex import render_latex
from weighin.results.writers.markdown import render_markdown
from weighin.results.writers.protocol import Renderable
from weighin.results.writers.spreadsheets import render_csv, render_workbook

IMAGE_SUFFIXES = (".png", ".svg", ".pdf")
TABLE_SUFFIXES = (".csv", ".xlsx")
RESULT_SUFFIXES = (".html", ".json", ".md", ".tex", *TABLE_SUFFIXES, *IMAGE_SUFFIXES)

_DOCUMENT_RENDERERS: dict[str, Callable[[Renderable], str]] = {
    ".html": render_html,
    ".md": render_markdown,
    ".tex": render_latex,
}


def save_result(result: Renderable, path: str | PathLike[str], options: FigureOptions) -> None:
    output_path = check_writable(path)
    _write_atomically(output_path, _render_result(result, Path(path).suffix.lower(), options))


def save_frame(frame: pd.DataFrame, sheet_name: str, path: str | PathLike[str]) -> None:
    output_path = check_writable(path, TABLE_SUFFIXES)
    if Path(path).suffix.lower() == ".csv":
        _write_atomically(output_path, _encode_text(render_csv(frame)))
    else:
        _write_atomically(output_path, render_workbook({sheet_name: frame}))


def check_writable(path: str | PathLike[str], suffixes: tuple[str, ...] = RESULT_SUFFIXES) -> Path:
    """Return the resolved `path` if it has one of `suffixes` and can safely be written."""
    if Path(path).suffix.lower() not in suffixes:
        raise WeighinError(
            f"Cannot infer the output format of {path}. The file extension must be one of "
            f"{format_list(suffixes)}.",
            code="unknown_file_extension",
        )
    output_path = Path(path).expanduser().resolve()
    # The directory is checked first, because without permission its files cannot be inspected.
    with _use_temporary_path(output_path) as temporary_path:
        temporary_path.touch()
    if is_input_file(output_path):
        raise WeighinError(
            f"{path} is an input file of this run and would be overwritten. Use another path.",
            code="output_is_input",
        )
    if output_path.exists() and not (output_path.is_file() and os.access(output_path, os.W_OK)):
        reason = "read-only" if output_path.is_file() else "not a regular file"
        raise WeighinError(f"Cannot write {path}: it is {reason}.", code="output_not_writable")
    return output_path


def _write_atomically(path: Path, content: bytes) -> None:
    with _use_temporary_path(path) as temporary_path:
        temporary_path.write_bytes(content)
        if path.exists():
            temporary_path.chmod(path.stat().st_mode)
        temporary_path.replace(path)


@contextmanager
def _use_temporary_path(path: Path) -> Iterator[Path]:
    """Yield a path in the directory of `path` that is deleted on exit, and convert `OSError`."""
    temporary_path = path.with_name(f".weighin-{secrets.token_hex(6)}.tmp")
    try:
        yield temporary_path
    except OSError as error:
        message = f"Cannot write {path}: {error.strerror}."
        raise WeighinError(message, code="output_not_writable") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def _render_result(result: Renderable, suffix: str, options: FigureOptions) -> bytes:
    if suffix in IMAGE_SUFFIXES:
        image_format = suffix.removeprefix(".")
        if options.figure is None:
            return render_image(result.figure, image_format, options)
        figures = result.figures()
        check_choice("figure", options.figure, figures)
        return render_image(figures[options.figure], image_format, options)
    if suffix == ".xlsx":
        return render_workbook(result.frames() | {"Notes": _build_note_frame(result)})
    if suffix == ".csv":
        return _encode_text(render_csv(result.to_frame()))
    if suffix == ".json":
        assert isinstance(result, Record)
        return _encode_text(render_json(result))
    return _encode_text(_DOCUMENT_RENDERERS[suffix](result))


def _build_note_frame(result: Renderable) -> pd.DataFrame:
    sections = result.build_sections()
    return pd.DataFrame(
        {"note": [text for section in sections for text in (*section.sentences, *section.notes)]}
    )


def _encode_text(text: str) -> bytes:
    return text.encode(errors="replace")  # user text may contain lone surrogates
