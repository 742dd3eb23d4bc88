import os
import subprocess
import sys

import numpy as np
import pytest
from support import PROJECT_ROOT, make_random_network, sample_normal

from weighin.backends.numba.layout import ActivationCode
from weighin.data.row_batch import RowBatch
from weighin.data.sampling_units import draw_derangements
from weighin.evaluation.perturbations import FeatureReplacement, RowPairs
from weighin.metrics.links import IDENTITY_LINK
from weighin.network.activations import DERIVATIVES, ELEMENTWISE_ACTIVATIONS
from weighin.preparation.options import Options
from weighin.preparation.prepare import prepare_unscored_context


def predict_with_kernel(network, X, feature_index, donors):
    context, rows = prepare_unscored_context(network, X, Options()), np.arange(len(X))
    assert context.backend.is_kernel_verified  # otherwise the back end falls back to NumPy
    batch = RowBatch.from_rows(context.sample.table, rows)
    evaluator = context.backend.load_batch(batch, IDENTITY_LINK)
    return evaluator.predict_perturbed(FeatureReplacement(feature_index, RowPairs(rows, donors)))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-12)])
@pytest.mark.parametrize("activation", ELEMENTWISE_ACTIVATIONS)
def test_kernel_matches_numpy(activation, dtype, tolerance):
    rng = np.random.default_rng(len(activation))
    for depth in range(4):
        widths = (4, *rng.integers(1, 150, depth), rng.integers(1, 4))
        network = make_random_network(widths, activation, dtype=dtype)
        X = (sample_normal(53, 4) * [1, 1, 30, 1]).astype(dtype)
        donors = draw_derangements(53, int(rng.integers(1, 8)), rng)
        inputs = X.repeat(donors.shape[1], axis=0)
        inputs[:, 2] = X[donors.ravel(), 2]
        actual, expected = predict_with_kernel(network, X, 2, donors), network.predict(inputs)
        atol = tolerance * max(np.abs(expected).max(), 1)
        np.testing.assert_allclose(actual, expected, atol=atol, rtol=0)


def test_kernel_matches_numpy_with_narrow_registers(tmp_path):
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    process = subprocess.run(
        [sys.executable, "-m", "pytest", f"{__file__}::test_kernel_matches_numpy", "-k", "float32"],
        cwd=PROJECT_ROOT,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout


def test_every_elementwise_activation_has_code():
    assert {code.name.lower() for code in ActivationCode} == set(ELEMENTWISE_ACTIVATIONS)


@pytest.mark.parametrize("activation", ELEMENTWISE_ACTIVATIONS)
def test_activation_derivatives_match_finite_differences(activation):
    z, function = np.linspace(-4, 4, 40), ELEMENTWISE_ACTIVATIONS[activation]
    expected = (function(z + 1e-6, 0.3) - function(z - 1e-6, 0.3)) / 2e-6
    actual = DERIVATIVES[activation](z, function(z, 0.3), 0.3)
    np.testing.assert_allclose(actual, expected, atol=1e-7)
