import numpy as np
import pytest
from study_fixtures import make_quadratic_frame
from support import raises_code

import weighin as wi
from weighin.workflows.study.model_selection import ModelSelector

FRAME = make_quadratic_frame().assign(kind=np.resize(["p", "q", "r"], 300))


@pytest.mark.parametrize(
    ("target", "options", "code"),
    [
        ("y", {"output": 3}, "unknown_output"),
        ("kind", {"output": "s"}, "unknown_output"),
        ("y", {"row": 1, "by": "kind", "methods": "shapley"}, "unsupported_option"),
        ("y", {"by": np.arange(300).astype(str)}, "invalid_segment_count"),
        ("y", {"features": ["a"], "methods": "interactions"}, "invalid_pair_count"),
        ("kind", {"methods": "sage", "scoring": "roc_auc_ovr"}, "metric_not_rowwise"),
        ("kind", {"scoring": "f1"}, "scoring_requires_two_classes"),
    ],
)
def test_invalid_options_are_rejected_before_training(target, options, code, monkeypatch):
    monkeypatch.setattr(ModelSelector, "select_model", lambda self: pytest.fail("training began"))
    with raises_code(code):
        wi.study(FRAME, target, **options)
