"""Run the command: check the file paths, compute the result, then save and print it."""

import os
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from weighin.cli.arguments import Arguments, Mode
from weighin.cli.outputs import (
    check_figure_options,
    check_output_paths,
    raise_errors,
    write_outputs,
)
from weighin.cli.reports import explain_saved_model, run_study
from weighin.core.errors import WeighinError, import_optional, wrap_errors
from weighin.core.input_files import register_input_file
from weighin.core.notes import Note, NoteKind
from weighin.core.partial_results import get_partial_result
from weighin.core.validation import check_choice
from weighin.preparation.metered_calls import transform_result
from weighin.results.comparison import compare
from weighin.results.types.base import Result
from weighin.results.types.importance import Importance
from weighin.results.types.report import Report
from weighin.results.writers.terminal import format_note, render_text
from weighin.workflows.method_selection import parse_method_names

_SCHEDULER_TIMEOUT_SECONDS = 10


def run_command(arguments: Arguments, argv: list[str]) -> None:
    """Compute, save and print the result. An error after the computation discards nothing else."""
    methods = _select_methods(arguments)
    _register_input_files(arguments)
    check_output_paths(arguments)
    check_figure_options(arguments, methods)
    if arguments.mode == Mode.SAVED_RESULTS:
        _emit_result(_compare_saved_results(*arguments.compare or ()), (), arguments, [])
        return
    try:
        report, errors = _run_analysis(arguments, argv, methods), []
    except BaseException as error:
        if (partial_report := get_partial_result(error)) is not None:
            _emit_partial_result(partial_report, methods, arguments)
        raise
    result = _select_result(report, methods, arguments)
    if arguments.compare:
        try:
            comparison = _compare_within_result(report.results[0], *arguments.compare)
            result = replace(report, comparison=comparison)
        except WeighinError as error:  # features and segments are known only after the analysis
            errors.append(error)
    _emit_result(result, report.models, arguments, errors)


def _select_result(report: Report, methods: tuple[str, ...] | None, arguments: Arguments) -> Result:
    if methods == ("shapley",) and report.attributions and not arguments.compare:
        return replace(report.attributions, notes=report.notes, n_predictions=report.n_predictions)
    return report


def _emit_partial_result(
    report: Report, methods: tuple[str, ...] | None, arguments: Arguments
) -> None:
    """Print the errors of the outputs, because the interruption determines the exit status."""
    try:
        _emit_result(_select_result(report, methods, arguments), report.models, arguments, [])
    except WeighinError as error:
        print(format_note(Note(str(error), code=error.code)), file=sys.stderr)


def _emit_result(
    result: Result, models: tuple[object, ...], arguments: Arguments, errors: list[WeighinError]
) -> None:
    """Save and print `result`, and then raise `errors` and those of the outputs."""
    try:
        output_errors = write_outputs(result, models, arguments)
    finally:
        _print_result(result)
    raise_errors([*errors, *output_errors])


def _register_input_files(arguments: Arguments) -> None:
    table_path = None if arguments.mode == Mode.MODEL_WITH_DIRECTORY else arguments.table
    input_paths = [table_path, arguments.model, arguments.preprocess, arguments.rows]
    if arguments.mode == Mode.SAVED_RESULTS:
        input_paths += arguments.compare or ()
    for path in input_paths:
        if path is not None and path != "-":
            register_input_file(path)


def _compare_saved_results(first_path: str, second_path: str) -> Importance:
    from weighin.results.loading import load  # imports cattrs, which only this mode needs

    names = Path(first_path).stem, Path(second_path).stem
    if names[0] == names[1]:
        names = "first", "second"
    first, second = (load(register_input_file(path)) for path in (first_path, second_path))
    return compare(first, second, names=names)


def _run_analysis(arguments: Arguments, argv: list[str], methods: tuple[str, ...] | None) -> Report:
    compute_report = run_study if arguments.model is None else explain_saved_model
    command = _format_redacted_command(arguments, argv)
    with (
        warnings.catch_warnings(action="ignore", category=DeprecationWarning),
        _connect_to_scheduler(arguments.scheduler),
    ):
        return transform_result(
            lambda: compute_report(arguments, methods),
            lambda report: replace(report, settings={"command": command, **report.settings}),
        )


def _select_methods(arguments: Arguments) -> tuple[str, ...] | None:
    """Return the requested methods, or `None` for the defaults. --row alone implies Shapley."""
    has_row = arguments.row is not None
    if arguments.method is None:
        return ("shapley",) if has_row and not (arguments.by or arguments.compare) else None
    return parse_method_names(",".join(arguments.method))


@contextmanager
def _connect_to_scheduler(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    from joblib import parallel_config

    distributed = import_optional("distributed", "--scheduler", "'dask[dataframe,distributed]'")
    with wrap_errors(
        f"Cannot connect to a Dask scheduler at {address}", code="scheduler_unreachable"
    ):
        client = distributed.Client(address, timeout=_SCHEDULER_TIMEOUT_SECONDS)
    with client, parallel_config(backend="dask"):
        yield


def _compare_within_result(result: Importance, first: str, second: str) -> Importance:
    """Test the difference between two segments, or else between two features."""
    segments = {str(label): segment for label, segment in (result.segments or {}).items()}
    if first in segments and second in segments:
        return compare(segments[first], segments[second], names=(first, second))
    for name in (first, second):
        check_choice("feature or segment", name, [*segments, *result.features])
    return result.compare(first, second).importance


def _format_redacted_command(arguments: Arguments, argv: list[str]) -> str:
    """Return the command line without directories and addresses, because reports are shared."""
    paths = [arguments.table, arguments.model, arguments.preprocess, arguments.rows]
    paths += [arguments.weights, *(arguments.out or ())]
    replacements = {path: Path(path).name for path in paths if path}
    if arguments.scheduler is not None:
        replacements[arguments.scheduler] = "ADDRESS"

    def redact_token(token: str) -> str:
        parts = token.split("=", 1) if token.startswith("--") else [token]
        return "=".join(replacements.get(part, part) for part in parts)

    return shlex.join(["weighin", *map(redact_token, argv)])


def _print_result(result: Result) -> None:
    """Print the warnings and then the other notes to stderr, and the tables to stdout."""
    for note in sorted(result.notes, key=lambda note: note.kind != NoteKind.WARNING):
        print(format_note(note), file=sys.stderr)
    if result.notes and sys.stderr.isatty():
        print(file=sys.stderr)
    encoding = sys.stdout.encoding or "utf-8"
    is_color_enabled = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    text = render_text(
        result,
        include_notes=False,
        styled=is_color_enabled and sys.stdout.isatty(),
        ascii_only="utf" not in encoding.lower(),
    )
    print(text.encode(encoding, "replace").decode(encoding), flush=True)
