"""The command as a subprocess: standard streams, terminals and signals."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from support import add_noise, sample_normal

COMMAND = [sys.executable, "-m", "weighin"]
FULL_DEVICE = Path("/dev/full")


@pytest.fixture
def table_path(tmp_path):
    X = pd.DataFrame(sample_normal(200, 3), columns=["a", "b, or not", "größe"])
    X.assign(y=add_noise(X.a.to_numpy())).to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


def read_until(descriptor, marker):
    output = b""
    while marker not in output:
        chunk = os.read(descriptor, 4096)
        assert chunk, output
        output += chunk
    return output


def test_piped_output_is_ascii_without_escape_sequences(table_path):
    process = subprocess.run(
        [*COMMAND, "-", "--target", "y"],
        input=table_path.read_bytes(),
        capture_output=True,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    assert process.returncode == 0, process.stderr
    assert b"####" in process.stdout
    assert b"\x1b" not in process.stdout + process.stderr


def test_file_redirected_to_standard_input_is_not_overwritten(table_path):
    original_content = table_path.read_bytes()
    with table_path.open() as stream:
        process = subprocess.run(
            [*COMMAND, "-", "--target", "y", "--out", table_path], stdin=stream, capture_output=True
        )
    assert process.returncode == 2
    assert table_path.read_bytes() == original_content


def test_terminal_shows_progress_bar_and_sigint_exits_with_status_130(tmp_path):
    pty = pytest.importorskip("pty")
    path = tmp_path / "table.csv"
    pd.DataFrame(sample_normal(3000, 30)).add_prefix("x").to_csv(path, index=False)
    controller, terminal = pty.openpty()
    command = [*COMMAND, path, "--target", "x0", "--method", "drop_column", "--hidden", "256,256"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment) as process:
        os.close(terminal)
        output = read_until(controller, b"raining")  # "Training" or "Retraining"
        process.send_signal(signal.SIGINT)
        output += read_until(controller, b"interrupted")
    os.close(controller)
    assert process.returncode == 130
    assert b"Traceback" not in output


@pytest.mark.skipif(not os.access(FULL_DEVICE, os.W_OK), reason="/dev/full is not available")
def test_full_disk_prints_an_error_without_a_traceback(table_path):
    with FULL_DEVICE.open("w") as stream:
        process = subprocess.run(
            [*COMMAND, table_path, "--target", "y"],
            stdout=stream,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert process.returncode == 2
    assert os.strerror(errno.ENOSPC) in process.stderr.splitlines()[-1]
    assert "Traceback" not in process.stderr
