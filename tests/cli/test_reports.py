"""The command with --model."""

from functools import partial
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from model_file_fixtures import REFERENCE_NETWORK, X, Y, save_npz
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support import get_shared_path, has_note, import_framework

import weighin as wi


@pytest.fixture
def model_arguments(tmp_path):
    save_npz(tmp_path / "model.npz")
    frame = pd.DataFrame(X, columns=list("abcd")).assign(y=Y, id=1000 + np.arange(len(X)))
    frame.to_csv(tmp_path / "table.csv", index=False)
    model_flags = "--model", tmp_path / "model.npz", "--activation", "relu"
    return [tmp_path / "table.csv", "--target", "y", *model_flags]


@pytest.fixture
def compute_report(run_command, tmp_path):
    def run_and_load(*arguments):
        status, _, stderr = run_command(*arguments, "--out", tmp_path / "out.json")
        assert status == 0, stderr
        return wi.load(tmp_path / "out.json")

    return run_and_load


def test_input_count_mismatch_lists_table_columns(model_arguments, run_command):
    status, _, stderr = run_command(*model_arguments)
    assert status == 2
    assert "4 inputs" in stderr
    assert "a, b, c, d, id" in stderr


def test_features_flag_sets_input_order(model_arguments, compute_report):
    report = compute_report(*model_arguments, "--features", "b,a,c,d")
    assert report["permutation"].features == ("b", "a", "c", "d")
    assert has_note(report, "input_order", "1 b, 2 a, 3 c, 4 d")
    assert has_note(report, "all_rows_used", 200)


@pytest.mark.parametrize(
    "lines",
    [
        range(0, 200, 4),
        ["row", *range(0, 200, 4)],
        ["id", *range(1000, 1200, 4)],
        ["test", *[True, False, False, False] * 50],
    ],
)
def test_rows_flag_selects_held_out_set(lines, model_arguments, compute_report, tmp_path):
    (tmp_path / "rows.txt").write_text("\n".join(map(str, lines)))
    report = compute_report(*model_arguments, "--drop", "id", "--rows", tmp_path / "rows.txt")
    assert has_note(report, "listed_rows_used", "50 of 200")
    expected = wi.permutation(REFERENCE_NETWORK, X[::4], Y[::4])
    np.testing.assert_allclose(report["permutation"].values, expected.values, rtol=1e-4)


@pytest.mark.parametrize(
    "flags",
    [
        "--time id",
        "--groups id",
        "--features a,b,c,d --time a",
        "--by id",
        "--drop id --by a",
    ],
)
def test_directory_applies_row_options_as_table_file_does(
    flags, model_arguments, compute_report, tmp_path
):
    table_path, *other_arguments = model_arguments
    arguments = *other_arguments, "--method", "permutation", *flags.split()
    frame = pd.read_csv(table_path)
    frame["id"] //= 20
    frame.to_csv(table_path, index=False)
    (tmp_path / "rows").mkdir()
    frame.to_parquet(tmp_path / "rows/part.parquet")
    expected = compute_report(table_path, *arguments)["permutation"]
    actual = compute_report(tmp_path / "rows", *arguments)["permutation"]
    assert actual.features == tuple("abcd")
    assert actual.baseline == pytest.approx(expected.baseline, rel=1e-4)
    assert (actual.by, list(actual.segments or ())) == (expected.by, list(expected.segments or ()))
    assert np.count_nonzero(actual.unit_shares) == np.count_nonzero(expected.unit_shares)


def test_preprocess_accepts_skops_and_python_files(
    model_arguments, run_command, compute_report, tmp_path
):
    unscaled = pd.DataFrame(100 * X.astype(float) + 500, columns=list("abcd"))
    unscaled.assign(y=Y).iloc[:, ::-1].to_csv(tmp_path / "table.csv", index=False)
    report = compute_report(*model_arguments)
    assert has_note(report, "below_constant_baseline", "--preprocess", "d, c, b, a")
    scaler_path, script_path = tmp_path / "scaler.skops", tmp_path / "scale.py"
    import_framework("skops.io").dump(StandardScaler().fit(unscaled), scaler_path)
    script_path.write_text("def preprocess(X):\n    return (X[list('abcd')] - 500) / 100\n")
    status, _, stderr = run_command(*model_arguments, "--preprocess", script_path)
    assert status == 2
    assert "--trust" in stderr
    for flags in (["--preprocess", scaler_path], ["--preprocess", script_path, "--trust"]):
        report = compute_report(*model_arguments, *flags)
        assert report["permutation"].baseline < 0.15
        assert "garson" in report


def test_categories_are_spelled_as_saved_encoder_expects(compute_report, tmp_path):
    frame = pd.DataFrame({"job": [" Cook", " ?", " Nurse"] * 30, "y": [0.0, 5.0, 9.0] * 30})
    frame.to_csv(tmp_path / "table.csv", index=False)
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["job"]))
    pipeline = make_pipeline(encoder, LinearRegression()).fit(frame[["job"]], frame.y)
    model_path = tmp_path / "model.skops"
    import_framework("skops.io").dump(pipeline, model_path)
    report = compute_report(tmp_path / "table.csv", "--target", "y", "--model", model_path)
    assert report["permutation"].baseline < 1e-9


