"""Encoding of raw columns as network inputs, fitted on the training rows only."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from weighin.core.arrays import FloatArray, IntArray
from weighin.core.errors import format_list
from weighin.data.conversion import is_datetime_column, is_text_column
from weighin.training.column_encoders import ColumnEncoder, NumericEncoder, fit_column_encoder

_MIN_ROWS_PER_SEGMENT = 1000
_MAX_SEGMENTS_PER_COLUMN = 12
_MAX_TOTAL_SEGMENT_COUNT = 110
_MAX_DENSE_ELEMENT_COUNT = 2**22
_MIN_SPARSE_EXPANSION_FACTOR = 8
_MAX_LISTED_NAME_COUNT = 8

type DesignMatrix = Any  # a 2-D NumPy array or a SciPy CSR array


@dataclass(frozen=True, eq=False)
class Encoder:
    feature_names_in_: tuple[Hashable, ...]
    column_encoders: tuple[ColumnEncoder, ...]

    @classmethod
    def fit(cls, frame: pd.DataFrame, piecewise_linear: bool = True) -> Encoder:
        segment_count = _choose_segment_count(frame) if piecewise_linear else 0
        encoders = tuple(fit_column_encoder(column, segment_count) for _, column in frame.items())
        return cls(tuple(frame.columns), encoders)

    @cached_property
    def source_columns(self) -> IntArray:
        """The index of the raw column from which each encoded column is computed."""
        output_counts = [encoder.output_count for encoder in self.column_encoders]
        return np.repeat(np.arange(len(output_counts)), output_counts)

    @property
    def encoded_names(self) -> list[str]:
        return [
            encoded_name
            for name, encoder in zip(self.feature_names_in_, self.column_encoders, strict=True)
            for encoded_name in encoder.get_output_names(name)
        ]

    def transform(self, X: Any) -> FloatArray:
        """Encode a frame or array by column position, giving float32 in column-major order."""
        if not isinstance(X, pd.DataFrame):
            X = pd.DataFrame(X, columns=self.feature_names_in_).infer_objects()
        encoded = np.zeros((len(self.source_columns), len(X)), np.float32)
        bounds = np.searchsorted(self.source_columns, range(len(self.column_encoders) + 1)).tolist()
        for (_, column), encoder, (start, stop) in zip(
            X.items(), self.column_encoders, pairwise(bounds), strict=True
        ):
            encoder.encode_into(column, encoded[start:stop])
        return encoded.T

    def build_design_matrix(self, X: pd.DataFrame) -> DesignMatrix:
        """Encode `X` in row-major order, or in CSR format if it is large and mostly one-hot."""
        encoded_count = len(self.source_columns)
        is_small = len(X) * encoded_count < _MAX_DENSE_ELEMENT_COUNT
        if is_small or encoded_count < _MIN_SPARSE_EXPANSION_FACTOR * len(self.column_encoders):
            return np.ascontiguousarray(self.transform(X))
        from scipy import sparse

        chunk_size = _MAX_DENSE_ELEMENT_COUNT // encoded_count
        chunks = [
            sparse.csr_array(self.transform(X.iloc[start : start + chunk_size]))
            for start in range(0, len(X), chunk_size)
        ]
        return sparse.vstack(chunks, "csr")

    def describe(self, X: pd.DataFrame) -> Iterator[str]:
        """Yield methods-section sentences that describe the encoding of the columns of `X`."""
        encoders = {
            name: encoder
            for name, encoder in zip(self.feature_names_in_, self.column_encoders, strict=True)
            if name in X
        }
        text_names = [name for name in encoders if is_text_column(X[name])]
        datetime_names = [name for name in encoders if is_datetime_column(X[name])]
        transforms = {
            name: encoder.transforms[0]
            for name, encoder in encoders.items()
            if isinstance(encoder, NumericEncoder) and name not in text_names + datetime_names
        }
        names_by_template = {
            "Missing values in {} were imputed with the training median, with an indicator.": [
                name for name in transforms if X[name].isna().any()
            ],
            "A repeated extreme value in {} was given an indicator.": [
                name for name, transform in transforms.items() if transform.sentinel
            ],
            "Heavy tails in {} were compressed by an inverse hyperbolic sine.": [
                name for name, transform in transforms.items() if transform.asinh_scale
            ],
            "A logarithm of {} was added.": [
                name for name, transform in transforms.items() if transform.log_scale
            ],
            "Piecewise-linear terms were added for {}.": [
                name for name, transform in transforms.items() if transform.is_piecewise_linear
            ],
            "Categories ({}) were one-hot encoded, with rare levels pooled.": text_names,
            "Dates ({}) were expanded into trend, season, weekday and hour.": datetime_names,
        }
        for template, names in names_by_template.items():
            if names:
                yield template.format(format_list(names, _MAX_LISTED_NAME_COUNT))
        if transforms:
            yield "Numeric columns were standardized on the training rows."


def _choose_segment_count(frame: pd.DataFrame) -> int:
    numeric_column_count = sum(dtype.kind in "iuf" for dtype in frame.dtypes)
    return min(
        len(frame) // _MIN_ROWS_PER_SEGMENT,
        _MAX_SEGMENTS_PER_COLUMN,
        _MAX_TOTAL_SEGMENT_COUNT // max(numeric_column_count, 1),
    )
