import pandas as pd
import pytest
from matplotlib import pyplot
from result_fixtures import get_markup_report, make_importance_with_nan, render_result
from support import raises_code, sample_normal


@pytest.mark.filterwarnings("ignore:No installed font")  # a CJK font may not be installed
def test_images_contain_names_as_plain_text(tmp_path):
    report = get_markup_report()
    assert ">$x$<" in render_result(report, ".svg", tmp_path)
    report.save(tmp_path / "result.png")
    assert (tmp_path / "result.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"size": (0.5, 3)}, "invalid_figure_size"),
        ({"size": (50, 50)}, "figure_too_large"),
        ({"dpi": 1}, "invalid_integer"),
        ({"figure": "other"}, "unknown_figure"),
    ],
)
def test_save_rejects_invalid_figure_options(options, code, tmp_path):
    with raises_code(code):
        make_importance_with_nan().save(tmp_path / "result.png", **options)


def test_command_selects_figure_size_and_resolution(run_command, tmp_path):
    frame = pd.DataFrame(sample_normal(60, 2), columns=["a", "y"])
    frame.to_csv(tmp_path / "table.csv", index=False)
    arguments = tmp_path / "table.csv", "--target", "y"
    svg_path, png_path, pdf_path = (
        tmp_path / f"figure.{suffix}" for suffix in ("svg", "png", "pdf")
    )

    run_command(*arguments, "--method", "effects", "--out", svg_path)
    assert "effect on the prediction" in svg_path.read_text()

    figure_arguments = "--figure", "fit", "--size", "127x76.2mm", "--dpi", 100
    run_command(*arguments, *figure_arguments, "--out", png_path, "--out", pdf_path)
    assert pyplot.imread(png_path).shape[:2] == (300, 500)
    assert pdf_path.read_bytes().startswith(b"%PDF")

    status, _, stderr = run_command(*arguments, "--figure", "other", "--out", png_path)
    assert status == 2
    assert "'other'" in stderr
    assert "importance" in stderr
