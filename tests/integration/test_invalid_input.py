"""Invalid arguments raise `WeighinError` with a specific code, and name the offending value."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import add_noise, make_linear_network, make_random_network, raises_code, sample_normal

import weighin as wi

X = pd.DataFrame(sample_normal(60, 3), columns=["age", "bmi", "dose"])
X_WITH_NAN = X.assign(bmi=X.bmi.mask(X.index == 17))
MODEL = make_linear_network(1, 2, 3)
Y = add_noise(MODEL.predict(X))[:, 0]
CLASSIFIER = LogisticRegression().fit(X, np.where(Y > 0, "yes", "no"))


@pytest.mark.parametrize(
    ("overrides", "code", "mentioned_values"),
    [
        ({"y": Y[:50]}, "row_count_mismatch", [60, "(50,)"]),
        ({"y": None}, "missing_targets", []),
        ({"y": np.ones(60)}, "constant_target", []),
        ({"y": np.where(Y > 0, Y, np.nan)}, "non_finite_target", [(Y <= 0).sum()]),
        ({"y": np.c_[Y, Y]}, "output_count_mismatch", [1, 2]),
        ({"X": X[["age", "bmi"]]}, "column_count_mismatch", [3, "2 (age, bmi)"]),
        ({"X": X.age}, "invalid_input_shape", ["reshape"]),
        ({"X": X[:1], "y": Y[:1]}, "table_too_small", [2]),
        ({"X": X_WITH_NAN}, "non_finite_input", ["bmi"]),
        ({"X": X.assign(dose=np.inf)}, "non_finite_input", ["dose"]),
        ({"X": X.assign(dose="high")}, "non_numeric_input", ["dose"]),
        ({"X": X.set_axis(["age", "age", "bmi"], axis=1)}, "duplicate_column_names", ["age"]),
        (
            {"X": X_WITH_NAN, "model": lambda X: X.sum(axis=1, skipna=False)},
            "non_finite_input",
            ["bmi"],
        ),
        ({"model": MLPRegressor()}, "model_not_fitted", ["MLPRegressor"]),
        ({"model": make_pipeline(StandardScaler(), MLPRegressor())}, "model_not_fitted", []),
        ({"model": MLPRegressor}, "model_is_class", ["MLPRegressor"]),
        ({"model": "churn.keras"}, "model_is_path", ["load_model", "churn.keras"]),
        ({"model": [np.eye(3)]}, "unsupported_model_type", ["from_weights"]),
        ({"model": lambda X: np.zeros(5)}, "output_row_count_mismatch", ["(5, 1)", 60]),
        ({"model": lambda X: 1 / 0}, "prediction_failed", ["ZeroDivisionError"]),
        (
            {"model": lambda X: np.random.default_rng().random(len(X))},
            "nondeterministic_model",
            ["dropout"],
        ),
        ({"model": CLASSIFIER.predict}, "non_numeric_output", []),
        ({"model": CLASSIFIER, "y": ["yes"] * 60}, "single_class", ["yes"]),
        (
            {"model": CLASSIFIER, "y": np.where(Y > 0, "oui", "non")},
            "unknown_class_label",
            ["oui", "no, yes"],
        ),
        (
            {"model": CLASSIFIER, "X": X.rename(columns={"dose": "sex"})},
            "column_mismatch",
            ["dose", "sex"],
        ),
        ({"model": make_random_network((3, 4))}, "class_count_mismatch", [60]),
        ({"scoring": "acuracy"}, "unknown_scoring", ["'accuracy'"]),
        ({"scoring": "accuracy"}, "metric_requires_classes", ["accuracy"]),
        ({"scoring": ["r2"]}, "invalid_scoring", []),
        ({"n_repeats": 0}, "invalid_integer", ["n_repeats"]),
        ({"n_repeats": 10**9}, "invalid_integer", ["10,000"]),
        ({"n_jobs": 0}, "invalid_n_jobs", ["n_jobs"]),
        ({"random_state": -1}, "invalid_integer", ["random_state"]),
        ({"repeats": 3}, "unknown_option", ["'repeats'"]),
        ({"output": "z"}, "unknown_output", ["'z'"]),
        ({"output_kind": "logit"}, "unknown_output_kind", ["'logits'"]),
        ({"output_kind": "probabilities", "y": Y > 0}, "probabilities_out_of_range", []),
        ({"probes": ["random"]}, "unknown_column", ["'random'"]),
        ({"probes": 1}, "invalid_probes", []),
        ({"feature_names": ["p", "q"]}, "feature_name_count_mismatch", [2, 3]),
        (
            {"feature_groups": {"g": ["age"], "h": ["age", "bmi"]}},
            "overlapping_feature_groups",
            ["age"],
        ),
        ({"sample_weight": -np.ones(60)}, "invalid_sample_weight", []),
        ({"groups": np.zeros(60)}, "single_group", []),
        ({"groups": np.zeros(3)}, "row_count_mismatch", ["groups", "(3,)"]),
        ({"lags": True}, "lags_require_sequences", []),
        ({"preprocess": StandardScaler()}, "preprocessing_failed", ["NotFittedError"]),
    ],
)
def test_permutation_rejects_invalid_arguments(overrides, code, mentioned_values):
    with raises_code(code, *mentioned_values):
        wi.permutation(**{"model": MODEL, "X": X, "y": Y} | overrides)


@pytest.mark.parametrize(
    ("call", "code", "mentioned_values"),
    [
        (lambda: wi.garson(lambda X: X), "network_required", ["function"]),
        (lambda: wi.garson(MODEL, X_WITH_NAN), "non_finite_input", ["bmi"]),
        (lambda: wi.sensitivity(MODEL, X_WITH_NAN), "non_finite_input", ["bmi"]),
        (
            lambda: wi.Network.from_weights([np.ones((3, 4)), np.ones((5, 1))]),
            "weight_shape_mismatch",
            [],
        ),
        (
            lambda: wi.Network.from_weights([np.ones((3, 4)), np.ones(4)], activation="rleu"),
            "unknown_activation",
            ["'relu'"],
        ),
        (lambda: wi.Network.from_weights([[np.nan]]), "non_finite_weights", []),
        (
            lambda: wi.Network.from_weights([np.ones((3, 4))], [np.ones(3)]),
            "bias_shape_mismatch",
            [4],
        ),
        (lambda: wi.explain(MODEL, X, methods=["permutation"]), "missing_targets", []),
        (lambda: wi.explain(MODEL, X, Y, methods=["shap"]), "unknown_method", ["'shap'"]),
        (lambda: wi.explain(MODEL, X, Y, methods=["drop_column"]), "training_required", []),
        (lambda: wi.effects(MODEL, X, kind="pdp"), "unknown_kind", ["'pdp'"]),
        (lambda: wi.sage(MODEL, X, Y, scoring="r2"), "metric_not_rowwise", []),
        (lambda: wi.drop_column(MODEL, X, Y), "invalid_estimator", []),
        (lambda: wi.study(X, "sex"), "unknown_target", ["'sex'"]),
        (lambda: wi.study(X, "age", features=["age", "bmi"]), "target_in_features", []),
        (lambda: wi.study(X[:10], "age"), "too_few_rows", [12]),
        (lambda: wi.study(X.assign(age=1), "age"), "constant_target", ["age"]),
        (lambda: wi.study(X, "age", hidden=[10**6]), "invalid_integer", ["4,096"]),
        (lambda: wi.study(X, "age", cv=1), "invalid_integer", ["cv"]),
        (lambda: wi.study(X, "age", task="classification"), "too_many_classes", [60]),
        (lambda: wi.study(X.to_numpy(), "age"), "invalid_table_type", ["ndarray"]),
    ],
)
def test_other_entry_points_reject_invalid_arguments(call, code, mentioned_values):
    with raises_code(code, *mentioned_values):
        call()
