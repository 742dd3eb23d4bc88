"""Saved files contain aggregates, unless rows are requested."""

import json
import re
import zipfile
from base64 import b64decode
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import SAMPLES_DIRECTORY, has_note, make_linear_network, raises_code, sample_normal

import weighin as wi
from weighin.core.notes import Note

ROW_COUNT = 60


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "user": [f"zq{index}@x.org" for index in range(ROW_COUNT)],
            "income": rng.normal(50_000, 9000, ROW_COUNT).round(2),
            "site": ["north", "south"] * (ROW_COUNT // 2),
        }
    )
    return table.assign(y=predict(table) + rng.normal(0, 1000, ROW_COUNT))


def predict(X):
    return (2 * X["income"] + 5000 * (X["site"] == "north")).to_numpy()


@pytest.fixture(scope="module")
def report(table):
    return wi.explain(predict, table.drop(columns="y"), table.y, by="site")


def save_and_read(result, path, **options):
    """Return the text of a saved file, including that of its sheets and embedded figures."""
    result.save(path, **options)
    if path.suffix == ".xlsx":
        with zipfile.ZipFile(path) as archive:
            return b"".join(map(archive.read, archive.namelist())).decode()
    text = path.read_text()
    return text + "".join(b64decode(image).decode() for image in re.findall('base64,(.*?)"', text))


def save_and_load(result, directory, **options):
    result.save(directory / "result.json", **options)
    return wi.load(directory / "result.json")


def count_stored_values(text, values):
    numbers = np.array(re.findall(r"\d{4,6}\.\d+", text), float)
    return sum(np.isclose(numbers, value, rtol=0, atol=0.004).any() for value in values)


@pytest.mark.parametrize("extension", ["json", "xlsx", "html", "md", "tex"])
def test_default_report_contains_no_cells(extension, report, table, tmp_path):
    text = save_and_read(report, tmp_path / f"report.{extension}")
    assert "zq" not in text
    assert "north" in text
    assert count_stored_values(text, [*table.income, *table.y]) == 0


@pytest.mark.parametrize("extension", ["csv", "svg", "md"])
def test_effects_name_rare_levels_only_on_request(extension, report, tmp_path):
    path = tmp_path / f"effects.{extension}"
    assert "zq" not in save_and_read(report.effects, path)
    assert "zq" in save_and_read(report.effects, path, include_rows=True)


def test_include_rows_saves_equal_result(report, table, tmp_path):
    text = save_and_read(report, tmp_path / "report.json", include_rows=True)
    assert count_stored_values(text, table.y) == ROW_COUNT
    assert wi.load(tmp_path / "report.json") == report
    with raises_code("invalid_boolean", "include_rows"):
        report.save(tmp_path / "report.json", include_rows="no")


def test_figure_name_requests_rows_for_images_only(report, tmp_path):
    assert "zq" in save_and_read(report, tmp_path / "figure.svg", figure="effects")
    assert "zq" not in save_and_read(report, tmp_path / "report.json", figure="effects")


def test_aggregated_report_prints_plots_and_compares(report, table, tmp_path):
    loaded = save_and_load(report, tmp_path)
    assert has_note(loaded, "levels_masked", "user")
    assert "\nincome " in repr(loaded)
    assert len(loaded.plot(kind="fit").lines[0].get_xdata()) == ROW_COUNT // 5
    assert loaded.fit.observed.mean() == pytest.approx(table.y.mean())
    pd.testing.assert_frame_equal(loaded.to_frame(), report.to_frame())
    assert loaded["permutation"].compare("income", "user").p_value < 0.01
    assert not wi.compare(loaded, report).standard_errors.any()  # still paired
    assert save_and_load(loaded, tmp_path, include_rows=False) == loaded


def test_rounded_grids_stay_on_curve_and_surface(table, tmp_path):
    X = table[["income", "site"]]
    effects = wi.effects(
        predict, X, kind="partial_dependence", features=["income", ("site", "income")]
    )
    loaded = save_and_load(effects, tmp_path)
    grid = np.array(loaded["income"].grid)
    assert X.income.min() <= grid[0] < grid[-1] <= X.income.max()
    assert (np.diff(grid) > 0).all()
    np.testing.assert_allclose(loaded["income"].values[:, 0], 2 * grid + 2500)
    np.testing.assert_allclose(loaded["site", "income"].values[..., 0], 2 * grid + [[5000], [0]])


def test_levels_of_small_experiment_are_saved_exactly(tmp_path):
    X = pd.DataFrame({"dose": [0.125, 0.375, 0.625] * 3, "tool": np.repeat(["p", "q", "r"], 3)})
    effects = wi.effects(lambda rows: (rows.dose + (rows.tool == "q")).to_numpy(), X)
    assert save_and_load(effects, tmp_path) == effects


def test_repeated_identifier_without_effect_is_unnamed(tmp_path):
    X = pd.DataFrame({"user": [f"zq{index % 15}" for index in range(300)], "x": np.arange(300.0)})
    effects = wi.effects(lambda rows: rows.x.to_numpy(), X)
    assert "zq" not in save_and_read(effects, tmp_path / "effects.csv")


@pytest.mark.parametrize("row_count", [20, 120, 200, 1000])
def test_saved_influence_has_no_single_row_units(row_count, tmp_path):
    result = wi.integrated_gradients(make_linear_network(1, 2), sample_normal(row_count, 2))
    loaded = save_and_load(result, tmp_path)
    rows_per_unit = (row_count * loaded.unit_shares).round()
    assert rows_per_unit[rows_per_unit > 0].min() >= 2
    standard_errors = np.linalg.norm(loaded.influence, axis=1)
    np.testing.assert_allclose(standard_errors, result.standard_errors, rtol=0.5)
    assert (loaded == result) == (row_count == 1000)


def test_notes_do_not_quote_cells(tmp_path):
    note = Note("age has 'ask Ann' in row 3.", code="mixed_type_column", column="age")
    result = wi.Importance("olden", ("age",), np.ones(1), notes=(note,))
    (saved_note,) = save_and_load(result, tmp_path).notes
    assert saved_note.startswith("age ")
    assert "Ann" not in saved_note
    assert saved_note.code == note.code


def test_loaded_rows_are_kept_in_json_but_not_in_documents(report, table, tmp_path):
    loaded = save_and_load(report, tmp_path, include_rows=True)
    assert save_and_load(loaded, tmp_path) == report
    assert "zq" not in save_and_read(loaded, tmp_path / "report.xlsx")
    assert "zq" not in save_and_read(loaded, tmp_path / "report.json", include_rows=False)


def test_rows_can_be_removed_from_version_2_file(tmp_path):
    original = wi.load(SAMPLES_DIRECTORY / "report_v2.json")
    aggregated = save_and_load(original, tmp_path, include_rows=False)
    assert len(aggregated.fit.observed) <= len(original.fit.observed) / 5
    assert aggregated.attributions == original.attributions  # requested by `row`


def test_exports_name_both_mse_and_rmse(report, tmp_path):
    result = report["permutation"]
    expected = np.sqrt(result.baseline + result.values) - np.sqrt(result.baseline)
    frame = report.to_frame()
    np.testing.assert_allclose(frame["permutation_rmse_increase"], expected)
    np.testing.assert_array_equal(frame["permutation_mse_increase"], result.values)
    assert "permutation_site north rmse_increase" in frame
    document = json.loads(save_and_read(result, tmp_path / "result.json"))
    np.testing.assert_allclose(document["rmse_increase"], expected)
    assert "squared error" in document["meaning"]
    assert "rmse_increase" not in replace(result, score="R2").to_frame()
