"""Cached results and rendering helpers for the tests of `weighin.results`."""

import html
import re
from functools import cache

import numpy as np
import pandas as pd
from support import add_noise, make_linear_network, sample_normal

import weighin as wi

TEXT_FORMATS = ["terminal", "notebook", ".md", ".html"]
MARKUP_NAMES = [
    "<script>document.title='x'</script>",
    "=1+1",
    "[bold]",
    "$x$",
    "a|b\x1b[2J\n",
    "_名前" * 20,
]
LONG_NAMES = [
    f"Superplasticizer dosage as a percentage of {material} mass at 20 °C (polycarboxylate)"
    for material in ("binder", "water")
]


def predict_with_interaction(X):
    return X[:, 0] * X[:, 1] + np.sin(X[:, 2])


def make_linear_problem():
    """Return (model, X, y) with the coefficients 3, -2 and 0."""
    X = pd.DataFrame(sample_normal(600, 3), columns=["positive", "negative", "null"])
    model = make_linear_network(3, -2, 0)
    return model, X, add_noise(model.predict(X))[:, 0]


def make_segmented_problem(row_count):
    """Return (model, X, y), where the model predicts 2 * a at site 1 and b at site 0."""
    X = pd.DataFrame(sample_normal(row_count, 2), columns=["a", "b"])
    X["site"] = np.arange(row_count) % 2

    def predict(X):
        return np.where(X["site"], 2 * X["a"], X["b"])

    return predict, X, predict(X)


def make_importance_with_nan():
    """Return a sensitivity result whose second feature has no value and no interval."""
    values = np.array([2.0, np.nan, 1.0])
    influence = 0.01 * sample_normal(3, 128) * np.where(np.isnan(values), np.nan, 1)[:, None]
    return wi.Importance(
        "sensitivity",
        ("a", "undefined", "c"),
        values,
        low=values - 0.2,
        high=values + 0.2,
        rows=128,
        influence=influence,
        unit_shares=np.full(128, 1 / 128),
    )


@cache
def get_markup_report():
    """Return a study whose feature names, categories and classes look like markup or formulas."""
    X = pd.DataFrame(sample_normal(200, 6), columns=MARKUP_NAMES)
    X["=1+1"] = np.where(X["=1+1"] > 0, "@cmd", "$\\frac$")
    class_indices = np.digitize(add_noise(X.iloc[:, 0].to_numpy()), [-0.5, 0.5])
    target = np.array(["<b>", "$y^$", "-z"])[class_indices]
    return wi.study(X.assign(**{"</title>": target}), "</title>", hidden=6)


@cache
def get_wide_report():
    """Return a report with 40 features, two long names and a target with a large scale."""
    X = pd.DataFrame(
        sample_normal(600, 40), columns=[*LONG_NAMES, *(f"x{i}" for i in range(2, 40))]
    )
    model = make_linear_network(3e4, 2e4, *[100] * 38)
    return wi.explain(model, X, add_noise(model.predict(X)[:, 0], 1e4))


@cache
def get_segmented_report():
    model, X, y = make_segmented_problem(120)
    return wi.explain(model, X, y, methods="permutation,interactions,effects", by="site", row=3)


def render_result(result, text_format, directory, **save_options):
    if text_format == "terminal":
        return repr(result)
    if text_format == "notebook":
        return result._repr_html_()
    path = directory / f"result{text_format}"
    result.save(path, **save_options)
    return path.read_text()


def parse_table_rows(text):
    """Map the first token of each table row to its other tokens. The first occurrence is used."""
    if "<table>" in text:
        text = re.sub(r"<.*?>", " ", " ".join(text.split()).replace("<tr>", "\n"))
    token_lists = [line.replace("|", " ").split() for line in text.splitlines()]
    return {tokens[0]: tokens[1:] for tokens in reversed(token_lists) if tokens}


def extract_html_warnings(result, directory):
    page = render_result(result, ".html", directory)
    return [html.unescape(text) for text in re.findall(r'<p class="warning">(.*?)</p>', page)]


def find_section(result, title):
    return next(section for section in result.build_sections() if section.title == title)


def get_tick_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def get_legend_labels(ax):
    return [text.get_text().strip() for text in ax.get_legend().get_texts()]
