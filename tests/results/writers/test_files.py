import errno
import html
import re
from pathlib import Path

import pandas as pd
import pytest
from matplotlib import pyplot
from result_fixtures import (
    get_markup_report,
    get_segmented_report,
    make_importance_with_nan,
    predict_with_interaction,
    render_result,
)
from support import import_framework, make_random_network, raises_code, sample_normal

import weighin as wi


@pytest.fixture(scope="module")
def results_of_every_type():
    report = get_segmented_report()
    return (
        report,
        report.interactions,
        report.attributions,
        wi.shapley(make_random_network([3, 4, 2]), sample_normal(9, 3)),
        wi.effects(predict_with_interaction, sample_normal(50, 3), features=[("x0", "x1")]),
        report["permutation"].compare("a", "b"),
        wi.compare(*report["permutation"].segments.values()),
    )


def test_every_result_type_round_trips_through_json(results_of_every_type, tmp_path):
    for result in results_of_every_type:
        result.save(tmp_path / "result.json", include_rows=True)
        assert wi.load(tmp_path / "result.json") == result


@pytest.mark.parametrize("text_format", [".html", ".md", "notebook"])
def test_every_result_type_renders_table(results_of_every_type, text_format, tmp_path):
    for result in results_of_every_type:
        table = next(section.table for section in result.build_sections() if section.table)
        expected = " ".join(table.get_row_cells(table.row_order[0])).split()
        text = render_result(result, text_format, tmp_path, include_rows=True)
        assert ("<table>" in text) == (text_format != ".md")
        cell_text = html.unescape(re.sub(r"\||<.*?>", " ", text.replace("\\<", "&lt;")))
        assert " ".join(expected) in " ".join(cell_text.split())


def test_every_result_type_saves_csv(results_of_every_type, tmp_path):
    for result in results_of_every_type:
        result.save(tmp_path / "result.csv", include_rows=True)
        expected = result.to_frame().select_dtypes(float).reset_index(drop=True)
        actual = pd.read_csv(tmp_path / "result.csv")[expected.columns]
        pd.testing.assert_frame_equal(actual, expected, check_dtype=False)


def test_every_result_type_saves_png(results_of_every_type, tmp_path):
    for result in results_of_every_type:
        result.save(tmp_path / "result.png", size=(6, 4), dpi=50)
        pixels = pyplot.imread(tmp_path / "result.png")
        assert pixels.shape[:2] == (200, 300)
        assert pixels.std() > 0


def test_csv_escapes_formulas(tmp_path):
    report = get_markup_report()
    for result in (report, report.effects):
        result.save(tmp_path / "result.csv")
        frame = pd.read_csv(tmp_path / "result.csv").select_dtypes(exclude=["number", "bool"])
        cells = frame.stack().astype(str)
        assert "'=1+1" in cells.tolist()
        assert not cells.str.match(r"[=@]|-z").any()


def test_workbook_contains_values_and_no_formulas(tmp_path):
    report = get_markup_report()
    report.save(tmp_path / "result.xlsx")
    workbook = import_framework("openpyxl").load_workbook(tmp_path / "result.xlsx")
    assert "f" not in {cell.data_type for sheet in workbook for row in sheet for cell in row}
    name, value = (cell.value for cell in workbook["Values"][3][:2])
    assert name == "=1+1"
    assert value == pytest.approx(report["permutation"].values[1])


def test_markdown_escapes_names(tmp_path):
    text = render_result(get_markup_report(), ".md", tmp_path)
    assert "<script>" not in text
    assert r"\$x\$" in text


def test_latex_escapes_names(tmp_path):
    text = render_result(get_markup_report(), ".tex", tmp_path)
    assert r"\$x\$ & " in text
    assert r"\frac" not in text


def test_failed_save_preserves_existing_file(tmp_path, monkeypatch):
    path = tmp_path / "result.json"
    path.write_text("original")

    def write_partially(self, content):
        self.write_text("partial")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_partially)
    with raises_code("output_not_writable", "No space"):
        make_importance_with_nan().save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["original"]


def test_save_rejects_unknown_extension(tmp_path):
    with raises_code("unknown_file_extension", ".html"):
        make_importance_with_nan().save(tmp_path / "result.doc")
