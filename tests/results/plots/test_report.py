import numpy as np
import pytest
from result_fixtures import get_wide_report, make_importance_with_nan
from support import raises_code

import weighin as wi


def test_fit_plot_reproduces_baseline_score():
    report = get_wide_report()
    predicted, observed = report.plot(kind="fit").lines[0].get_data()
    assert np.mean((predicted - observed) ** 2) == pytest.approx(report["permutation"].baseline)


@pytest.mark.parametrize(("kind", "code"), [("fit", "no_model_fit"), ("network", "no_network")])
def test_plot_rejects_unavailable_kind(kind, code):
    with raises_code(code):
        wi.Report((make_importance_with_nan(),)).plot(kind=kind)
