import numpy as np
import pandas as pd
from support import has_note

from weighin.data.feature_inference import infer_features
from weighin.data.table_builder import to_table

ONE_HOT_FRAME = pd.get_dummies(pd.DataFrame({"age": range(60), "city": list("xyz") * 20}))


def test_one_hot_columns_are_merged_unless_groups_is_empty():
    table = to_table(ONE_HOT_FRAME)
    features = infer_features(table)
    assert features.names == ("age", "city")
    assert has_note(features, "one_hot_merged", "city_x")
    assert infer_features(table, groups={}).names == tuple(ONE_HOT_FRAME)


def test_explicit_groups_take_precedence_over_one_hot_detection():
    features = infer_features(to_table(ONE_HOT_FRAME), groups={"group": ["age", "city_x"]})
    assert dict(zip(features.names, features.columns, strict=True)) == {
        "group": (0, 1),
        "city": (2, 3),
    }


def test_sequence_variables_span_all_steps():
    table = to_table(np.zeros((4, 3, 2)))
    assert infer_features(table).columns == ((0, 2, 4), (1, 3, 5))
    assert infer_features(table, feature_axis=1).columns == ((0, 1), (2, 3), (4, 5))
    assert has_note(infer_features(table), "sequence_layout")


def test_lags_split_variables_into_steps():
    features = infer_features(to_table(np.zeros((4, 2, 2))), ["a", "b"], lags=True)
    assert features.names == ("a[t-1]", "a[t-0]", "b[t-1]", "b[t-0]")
    assert features.columns == ((0,), (2,), (1,), (3,))
    assert features.lag_count == 2


def test_dict_inputs_are_named_by_key_and_a_step_mask_is_one_feature():
    inputs = {"series": np.zeros((4, 3, 2)), "mask": np.ones((4, 3), bool), "age": np.zeros(4)}
    assert infer_features(to_table(inputs)).names == ("series[0]", "series[1]", "mask", "age")
