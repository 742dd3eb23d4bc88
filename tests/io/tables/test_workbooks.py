from datetime import timedelta

import pandas as pd
from support import has_note, import_framework, raises_code
from table_fixtures import REFERENCE_FRAME, assert_same_values, read_typed_frame

from weighin.io.tables.reading import read_table


def test_largest_sheet_is_the_default(tmp_path):
    import_framework("openpyxl")
    path = tmp_path / "workbook.xlsx"
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"About": ["Flats"]}).to_excel(writer, sheet_name="Cover", index=False)
        REFERENCE_FRAME.to_excel(writer, sheet_name="Data", index=False, startrow=2, startcol=1)
    assert_same_values(read_typed_frame(path))
    assert has_note(read_table(path), "largest_sheet_selected", "Data")
    assert read_table(path, sheet="Cover").column_names == ["About"]
    with raises_code("unknown_sheet", "Cover", "Data"):
        read_table(path, sheet="Summary")


def test_merged_cells_are_filled_and_hidden_sheets_are_skipped(tmp_path):
    workbook = import_framework("openpyxl").Workbook()
    for row in [("site", "n"), ("north", 1), (None, 2), (None, 3), ("south", 4)]:
        workbook.active.append(row)
    workbook.active.merge_cells("A2:A4")
    hidden_sheet = workbook.create_sheet("lists")
    hidden_sheet["A1"] = hidden_sheet["Z99"] = 1
    hidden_sheet.sheet_state = "hidden"
    workbook.save(tmp_path / "table.xlsx")
    assert read_typed_frame(tmp_path / "table.xlsx").site.tolist() == ["north"] * 3 + ["south"]


def test_durations_become_hours_and_new_error_cells_missing(tmp_path):
    workbook = import_framework("openpyxl").Workbook()
    sheet = workbook.active
    sheet.append(["runtime", "x"])
    for hours, value in [(10.5, 1.5), (24, "#SPILL!"), (130.25, 2.5)]:
        sheet.append([timedelta(hours=hours), value])
    sheet["B3"].data_type = "e"
    workbook.save(tmp_path / "runs.xlsx")
    frame = read_typed_frame(tmp_path / "runs.xlsx")
    assert frame.runtime.tolist() == [10.5, 24, 130.25]
    assert frame.x.isna().tolist() == [False, True, False]
