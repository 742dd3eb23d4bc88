"""Small models, datasets and assertions that many tests use."""

import copy
import importlib
import os
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import weighin as wi

PROJECT_ROOT = Path(__file__).parents[1]
SAMPLES_DIRECTORY = PROJECT_ROOT / "tests/samples"
SHARED_DIRECTORY = Path(os.environ.get("WEIGHIN_SHARED", PROJECT_ROOT.parent / "shared"))


def get_shared_path(name):
    """Return the path of a public dataset. If it is missing, skip the test, or fail in CI."""
    if not (SHARED_DIRECTORY / name).exists():
        message = f"{name} is not in {SHARED_DIRECTORY}"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(message)
    return SHARED_DIRECTORY / name


def import_framework(name):
    """Import an optional dependency. If it is missing, skip the test, or fail in CI."""
    return importlib.import_module(name) if os.environ.get("CI") else pytest.importorskip(name)


def make_random_weights(widths, seed=0, dtype=np.float64):
    rng = np.random.default_rng(seed)
    weights = [
        (1.5 * rng.normal(size=(fan_in, fan_out)) / fan_in**0.5).astype(dtype)
        for fan_in, fan_out in pairwise(widths)
    ]
    return weights, [rng.normal(scale=0.3, size=width).astype(dtype) for width in widths[1:]]


def make_random_network(widths, activation="relu", head="identity", seed=0, dtype=np.float64):
    return wi.Network.from_weights(*make_random_weights(widths, seed, dtype), activation, head)


def make_linear_network(*coefficients):
    return wi.Network.from_weights([np.array(coefficients, float)])


def sample_normal(row_count, column_count, seed=0):
    return np.random.default_rng(seed).normal(size=(row_count, column_count))


def add_noise(values, scale=0.3):
    return values + np.random.default_rng(99).normal(scale=scale, size=values.shape)


def sample_labels(probabilities):
    """Sample class indices from per-class probabilities, or from one column of them."""
    uniforms = np.random.default_rng(98).random((len(probabilities), 1))
    if probabilities.shape[1] == 1:
        return (uniforms < probabilities)[:, 0].astype(int)
    return (uniforms > probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1)


def wrap_as_black_box(network):
    return lambda X: network.predict(np.asarray(X))


def wrap_torch_module(module):
    """Wrap a copy of `module` in a plain function, which weighin cannot trace."""
    torch = import_framework("torch")
    module = copy.deepcopy(module).eval()
    return lambda X: module(*map(torch.tensor, X if isinstance(X, list) else [X])).detach().numpy()


def assert_same_importance(actual, expected, tolerance=1e-6):
    assert actual.features == expected.features
    scale = np.abs(expected.values).max()
    np.testing.assert_allclose(actual.values, expected.values, rtol=0, atol=tolerance * scale)


def has_note(result, code, *values):
    """Return whether `result` has a note with `code` that mentions each of `values`."""
    return any(
        note.code == code and all(str(value) in note for value in values) for note in result.notes
    )


@contextmanager
def raises_code(code, *values):
    """Assert that the block raises `WeighinError` with `code`, mentioning each of `values`."""
    with pytest.raises(wi.WeighinError) as exception_info:
        yield exception_info
    error = exception_info.value
    assert error.code == code, f"{error.code}: {error}"
    for value in values:
        assert str(value) in str(error)
