import pytest
from support import raises_code

from weighin.data.features import create_column_features

FEATURES = create_column_features(["a", "b", "c", "d"], 4)


def test_a_group_takes_the_position_of_its_first_member():
    grouped = FEATURES.with_groups({"group": ["d", 1]})
    assert grouped.names == ("a", "group", "c")
    assert grouped.columns == ((0,), (3, 1), (2,))
    assert grouped.column_to_feature.tolist() == [0, 1, 2, 1]


def test_probes_and_category_codes_accept_names_and_indices():
    assert FEATURES.with_probes(["b", -1]).probe_mask.tolist() == [False, True, False, True]
    assert FEATURES.with_probes([]).probes == ()
    features = FEATURES.with_category_codes("c").with_category_codes([0])
    assert features.category_code_columns == {0, 2}


@pytest.mark.parametrize(
    ("method_name", "argument", "code"),
    [
        ("with_groups", ["a"], "invalid_feature_groups"),
        ("with_groups", {"group": []}, "empty_feature_group"),
        ("with_groups", {"first": ["a"], "second": [0]}, "overlapping_feature_groups"),
        ("with_groups", {"c": ["a", "b"]}, "duplicate_feature_names"),
        ("with_probes", list("abcd"), "all_features_are_probes"),
        ("with_names", "abcd", "feature_name_count_mismatch"),
        ("with_category_codes", ["z"], "unknown_column"),
        ("find_pair", ["a", 0], "invalid_feature_pair"),
    ],
)
def test_invalid_argument_raises(method_name, argument, code):
    with raises_code(code):
        getattr(FEATURES, method_name)(argument)
