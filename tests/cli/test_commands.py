"""The command, run in-process on a table that it trains on."""

import xml.etree.ElementTree as ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from support import add_noise, raises_code, sample_normal

import weighin as wi
from weighin.cli.arguments import get_flag_names
from weighin.cli.commands import run_command as run_parsed_command
from weighin.cli.parser import parse_arguments
from weighin.core.option_names import use_flag_names

FEATURE_NAMES = ["a", "b, or not", "größe"]


@pytest.fixture
def table_path(tmp_path):
    X = pd.DataFrame(sample_normal(200, 3), columns=FEATURE_NAMES)
    X.assign(y=add_noise(X.a.to_numpy())).to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


def run_without_error_handler(*arguments):
    argv = list(map(str, arguments))
    with use_flag_names(get_flag_names()):
        run_parsed_command(parse_arguments(argv), argv)


def test_demo_ranks_known_predictor_first(run_command, tmp_path):
    status, stdout, stderr = run_command("--demo", "--out", tmp_path / "demo.json")
    assert status == 0
    first_table_row = stdout.split("\nfeature ")[1].splitlines()[1]
    assert first_table_row.split()[0] in ("bmi", "s5")
    assert wi.load(tmp_path / "demo.json")["permutation"].ranking[0] in ("bmi", "s5")
    assert "progression" in stderr


def test_command_matches_python_api(table_path, run_command):
    extensions = ("json", "html", "csv", "md", "png", "svg")
    paths = {extension: table_path.with_name(f"out.{extension}") for extension in extensions}
    status, stdout, _ = run_command(
        table_path,
        *("--target", "Y", "--features", "b, or not", "--features", "A,größe"),
        *("--hidden", "8,4", "--cv", 3, "--probes", 2, "--seed", 7, "--include-rows"),
        *(f"--out={path}" for path in paths.values()),
    )
    features = ["b, or not", "a", "größe"]
    expected = wi.study(
        table_path, "y", features=features, hidden=[8, 4], cv=3, probes=2, random_state=7
    )
    assert status == 0
    assert wi.load(paths["json"]).results == expected.results
    assert repr(expected).startswith(stdout)
    assert not any(bytes(table_path.parent) in path.read_bytes() for path in paths.values())
    for extension in ("html", "csv", "md"):
        assert "größe" in paths[extension].read_text(encoding="utf-8")
    assert imread(paths["png"]).std() > 0
    assert ElementTree.parse(paths["svg"]).getroot().tag.endswith("svg")


@pytest.mark.parametrize(
    ("command_line", "code", "detail"),
    [
        ("", "missing_input", "--demo"),
        ("--frobnicate", "invalid_arguments", "--frobnicate"),
        ("TABLE", "missing_targets", "--target: a, b, or not"),
        ("TABLE --target z", "unknown_target", "'z'"),
        ("TABLE --target y --drop q", "unknown_column", "'q'"),
        ("TABLE --target y --method shap", "unknown_method", "'shap'"),
        ("TABLE --target y --scoring accuracy", "scoring_requires_classes", "accuracy"),
        ("TABLE --target y --repeats 0", "invalid_integer", "--repeats"),
        ("TABLE --target y --method garson --repeats 3", "unsupported_option", "--repeats"),
        ("TABLE --target y --method garson --by a", "unsupported_option", "--by"),
        ("TABLE --target y --method shapley --row 0 --by a", "unsupported_option", "--by"),
        ("TABLE --target y --sheet Data", "unsupported_option", "--sheet"),
        ("TABLE --target y --model TABLE", "ambiguous_neuron_axis", "--neurons rows"),
        ("TABLE --target y --output nope", "unknown_output", "'nope'"),
        ("absent.csv --target y", "file_not_found", "absent.csv"),
    ],
)
def test_invalid_input_prints_error_and_exits_with_status_2(
    command_line, code, detail, table_path, run_command
):
    arguments = [table_path if token == "TABLE" else token for token in command_line.split()]
    with raises_code(code, detail) as exception_info:
        run_without_error_handler(*arguments)
    assert run_command(*arguments) == (2, "", f"weighin: {exception_info.value}")


def test_output_paths_are_checked_before_training(table_path, monkeypatch):
    monkeypatch.setattr("weighin.cli.reports.study", None)
    original_content, link_path = table_path.read_bytes(), table_path.with_name("link.csv")
    link_path.symlink_to(table_path)
    for path, code in (
        (table_path, "output_is_input"),
        (link_path, "output_is_input"),
        (table_path.parent / "missing/out.csv", "output_not_writable"),
        (table_path.with_name("out.docx"), "unknown_file_extension"),
    ):
        with raises_code(code, path.name):
            run_without_error_handler(table_path, "--target", "y", "--out", path)
    with raises_code("output_is_input"):
        wi.study(table_path, "y").save(table_path)
    assert table_path.read_bytes() == original_content


@pytest.mark.parametrize(("hidden_sizes", "extension"), [([4], "csv"), ([5, 3], "xlsx")])
def test_exported_weights_reload_as_same_networks(hidden_sizes, extension, run_command, tmp_path):
    table_path, weights_path = tmp_path / "table.csv", tmp_path / f"weights.{extension}"
    frame = pd.DataFrame(sample_normal(400, 2), columns=["a", "output"])
    frame.assign(y=add_noise(frame.a**2)).to_csv(table_path, index=False)
    architecture = "--hidden", ",".join(map(str, hidden_sizes)), "--activation", "tanh"
    assert (
        run_command(table_path, "--target", "y", *architecture, "--weights", weights_path)[0] == 0
    )
    report = wi.study(table_path, "y", hidden=hidden_sizes, activation="tanh")
    loaded_models = wi.load_model(weights_path, activation="tanh")
    X = sample_normal(50, 3)
    for trained, loaded in zip(report.models, loaded_models, strict=True):
        np.testing.assert_allclose(loaded.predict(X), trained.network.predict(X), atol=1e-5)
    assert run_command("--model", weights_path, "--out", tmp_path / "out.json")[0] == 0
    assert "output" in wi.load(tmp_path / "out.json")["garson"].features
