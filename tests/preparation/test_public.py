"""The signatures and docstrings of the public functions, and their examples."""

import doctest
import inspect
import re
import subprocess
import sys
from dataclasses import fields

import pytest
from support import make_linear_network, raises_code, sample_normal

import weighin as wi
from weighin.core.method_registry import METHODS, Requirement
from weighin.preparation.options import ROW_OPTIONS, Options

TYPE_NAMES = {"Attributions", "Effects", "Importance", "Network", "Report", "WeighinError"}
PUBLIC_FUNCTIONS = {name: getattr(wi, name) for name in wi.__all__ if name not in TYPE_NAMES}
PUBLIC_FUNCTIONS["from_weights"] = wi.Network.from_weights
OPTION_DEFAULTS = {field.name: field.default for field in fields(Options) if field.name[0] != "_"}
LIMIT_OPTIONS, STOPPING_OPTIONS = {"budget", "timeout"}, {"tolerance", "top_k"}
METRIC_OPTIONS = {"scoring", "greater_is_better"}


def list_expected_options(name):
    if name == "explain":
        return set(OPTION_DEFAULTS)
    spec = METHODS[name]
    expected = set(OPTION_DEFAULTS) - {*METRIC_OPTIONS, *ROW_OPTIONS, "n_repeats"}
    if spec.requirement == Requirement.WEIGHTS:
        expected -= LIMIT_OPTIONS | STOPPING_OPTIONS
    expected -= STOPPING_OPTIONS if name == "effects" else set()
    expected |= set(spec.row_options)
    expected |= METRIC_OPTIONS if spec.requirement == Requirement.TARGETS else set()
    return expected | ({"n_repeats"} if spec.has_repeats else set())


@pytest.mark.parametrize("name", PUBLIC_FUNCTIONS)
def test_docstring_lists_all_parameters_and_return_value(name):
    function = PUBLIC_FUNCTIONS[name]
    docstring = inspect.getdoc(function)
    documented_names = re.findall(r"^(\w+) : ", docstring, re.MULTILINE)
    assert documented_names == list(inspect.signature(function).parameters)
    assert "\n\nReturns\n-------\n" in docstring


@pytest.mark.parametrize("name", PUBLIC_FUNCTIONS)
def test_docstring_example_passes(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    docstring = inspect.getdoc(PUBLIC_FUNCTIONS[name])
    test = doctest.DocTestParser().get_doctest(docstring, {}, name, None, 0)
    assert any(example.want for example in test.examples)
    assert not doctest.DocTestRunner().run(test).failed


@pytest.mark.parametrize("name", sorted({*METHODS, "explain"} - {"drop_column"}))
def test_signature_has_shared_options_with_shared_defaults(name):
    parameters = inspect.signature(PUBLIC_FUNCTIONS[name]).parameters
    defaults = {key: parameters[key].default for key in OPTION_DEFAULTS if key in parameters}
    assert defaults == {key: OPTION_DEFAULTS[key] for key in list_expected_options(name)}


def test_misspelled_option_suggests_closest_name():
    X = sample_normal(20, 1)
    with raises_code("unknown_option", "'n_repeats'?") as exception_info:
        wi.permutation(make_linear_network(1), X, X, repeats=3)
    assert isinstance(exception_info.value, TypeError)


def test_messages_use_option_syntax_of_caller(run_command, tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("a,y\n" + "".join(f"{index**2},{index % 5}\n" for index in range(60)))
    with raises_code("invalid_integer", "n_repeats"):
        wi.study(path, "y", n_repeats=0)
    error_output = run_command(path, "--target", "y", "--repeats", 0)[2]
    assert "--repeats" in error_output
    assert "n_repeats" not in error_output
    notes = " ".join(wi.study(path, "y").notes)
    assert "task='classification'" in notes
    assert "--" not in notes
    assert "--task classification" in run_command(path, "--target", "y")[2]


def test_public_functions_work_without_docstrings():
    program = "import weighin as wi; wi.Selector; wi.garson(wi.Network.from_weights([[1, 2]]))"
    assert subprocess.run([sys.executable, "-OO", "-c", program]).returncode == 0
