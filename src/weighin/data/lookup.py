"""Lookup of a column, output or head by name, by index or by a Boolean mask."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from weighin.core.errors import WeighinError, build_unknown_value_error, format_list
from weighin.data.columns import find_column_indices


def find_index(category: str, key: object, names: Iterable[object]) -> int:
    """Return the non-negative index of `key`, which is one of `names` or an index into them.

    Names are compared as strings, and take precedence over indices. Any other `key` raises
    `WeighinError` with the code `unknown_<category>`.
    """
    name_strings = list(map(str, names))
    if str(key) in name_strings:
        return name_strings.index(str(key))
    count = len(name_strings)
    if isinstance(key, int | np.integer) and not isinstance(key, bool) and -count <= key < count:
        return int(key) % count
    raise build_unknown_value_error(category, key, name_strings)


def list_selected_keys(selection: Any, names: Sequence[str]) -> list[Any]:
    """Return the items of `selection`, which is one key, an iterable of keys, or a Boolean mask.

    A mask gives the `names` that it selects. A Series with a labeled index is matched by name.
    """
    if isinstance(selection, str) or not np.iterable(selection):
        return [selection]
    keys = selection.tolist() if hasattr(selection, "tolist") else list(selection)
    if not keys or not all(isinstance(key, bool | np.bool_) for key in keys):
        return keys
    order: Iterable[int] | None = range(len(keys))
    if isinstance(selection, pd.Series) and list(selection.index) != list(range(len(keys))):
        order = find_column_indices(names, selection.index)
    if order is None or len(keys) != len(names):
        raise WeighinError(
            f"A Boolean mask requires one element for each of the {len(names)} features "
            f"({format_list(names)}), by position or by the labels of a Series; got {len(keys)} "
            "that do not match them. Pass the names instead.",
            code="feature_mask_mismatch",
        )
    return [name for name, index in zip(names, order, strict=True) if keys[index]]
