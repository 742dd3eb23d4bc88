import pytest
from scoring_fixtures import LINEAR_MODEL, Y_CONTINUOUS, X
from support import add_noise, has_note

import weighin as wi


@pytest.mark.parametrize(("slope", "intercept"), [(10, 0), (1.8, 32), (0.01, 0)])
def test_rescaled_target_causes_warning(slope, intercept):
    result = wi.permutation(LINEAR_MODEL, X, slope * Y_CONTINUOUS + intercept)
    kinds = [note.kind for note in result.notes if note.code == "target_scale_mismatch"]
    assert kinds == ["warning"]


def test_noisy_target_causes_no_scale_warning():
    result = wi.permutation(LINEAR_MODEL, X, add_noise(Y_CONTINUOUS, 3))
    assert not has_note(result, "target_scale_mismatch")
