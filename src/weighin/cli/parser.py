"""Define the command-line flags and their help texts."""

import argparse
import re
from collections.abc import Sequence
from typing import NoReturn

from weighin.cli.arguments import Arguments, validate_arguments
from weighin.core.errors import WeighinError
from weighin.core.method_registry import METHODS
from weighin.core.version import VERSION

_EXAMPLES = """examples:
  weighin train.csv --target Survived                   train and explain a network
  weighin test.csv --target Exited --model churn.keras  explain a saved model
  weighin --model churn.keras                           weight methods, without data
  weighin --demo --out report.html                      run on a bundled dataset
"""
_FIGURE_SIZE = re.compile(r"(?P<width>\d+\.?\d*)[x×,](?P<height>\d+\.?\d*)(?P<unit>in|cm|mm)?")
_UNITS_PER_INCH = {"in": 1.0, "cm": 2.54, "mm": 25.4}


class _RaisingParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise WeighinError(f"{message}. See weighin --help.", code="invalid_arguments")


def parse_arguments(argv: Sequence[str]) -> Arguments:
    arguments = Arguments(**vars(build_parser().parse_args(argv)))
    validate_arguments(arguments)
    return arguments


def build_parser() -> argparse.ArgumentParser:
    parser = _RaisingParser(
        prog="weighin",
        usage="weighin [TABLE] [--target COLUMN] [--model FILE] [options]",
        description="Feature importance for neural networks, with confidence intervals.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"weighin {VERSION}")
    _add_data_arguments(parser)
    _add_analysis_arguments(parser)
    _add_output_arguments(parser)
    _add_training_arguments(parser)
    _add_model_arguments(parser)
    _add_sampling_arguments(parser)
    return parser


def _add_data_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument_group("data").add_argument
    add_argument(
        "table",
        nargs="?",
        metavar="TABLE",
        help="a CSV, Excel, Parquet or other table file; - for standard input",
    )
    add_argument(
        "--target",
        action="append",
        metavar="COLUMN",
        help="the target column, by name or position; repeatable",
    )
    add_argument(
        "--features", action="append", metavar="A,B", help="the feature columns, in input order"
    )
    add_argument("--drop", action="append", metavar="A,B", help="columns to exclude")
    add_argument(
        "--categorical", action="append", metavar="A,B", help="numeric columns of category codes"
    )
    add_argument(
        "--feature-group",
        "--feature-groups",
        dest="feature_groups",
        type=_parse_feature_group,
        action="append",
        metavar="NAME=A,B",
        help="columns to treat jointly as one feature; repeatable",
    )
    add_argument(
        "--groups", metavar="COLUMN", help="identifies groups of dependent rows, such as subjects"
    )
    add_argument("--time", metavar="COLUMN", help="the time order of autocorrelated rows")
    add_argument("--no-time", action="store_true", help="disable the detection of time series")
    add_argument(
        "--no-groups",
        action="store_true",
        help="disable the detection of repeated rows, repeated measures and spatial data",
    )
    add_argument("--sheet", metavar="NAME", help="the sheet of a workbook (default: the largest)")
    add_argument(
        "--encoding", metavar="NAME", help="the text encoding (default: Unicode or Windows-1252)"
    )
    add_argument(
        "--na-values",
        action="append",
        metavar="[COLUMN=]A,B",
        help="values that denote a missing value, such as -999; repeatable",
    )
    add_argument("--demo", action="store_true", help="use scikit-learn's diabetes dataset")


def _add_analysis_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument_group("analysis").add_argument
    add_argument(
        "--method", action="append", metavar="NAME", help=f"{', '.join(METHODS)}; repeatable"
    )
    add_argument(
        "--scoring",
        metavar="NAME",
        help="a scikit-learn metric (default: log loss or mean squared error)",
    )
    add_argument(
        "--repeats",
        type=int,
        metavar="N",
        help="permutations per feature (default: 5 to 20, depending on the sample size)",
    )
    add_argument(
        "--by", metavar="COLUMN", help="also report each category or time period of this column"
    )
    add_argument(
        "--row", type=int, metavar="N", help="compute Shapley values for this row (zero-based)"
    )
    add_argument(
        "--compare",
        nargs=2,
        metavar=("A", "B"),
        help="test the difference between two features, two segments of --by, or two saved .json "
        "results",
    )
    add_argument("--output", metavar="NAME", help="explain only this head, class or output")
    add_argument(
        "--activation",
        metavar="NAME",
        help="the hidden-layer activation, for training or for a file of weights",
    )
    add_argument("--seed", type=int, metavar="N", help="the random seed (default: 0)")
    add_argument("--jobs", type=int, metavar="N", help="the thread count (default: all cores)")
    add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="a Dask scheduler, for training or for a directory of Parquet files",
    )


