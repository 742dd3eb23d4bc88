"""Read each row of a PyTorch loader once, however its sampler shuffles, weights or drops rows."""

import copy
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from weighin.core.errors import WeighinError


class OpenedLoader(NamedTuple):
    batches: Iterable[Any]
    is_in_order: bool  # the rows are those of the whole dataset, in its order


def open_torch_loader(source: Any, default_batch_size: int) -> OpenedLoader:
    from torch import Generator
    from torch.utils import data

    if not isinstance(source, data.DataLoader):
        loader = data.DataLoader(source, default_batch_size, generator=Generator())
        return OpenedLoader(loader, is_in_order=True)
    # A copy keeps what a subclass does to each batch. Its sampler cannot be set as an attribute.
    loader = copy.copy(source)
    settings = vars(loader)
    settings.update(drop_last=False, generator=Generator(), persistent_workers=False)
    if isinstance(source.dataset, data.IterableDataset):
        return OpenedLoader(loader, is_in_order=False)
    attribute = "sampler" if source.batch_sampler is None else "batch_sampler"
    indices, batch_size = _list_indices(getattr(source, attribute))
    sampler = indices if batch_size is None else data.BatchSampler(indices, batch_size, False)
    settings.update({attribute: sampler}, num_workers=0, timeout=0)
    return OpenedLoader(loader, is_in_order=indices == list(range(len(source.dataset))))


def _list_indices(sampler: Any) -> tuple[list[Any], int | None]:
    """Return the sorted indices that `sampler` draws from, and its batch size if it has one."""
    from torch.utils import data

    match type(sampler):
        case data.BatchSampler:
            return _list_indices(sampler.sampler)[0], sampler.batch_size
        case data.SequentialSampler | data.RandomSampler:
            return list(range(len(sampler.data_source))), None
        case data.DistributedSampler:
            return list(range(len(sampler.dataset))), None
        case data.WeightedRandomSampler:
            return np.flatnonzero(sampler.weights.cpu().numpy()).tolist(), None
        case data.SubsetRandomSampler:
            return np.unique(np.asarray(sampler.indices)).tolist(), None
    return _list_custom_indices(sampler)


def _list_custom_indices(sampler: Any) -> tuple[list[Any], int | None]:
    """A sampler selects a subset if two epochs contain the same indices, each of them once."""
    import torch

    with torch.random.fork_rng(devices=[]):
        items, next_items = ([np.asarray(item) for item in sampler] for _ in range(2))
    indices, next_indices = (
        sorted(index for item in epoch for index in item.ravel().tolist())
        for epoch in (items, next_items)
    )
    if indices != next_indices or len(set(indices)) < len(indices):
        raise WeighinError(
            f"The loader's {type(sampler).__name__} repeats rows or selects different rows in each "
            "epoch, so the rows to evaluate are ambiguous. Pass loader.dataset, or a Subset of it.",
            code="ambiguous_sampler",
        )
    return indices, max((item.size for item in items if item.ndim), default=None)
