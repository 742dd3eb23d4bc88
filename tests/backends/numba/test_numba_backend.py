import pickle

import numpy as np
import pytest
from support import (
    add_noise,
    assert_same_importance,
    make_random_network,
    sample_labels,
    sample_normal,
    wrap_as_black_box,
)

import weighin as wi
from weighin.backends.numba import backend as numba_backend
from weighin.backends.numba import predictor
from weighin.backends.numba.packing import pack_network

KERNEL_NAME = "run_forward_pass"


@pytest.mark.parametrize("method", [wi.permutation, wi.sage])
def test_discrete_and_grouped_columns_match_black_box(method):
    network = make_random_network((6, 20, 3), head="softmax")
    discrete_columns = np.random.default_rng(1).integers(4, size=(500, 3))
    X = np.column_stack([sample_normal(500, 3), discrete_columns])
    y, options = sample_labels(network.predict(X)), {"feature_groups": {"a": [0, 4], "b": [3, 5]}}
    expected = method(wrap_as_black_box(network), X, y, **options)
    assert_same_importance(method(network, X, y, **options), expected)


@pytest.mark.parametrize("method", [wi.sensitivity, wi.integrated_gradients])
def test_gradient_methods_do_not_run_kernel(method, monkeypatch):
    monkeypatch.setattr(predictor, KERNEL_NAME, lambda *arguments: pytest.fail("the kernel ran"))
    assert method(make_random_network((3, 8, 1)), sample_normal(200, 3)).values.all()


def test_incorrect_kernel_falls_back_to_numpy(monkeypatch):
    network, X = make_random_network((3, 8, 1)), sample_normal(200, 3)
    y = add_noise(network.predict(X))
    expected = wi.permutation(network, X, y)
    monkeypatch.setattr(predictor, KERNEL_NAME, lambda *arguments: arguments[-1].fill(0))
    assert_same_importance(wi.permutation(network, X, y), expected)


@pytest.mark.parametrize(
    ("head", "output_kind"),
    [("identity", "values"), ("identity", "logits"), ("softmax", None), ("log_softmax", None)],
)
def test_identity_and_softmax_outputs_use_closed_form_jacobian(head, output_kind, monkeypatch):
    network, X = make_random_network((3, 8, 4), "tanh", head), sample_normal(200, 3)
    kind = output_kind or {"softmax": "probabilities", "log_softmax": "log_probabilities"}[head]
    expected = wi.sensitivity(wrap_as_black_box(network), X, output_kind=kind)
    monkeypatch.setattr(
        numba_backend, "estimate_jacobian", lambda *arguments: pytest.fail("finite differences")
    )
    assert_same_importance(wi.sensitivity(network, X, output_kind=kind), expected, 1e-4)


def test_packed_network_is_picklable_after_use():
    packed = pack_network(make_random_network((3, 8, 1)))
    workspace = packed.get_workspace()
    assert pickle.loads(pickle.dumps(packed)).get_workspace().tiles.shape == workspace.tiles.shape
