"""Match the labels in `y` to the classes of a model."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import pandas as pd

from weighin.core.arrays import Array, IntArray
from weighin.core.errors import WeighinError, format_list


def encode_class_labels(y: Array, classes: Sequence[Hashable]) -> IntArray:
    """Return the index in `classes` of each element of the 1-D array `y`."""
    codes, labels = pd.factorize(y)
    class_indices = find_class_indices(labels.tolist(), classes)
    if class_indices is None:
        raise WeighinError(
            f"y contains the labels {format_list(labels)}, but the model's classes are "
            f"{format_list(classes)}. Encode y as in training.",
            code="unknown_class_label",
        )
    return np.asarray(np.array(class_indices)[codes])


def find_class_indices(labels: Sequence[Hashable], classes: Sequence[Hashable]) -> list[int] | None:
    """Return the index of each label, or `None` if one is not a class.

    Exact matches take precedence. Otherwise, surrounding whitespace, case and type are ignored.
    """
    key_functions: tuple[Callable[[Hashable], Hashable], ...] = (
        lambda label: label,
        _normalize_label,
    )
    for get_key in key_functions:
        index_by_key = {get_key(label): index for index, label in enumerate(classes)}
        if all(get_key(label) in index_by_key for label in labels):
            return [index_by_key[get_key(label)] for label in labels]
    return None


def _normalize_label(label: Hashable) -> str:
    return str(label).strip().casefold().removesuffix(".0")
