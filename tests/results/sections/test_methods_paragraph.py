import numpy as np
import pytest
from result_fixtures import find_section, make_linear_problem

import weighin as wi
from weighin.training.config import LINEAR_CONFIG, TrainingConfig


def get_methods_paragraph(report):
    return " ".join(find_section(report, "Methods and settings").sentences)


@pytest.mark.parametrize(
    ("config", "architecture", "optimizer"),
    [
        (TrainingConfig((8,), "tanh", l2_penalty=0.3), "8 tanh units", "L-BFGS"),
        (TrainingConfig((64, 32)), "64 and 32 ReLU units", "AdamW"),
        (LINEAR_CONFIG, "linear", "L-BFGS"),
    ],
)
def test_paragraph_names_architecture_and_optimizer_once(config, architecture, optimizer):
    settings = {"hidden": list(config.hidden_sizes), "training": config.describe(100, 3)}
    report = wi.Report((wi.Importance("olden", ("a",), np.ones(1)),), settings=settings)
    paragraph = get_methods_paragraph(report)
    assert paragraph.count(architecture) == paragraph.count(optimizer) == 1
    assert paragraph.count("units") == bool(config.hidden_sizes)


def test_paragraph_does_not_describe_grouped_rows_as_independent():
    model, X, y = make_linear_problem()
    report = wi.explain(model, X, y, methods="permutation", groups=np.arange(len(X)) // 10)
    assert "each row" not in get_methods_paragraph(report)
