"""The entry point, which imports no numerical library until the arguments are validated."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from weighin.cli.arguments import get_flag_names
from weighin.cli.parser import parse_arguments
from weighin.core.errors import WeighinError
from weighin.core.option_names import use_flag_names

_EXIT_ERROR = 2
_EXIT_INTERRUPTED = 130  # 128 + SIGINT
_EXIT_BROKEN_PIPE = 141  # 128 + SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    argv = list(sys.argv[1:] if argv is None else argv)
    try:
        arguments = parse_arguments(argv)
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        from weighin.cli.commands import run_command

        with use_flag_names(get_flag_names()):
            run_command(arguments, argv)
    except WeighinError as error:
        _print_error(str(error))
        return _EXIT_ERROR
    except MemoryError:
        _print_error("out of memory. Pass fewer rows or columns.")
        return _EXIT_ERROR
    except KeyboardInterrupt:
        _print_error("interrupted")
        return _EXIT_INTERRUPTED
    except OSError as error:
        with suppress(OSError):  # otherwise the interpreter flushes stdout again at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return _EXIT_BROKEN_PIPE
        _print_error(f"{error.filename or 'cannot write'}: {error.strerror}.")
        return _EXIT_ERROR
    return 0


def _print_error(message: str) -> None:
    """Print `message` as one line, escaping any control characters from file contents."""
    line = "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in message
    )
    print(f"weighin: {line}", file=sys.stderr)
