import os
import shutil

import pytest

os.environ.setdefault("KERAS_BACKEND", "jax")
os.environ.setdefault("MPLBACKEND", "agg")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
if not shutil.which("nvidia-smi"):
    os.environ.setdefault("TRITON_INTERPRET", "1")
pytest.register_assert_rewrite("support")


@pytest.fixture
def run_command(capsys):
    """Return a function that runs the command in-process, giving (exit status, stdout, stderr)."""
    from weighin.cli.main import main

    def run_main(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        return status, captured.out, " ".join(captured.err.split())

    return run_main
