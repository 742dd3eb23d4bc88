import numpy as np
import pandas as pd
import pytest
from model_builders import load_skl2onnx_sample
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor, make_column_selector
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler
from sklearn.svm import LinearSVC
from support import (
    add_noise,
    assert_same_importance,
    get_shared_path,
    has_note,
    import_framework,
    make_linear_network,
    raises_code,
    sample_normal,
)

import weighin as wi

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X_COMPLETE = pd.DataFrame(sample_normal(600, 3) * [1, 10, 100], columns=["a", "a_b", "c"])
X_COMPLETE["color"] = np.random.default_rng(1).choice(["red", "green", "blue"], 600)
X_COMPLETE.loc[77, "color"] = "rare"
X = X_COMPLETE.assign(a_b=X_COMPLETE.a_b.mask(X_COMPLETE.index % 200 == 7))
Y = add_noise((X.a + X.c / 50 + 2 * (X.color == "red")).to_numpy())


def make_encoder(imputer=None):
    numeric_steps = make_pipeline(imputer or SimpleImputer(add_indicator=True), StandardScaler())
    return ColumnTransformer(
        [("cat", OneHotEncoder(), ["color"]), ("num", numeric_steps, ["c", "a", "a_b"])]
    )


def make_mlp(mlp_type=MLPRegressor):
    return mlp_type(hidden_layer_sizes=(8,), max_iter=40, learning_rate_init=0.02, random_state=0)


def wrap_estimator(estimator):
    return lambda X: estimator.predict(X)


NETWORK_PIPELINE_FACTORIES = {
    "basic": lambda: make_pipeline(make_encoder(), make_mlp()),
    "sparse": lambda: make_pipeline(
        ColumnTransformer([("c", OneHotEncoder(), ["color"])], sparse_threshold=1), make_mlp()
    ),
    "nested": lambda: make_pipeline(
        make_pipeline(make_encoder(), "passthrough"), make_pipeline(StandardScaler(), make_mlp())
    ),
    "grid_search": lambda: GridSearchCV(
        make_pipeline(make_encoder().set_params(cat__handle_unknown="ignore"), make_mlp()),
        {"mlpregressor__alpha": [0.1]},
        cv=2,
    ),
    "transformed_target": lambda: TransformedTargetRegressor(
        make_pipeline(make_encoder(), make_mlp()), func=np.arcsinh, inverse_func=np.sinh
    ),
    "pca": lambda: make_pipeline(make_encoder(), PCA(4), StandardScaler(), make_mlp()),
}
PIPELINE_FACTORIES = NETWORK_PIPELINE_FACTORIES | {
    "polynomial": lambda: make_pipeline(make_encoder(), PolynomialFeatures(), make_mlp()),
    "knn_imputer": lambda: make_pipeline(make_encoder(KNNImputer()), make_mlp()),
    "trees": lambda: make_pipeline(make_encoder(), HistGradientBoostingRegressor(max_iter=5)),
}


@pytest.mark.parametrize("name", PIPELINE_FACTORIES)
def test_pipeline_results_match_its_black_box_predictions(name):
    model = PIPELINE_FACTORIES[name]().fit(X, Y)
    black_box = wrap_estimator(model)
    result = wi.permutation(model, X, Y)
    assert result.features == tuple(X)
    assert_same_importance(result, wi.permutation(black_box, X, Y), 1e-9)
    assert_same_importance(
        wi.sage(model, X, Y, tolerance=0.5), wi.sage(black_box, X, Y, tolerance=0.5), 1e-9
    )
    for kind in ("ale", "lek"):
        np.testing.assert_allclose(
            wi.effects(model, X, kind=kind)["color"].values,
            wi.effects(black_box, X, kind=kind)["color"].values,
            atol=1e-9,
        )
    has_weights = name in NETWORK_PIPELINE_FACTORIES
    assert ("garson" in wi.explain(model, X, Y)) == has_weights
    if has_weights:
        assert wi.garson(model).features == tuple(X)
        np.testing.assert_allclose(
            wi.sensitivity(model, X_COMPLETE).values[:3],
            wi.sensitivity(black_box, X_COMPLETE).values[:3],
            rtol=0.02,
        )


def test_separable_preprocessing_is_not_rerun_for_each_permutation():
    encoder, row_counts = make_encoder().fit(X), []
    network = make_mlp().fit(encoder.transform(X), Y)
    pipeline = make_pipeline(encoder, network)

    def transform_and_count(X):
        row_counts.append(len(X))
        return encoder.transform(X)

    result = wi.permutation(network, X, Y, preprocess=transform_and_count)
    assert sum(row_counts) <= 3 * len(Y)
    assert_same_importance(result, wi.permutation(pipeline, X, Y))
    assert_same_importance(wi.garson(network, X, preprocess=encoder), wi.garson(pipeline, X))