@pytest.mark.parametrize(
    "levels",
    [("Male", "male", "female"), ("36 months", "60 months"), ("None", "1", "2"), ("01", "1", "2")],
)
def test_text_reaches_saved_encoder_as_written(levels, compute_report, tmp_path):
    frame = pd.DataFrame({"level": levels * 30}).assign(
        count=lambda frame: frame.index // 7 % 2 + 1
    )
    y = 2.0 * (frame.level == levels[0]) + frame["count"]
    frame.assign(y=y).to_csv(tmp_path / "table.csv", index=False)
    pipeline = make_pipeline(OneHotEncoder(sparse_output=False), LinearRegression()).fit(frame, y)
    model_path = tmp_path / "model.skops"
    import_framework("skops.io").dump(pipeline, model_path)
    report = compute_report(tmp_path / "table.csv", "--target", "y", "--model", model_path)
    assert report["permutation"].baseline < 1e-9


def test_text_reaches_preprocess_function_as_written(compute_report, tmp_path):
    frame = pd.DataFrame({"term": ["36 months", "60 months"] * 30, "y": [0.0, 1.0] * 30})
    frame.to_csv(tmp_path / "table.csv", index=False)
    script_path, model_path = tmp_path / "encode.py", tmp_path / "model.skops"
    script_path.write_text("def preprocess(X):\n    return 1.0 * (X == '60 months').to_numpy()\n")
    import_framework("skops.io").dump(LinearRegression().fit([[0], [1]], [0, 1]), model_path)
    flags = ["--model", model_path, "--preprocess", script_path, "--trust"]
    report = compute_report(tmp_path / "table.csv", "--target", "y", *flags)
    assert report["permutation"].baseline < 1e-9


@pytest.mark.parametrize("values", ["-200,999", "y=-200,999"])
def test_na_values_flag_excludes_rows_without_target(
    values, model_arguments, compute_report, tmp_path
):
    frame = pd.read_csv(tmp_path / "table.csv")
    frame.loc[:2, "y"] = [-200, 999, -200]
    frame.to_csv(tmp_path / "table.csv", index=False)
    report = compute_report(*model_arguments, "--drop", "id", "--na-values", values)
    assert report["permutation"].rows == len(frame) - 3


def test_encoding_flag_applies_to_each_text_file(model_arguments, compute_report, tmp_path):
    frame = pd.DataFrame(X, columns=["да", "нет", "юг", "шаг"])
    frame.assign(y=Y).to_csv(tmp_path / "table.csv", index=False, encoding="cp1251")
    report = compute_report(*model_arguments, "--encoding", "cp1251")
    assert report["permutation"].features == tuple(frame)

    frame.to_parquet(tmp_path / "table.parquet")
    weights = frame.iloc[:3].set_axis(["H1", "H2", "H3"]).assign(Output=[0.5, -1.5, 2.5])
    weights.to_csv(tmp_path / "weights.csv", encoding="cp1251")
    report = compute_report(
        tmp_path / "table.parquet", "--model", tmp_path / "weights.csv", "--encoding", "cp1251"
    )
    assert report["garson"].features == tuple(frame)


@pytest.mark.parametrize(
    "name", ["weights_by_neuron.csv", "weights_by_neuron.xlsx", "weights_matlab.mat"]
)
def test_public_weight_files_print_published_garson_value(name, run_command):
    assert "47.3%" in run_command("--model", get_shared_path(f"cases/files/{name}"))[1]


def test_sampling_flags_reach_the_report(model_arguments, compute_report):
    flags = "--budget", 5000, "--timeout", 600, "--tolerance", 0.1, "--top-k", 2
    report = compute_report(*model_arguments, "--drop", "id", *flags)
    assert 0 < report.n_predictions <= 5000
    assert [report.settings[name] for name in ("timeout", "tolerance", "top_k")] == [600, 0.1, 2]


def test_small_budget_error_names_the_flag(model_arguments, run_command):
    status, stdout, stderr = run_command(*model_arguments, "--drop", "id", "--budget", 10)
    assert (status, stdout) == (2, "")
    assert "--budget is too small" in stderr


def test_sampling_flags_do_not_apply_to_training(run_command):
    status, _, stderr = run_command("--demo", "--budget", 5000)
    assert status == 2
    assert "--budget does not apply" in stderr


@pytest.mark.parametrize("has_model", [True, False])
@pytest.mark.parametrize(
    ("error", "expected_status"),
    [(KeyboardInterrupt, 130), (partial(wi.WeighinError, "Failed."), 2)],
)
def test_interruption_prints_and_saves_the_partial_report(
    has_model, error, expected_status, model_arguments, run_command, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "weighin.workflows.report_builder.estimate_effects", Mock(side_effect=error())
    )
    arguments = model_arguments if has_model else [*model_arguments[:3], "--hidden", 4, "--cv", 2]
    outputs = (f"--out={tmp_path / name}" for name in ("partial.json", "partial.md"))
    status, stdout, stderr = run_command(*arguments, "--drop", "id", *outputs)
    assert status == expected_status
    assert "Warning: This is a partial result" in stderr
    assert "\nfeature " in stdout
    report = wi.load(tmp_path / "partial.json")
    assert has_note(report, "partial_result")
    assert report.settings["target"] == "y"
    assert report.effects is None
    assert "partial result" in (tmp_path / "partial.md").read_text(encoding="utf-8")
