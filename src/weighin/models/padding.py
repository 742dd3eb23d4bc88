"""Padded steps of sequences, which a perturbation must neither fill nor move."""

from dataclasses import dataclass

import numpy as np

from weighin.core.arrays import Array, BoolArray, IntArray


@dataclass(frozen=True, eq=False)
class Padding:
    """A step is padded if all of its variables equal `value`, which may be NaN."""

    column_indices: IntArray  # (variable_count, step_count), into the flattened rows
    value: float

    def find_padded_steps(self, values: Array) -> BoolArray:
        """Return a mask of shape (row_count, step_count)."""
        sequences = values[:, self.column_indices]
        # Unlike `np.isnan`, self-comparison also works for the object dtype.
        is_pad_value = sequences != sequences if np.isnan(self.value) else sequences == self.value
        return np.asarray(is_pad_value.all(axis=1))

    def compute_mask(self, values: Array) -> BoolArray:
        """Return the mask of the elements of `values` that belong to a padded step."""
        mask = np.zeros(values.shape, bool)
        mask[:, self.column_indices] = self.find_padded_steps(values)[:, None, :]
        return mask

    def fill_padded_steps(self, values: Array) -> Array:
        """Return rows for use as donors, whose padded steps cycle through their observed steps."""
        is_padded = self.find_padded_steps(values)
        observed_first = np.argsort(is_padded, axis=1, kind="stable")
        lengths = np.maximum((~is_padded).sum(axis=1, keepdims=True), 1)
        steps = np.arange(is_padded.shape[1])
        cycled_steps = np.take_along_axis(observed_first, steps % lengths, axis=1)
        source_steps = np.where(is_padded, cycled_steps, steps)
        filled = values.copy()
        filled[:, self.column_indices] = np.take_along_axis(
            values[:, self.column_indices], source_steps[:, None], axis=2
        )
        return filled
