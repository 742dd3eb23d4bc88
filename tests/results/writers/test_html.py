import os
import shutil

import pytest
from result_fixtures import (
    MARKUP_NAMES,
    extract_html_warnings,
    get_markup_report,
    get_wide_report,
    make_linear_problem,
    render_result,
)
from support import import_framework

import weighin as wi

MODEL, X, Y = make_linear_problem()
PHONE_WIDTH = 360


@pytest.fixture(scope="module")
def browser():
    executable_path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable_path and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    with import_framework("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path)


@pytest.fixture
def open_report(browser, tmp_path):
    """Return a function that opens a report, and fail on any script error or network request."""
    page, errors, request_urls = browser.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: request_urls.append(request.url))

    def open_page(report):
        report.save(tmp_path / "report.html")
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_page
    page.close()
    assert errors == []
    assert [url for url in request_urls if not url.startswith(("file:", "data:"))] == []


def test_page_escapes_names_sorts_tables_and_fits_viewport(open_report):
    page = open_report(get_markup_report())
    assert page.title() == "Feature importance for </title>"
    assert MARKUP_NAMES[0] in page.inner_text(".finding")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")

    table = page.locator("table").first
    garson_cells = table.locator("tbody td:last-child")
    table.get_by_role("button", name="Garson").click()
    percentages = [float(cell.rstrip("%")) for cell in garson_cells.all_inner_texts()]
    assert percentages == sorted(percentages, reverse=True)
    table.get_by_role("button", name="Garson").click()
    assert garson_cells.first.inner_text() == f"{min(percentages)}%"

    for width in (1280, PHONE_WIDTH):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    right_edges = page.evaluate(
        "[...document.images].map(image => image.getBoundingClientRect().right)"
    )
    assert max(right_edges) <= PHONE_WIDTH


def test_long_table_is_collapsed_until_toggled(open_report):
    page = open_report(get_wide_report())
    last_row = page.locator("table").first.locator("tbody tr").last
    assert not last_row.is_visible()
    page.locator(".row-toggle").first.check()
    assert last_row.is_visible()


def test_notebook_html_escapes_names():
    assert "<script>" not in get_markup_report()._repr_html_()


@pytest.mark.parametrize(
    ("compute_result", "code"),
    [
        (lambda: wi.permutation(MODEL, X, -Y), "below_constant_baseline"),
        (lambda: wi.permutation(MODEL, X[:6], Y[:6]), "no_intervals"),
        (lambda: wi.study(X.assign(y=Y, copy=2 * Y), "y"), "target_leakage"),
    ],
)
def test_warnings_are_highlighted_before_and_after_json_round_trip(compute_result, code, tmp_path):
    result = compute_result()
    warning = next(note for note in result.notes if note.code == code)
    assert warning in extract_html_warnings(result, tmp_path)
    result.save(tmp_path / "result.json")
    assert warning in extract_html_warnings(wi.load(tmp_path / "result.json"), tmp_path)


def test_warnings_precede_findings(tmp_path):
    page = render_result(wi.permutation(MODEL, X, -Y), ".html", tmp_path)
    assert page.index('class="warning"') < page.index('class="finding"')


def test_column_name_does_not_create_warning(tmp_path):
    frame = X.assign(**{"no better than a constant": "constant"}, y=Y)
    assert extract_html_warnings(wi.study(frame, "y"), tmp_path) == []
