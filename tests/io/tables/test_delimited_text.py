import pytest
from support import has_note, raises_code
from table_fixtures import join_lines, parse_content, read_typed_frame, write_table

from weighin.io.tables.reading import read_table


def test_semicolon_is_preferred_to_decimal_commas(tmp_path):
    frame = parse_content(tmp_path, join_lines("Title", "a;b", *["1,5;2,25"] * 9))
    assert frame.iloc[0].to_dict() == {"a": 1.5, "b": 2.25}


def test_space_aligned_numbers_may_precede_a_tab(tmp_path):
    lines = [
        f'{18 + index}.0   8   307.0      130.0\t"ford {index % 3} door"' for index in range(9)
    ]
    frame = parse_content(tmp_path, join_lines(*lines))
    assert frame.iloc[1].tolist() == [19, 8, 307, 130, "ford 1 door"]


def test_unclosed_quote_is_rejected(tmp_path):
    with raises_code("unclosed_quote", "row 3"):
        parse_content(tmp_path, join_lines("a,b", "1,2", '3,"4', *["5,6"] * 9))


def test_binary_content_is_rejected(tmp_path):
    with raises_code("undetected_encoding"):
        parse_content(tmp_path, bytes(range(256)) * 4)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_western_encodings_are_detected(encoding, tmp_path):
    towns = ["München", "Besançon", "Århus"]
    lines = [f"{town},£{index}.50,{index % 3} °C" for index, town in enumerate(towns * 4)]
    path = write_table(tmp_path, join_lines("town,cost,heat", *lines).encode(encoding))
    frame = read_typed_frame(path)
    assert frame.town[:3].tolist() == towns
    assert frame.cost[1] == 1.5
    assert has_note(read_table(path), "encoding_assumed") == (encoding != "utf-8")


@pytest.mark.parametrize("prefix", "€₹−")
def test_valid_utf8_is_never_decoded_as_a_code_page(prefix, tmp_path):
    lines = [f"Paris,{prefix}{value}" for value in range(10, 130)]
    table = read_table(write_table(tmp_path, join_lines("city,price", *lines)))
    assert table.frame.price.iloc[0] == f"{prefix}10"


def test_undefined_bytes_are_rejected_without_statistical_detection(tmp_path, monkeypatch):
    monkeypatch.setattr("bs4.dammit._chardet_dammit", lambda data: pytest.fail("detection ran"))
    with raises_code("undetected_encoding"):
        parse_content(tmp_path, join_lines("name,n", "東京　,1").encode("shift_jis"))


def test_encoding_option_selects_code_page(tmp_path):
    path = write_table(tmp_path, join_lines("город,n", "Тверь,1", "Омск,2").encode("cp1251"))
    assert read_table(path, encoding="cp1251").frame["город"].tolist() == ["Тверь", "Омск"]
    with raises_code("decoding_failed", "utf-8"):
        read_table(path, encoding="utf-8")
