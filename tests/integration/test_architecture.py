"""Structural rules that import-linter cannot express."""

import ast
import subprocess
import sys
from importlib import import_module

import pytest
from support import PROJECT_ROOT

import weighin as wi
from weighin.core.method_registry import METHODS

PACKAGE_DIRECTORY = PROJECT_ROOT / "src/weighin"
FRAMEWORKS = {"torch", "keras", "tensorflow", "jax", "onnx", "onnxruntime"}


def find_calls(*function_names):
    """Yield the relative path and the node of each call to one of `function_names`."""
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Call) and ast.unparse(node.func) in function_names:
                yield path.relative_to(PACKAGE_DIRECTORY).as_posix(), node


@pytest.mark.parametrize("spec", METHODS.values(), ids=list(METHODS))
def test_registered_method_module_defines_function_and_estimator(spec):
    module = import_module(spec.module_name)
    assert getattr(wi, spec.name) is getattr(module, spec.name)
    assert callable(getattr(module, f"estimate_{spec.name}"))


def test_every_export_is_visible_to_type_checkers():
    source = (PACKAGE_DIRECTORY / "__init__.py").read_text("utf-8")
    assert [name for name in wi.__all__ if f"{name} as {name}" not in source] == []


def test_every_error_and_note_has_a_code():
    calls = find_calls("WeighinError", "UnknownOptionError", "Note")
    without_code = [
        f"{path}:{call.lineno}"
        for path, call in calls
        if "code" not in {keyword.arg for keyword in call.keywords}
    ]
    assert without_code == []


def test_only_the_listed_modules_open_thread_pools():
    paths = {path for path, _ in find_calls("open_thread_pool", "ThreadPoolExecutor")}
    assert paths == {
        "core/parallel.py",
        "execution/local_executor.py",
        # Verification precedes the jobs, and per-feature statistics follow them.
        "models/network_verification.py",
        "methods/feature_threads.py",
    }


@pytest.mark.parametrize(
    ("program", "forbidden_modules"),
    [
        ("from weighin.cli.main import main; main([])", {"numpy", "pandas"}),
        (
            "from weighin import *; garson(Network.from_weights([[1, 2]]))",
            FRAMEWORKS | {"dask", "matplotlib"},
        ),
        (
            "import weighin as wi; wi.explain(lambda X: X[:, 0], [[1], [2], [4]], [1, 2, 4])",
            FRAMEWORKS | {"sklearn", "cattrs", "array_api_compat"},
        ),
    ],
)
def test_slow_imports_are_deferred(program, forbidden_modules):
    command = [sys.executable, "-c", program + "; import sys; print(*sys.modules)"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not forbidden_modules & set(process.stdout.split())