@pytest.fixture
def large_matrix():
    """Column 0 is normal, and column 7 is non-zero in a single row."""
    matrix = np.zeros((50_000, 100), np.float32)
    matrix[41_234, 7] = 1
    matrix[:, 0] = sample_normal(50_000, 1)[:, 0]
    return matrix


def test_category_in_a_single_row_is_traced_through_preprocessing(large_matrix):
    result = wi.permutation(
        make_linear_network(1, 1000),
        large_matrix,
        large_matrix[:, 0] + 1000 * large_matrix[:, 7],
        preprocess=lambda X: X[:, [0, 7]],
        feature_groups={},
    )
    assert result.values[7] == pytest.approx(2 * 1000**2 / 50_000, rel=0.01)


def test_batch_dependent_preprocessing_raises(large_matrix):
    with raises_code("batch_dependent_preprocessing"):
        wi.permutation(
            make_linear_network(1, 1),
            large_matrix,
            large_matrix[:, 0],
            preprocess=lambda X: X[:, :2] - X[:, :2].mean(axis=0),
            feature_groups={},
        )


def test_get_dummies_is_accepted_as_preprocess():
    model = make_linear_network(1, 0, 0.02, 0, 0, 0, 2)
    result = wi.permutation(model, X_COMPLETE, Y, preprocess=pd.get_dummies)
    assert result.values[3] == pytest.approx(8 * (X.color == "red").var(), rel=0.1)


@pytest.mark.parametrize(
    "make_model",
    [
        make_mlp,
        lambda: make_pipeline(StandardScaler(), make_mlp()),
        lambda: HistGradientBoostingRegressor(max_iter=5),
    ],
)
def test_columns_are_aligned_with_the_training_order(make_model):
    numeric_frame = X_COMPLETE.iloc[:, :3]
    model = make_model().fit(numeric_frame, Y)
    expected = wi.permutation(model, numeric_frame, Y).to_frame().value
    reordered_result = wi.permutation(model, numeric_frame[["c", "a", "a_b"]], Y)
    assert reordered_result.features == ("c", "a", "a_b")
    for result in (reordered_result, wi.permutation(model, numeric_frame.to_numpy(), Y)):
        np.testing.assert_allclose(result.to_frame().value[expected.index], expected)


def test_feature_names_reorder_the_columns_of_a_frame():
    model = make_linear_network(1, 0.02)
    result = wi.permutation(model, X[["c", "a"]], Y, feature_names=["a", "c"])
    assert_same_importance(result, wi.permutation(model, X[["a", "c"]], Y))


def test_polars_and_arrow_tables_match_pandas():
    model = make_pipeline(make_encoder(), make_mlp()).fit(X, Y)
    polars, arrow = import_framework("polars"), import_framework("pyarrow")
    expected = wi.permutation(model, X, Y)
    for table in (polars.from_pandas(X), arrow.table(X)):
        assert_same_importance(wi.permutation(model, table, polars.Series(Y)), expected)


@pytest.mark.parametrize("class_count", [2, 3])
def test_classifier_matches_its_onnx_export(class_count):
    model = make_pipeline(StandardScaler(), make_mlp(MLPClassifier))
    onnx_model, data, y = load_skl2onnx_sample(f"{class_count}_classes", model)
    result = wi.permutation(model, data, y)
    assert result.baseline == pytest.approx(log_loss(y, model.predict_proba(data)), rel=1e-5)
    assert "ZipMap" in {node.op_type for node in onnx_model.graph.node}
    assert_same_importance(wi.permutation(onnx_model, data, y), result, 1e-4)
    assert_same_importance(wi.olden(onnx_model), wi.olden(model), 1e-4)
    margin_classifier = make_pipeline(StandardScaler(), LinearSVC()).fit(data, y)
    assert wi.permutation(margin_classifier, data, y).ranking[0] == "x2"


def test_onnx_pipeline_with_one_input_per_column_is_aligned_by_name():
    # The stored sample has its own name for the categorical column.
    encoder = make_encoder(SimpleImputer())
    encoder.transformers[0] = ("cat", OneHotEncoder(), make_column_selector(dtype_exclude="number"))
    model = make_pipeline(encoder, make_mlp())
    onnx_model, data, y = load_skl2onnx_sample("columns", model)
    reversed_data = data.iloc[:, ::-1]
    assert_same_importance(
        wi.permutation(onnx_model, reversed_data, y), wi.permutation(model, reversed_data, y), 1e-4
    )


def test_published_pima_model_reproduces_its_accuracy():
    import_framework("onnx")
    table = pd.read_csv(get_shared_path("data/pima.csv"))
    model = wi.load_model(get_shared_path("models/pima.onnx"))
    _, test_set = train_test_split(table, test_size=0.2, random_state=42)
    report = wi.explain(
        model, test_set.drop(columns="Outcome"), test_set.Outcome, scoring="accuracy"
    )
    assert report["permutation"].baseline == pytest.approx(0.727, abs=0.001)
    assert report["permutation"].ranking[0] == "Glucose"
    assert "garson" in report
    assert has_note(report, "assumes_held_out_rows", 154)
