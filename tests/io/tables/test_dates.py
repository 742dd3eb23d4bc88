import pandas as pd
import pytest
from support import raises_code
from table_fixtures import join_lines, parse_content

DATE_FORMATS = [
    "%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d.%m.%y",
    "%m/%d/%y", "%d %b %Y", "%B %d %Y", "%Y/%m/%d", "%d-%b-%y",
]  # fmt: skip


@pytest.mark.parametrize("date_format", DATE_FORMATS)
@pytest.mark.parametrize("time_format", ["", " %H:%M", " %I:%M:%S %p"])
def test_date_formats_round_trip(date_format, time_format, tmp_path):
    frequency = "31h" if time_format else "3D"
    dates = pd.Series(pd.date_range("2021-03-01", periods=30, freq=frequency)[::-1])
    frame = pd.DataFrame({"day": dates.dt.strftime(date_format + time_format), "n": 1})
    assert (parse_content(tmp_path, frame.to_csv(index=False)).day == dates).all()


def test_sorted_rows_determine_day_and_month_order(tmp_path):
    lines = [f"{day}/{month}/2020,1" for month in (1, 2) for day in range(1, 12)]
    assert parse_content(tmp_path, join_lines("day,n", *lines)).day[1] == pd.Timestamp("2020-01-02")


def test_ambiguous_day_and_month_order_is_rejected(tmp_path):
    with raises_code("ambiguous_date_order", "'day'", "'03/04/2020'", "row 2"):
        parse_content(tmp_path, join_lines("day,n", *["03/04/2020,1", "01/02/2020,2"] * 5))


def test_invalid_date_is_reported_with_its_row(tmp_path):
    lines = [f"2020-01-{day},1" for day in range(20, 33)]
    with raises_code("invalid_date", "row 14", "'2020-01-32'"):
        parse_content(tmp_path, join_lines("day,n", *lines))


@pytest.mark.parametrize("cell", ["25/03/55", "25-Mar-55"])
def test_two_digit_year_of_an_ambiguous_century_is_rejected(cell, tmp_path):
    with raises_code("ambiguous_century", repr(cell), "row 3"):
        parse_content(tmp_path, join_lines("born,n", f"{cell[:-2]}99,1", f"{cell},2"))


@pytest.mark.parametrize(
    ("cells", "hours"),
    [
        (["1:30", "123:45", "-0:15"], [1.5, 123.75, -0.25]),
        (["1:23.40", "0:59.70"], [1.39, 0.995]),
        (["18.30.00", "06.00.36"], [18.5, 6.01]),
        (["1:30 PM", "12:00:36 AM"], [13.5, 0.01]),
    ],
)
def test_times_and_durations_become_hours(cells, hours, tmp_path):
    frame = parse_content(tmp_path, join_lines("time,n", *(f"{cell},1" for cell in cells)))
    assert frame.time.tolist() == pytest.approx(hours)


def test_numbers_are_dates_only_under_a_date_column_name(tmp_path):
    lines = ["Sample date,OrderDate,updates", "45292,20240101,45292", "45293,20240102,45293"]
    frame = parse_content(tmp_path, join_lines(*lines))
    assert frame.iloc[1].tolist() == [pd.Timestamp("2024-01-02")] * 2 + [45293]
