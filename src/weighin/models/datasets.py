"""Load a PyTorch, Keras or TensorFlow dataset into memory, in a single pass."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from weighin.core.errors import WeighinError, wrap_errors
from weighin.core.validation import check_choice
from weighin.data.conversion import to_numpy
from weighin.models.base import InputMetadata, ModelAdapter
from weighin.models.containers import list_inputs, map_inputs, pack_inputs
from weighin.models.introspection import is_instance_of
from weighin.models.torch_loaders import open_torch_loader

_MAX_BYTE_COUNT = 8 * 10**9
_ARRAY_OVERHEAD_BYTES = 128
_DEFAULT_BATCH_SIZE = 1024

# An array, or arbitrarily nested lists and dicts of arrays.
type _Batch = Any


@dataclass(frozen=True, eq=False)
class LoadedDataset:
    X: Any
    y: Any
    weights: Any
    is_in_order: bool  # the rows are known to be in the order of the underlying dataset


class _BatchSource(NamedTuple):
    batches: Iterable[Any]
    is_in_order: bool


class _SplitBatch(NamedTuple):
    inputs: Any
    other_items: list[Any]


def is_dataset(X: Any) -> bool:
    return _is_keras_dataset(X) or is_instance_of(X, "torch.utils.data", "DataLoader", "Dataset")


def load_dataset(
    source: Any, y: Any, adapter: ModelAdapter, *, needs_targets: bool
) -> LoadedDataset:
    """Concatenate the batches of `source`. If they are dicts, `y` may be the targets' key."""
    with wrap_errors(f"The {type(source).__name__} cannot be read", code="dataset_read_failed"):
        batches, is_in_order = _open_batches(source, adapter.inputs)
        batch = _concatenate_batches(_read_batches(batches))
    argument_names = adapter.inputs.argument_names or ()
    if isinstance(batch, dict):
        X, other_items = _split_dict(batch, y if isinstance(y, str) else None, argument_names)
    elif isinstance(batch, list):
        X, other_items = _split_list(batch, 1 if _is_keras_dataset(source) else len(argument_names))
    else:
        X, other_items = batch, []
    if y is not None and not isinstance(y, str):
        return LoadedDataset(X, y, None, is_in_order)
    weights = other_items.pop() if _is_keras_dataset(source) and len(other_items) == 2 else None
    if needs_targets and len(other_items) > 1:
        raise WeighinError(
            f"Each batch has {len(other_items)} items besides the model's inputs, so the target "
            "is ambiguous. Pass X and y as arrays, or pass the key of a dict batch as y.",
            code="ambiguous_dataset_target",
        )
    targets = other_items[0] if other_items and needs_targets else None
    return LoadedDataset(X, targets, weights, is_in_order)


def _is_keras_dataset(X: Any) -> bool:
    """Return whether the batches of `X` follow the convention (inputs, targets, weights)."""
    tensorflow = sys.modules.get("tensorflow")
    is_tf_dataset = tensorflow is not None and isinstance(X, tensorflow.data.Dataset)
    return is_tf_dataset or is_instance_of(X, "keras.utils", "PyDataset")


def _open_batches(source: Any, inputs: InputMetadata) -> _BatchSource:
    if is_instance_of(source, "keras.utils", "PyDataset"):
        return _BatchSource((source[index] for index in range(len(source))), is_in_order=False)
    if _is_keras_dataset(source):
        return _BatchSource(_batch_tf_dataset(source, inputs.row_shape), is_in_order=False)
    return _BatchSource(*open_torch_loader(source, _DEFAULT_BATCH_SIZE))


def _batch_tf_dataset(dataset: Any, row_shape: tuple[int, ...] | None) -> Any:
    import tensorflow as tf

    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise WeighinError(
            "The dataset is infinite. Pass it without repeat().", code="infinite_dataset"
        )
    shapes = [spec.shape for spec in tf.nest.flatten(dataset.element_spec)]
    if row_shape and shapes[0].rank is not None:
        is_batched = shapes[0].rank > len(row_shape)
    else:
        leading_sizes = {
            None if shape.rank is None else (shape.as_list() or [0])[0] for shape in shapes
        }
        is_batched = leading_sizes == {None} or (len(leading_sizes) == 1 and shapes[0].rank > 1)
    return dataset if is_batched else dataset.batch(_DEFAULT_BATCH_SIZE)


def _read_batches(batches: Iterable[Any]) -> list[_Batch]:
    """Copy each batch to NumPy arrays, up to a total of `_MAX_BYTE_COUNT`."""
    byte_count = 0

    def copy_to_arrays(item: Any) -> _Batch:
        nonlocal byte_count
        is_nested_list = isinstance(item, list | tuple) and not isinstance(item[0], str)
        if is_nested_list or isinstance(item, Mapping):
            return map_inputs(copy_to_arrays, item)
        array = np.array(to_numpy(item))
        byte_count += array.nbytes + _ARRAY_OVERHEAD_BYTES
        return array

    copies = []
    for batch in batches:
        copies.append(copy_to_arrays(batch))
        if byte_count > _MAX_BYTE_COUNT:
            raise WeighinError(
                f"The dataset is larger than {_MAX_BYTE_COUNT / 1e9:g} GB. Pass a sample of it.",
                code="dataset_too_large",
            )
    if not copies:
        raise WeighinError("The dataset has no rows.", code="empty_dataset")
    return copies


def _concatenate_batches(batches: list[_Batch]) -> _Batch:
    template = batches[0]
    if isinstance(template, dict | list):
        keys = list(template) if isinstance(template, dict) else range(len(template))
        items = [_concatenate_batches([batch[key] for batch in batches]) for key in keys]
        return pack_inputs(template, items)
    if len({batch.shape[1:] for batch in batches}) > 1:
        raise WeighinError(
            "The row shape differs between batches. Pad all sequences to the same length.",
            code="ragged_batches",
        )
    return np.concatenate(batches)


def _split_list(batch: list[_Batch], input_count: int) -> _SplitBatch:
    if input_count <= 1 or isinstance(batch[0], dict | list):
        return _SplitBatch(batch[0], batch[1:])
    return _SplitBatch(batch[:input_count], batch[input_count:])


def _split_dict(
    batch: dict[str, _Batch], target_key: str | None, argument_names: tuple[str, ...]
) -> _SplitBatch:
    if target_key is not None:
        check_choice("target key", target_key, batch)
    items = {key: value for key, value in batch.items() if key != target_key}
    targets = [batch[target_key]] if target_key else []
    named_inputs = {name: items.pop(name) for name in argument_names if name in items}
    if named_inputs:
        return _SplitBatch(named_inputs, targets or list(items.values()))
    return _SplitBatch(items if len(items) > 1 else list_inputs(items)[0], targets)
