"""Links give the reference values on NumPy, and the same values on another array library."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax
from support import import_framework, sample_normal

from weighin.core.target_types import OutputKind, TargetType
from weighin.metrics.links import IDENTITY_LINK, concatenate_links
from weighin.metrics.output_spec import OutputSpec, Response

LOGITS = sample_normal(20, 6)
PROBABILITIES = softmax(LOGITS, axis=1)
REGRESSION = OutputSpec(TargetType.REGRESSION, OutputKind.VALUES, tuple("abcdef"))
BINARY = OutputSpec(TargetType.BINARY, OutputKind.LOGITS, (2, 6))
MULTICLASS = OutputSpec(TargetType.MULTICLASS, OutputKind.LOGITS, tuple(range(6)))
MULTILABEL = replace(MULTICLASS, target_type=TargetType.MULTILABEL)
FROM_PROBABILITIES = replace(MULTICLASS, output_kind=OutputKind.PROBABILITIES)
FROM_LOG_PROBABILITIES = replace(MULTICLASS, output_kind=OutputKind.LOG_PROBABILITIES)
CENTERED_LOGITS = LOGITS - LOGITS.mean(axis=1, keepdims=True)
MARGINS = LOGITS[:, 1:2] - LOGITS[:, :1]

CASES = {
    "identity": (REGRESSION.link, LOGITS, LOGITS),
    "logarithm": (REGRESSION.log_link, np.exp(LOGITS), LOGITS),
    "sigmoid": (BINARY.link, LOGITS[:, :1], expit(LOGITS[:, :1])),
    "two logits": (BINARY.link, LOGITS[:, :2], expit(MARGINS)),
    "margin": (BINARY.logit_link, LOGITS[:, :2], MARGINS),
    "negative class": (BINARY.select_output(2).link, LOGITS[:, :1], expit(-LOGITS[:, :1])),
    "rescaled values": (
        replace(BINARY, output_kind=OutputKind.VALUES).link,
        np.array([[1.0], [3.0], [9.0]]),
        np.array([[0.0], [0.25], [1.0]]),
    ),
    "decisions": (
        replace(BINARY, response=Response.DECISIONS, threshold=0.2).link,
        LOGITS[:, :1],
        1.0 * (expit(LOGITS[:, :1]) > 0.2),
    ),
    "softmax": (MULTICLASS.link, LOGITS, PROBABILITIES),
    "selected class": (MULTICLASS.select_output(-2).link, LOGITS, PROBABILITIES[:, 4:5]),
    "log-probabilities": (FROM_LOG_PROBABILITIES.link, log_softmax(LOGITS, axis=1), PROBABILITIES),
    "unnormalized": (
        replace(FROM_PROBABILITIES, sums_to_one=False).link,
        PROBABILITIES / 2,
        PROBABILITIES,
    ),
    "recovered logits": (FROM_PROBABILITIES.logit_link, PROBABILITIES, CENTERED_LOGITS),
    "multilabel logits": (
        replace(MULTILABEL, output_kind=OutputKind.PROBABILITIES).logit_link,
        expit(LOGITS),
        LOGITS,
    ),
    "sequence": (
        replace(MULTICLASS, labels=(0, 1, 2), step_count=2).link,
        LOGITS,
        softmax(LOGITS.reshape(20, 2, 3), axis=2).reshape(20, 6),
    ),
    "concatenated": (
        concatenate_links([replace(BINARY, column_range=(0, 2)).link, MULTILABEL.link]),
        LOGITS,
        np.hstack([expit(MARGINS), expit(LOGITS)]),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_link_matches_reference_without_mutating_outputs(name):
    link, outputs, expected = CASES[name]
    argument = outputs.copy()
    np.testing.assert_allclose(link(argument), expected, atol=1e-12)
    np.testing.assert_array_equal(argument, outputs)
    assert pickle.loads(pickle.dumps(link)) == link


@pytest.mark.parametrize("name", CASES)
def test_link_accepts_torch_tensors(name):
    torch = import_framework("torch")
    link, outputs, expected = CASES[name]
    actual = link(torch.tensor(outputs))
    assert actual.dtype == torch.float64
    np.testing.assert_allclose(actual.numpy(), expected, atol=1e-12)


def test_declared_properties_describe_whole_link():
    assert REGRESSION.link == IDENTITY_LINK
    assert replace(REGRESSION, step_count=3).link.is_identity
    assert FROM_PROBABILITIES.link.is_identity
    assert MULTICLASS.link.is_softmax
    assert FROM_LOG_PROBABILITIES.link.is_exponential
    assert not MULTICLASS.select_output(1).link.is_softmax
    assert not concatenate_links([IDENTITY_LINK, IDENTITY_LINK]).is_identity


def test_softmax_jacobian_matches_closed_form():
    expected = PROBABILITIES.T[:, :, None] * (np.eye(6)[:, None, :] - PROBABILITIES)
    np.testing.assert_allclose(MULTICLASS.link.compute_jacobian(LOGITS), expected, atol=1e-9)