def _add_output_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument_group("output files").add_argument
    add_argument(
        "--out",
        action="append",
        metavar="FILE",
        help="write .html, .xlsx, .tex, .md, .csv or .json, or a figure as .pdf, .png or .svg; "
        "repeatable",
    )
    add_argument(
        "--include-rows",
        action="store_true",
        help="saved reports also contain row-level values",
    )
    add_argument(
        "--figure",
        metavar="NAME",
        help="the figure to write: importance, effects, fit, network, methods, interactions, or "
        "a method name",
    )
    add_argument(
        "--size",
        type=_parse_figure_size,
        metavar="WxH",
        help="the figure size in inches, or with a unit as in 85x60mm",
    )
    add_argument("--dpi", type=int, metavar="N", help="the figure resolution (default: 300)")


def _add_training_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument_group("training").add_argument
    add_argument(
        "--task",
        choices=("classification", "regression", "counts"),
        help="the learning task (default: inferred from the target)",
    )
    add_argument(
        "--event",
        metavar="COLUMN[=VALUE]",
        help="the event indicator, if the target is a censored survival time",
    )
    add_argument("--lags", type=int, metavar="N", help="add N lagged values of each column")
    add_argument("--hidden", type=_parse_layer_sizes, metavar="64,32", help="hidden layer sizes")
    add_argument("--weights", metavar="FILE", help="write the trained weights as .csv or .xlsx")
    add_argument("--cv", type=int, metavar="N", help="cross-validation folds (default: 5)")
    add_argument("--probes", type=int, metavar="N", help="random null features to add (default: 1)")


def _add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument_group("saved model").add_argument
    add_argument(
        "--model",
        metavar="FILE",
        help="a .keras, .onnx, .pt, .skops, .mat or other model file, or a table of weights",
    )
    add_argument(
        "--preprocess",
        metavar="FILE",
        help="the fitted preprocessing: .skops, a pickle, or a .py file that defines preprocess(X)",
    )
    add_argument(
        "--rows", metavar="FILE", help="the held-out set, as zero-based row indices or row IDs"
    )
    add_argument(
        "--output-activation",
        metavar="NAME",
        help="the output-layer activation, for a file of weights",
    )
    add_argument(
        "--neurons",
        choices=("rows", "columns"),
        help="the neuron axis of a table of weights (default: inferred from its labels)",
    )
    add_argument(
        "--output-kind", metavar="KIND", help="values, logits, probabilities or log_probabilities"
    )
    add_argument("--batch-size", type=int, metavar="N", help="rows per call of the model")
    add_argument("--device", metavar="NAME", help="a PyTorch device to run it on, such as cuda")
    add_argument("--trust", action="store_true", help="load files that can execute arbitrary code")


def _add_sampling_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument_group("sampling, for a saved model").add_argument
    add_argument("--budget", type=int, metavar="N", help="the most rows that the model may predict")
    add_argument(
        "--timeout", type=float, metavar="SECONDS", help="report the estimate after this time"
    )
    add_argument(
        "--tolerance",
        type=float,
        metavar="FRACTION",
        help="stop at this Monte Carlo error, relative to the largest value",
    )
    add_argument(
        "--top-k", type=int, metavar="K", help="stop once the K most important features are known"
    )


def _parse_layer_sizes(text: str) -> list[int]:
    try:
        return [int(size) for size in text.split(",") if size.strip()]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected sizes such as 64,32; got {text!r}") from None


def _parse_figure_size(text: str) -> tuple[float, float]:
    """Return the width and height in inches."""
    match = _FIGURE_SIZE.fullmatch(text.lower().replace(" ", ""))
    if not match:
        raise argparse.ArgumentTypeError(f"expected a size such as 6x4 or 85x60mm; got {text!r}")
    units_per_inch = _UNITS_PER_INCH[match["unit"] or "in"]
    return float(match["width"]) / units_per_inch, float(match["height"]) / units_per_inch


def _parse_feature_group(text: str) -> tuple[str, list[str]]:
    name, _, members = text.partition("=")
    if not (name and members):
        raise argparse.ArgumentTypeError(
            f"expected a group such as size=height,weight; got {text!r}"
        )
    return name, [member.strip() for member in members.split(",")]
