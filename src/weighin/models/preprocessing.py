"""Apply preprocessing steps to tables, and describe which of them can be precomputed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from weighin.core.arrays import IntArray
from weighin.core.errors import WeighinError, wrap_errors
from weighin.data.table import Table
from weighin.data.table_builder import to_table
from weighin.models.base import PreprocessingStep

_MAX_DENSE_ELEMENT_COUNT = 2**27


class UnusableEncodingError(Exception):
    """The output of a preprocessing step is not a numeric table that fits in memory."""


class EncodingCache(NamedTuple):
    raw: Table
    encoded: Table


@dataclass(frozen=True, eq=False, kw_only=True)
class EncodingPlan:
    """Splits preprocessing into steps that run once and steps that run for every perturbation.

    Each output column of `precomputed_steps` depends on one feature, so perturbing those columns
    is equivalent to perturbing the raw feature.
    """

    precomputed_steps: tuple[PreprocessingStep, ...]
    remaining_steps: tuple[PreprocessingStep, ...] = ()
    column_to_feature: IntArray  # for the output of `precomputed_steps`; -1 if there is no feature
    cache: EncodingCache | None = None  # only for a small table

    def encode(self, table: Table, row_indices: IntArray) -> Table:
        if self.cache is not None and self.cache.raw is table:
            return self.cache.encoded.take(row_indices)
        return encode_table(self.precomputed_steps, table.take(row_indices))


def apply_steps(steps: Sequence[PreprocessingStep], X: Any) -> Any:
    with wrap_errors("Preprocessing failed on these rows", code="preprocessing_failed"):
        for step in steps:
            X = step(X)
    return X


def encode_table(steps: Sequence[PreprocessingStep], table: Table) -> Table:
    if not steps:
        return table
    result = apply_steps(steps, table.to_model_input())
    is_too_large = hasattr(result, "toarray") and np.prod(result.shape) > _MAX_DENSE_ELEMENT_COUNT
    if is_too_large or getattr(result, "ndim", 2) == 1:
        raise UnusableEncodingError
    encoded = to_table(result).to_dense()
    if len(encoded) != len(table):
        raise WeighinError(
            f"preprocess must keep every row; it returned {len(encoded)} rows for {len(table)}.",
            code="preprocessing_row_count_mismatch",
        )
    return encoded


def to_array_input(table: Table) -> Table:
    """Convert `table` for a model that accepts no frames. A single input must be numeric."""
    array_table = table.to_array_table()
    if table.inputs[0].key is not None:
        return array_table
    return array_table.with_values(table.to_numeric_array())
