import pickle

import numpy as np
import pytest
from model_builders import build_sklearn_mlp
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from support import raises_code, sample_normal

from weighin.data.features import create_column_features
from weighin.data.table_builder import to_table
from weighin.models.capabilities import SupportsDecisions, SupportsJacobian, SupportsMargins
from weighin.models.configuration import CallSettings, ConfiguredModel, ModelConfiguration
from weighin.models.dispatch import adapt_model
from weighin.models.verification import bind_verified_model

X = sample_normal(200, 4)
LABELS = (X[:, 0] + X[:, 1] > 0).astype(int)
TABLE = to_table(X)


def bind_to_table(model):
    if not isinstance(model, ConfiguredModel):
        model = ConfiguredModel(adapt_model(model))
    return bind_verified_model(model, TABLE, create_column_features(None, 4))


def predict_all_rows(bound_model):
    return bound_model.predict(bound_model.encode(TABLE, np.arange(len(X))))


def test_only_separable_preprocessing_steps_are_precomputed():
    pipeline = make_pipeline(StandardScaler(), Normalizer(), LogisticRegression()).fit(X, LABELS)
    bound_model = bind_to_table(pipeline)
    assert len(bound_model.precomputed_steps) == len(bound_model.remaining_steps) == 1
    assert bound_model.column_to_feature.tolist() == [0, 1, 2, 3]
    assert bound_model.network is None
    np.testing.assert_allclose(predict_all_rows(bound_model), pipeline.predict_proba(X)[:, 1:])


def test_projection_wrapper_exposes_only_the_capabilities_of_its_estimator():
    pipeline = make_pipeline(PCA(2), LogisticRegression()).fit(X, LABELS)
    adapter = adapt_model(pipeline)
    assert adapter.get_capability(SupportsDecisions) is None
    assert adapter.get_capability(SupportsJacobian) is None
    margins = adapter.get_capability(SupportsMargins).predict_margins(X)
    np.testing.assert_allclose(margins, pipeline.decision_function(X))


def test_margin_response_removes_the_output_activation():
    classifier = LogisticRegression().fit(X, LABELS)
    configuration = ModelConfiguration(response="margins")
    bound_model = bind_to_table(configuration.apply(adapt_model(classifier)))
    np.testing.assert_allclose(
        bound_model.network.predict(X)[:, 0], classifier.decision_function(X)
    )


def test_decision_response_is_appended_to_the_probabilities():
    classifier = DecisionTreeClassifier(max_depth=2, random_state=0).fit(X, LABELS)
    configuration = ModelConfiguration(response="decisions")
    bound_model = bind_to_table(configuration.apply(adapt_model(classifier)))
    expected = np.c_[classifier.predict_proba(X)[:, 1], classifier.predict(X)]
    assert bound_model.adapter.outputs.has_appended_response
    np.testing.assert_array_equal(predict_all_rows(bound_model), expected)


def test_portable_model_keeps_the_estimator_as_the_reference():
    bound_model = bind_to_table(build_sklearn_mlp())
    portable = pickle.loads(pickle.dumps(bound_model.to_portable()))
    assert isinstance(portable.adapter.estimator, MLPRegressor)
    np.testing.assert_allclose(
        predict_all_rows(bind_to_table(portable)), predict_all_rows(bound_model), atol=1e-5
    )


def test_portable_model_does_not_use_an_unverified_network():
    class ClippedRegressor(MLPRegressor):
        def predict(self, X):
            return super().predict(X).clip(0, None)

    regressor = ClippedRegressor(hidden_layer_sizes=(3,), random_state=0)
    regressor.partial_fit(X, X[:, 0])
    normalizer = Normalizer().fit(X)
    bound_model = bind_to_table(ConfiguredModel(adapt_model(regressor, normalizer)))
    expected = regressor.predict(normalizer.transform(X))
    assert (expected == 0).any()
    actual = predict_all_rows(bind_to_table(bound_model.to_portable()))
    np.testing.assert_allclose(actual[:, 0], expected)


def test_portable_black_box_keeps_its_call_settings():
    classifier = DecisionTreeClassifier(max_depth=2, random_state=0).fit(X, LABELS)
    bound_model = bind_to_table(
        ConfiguredModel(adapt_model(classifier), CallSettings(batch_size=7))
    )
    portable = pickle.loads(pickle.dumps(bound_model.to_portable()))
    assert portable.settings == CallSettings(batch_size=7)
    np.testing.assert_array_equal(
        predict_all_rows(bind_to_table(portable)), predict_all_rows(bound_model)
    )


@pytest.mark.parametrize(("is_fixed", "expected_sizes"), [(False, [4, 4, 2]), (True, [4, 4, 4])])
def test_last_chunk_is_padded_only_for_a_fixed_batch_size(is_fixed, expected_sizes):
    settings = CallSettings(batch_size=4, is_batch_size_fixed=is_fixed)
    bound_model = bind_to_table(ConfiguredModel(adapt_model(lambda X: X[:, 0]), settings))
    chunks = list(bound_model.iter_chunks(TABLE.take(np.arange(10))))
    assert [len(chunk.table) for chunk in chunks] == expected_sizes
    assert [chunk.row_count for chunk in chunks] == [4, 4, 2]


@pytest.mark.parametrize(
    ("function", "code"),
    [
        (lambda X: X[:5, 0], "output_row_count_mismatch"),
        (lambda X: np.where(X[:, 0] > 0, "yes", "no"), "non_numeric_output"),
        (lambda X: np.full(len(X), np.inf), "non_finite_output"),
        (lambda X: 1.0, "non_array_output"),
    ],
)
def test_invalid_outputs_are_rejected(function, code):
    with raises_code(code):
        bind_to_table(function)
