import numpy as np
import pandas as pd
from study_fixtures import (
    get_note_codes,
    get_significant_features,
    make_quadratic_frame,
    run_permutation_study,
)
from support import add_noise, has_note, raises_code, sample_normal

import weighin as wi
from weighin.training.folds import assign_folds

FRAME = make_quadratic_frame()


def test_duplicate_rows_do_not_leak_into_the_held_out_folds():
    noise = pd.DataFrame(sample_normal(120, 12)).add_prefix("x")
    report = run_permutation_study(pd.concat([noise] * 4), "x0")
    assert has_note(report, "duplicate_rows", 360)
    assert has_note(report, "below_constant_baseline")
    assert not get_significant_features(report)


def test_coincidental_duplicates_are_not_grouped():
    assert "duplicate_rows" not in get_note_codes(run_permutation_study((FRAME > 0).astype(int)))


def test_each_column_decision_has_a_note():
    rng = np.random.default_rng(0)
    frame = FRAME.assign(
        number=np.arange(300),
        b=FRAME.b.mask(FRAME.index == 5),
        remark=[f"seen by desk {index}" for index in range(300)],
        site="north",
        blank=np.nan,
        kind=["odd", *rng.choice(["p", "q"], 299)],
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=300), "D"),
        c=FRAME.c.mask(FRAME.index % 9 == 0, -999),
    )
    report = run_permutation_study(frame)
    assert report["permutation"].features == ("a", "b", "c", "kind", "day", "random")
    expected_values = {
        "identifier_column": "number",
        "free_text_column": "remark",
        "constant_column": "site",
        "empty_column": "blank",
        "rare_categories_pooled": "kind",
        "dates_encoded": " day ",
        "missing_value_code": -999,
        "missing_values_imputed": " b ",
    }
    assert [code for code, v in expected_values.items() if not has_note(report, code, v)] == []


def test_ordered_categorical_keeps_its_order_and_a_class_named_na_its_rows():
    levels = ["low", "mid", "high"]
    codes = np.arange(150) % 3
    np.random.default_rng(0).shuffle(codes)
    size = pd.Categorical.from_codes(codes, levels, ordered=True)
    frame = pd.DataFrame({"size": size, "y": np.array(["Na", "NA", "K"])[codes]})
    report = wi.study(frame, "y", methods=["permutation", "effects"], cv=2, hidden=4)
    assert list(report.effects["size"].grid) == levels
    assert report["permutation"].rows == 150


def test_category_codes_are_one_hot_encoded():
    codes = np.random.default_rng(0).integers(15, size=600)
    frame = pd.DataFrame({"town": codes, "y": add_noise(1.0 * (codes % 2), 0.1)})
    report = wi.study(frame, "y", categorical=["town"])
    assert report.effects["town"].is_categorical
    assert report.settings["quality"]["linear"] > 0.9


def test_declared_groups_define_the_folds_and_are_not_a_feature():
    groups = np.random.default_rng(0).integers(30, size=300)
    stratified_folds = assign_folds(5, 300, 0, FRAME.y.to_numpy() > 0, groups)
    assert (pd.Series(stratified_folds).groupby(groups).nunique() == 1).all()
    report = run_permutation_study(FRAME.assign(ward=groups), groups="ward")
    assert "ward" not in report["permutation"].features
    assert report.settings["folds"] == "by group"
    assert has_note(report, "grouped_folds", 30)


def test_table_without_enough_rows_or_features_raises():
    with raises_code("too_few_rows", 11, 12):
        wi.study(FRAME[:11], "y")
    with raises_code("no_features", "site"):
        wi.study(FRAME[["y"]].assign(site="north"), "y")
