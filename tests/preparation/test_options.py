import inspect
import re
from dataclasses import fields, replace

import numpy as np
import pytest
from scoring_fixtures import LINEAR_MODEL, Y_CONTINUOUS, X
from support import raises_code

import weighin as wi
from weighin.preparation.option_table import OPTION_SPECS
from weighin.preparation.options import ROW_OPTIONS, Options
from weighin.preparation.prepare import prepare_weights_context

PUBLIC_FIELDS = [field for field in fields(Options) if not field.name.startswith("_")]


def test_field_defaults_match_option_table():
    for field in PUBLIC_FIELDS:
        assert field.default == OPTION_SPECS[field.name].default, field.name


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"scoring": "nonsense"}, "unknown_scoring"),
        ({"scoring": ["r2"]}, "invalid_scoring"),
        ({"n_repeats": 0}, "invalid_integer"),
        ({"batch_size": 1.5}, "invalid_integer"),
        ({"n_jobs": 0}, "invalid_n_jobs"),
        ({"padding": True}, "invalid_padding"),
        ({"output_kind": "odds"}, "unknown_output_kind"),
        ({"greater_is_better": "yes"}, "unknown_greater_is_better"),
        ({"greater_is_better": True, "scoring": "r2"}, "direction_without_function"),
        ({"groups": [1, 2], "time": [1, 2]}, "groups_and_time"),
    ],
)
def test_invalid_option_is_rejected(arguments, code):
    with raises_code(code):
        Options(**arguments)


def test_unused_option_is_still_validated():
    with raises_code("unknown_scoring", "nonsense"):
        wi.explain(LINEAR_MODEL, X, scoring="nonsense")


def test_from_arguments_selects_options_and_applies_overrides():
    options = Options.from_arguments({"X": X, "n_repeats": 3, "lags": True}, lags=False)
    assert (options.n_repeats, options.lags) == (3, False)


def test_generator_is_resolved_to_seed_once():
    options = Options(random_state=np.random.default_rng(1))
    assert replace(options, n_repeats=2).seed == options.seed


@pytest.mark.parametrize(
    ("row_count", "stratified", "independent"),
    [(10, 5, 20), (5000, 5, 20), (5001, 5, 15), (10_000, 5, 10), (10**6, 3, 5)],
)
def test_default_repeat_count_decreases_with_row_count(row_count, stratified, independent):
    assert Options().get_repeat_count(row_count) == stratified
    assert Options().get_repeat_count(row_count, is_stratified=False) == independent


@pytest.mark.parametrize("n_repeats", [1, 2, 3, 5])
def test_permutation_detects_nonzero_coefficients_with_small_n_repeats(n_repeats):
    for seed in range(20):
        result = wi.permutation(
            LINEAR_MODEL, X, Y_CONTINUOUS, n_repeats=n_repeats, random_state=seed
        )
        assert result.matters.tolist() == [True, True, False]


@pytest.mark.parametrize("name", ROW_OPTIONS)
def test_row_option_without_data_is_rejected(name):
    with raises_code("unsupported_option", name):
        prepare_weights_context(LINEAR_MODEL, None, Options(**{name: np.arange(10)}))


def test_docstring_describes_every_field():
    documented_names = re.findall(r"^(\w+) : ", inspect.getdoc(Options), re.MULTILINE)
    assert documented_names == [field.name for field in PUBLIC_FIELDS]


def test_constant_time_is_rejected():
    with raises_code("single_time_block", "time"):
        wi.permutation(LINEAR_MODEL, X, Y_CONTINUOUS, time=np.zeros(len(X)))
