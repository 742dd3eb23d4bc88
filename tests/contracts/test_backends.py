"""One contract for every back end, checked against direct predictions."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import softmax
from support import import_framework, make_random_network, sample_normal, wrap_as_black_box

from weighin.backends.black_box.backend import BlackBoxBackend
from weighin.backends.composite import EnsembleMember, FoldBackend, create_ensemble_backend
from weighin.backends.numba.backend import NumbaBackend
from weighin.backends.selection import create_backend
from weighin.core.arrays import to_host
from weighin.core.target_types import OutputKind, TargetType
from weighin.data.features import create_column_features
from weighin.data.row_batch import RowBatch
from weighin.data.table import SparseTable
from weighin.data.table_builder import to_table
from weighin.evaluation.backend import Backend
from weighin.evaluation.perturbations import (
    FeatureReplacement,
    IntegrationPath,
    RowPairs,
    SeparateReplacements,
    SequentialReplacement,
)
from weighin.evaluation.reducers.base import PredictionGather
from weighin.metrics.links import IDENTITY_LINK
from weighin.metrics.output_spec import OutputSpec
from weighin.models.configuration import CallSettings, ConfiguredModel
from weighin.models.dispatch import adapt_model

NETWORK = make_random_network((4, 9, 2), "tanh")
OTHER_NETWORK = make_random_network((4, 6, 2), "tanh", seed=1)
X = np.column_stack([sample_normal(50, 3), np.arange(50) % 3])
FEATURES = create_column_features(None, 4).with_groups({"pair": [0, 2]})
FEATURE_COLUMNS = [[0, 2], [1], [3]]
FOLDS = np.arange(50) % 2
PAIRS = RowPairs(np.arange(5, 45), np.random.default_rng(1).integers(50, size=(40, 3)))
ALL_ROWS = np.arange(50)
SOFTMAX_LINK = OutputSpec(TargetType.MULTICLASS, OutputKind.LOGITS, ("a", "b")).link


class Subject(NamedTuple):
    backend: Backend
    batch: RowBatch
    # Maps inputs, and the row that each one derives from, to the expected outputs.
    predict: Callable = lambda inputs, rows: NETWORK.predict(inputs)


def build_untraceable_module():
    torch = import_framework("torch")
    first, last = (
        [torch.tensor(layer.weights), torch.tensor(layer.bias)] for layer in NETWORK.layers
    )

    class UntraceableModule(torch.nn.Module):
        def forward(self, x):
            return torch.addmm(last[1], torch.addmm(first[1], x, first[0]).tanh(), last[0])

    module = UntraceableModule()
    module.register_buffer("precision", first[0])
    return module


def create_subject(backend_class, *models, data=X, device=None):
    table = to_table(data)
    configured = [
        ConfiguredModel(adapt_model(model, has_data=True), CallSettings(device=device))
        for model in models
    ]
    backend = create_backend(configured, table, FEATURES)
    assert type(backend) is backend_class
    return Subject(backend, RowBatch.from_rows(table, ALL_ROWS))


def create_device_subject(class_name, model):
    import_framework("torch")
    from weighin.backends.torch import backend

    return create_subject(getattr(backend, class_name), model, device="cpu:0")


def create_sparse_subject(backend_class, model):
    table = SparseTable(sparse.csr_matrix(X), to_table(X).inputs)
    return create_subject(backend_class, model, data=table)


def create_fold_subject():
    backend, batch, _ = create_subject(FoldBackend, NETWORK, wrap_as_black_box(OTHER_NETWORK))

    def predict_by_fold(inputs, rows):
        return np.where(FOLDS[rows, None], OTHER_NETWORK.predict(inputs), NETWORK.predict(inputs))

    return Subject(backend, replace(batch, folds=FOLDS), predict_by_fold)


def create_ensemble_subject():
    first = create_subject(NumbaBackend, NETWORK)
    second = create_subject(BlackBoxBackend, wrap_as_black_box(OTHER_NETWORK))
    members = [EnsembleMember(member.backend, IDENTITY_LINK) for member in (first, second)]
    return Subject(
        create_ensemble_backend(members, first.batch.table, FEATURES),
        first.batch,
        lambda inputs, rows: (NETWORK.predict(inputs) + OTHER_NETWORK.predict(inputs)) / 2,
    )


SUBJECT_FACTORIES = {
    "network": lambda: create_subject(NumbaBackend, NETWORK),
    "function": lambda: create_subject(BlackBoxBackend, wrap_as_black_box(NETWORK)),
    "frame": lambda: create_subject(
        BlackBoxBackend, lambda frame: NETWORK.predict(frame.to_numpy()), data=pd.DataFrame(X)
    ),
    "torch": lambda: create_subject(BlackBoxBackend, build_untraceable_module()),
    "device_network": lambda: create_device_subject("DeviceNetworkBackend", NETWORK),
    "device_module": lambda: create_device_subject(
        "DeviceBlackBoxBackend", build_untraceable_module()
    ),
    "sparse_network": lambda: create_sparse_subject(NumbaBackend, NETWORK),
    "sparse_function": lambda: create_sparse_subject(
        BlackBoxBackend, lambda inputs: NETWORK.predict(sparse.csr_matrix(inputs).toarray())
    ),
    "folds": create_fold_subject,
    "ensemble": create_ensemble_subject,
}


@pytest.fixture(params=SUBJECT_FACTORIES)
def subject(request):
    return SUBJECT_FACTORIES[request.param]()


@pytest.fixture
def evaluator(subject):
    return subject.backend.load_batch(subject.batch, IDENTITY_LINK)


def assert_close(actual, expected, tolerance=1e-12):
    actual = to_host(actual)
    assert actual.dtype == np.float64
    np.testing.assert_allclose(actual, expected, atol=tolerance)


def differentiate_numerically(function, points):
    differences = [function(points + step) - function(points - step) for step in 1e-6 * np.eye(4)]
    return np.stack(differences, axis=2) / 2e-6


def test_baseline_predictions_match_model(subject, evaluator):
    assert_close(evaluator.baseline_predictions, subject.predict(X, ALL_ROWS))


def test_outputs_and_batches_without_folds_come_from_first_model(subject):
    backend, batch = subject.backend, replace(subject.batch, folds=None)
    expected = subject.predict(X, np.zeros(len(X), int))
    assert_close(backend.predict_outputs(batch.table, ALL_ROWS), expected)
    assert_close(backend.load_batch(batch, IDENTITY_LINK).baseline_predictions, expected)


@pytest.mark.parametrize("features", [0, 1, 2, (1, 2), (0, 1)])
def test_feature_replacement_matches_model(subject, evaluator, features):
    rows, donors = PAIRS.flattened
    columns = np.concatenate([FEATURE_COLUMNS[index] for index in np.atleast_1d(features)])
    inputs = X[rows]
    inputs[:, columns] = X[donors][:, columns]
    replacement, expected = FeatureReplacement(features, PAIRS), subject.predict(inputs, rows)
    assert_close(evaluator.predict_perturbed(replacement), expected)
    assert_close(evaluator.reduce_perturbed(replacement, PredictionGather()), expected)


def test_separate_replacements_match_single_ones(evaluator):
    donors = np.random.default_rng(3).integers(50, size=(2, 50, 3))
    expected = [
        to_host(evaluator.predict_perturbed(FeatureReplacement(index, RowPairs(ALL_ROWS, pairs))))
        for index, pairs in zip((2, 0), donors, strict=True)
    ]
    actual = evaluator.predict_separately(SeparateReplacements((2, 0), donors))
    assert_close(actual, np.vstack(expected))


def test_sequential_replacement_matches_model(subject, evaluator):
    rows, donors = PAIRS.flattened
    orders = np.random.default_rng(2).permuted(np.tile(np.arange(3), (40, 1)), axis=1)
    inputs, steps = X[rows], evaluator.predict_sequence(SequentialReplacement(orders, PAIRS))
    for features, predictions in zip(orders.repeat(3, axis=0).T, steps, strict=True):
        for pair, feature in enumerate(features):
            inputs[pair, FEATURE_COLUMNS[feature]] = X[donors[pair], FEATURE_COLUMNS[feature]]
        assert_close(predictions, subject.predict(inputs, rows))


def test_predict_at_matches_model(subject, evaluator):
    assert_close(evaluator.predict_at(X + 0.25), subject.predict(X + 0.25, ALL_ROWS))


def test_gradients_match_finite_differences(subject, evaluator):
    gradients = evaluator.compute_gradients(IntegrationPath.from_points(X), X.std(axis=0))
    expected = differentiate_numerically(lambda points: subject.predict(points, ALL_ROWS), X)
    assert_close(gradients, expected, 1e-4)


def test_path_gradients_sum_to_prediction_difference(subject, evaluator):
    nodes, weights = np.polynomial.legendre.leggauss(24)
    path = IntegrationPath(X / 2, X, (nodes + 1) / 2, weights / 2)
    gradients = evaluator.compute_gradients(path, X.std(axis=0))
    expected = subject.predict(X, ALL_ROWS) - subject.predict(X / 2, ALL_ROWS)
    assert_close(np.einsum("roc,rc->ro", gradients, X / 2), expected, 1e-4)


def test_link_applies_to_predictions_and_gradients(subject):
    def predict_probabilities(points):
        return softmax(subject.predict(points, ALL_ROWS), axis=1)

    evaluator = subject.backend.load_batch(subject.batch, SOFTMAX_LINK)
    assert_close(evaluator.baseline_predictions, predict_probabilities(X))
    gradients = evaluator.compute_gradients(IntegrationPath.from_points(X), X.std(axis=0))
    assert_close(gradients, differentiate_numerically(predict_probabilities, X), 1e-4)


def test_loading_does_not_read_rows(subject):
    subject.backend.load_batch(replace(subject.batch, row_indices=ALL_ROWS + 1000), IDENTITY_LINK)


def test_concurrent_first_use_computes_baseline_once(evaluator):
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: evaluator.baseline_predictions, range(4))
    assert all(other is first for other in others)
