from dataclasses import replace

import numpy as np
from result_fixtures import get_markup_report, get_wide_report, make_importance_with_nan
from rich.cells import cell_len
from support import make_linear_network, sample_normal

import weighin as wi
from weighin.results.writers.terminal import render_text


def test_text_fits_80_columns_without_control_characters():
    report, X = get_markup_report(), sample_normal(300, 500) * 1e6
    wide_model = make_linear_network(*np.arange(500))
    methods = "permutation,sage,garson,gedeon,olden,sensitivity"
    segment = make_importance_with_nan()
    results = (
        report,
        report.effects,
        report["olden"],
        wi.permutation(wide_model, X, wide_model.predict(X)),
        wi.explain(make_linear_network(1, 2), X[:, :2], X[:, 0], methods=methods),
        replace(segment, segments={f"{'名' * 20}{i}": segment for i in range(5)}, by="\x1b[2J"),
    )
    for result in results:
        assert max(map(cell_len, repr(result).splitlines())) <= 80
        assert "\x1b" not in repr(result)
    assert "[bold]" in repr(report)


def test_truncated_names_keep_distinguishing_word():
    lines = [line for line in repr(get_wide_report()).splitlines() if line.startswith("Superp")]
    assert "binder" in lines[0]
    assert "water" in lines[1]


def test_warnings_precede_tables():
    result = wi.permutation(make_linear_network(1), sample_normal(30, 1), sample_normal(30, 1, 1))
    (warning,) = (note for note in result.notes if note.code == "below_constant_baseline")
    assert " ".join(repr(result).split()).startswith(f"- Warning: {warning}")


def test_styled_and_ascii_output():
    result = make_importance_with_nan()
    assert "\x1b[36m█" in render_text(result, styled=True)
    assert render_text(result, ascii_only=True).isascii()
