"""`study` on unmodified public datasets, and on tables whose true effects are known."""

import pytest
from study_fixtures import get_features_by_verdict, run_permutation_study
from support import get_shared_path, has_note

import weighin as wi


def test_titanic_importance_matches_the_reference_values():
    features = ["Pclass", "Sex", "Fare", "Embarked"]
    path = get_shared_path("data/titanic.csv")
    result = wi.study(path, "Survived", features=features, scoring="accuracy")["permutation"]
    frame = result.to_frame()
    assert result.ranking[:2] == ("Sex", "Pclass")
    assert 0.78 <= result.baseline <= 0.82
    assert 0.57 <= frame.shuffled["Sex"] <= 0.65
    assert frame.low["random"] < 0 < frame.high["random"]


@pytest.mark.parametrize(
    ("file_name", "target", "options", "min_score", "expected_note"),
    [
        ("titanic.csv", "survived", {}, 0.80, ("identifier_column", "PassengerId")),
        ("titanic3.xls", "survived", {}, 0.95, ("target_leakage_by_missingness", "body")),
        (
            "california_housing.csv",
            "median_house_value",
            {},
            0.80,
            ("rare_categories_pooled", "ocean_proximity"),
        ),
        ("bike_hour.csv", "cnt", {}, 0.99, ("target_leakage_by_sum", "casual, registered")),
        (
            "bike_hour.csv",
            "cnt",
            {"drop": ["casual", "registered"], "time": False},
            0.93,
            ("dates_encoded", "dteday"),
        ),
        ("adult.data", -1, {}, 0.85, ("no_header",)),
        ("winequality-red.csv", "quality", {}, 0.34, ("duplicate_rows", 240)),
        (
            "penguins_raw.csv",
            "Species",
            {"drop": "Sample Number"},
            0.97,
            ("constant_column", "Region, Stage"),
        ),
        (
            "air_quality.csv",
            "CO(GT)",
            {"na_values": -200},
            0.80,
            ("missing_target_rows", "1,683", "CO(GT)"),
        ),
        ("telco_churn.csv", "Churn", {}, 0.79, ("missing_values_imputed", "TotalCharges")),
        ("pima.csv", "Outcome", {}, 0.74, ("classification_task", 2)),
    ],
)
def test_public_dataset_needs_no_cleaning(file_name, target, options, min_score, expected_note):
    report = run_permutation_study(get_shared_path(f"data/{file_name}"), target, **options)
    assert report.settings["quality"]["model"] >= min_score
    assert has_note(report, *expected_note)


def test_coordinates_of_large_spatial_data_are_significant():
    path = get_shared_path("data/california_housing.csv")
    report = run_permutation_study(path, "median_house_value")
    assert get_features_by_verdict(report, "yes") >= {"longitude", "latitude", "median_income"}


@pytest.mark.parametrize(
    ("name", "target", "options", "relevant_features", "null_features"),
    [
        ("heli30", "ave", {"drop": "logSD"}, {"A", "R", "W", "L"}, set()),
        ("stackloss", "stack.loss", {}, {"Air.Flow", "Water.Temp"}, {"Acid.Conc."}),
        ("bbd17", "Removal", {}, {"pH", "Dose", "Time"}, set()),
        ("patients", "bp", {}, {"dose"}, {"height", "weight", "age"}),
        ("spatial", "biomass", {}, set(), {"ndvi", "clay", "slope", "rain"}),
        ("runoff_ymd", "Qmm", {"lags": 4}, {"P[t-1]", "P[t-3]"}, {"Day"}),
        ("rare", "died", {}, {"lactate"}, {"n1", "n2", "n3", "n4"}),
    ],
)
def test_verdicts_match_the_known_effects(name, target, options, relevant_features, null_features):
    report = run_permutation_study(get_shared_path(f"cases/study/{name}.csv"), target, **options)
    assert get_features_by_verdict(report, "yes") >= relevant_features
    assert get_features_by_verdict(report, "no") >= null_features
