"""Validate the command's outputs before the computation, and write them independently after it."""

import os
import sys
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from weighin.cli.arguments import Arguments, Mode
from weighin.core.errors import WeighinError, wrap_errors
from weighin.core.method_registry import METHODS, Requirement
from weighin.core.notes import Note
from weighin.core.validation import check_choice
from weighin.results.types.base import Result
from weighin.results.writers.files import TABLE_SUFFIXES, check_writable, save_frame
from weighin.results.writers.images import FigureOptions
from weighin.results.writers.terminal import format_note
from weighin.workflows.study.weight_table import build_weight_table

_STDOUT_DESCRIPTOR = 1


def check_output_paths(arguments: Arguments) -> None:
    """Raise `WeighinError` unless every output is writable, is no input, and has its own path."""
    outputs = [("--out", check_writable(path)) for path in arguments.out or ()]
    if arguments.weights is not None:
        outputs.append(("--weights", check_writable(arguments.weights, TABLE_SUFFIXES)))
    flag_by_path: dict[str, str] = {}
    for flag, path in outputs:
        key = str(path).casefold()  # the file systems of macOS and Windows ignore case
        if other_flag := "standard output" if _is_stdout(path) else flag_by_path.get(key):
            raise WeighinError(
                f"{other_flag} and {flag} both write {path.name}. Give each output its own path.",
                code="duplicate_output",
            )
        flag_by_path[key] = flag


def _is_stdout(path: Path) -> bool:
    with suppress(OSError):  # the file may not exist, and standard output may be closed
        return os.path.samestat(os.fstat(_STDOUT_DESCRIPTOR), path.stat())
    return False


def check_figure_options(arguments: Arguments, methods: tuple[str, ...] | None) -> None:
    """Raise `WeighinError` for a figure that the result of these arguments cannot have."""
    options = _get_figure_options(arguments)
    if options.figure is not None:
        check_choice("figure", options.figure, _list_possible_figures(arguments, methods))


def _get_figure_options(arguments: Arguments) -> FigureOptions:
    dpi = FigureOptions.dpi if arguments.dpi is None else arguments.dpi
    return FigureOptions(arguments.figure, arguments.size, dpi)


def _list_possible_figures(arguments: Arguments, methods: tuple[str, ...] | None) -> list[str]:
    """List the figure names that the arguments allow. The model and the data may exclude some."""
    if arguments.mode == Mode.SAVED_RESULTS:
        return ["comparison"]
    if methods == ("shapley",) and not arguments.compare:
        return ["shapley", *["segments"] * bool(arguments.by)]
    has_data = arguments.mode != Mode.MODEL_ONLY
    has_targets = has_data and bool(arguments.target or arguments.demo)
    method_names = _list_possible_methods(methods, has_data=has_data, has_targets=has_targets)
    is_possible_by_name = {
        "importance": True,
        "network": True,
        "outputs": True,
        "methods": sum(METHODS[name].has_feature_values for name in method_names) > 1,
        "fit": has_targets,
        "lags": bool(arguments.lags),
        "comparison": bool(arguments.compare),
        "shapley": arguments.row is not None,
        "surface": {"effects", "interactions"} <= set(method_names),
        "segments": bool(arguments.by),
    }
    names = [name for name, is_possible in is_possible_by_name.items() if is_possible]
    if arguments.by and methods:
        names += [f"{name}_segments" for name in method_names[1:] if name != "effects"]
    return list(dict.fromkeys([*names, *method_names]))


def _list_possible_methods(
    methods: tuple[str, ...] | None, *, has_data: bool, has_targets: bool
) -> list[str]:
    if not has_data:
        return list(
            methods
            or (name for name in METHODS if METHODS[name].requirement == Requirement.WEIGHTS)
        )
    ranking_method = "permutation" if has_targets else "sobol"
    if methods is None:
        optional_methods = ["sensitivity", "garson", "olden", "effects", "interactions"]
        return [ranking_method, *["conditional"] * has_targets, *optional_methods]
    ranking_methods = [name for name in methods if METHODS[name].has_feature_values]
    return list(dict.fromkeys([*(ranking_methods or [ranking_method]), *methods]))


def write_outputs(
    result: Result, models: tuple[object, ...], arguments: Arguments
) -> list[WeighinError]:
    """Write every output that can be written, and return the errors of the others."""
    options = _get_figure_options(arguments)
    save_result = partial(
        result.save,
        figure=options.figure,
        size=options.size,
        dpi=options.dpi,
        include_rows=arguments.include_rows or None,
    )
    writers: dict[str, Callable[[str], None]] = dict.fromkeys(arguments.out or (), save_result)
    if arguments.weights is not None:
        writers[arguments.weights] = partial(_save_weights, models)
    errors = []
    with warnings.catch_warnings(record=True) as caught_warnings:
        for path, write_file in writers.items():
            try:
                with wrap_errors(f"Cannot write {path}", code="output_not_writable"):
                    write_file(path)
            except WeighinError as error:
                errors.append(error)
    for warning in caught_warnings:
        print(format_note(Note(str(warning.message), code="writer_warning")), file=sys.stderr)
    return errors


def _save_weights(models: tuple[object, ...], path: str) -> None:
    save_frame(build_weight_table(models), "Weights", path)


def raise_errors(errors: Iterable[WeighinError]) -> None:
    """Raise one error with the messages of all `errors`, if there are any."""
    if error_by_message := {str(error): error for error in errors}:
        first_error = next(iter(error_by_message.values()))
        raise WeighinError(" ".join(error_by_message), code=first_error.code) from first_error
