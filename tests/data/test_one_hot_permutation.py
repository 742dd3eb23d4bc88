import numpy as np
import pandas as pd
import pytest
from support import add_noise, has_note, sample_normal

import weighin as wi
from weighin.data.feature_inference import infer_features
from weighin.data.table_builder import to_table

X = sample_normal(400, 3)


@pytest.mark.parametrize("drop_first", [False, True])
@pytest.mark.parametrize("is_scaled", [False, True])
def test_one_hot_columns_are_permuted_jointly(drop_first, is_scaled):
    rng = np.random.default_rng(0)
    raw = pd.DataFrame(
        {"age": X[:, 0], "has_a": rng.integers(2, size=400), "has_b": rng.integers(2, size=400)}
    )
    raw["home_land"] = rng.choice(["de", "es", "fr"], 400)
    frame = pd.get_dummies(raw, drop_first=drop_first).astype(float)
    frame = (frame - frame.mean()) / frame.std() if is_scaled else frame
    valid_encodings = {tuple(row) for row in frame.iloc[:, 3:].to_numpy()}

    def predict(rows):
        assert {tuple(row) for row in rows.iloc[:, 3:].to_numpy()} <= valid_encodings
        return rows.age + rows.home_land_fr

    result = wi.permutation(predict, frame, add_noise(predict(frame).to_numpy()))
    assert result.features == ("age", "has_a", "has_b", "home_land")
    assert has_note(result, "one_hot_merged", "home_land")
    unmerged = wi.permutation(lambda rows: rows.age, frame, add_noise(X[:, 0]), feature_groups={})
    assert unmerged.features == tuple(frame)


@pytest.mark.parametrize(
    ("first_level", "expected"), [(0, ("x0", "x1..x3")), (1, ("x0", "x1", "x2"))]
)
def test_unnamed_columns_are_merged_only_if_exactly_one_is_set_per_row(first_level, expected):
    one_hot = np.eye(3)[np.random.default_rng(0).integers(3, size=400)]
    data = np.hstack([X[:, :1], one_hot[:, first_level:]])
    assert wi.permutation(lambda X: X[:, 0], data, add_noise(X[:, 0])).features == expected


def test_rare_flags_that_are_disjoint_by_chance_stay_separate():
    frame = pd.DataFrame({"age": X[:, 0], "has_cancer": 0.0, "has_pet": 0.0})
    frame.loc[:11, "has_cancer"] = frame.loc[12:23, "has_pet"] = 1.0
    assert infer_features(to_table(frame)).names == tuple(frame)


def test_independent_flags_are_almost_never_merged():
    rng = np.random.default_rng(0)
    merge_count = 0
    for row_count, prevalence in [(2, 0.5), (8, 0.5), (40, 0.2), (300, 0.03)] * 50:
        flags = pd.DataFrame(rng.random((row_count, 3)) < prevalence).add_prefix("has_")
        merge_count += len(infer_features(to_table(flags))) < 3
    assert merge_count <= 1


def test_one_overlapping_row_in_a_large_table_prevents_merging():
    values = np.eye(2, dtype=np.int8)[np.arange(300_000) % 2]
    assert len(infer_features(to_table(values), ["is_a", "is_b"])) == 1
    values[123_457] = 1
    assert len(infer_features(to_table(values), ["is_a", "is_b"])) == 2


def test_one_hot_columns_beside_text_are_merged_in_an_object_frame():
    frame = pd.get_dummies(pd.DataFrame({"city": list("xyz") * 20}), dtype=int).assign(name="a")
    assert infer_features(to_table(frame.astype(object))).names == ("city", "name")
