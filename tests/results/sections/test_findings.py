import re

import numpy as np
import pytest
from result_fixtures import make_linear_problem, render_result
from support import add_noise, make_linear_network, sample_normal

import weighin as wi
from weighin.results.records.effects import Curve
from weighin.results.sections.effect_sentences import describe_curve

EFFECT_SENTENCE_PATTERN = (
    r"As (\w+) increases from (\S+) to (\S+), the mean predicted value "
    r"(\w+) from (\S+) to (-?[\d.]+\d)"
)


@pytest.mark.parametrize("text_format", [".md", ".html"])
def test_effect_sentences_match_coefficients(text_format, tmp_path):
    text = render_result(wi.explain(*make_linear_problem()), text_format, tmp_path)
    matches = re.findall(EFFECT_SENTENCE_PATTERN, text)
    slopes = {
        name: (float(y_end) - float(y_start)) / (float(x_end) - float(x_start))
        for name, x_start, x_end, _, y_start, y_end in matches
    }
    assert [match[3] for match in matches] == ["rises", "falls"]
    assert slopes == pytest.approx({"positive": 3, "negative": -2}, rel=0.02)
    assert "most on positive, then on negative" in text
    assert "no significant evidence for null" in text


def test_effect_sentence_reports_interior_maximum():
    curve = Curve("dose", (1.0, 2.0, 3.0), np.array([[10.0], [50.0], [20.0]]))
    sentence = describe_curve(curve, ("y",), {})
    assert re.findall(r"rises|falls|\d+(?:\.\d)?", sentence) == [
        *("1", "2", "rises", "10.0", "50.0"),
        *("falls", "20.0", "3"),
    ]


@pytest.mark.parametrize(
    ("coefficients", "is_order_stated"), [([1, 1, 0.2], False), ([2, 1, 0.2], True)]
)
def test_summary_states_order_only_if_rank_intervals_are_disjoint(coefficients, is_order_stated):
    X = sample_normal(600, 3)
    result = wi.permutation(make_linear_network(*coefficients), X, add_noise(X @ coefficients))
    sentence = result.build_sections()[0].sentences[0]
    assert sorted(re.findall(r"x\d", sentence)) == ["x0", "x1"]
    assert ("x0, then on x1" in sentence) == is_order_stated
    assert ("do not differ" in sentence) != is_order_stated
