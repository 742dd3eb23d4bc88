import json

import numpy as np
import pytest
from result_fixtures import extract_html_warnings, get_markup_report, make_segmented_problem
from support import SAMPLES_DIRECTORY, raises_code

import weighin as wi
from weighin.core.notes import Note, create_warning


def save_and_load(result, directory):
    result.save(directory / "result.json", include_rows=True)
    return wi.load(directory / "result.json")


def assert_json_contains(actual, expected):
    """Assert that `actual` has every key and value of `expected`, except the format version."""
    if isinstance(expected, dict):
        for key in expected.keys() - {"version"}:
            assert_json_contains(actual[key], expected[key])
    elif isinstance(expected, list):
        for actual_element, expected_element in zip(actual, expected, strict=True):
            assert_json_contains(actual_element, expected_element)
    else:
        assert actual == expected


def test_json_round_trip_preserves_equality(tmp_path):
    report = get_markup_report()
    non_finite = wi.Importance(
        "sage", ("a", "b"), np.array([np.nan, np.inf]), baseline=np.nan, constant_baseline=1.0
    )
    for result in (report, report["permutation"], report.effects, non_finite):
        assert save_and_load(result, tmp_path) == result
    assert save_and_load(non_finite, tmp_path) != report["garson"]


def test_json_round_trip_preserves_segments_of_effects_and_attributions(tmp_path):
    model, X, _ = make_segmented_problem(60)
    effects, attributions = wi.effects(model, X, by="site"), wi.shapley(model, X, by="site")
    loaded_effects = save_and_load(effects, tmp_path)
    assert loaded_effects == effects
    assert type(loaded_effects.segments[1]) is wi.Effects
    loaded_attributions = save_and_load(attributions, tmp_path)
    assert loaded_attributions == attributions
    assert type(loaded_attributions.importance().segments[1]) is wi.Importance


def test_json_round_trip_preserves_note_codes_and_kinds(tmp_path):
    # The first text contains a phrase that identifies a warning in version 1 only.
    notes = (Note("no better than a constant", code="first"), create_warning("b", code="second"))
    for count in (1, 2):
        result = wi.Importance("olden", ("a",), np.ones(1), notes=notes[:count])
        loaded_notes = save_and_load(result, tmp_path).notes
        expected = [("first", "note"), ("second", "warning")][:count]
        assert [(note.code, note.kind) for note in loaded_notes] == expected


@pytest.mark.parametrize("version", [1, 2])
def test_stored_sample_loads_without_data_loss(version, tmp_path):
    sample_path = SAMPLES_DIRECTORY / f"report_v{version}.json"
    report = wi.load(sample_path)
    assert report["permutation"].ranking[0] == "a"
    assert report["permutation"].matters.dtype == bool
    assert {note.code for note in report.notes} == {""}
    report.save(tmp_path / "copy.html")
    assert "<table>" in (tmp_path / "copy.html").read_text()
    report.save(tmp_path / "copy.json")
    document = json.loads((tmp_path / "copy.json").read_text())
    assert document["version"] == 2
    assert_json_contains(document, json.loads(sample_path.read_text()))


def test_version_2_sample_has_segments_pairs_attributions_and_surfaces():
    report = wi.load(SAMPLES_DIRECTORY / "report_v2.json")
    assert report["permutation"].segments[1].compare("a", "b").p_value < 0.01
    assert report.interactions.pairs[1] == ("a", "site")
    assert report.attributions.rows == (3,)
    assert report.effects["a", "site"].values.ndim == 3


def test_version_1_warnings_are_identified_by_text(tmp_path):
    document = json.loads((SAMPLES_DIRECTORY / "report_v1.json").read_text())
    warning = "No intervals or verdicts: too few rows."
    document["notes"] = document["results"][0]["notes"] = ["A note.", warning]
    (tmp_path / "v1.json").write_text(json.dumps(document))
    report = wi.load(tmp_path / "v1.json")
    assert extract_html_warnings(report, tmp_path) == [warning]
    assert [note.kind for note in report["permutation"].notes] == ["note", "warning"]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ('{"format": "weighin", "version": 99}', "unsupported_format_version"),
        ("[]", "not_a_result"),
        ('{"for', "unreadable_result"),
        ('{"format": "weighin", "version": 2, "type": "Other"}', "unreadable_result"),
        ('{"format": "weighin", "version": 2, "type": "Importance"}', "unreadable_result"),
    ],
)
def test_load_rejects_other_json(text, code, tmp_path):
    (tmp_path / "other.json").write_text(text)
    with raises_code(code, "other.json"):
        wi.load(tmp_path / "other.json")
