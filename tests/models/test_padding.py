import numpy as np
import pytest
from support import has_note, raises_code, sample_normal
from torch_fixtures import (
    LambdaModule,
    assert_matches_function,
    seed_torch,  # noqa: F401
    torch,
)

import weighin as wi
from weighin.models.padding import Padding

SEQUENCES = sample_normal(300, 18).reshape(300, 6, 3).astype(np.float32)
LENGTHS = 1 + np.arange(300) % 6


def make_padded_sequences(pad_value=0.0):
    sequences = SEQUENCES.copy()
    sequences[np.arange(6) >= LENGTHS[:, None]] = pad_value
    return sequences


@pytest.mark.parametrize("pad_value", [0.0, np.nan])
def test_padded_steps_are_filled_by_cycling_through_observed_steps(pad_value):
    padding = Padding(np.arange(5)[None], pad_value)
    values = np.array([[1, 2, pad_value, pad_value, pad_value]])
    assert padding.compute_mask(values).tolist() == [[False, False, True, True, True]]
    assert padding.fill_padded_steps(values).tolist() == [[1, 2, 1, 2, 1]]


def test_step_mask_input_is_one_feature():
    model = LambdaModule(lambda _, x, mask: (x[:, :, 0] * mask).sum(1))
    result = assert_matches_function(model, [SEQUENCES, SEQUENCES[::-1, :, 0] > 0])
    assert len(result.features) == 4


def test_steps_that_the_model_ignores_are_padding():
    sequences = make_padded_sequences(-9.0)
    by_length = LambdaModule(lambda _, x, lengths: x[torch.arange(len(x)), lengths - 1, 0])
    by_value = LambdaModule(lambda _, x: x[torch.arange(len(x)), (x[:, :, 1] != -9).sum(1) - 1, 0])
    y = sequences[np.arange(300), LENGTHS - 1, 0]
    for model, inputs in ((by_length, [sequences, LENGTHS]), (by_value, sequences)):
        result = wi.permutation(model, inputs, y)
        assert has_note(result, "padding_preserved")
        assert result.values[:3] == pytest.approx([2 * y.var(), 0, 0], rel=0.15)


def test_zeros_that_the_model_reads_are_data():
    sequences = make_padded_sequences()
    y = sequences[:, -1, 0]
    result = wi.permutation(lambda X: X[:, -1, 0], sequences, y, n_repeats=299)
    assert result.values[0] == pytest.approx(2 * y.var(ddof=1))
    assert has_note(result, "padding_treated_as_data")


def test_zeros_under_a_sum_require_the_padding_option():
    sequences = make_padded_sequences()
    arguments = lambda X: X[:, :, 0].sum(axis=1), sequences, sequences[:, :, 0].sum(axis=1)
    with raises_code("ambiguous_padding", "padding=0", "padding=False"):
        wi.permutation(*arguments)
    assert has_note(wi.permutation(*arguments, padding=0), "padding_preserved")
    assert not any(
        "padding" in note.code for note in wi.permutation(*arguments, padding=False).notes
    )


def test_unique_values_of_a_univariate_sequence_are_not_padding():
    sequences = sample_normal(300, 6, seed=1).reshape(300, 6, 1).astype(np.float32)
    result = wi.permutation(lambda X: X[:, 1, 0], sequences, sequences[:, 1, 0])
    assert not any("padding" in note.code for note in result.notes)


def test_leading_zeros_of_a_cumulative_count_require_the_padding_option():
    counts = np.cumsum(np.random.default_rng(0).random((2000, 6, 1)) < 0.15, axis=1).astype(float)
    arguments = lambda X: X[:, -1, 0], counts, counts[:, -1, 0]
    with raises_code("ambiguous_padding"):
        wi.permutation(*arguments)
    result = wi.permutation(*arguments, padding=False)
    assert result.values[0] == pytest.approx(2 * counts[:, -1, 0].var(), rel=0.1)


def test_packing_that_requires_sorted_lengths_raises_the_framework_message():
    def forward(module, x, lengths):
        packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True)
        return module.output(module.gru(packed)[1][0])

    gru = torch.nn.GRU(3, 4, batch_first=True)
    gru.weight_ih_l0.data[:, 2] = 0
    model = LambdaModule(forward, gru=gru, output=torch.nn.Linear(4, 1))
    rng = np.random.default_rng(1)
    lengths = np.sort(rng.integers(2, 11, 300))[::-1].copy()
    sequences = rng.normal(size=(300, 10, 3)).astype(np.float32)
    sequences[np.arange(10) >= lengths[:, None]] = 0
    with raises_code("prediction_failed", "sorted"):
        wi.sensitivity(model, [sequences, lengths])
