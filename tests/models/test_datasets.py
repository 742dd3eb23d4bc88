import numpy as np
import pytest
from support import (
    add_noise,
    assert_same_importance,
    import_framework,
    make_linear_network,
    raises_code,
    sample_normal,
)

import weighin as wi

torch = import_framework("torch")
torch_data = torch.utils.data

X = sample_normal(203, 3)
MODEL = make_linear_network(2, -1, 0)
Y = add_noise(MODEL.predict(X))[:, 0]
DATASET = torch_data.TensorDataset(torch.tensor(X), torch.tensor(Y))


class TwoInputModule(torch.nn.Module):
    def forward(self, left, right):
        return 2 * left[:, 0] - right[:, 0]


@pytest.fixture(scope="module")
def expected():
    return wi.permutation(MODEL, X, Y)


@pytest.mark.parametrize(
    "source", [DATASET, torch_data.DataLoader(DATASET, 32, shuffle=True, drop_last=True)]
)
def test_each_row_of_a_torch_loader_is_used_once(source, expected):
    rng_state = torch.get_rng_state()
    assert wi.permutation(MODEL, source) == expected
    assert wi.sensitivity(MODEL, source) == wi.sensitivity(MODEL, X)
    assert wi.explain(MODEL, source)["permutation"] == expected
    assert torch.equal(torch.get_rng_state(), rng_state)


class ReversedBatchSampler:
    def __iter__(self):
        return iter(np.array_split(np.arange(203)[::-1], 9))


@pytest.mark.parametrize(
    "arguments",
    [
        {"sampler": torch_data.WeightedRandomSampler(np.exp(-(X[:, 0] ** 2)), 100)},
        {"sampler": torch_data.RandomSampler(DATASET, replacement=True, num_samples=50)},
        {"sampler": torch_data.DistributedSampler(DATASET, num_replicas=2, rank=1)},
        {"batch_sampler": torch_data.BatchSampler(torch_data.RandomSampler(DATASET), 32, True)},
        {"batch_sampler": ReversedBatchSampler()},
        {"sampler": torch_data.BatchSampler(range(203), 32, True), "batch_size": None},
    ],
)
def test_resampling_loader_is_read_once_in_dataset_order(arguments, expected):
    loader = torch_data.DataLoader(DATASET, **arguments)
    assert wi.permutation(MODEL, loader) == expected
    assert wi.permutation(MODEL, loader, Y) == expected


@pytest.mark.parametrize(
    "sampler",
    [
        torch_data.SubsetRandomSampler(range(100, 203)),
        torch_data.WeightedRandomSampler(np.arange(203) >= 100, 500),
        list(range(202, 99, -1)),
    ],
)
def test_sampler_that_selects_a_subset_excludes_the_other_rows(sampler):
    loader = torch_data.DataLoader(DATASET, 32, sampler=sampler, drop_last=True)
    assert wi.permutation(MODEL, loader) == wi.permutation(MODEL, X[100:], Y[100:])


@pytest.mark.parametrize("replace", [False, True])
def test_custom_resampler_is_rejected(replace):
    rng = np.random.default_rng(0)

    class Resampler:
        def __iter__(self):
            return iter(rng.choice(203, 150, replace=replace).tolist())

    with raises_code("ambiguous_sampler", "Resampler"):
        wi.permutation(MODEL, torch_data.DataLoader(DATASET, 32, sampler=Resampler()))


def test_iterable_dataset_keeps_its_last_batch(expected):
    class RowStream(torch_data.IterableDataset):
        def __iter__(self):
            return zip(X, Y, strict=True)

    loader = torch_data.DataLoader(RowStream(), 32, drop_last=True)
    assert wi.permutation(MODEL, loader) == expected
    assert loader.drop_last


def test_loader_subclass_still_transforms_its_batches():
    class DoublingLoader(torch_data.DataLoader):
        def __iter__(self):
            return ((2 * inputs, targets) for inputs, targets in super().__iter__())

    loader = DoublingLoader(DATASET, 32, shuffle=True)
    assert wi.permutation(MODEL, loader) == wi.permutation(MODEL, 2 * X, Y)


def test_forward_signature_separates_inputs_from_targets(expected):
    left, right, targets = (torch.tensor(array) for array in (X[:, :1], X[:, 1:], Y))
    tuple_dataset = torch_data.TensorDataset(left, right, targets)
    assert_same_importance(wi.permutation(TwoInputModule(), tuple_dataset), expected)
    dict_dataset = torch_data.StackDataset(label=targets, right=right, left=left)
    np.testing.assert_allclose(
        wi.permutation(TwoInputModule(), dict_dataset).values, expected.values
    )


def test_y_selects_the_target_key_of_dict_batches(expected):
    dataset = torch_data.StackDataset(x=torch.tensor(X), label=torch.tensor(Y))
    assert_same_importance(wi.permutation(MODEL, dataset, "label"), expected)
    with raises_code("unknown_target_key", "label"):
        wi.permutation(MODEL, dataset, "lable")


def test_several_target_candidates_are_rejected():
    with raises_code("ambiguous_dataset_target"):
        wi.permutation(MODEL, torch_data.TensorDataset(*DATASET.tensors, torch.arange(203)))


def test_tf_dataset_may_be_batched_unbatched_or_weighted(expected):
    from_tensor_slices = import_framework("tensorflow").data.Dataset.from_tensor_slices
    dataset, weights = from_tensor_slices((X, Y)), 1 + np.arange(203) % 3
    for source in (dataset, dataset.batch(50), dataset.batch(29, drop_remainder=True)):
        assert wi.permutation(MODEL, source) == expected
    weighted = from_tensor_slices((X, Y, weights)).batch(64)
    assert wi.permutation(MODEL, weighted) == wi.permutation(MODEL, X, Y, sample_weight=weights)
    with raises_code("infinite_dataset"):
        wi.permutation(MODEL, dataset.repeat())
    with raises_code("shuffled_dataset"):
        wi.permutation(MODEL, dataset.shuffle(100), groups=weights)
