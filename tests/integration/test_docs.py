"""Run the examples in the README, docs/ and examples/, and check the output that they show."""

import re
import runpy
import shlex

import pytest
from support import PROJECT_ROOT, get_shared_path, import_framework

import weighin as wi
from weighin.core.method_registry import METHODS

DOCS_DIRECTORY = PROJECT_ROOT / "docs"
PAGES = [PROJECT_ROOT / "README.md", *sorted(DOCS_DIRECTORY.rglob("*.md"))]
NUMBER_PATTERN = r"(?<![\w.])-?\d+\.\d+"


def find_code_blocks(page, language):
    pattern = rf"^```{language}\n(.*?)^```"
    return re.findall(pattern, page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def parametrize_pages(language):
    pages = [page for page in PAGES if find_code_blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def resolve_argument(argument):
    """Resolve an input file's name to the repository or to the public datasets."""
    if not re.fullmatch(r"[\w/-]+\.(?:csv|onnx)", argument):
        return argument
    if "/" in argument:
        return PROJECT_ROOT / argument
    return get_shared_path(f"{'models' if argument.endswith('onnx') else 'data'}/{argument}")


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@parametrize_pages("python")
def test_python_examples_pass_their_assertions(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for source in find_code_blocks(page, "python"):
        assert re.search(r"^assert ", source, re.MULTILINE), source
        exec(source, namespace)


@parametrize_pages("console")
def test_commands_print_the_documented_output(page, tmp_path, monkeypatch, run_command):
    monkeypatch.chdir(tmp_path)
    for block in find_code_blocks(page, "console"):
        command_line, *documented_lines = block.splitlines()
        status, output, errors = run_command(*map(resolve_argument, shlex.split(command_line)[2:]))
        assert status == 0, errors
        documented_words = set(re.findall(r"[A-Za-z]{4,}", "\n".join(documented_lines)))
        assert documented_words <= set(re.findall(r"[A-Za-z]+", output))
        assert_numbers_match(documented_lines, output.splitlines())


def assert_numbers_match(documented_lines, output_lines):
    """Compare lines that start with the same word. Training differs slightly between processors."""
    for line in documented_lines:
        if not (expected := list(map(float, re.findall(NUMBER_PATTERN, line)))):
            continue
        candidates = [
            list(map(float, re.findall(NUMBER_PATTERN, output_line)))
            for output_line in output_lines
            if output_line.split()[:1] == line.split()[:1]
        ]
        tolerance = 0.05 * max(map(abs, expected))
        assert pytest.approx(expected, abs=tolerance) in candidates, line


def test_relative_links_resolve():
    broken_links = []
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            path = page.parent / target if target else page
            if not path.exists() or (anchor and anchor not in list_anchors(path)):
                broken_links.append(f"{page.name}: {target}#{anchor}")
    assert broken_links == []


def test_every_method_has_a_page():
    assert {page.stem for page in (DOCS_DIRECTORY / "methods").iterdir()} >= set(METHODS)


def test_garson_example_ranks_the_strong_input_first():
    import_framework("keras")
    namespace = runpy.run_path(str(PROJECT_ROOT / "examples/garson_keras.py"))
    assert wi.garson(namespace["model"]).ranking == ("x0", "x1")


def test_titanic_example_matches_published_ranking(monkeypatch):
    import_framework("keras")
    monkeypatch.setattr("sys.argv", ["", str(get_shared_path("data/titanic.csv"))])
    namespace = runpy.run_path(str(PROJECT_ROOT / "examples/titanic_keras.py"))
    assert namespace["report"]["permutation"].ranking[:2] == ("Sex", "Pclass")
    assert namespace["conditional"] < namespace["marginal"]


def test_api_pages_match_the_docstrings():
    expected = runpy.run_path(str(PROJECT_ROOT / "scripts/make_api.py"))["generate_pages"]()
    stored = {path.name: path.read_text("utf-8") for path in (DOCS_DIRECTORY / "api").iterdir()}
    assert stored == expected, "Run scripts/make_api.py"
