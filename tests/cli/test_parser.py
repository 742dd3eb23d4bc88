import subprocess
import sys

import pytest
from support import raises_code

from weighin.cli.arguments import Mode
from weighin.cli.parser import parse_arguments


def parse_command_line(command_line, directory="."):
    return parse_arguments(command_line.replace("DIRECTORY", str(directory)).split())


@pytest.mark.parametrize(
    ("command_line", "mode"),
    [
        ("table.csv --target y --sheet Data --scheduler ADDRESS", Mode.TRAINING),
        ("--demo --cv 3", Mode.DEMO),
        ("- --model model.onnx --rows rows.txt", Mode.MODEL_WITH_TABLE),
        ("DIRECTORY --model model.onnx --scheduler ADDRESS", Mode.MODEL_WITH_DIRECTORY),
        ("DIRECTORY --model weights.csv --encoding cp1251", Mode.MODEL_WITH_DIRECTORY),
        ("--model weights.csv --target Yield --encoding cp1251", Mode.MODEL_ONLY),
        ("--compare a.json b.json --out figure.png --dpi 100", Mode.SAVED_RESULTS),
    ],
)
def test_inputs_select_mode(command_line, mode, tmp_path):
    assert parse_command_line(command_line, tmp_path).mode == mode


@pytest.mark.parametrize(
    ("command_line", "flag"),
    [
        ("table.csv", "--trust"),
        ("table.csv", "--rows rows.txt"),
        ("table.csv", "--dpi 100"),
        ("table.csv --out report.html", "--figure fit"),
        ("table.csv", "--size 6x4"),
        ("--demo", "--sheet Data"),
        ("--demo", "--encoding cp1251"),
        ("table.csv --model model.onnx", "--cv 3"),
        ("table.csv --model model.onnx", "--probes 0"),
        ("table.csv --model model.onnx", "--scheduler ADDRESS"),
        ("DIRECTORY --model model.onnx", "--rows rows.txt"),
        ("DIRECTORY --model model.onnx", "--sheet Data"),
        ("DIRECTORY --model model.onnx", "--encoding cp1251"),
        ("--model model.onnx", "--demo"),
        ("--model model.onnx", "--target y"),
        ("--model model.onnx", "--row 0"),
        ("--model model.onnx", "--categorical a"),
        ("--model weights.xlsx", "--sheet Data"),
        ("--compare a.json b.json", "--method sage"),
        ("--compare a.json b.json", "--seed 0"),
        ("--compare a.json b.json", "--feature-group size=a,b"),
    ],
)
def test_inapplicable_flag_is_rejected(command_line, flag, tmp_path):
    parse_command_line(command_line, tmp_path)
    with raises_code("unsupported_option", flag.split()[0]):
        parse_command_line(f"{command_line} {flag}", tmp_path)


@pytest.mark.parametrize(
    ("command_line", "code", "detail"),
    [
        ("", "missing_input", "--demo"),
        ("--frobnicate", "invalid_arguments", "--frobnicate"),
        ("table.csv --hidden big", "invalid_arguments", "64,32"),
        ("table.csv --size large", "invalid_arguments", "6x4"),
        ("table.csv --feature-group size", "invalid_arguments", "size=height,weight"),
        ("table.csv --demo", "conflicting_options", "--demo"),
        ("table.csv --time day --no-time", "conflicting_options", "--no-time"),
        ("table.csv --groups id --no-groups", "conflicting_options", "--no-groups"),
        ("table.csv --feature-group g=a --feature-group g=b", "duplicate_feature_group", "'g'"),
    ],
)
def test_invalid_command_line_is_rejected(command_line, code, detail):
    with raises_code(code, detail):
        parse_command_line(command_line)


def test_structured_values_are_parsed():
    arguments = parse_command_line(
        "table.csv --hidden 8,4 --feature-groups size=a,b --size 127x76.2mm --out figure.pdf"
    )
    assert arguments.hidden == [8, 4]
    assert arguments.feature_groups == [("size", ["a", "b"])]
    assert arguments.size == pytest.approx((5, 3))


def test_help_does_not_import_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "weighin", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--target" in process.stdout
    assert "numpy" not in process.stderr
