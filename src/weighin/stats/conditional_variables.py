"""Numeric encodings of features, and the regression terms that conditional models use."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from weighin.core.arrays import BoolArray, FloatArray, IntArray
from weighin.data.conversion import is_datetime_column, is_text_column, to_float_array
from weighin.data.features import FeatureSet
from weighin.data.table import Table
from weighin.stats.stepwise import TermLibrary

_MAX_DISCRETE_VALUE_COUNT = 12
_MAX_CATEGORY_COUNT = 50
_MIN_ROWS_PER_CATEGORY = 5
_PREVIEW_ROWS_PER_VALUE = 8
_PRINCIPAL_COMPONENT_COUNT = 4

_MAX_TERM_COUNT = 2000
_MAX_NONLINEAR_TERMS_PER_FEATURE = 9
_MAX_PRODUCT_TERM_COUNT = 300
_KNOT_SAMPLE_ROW_COUNT = 1000

_MAX_FACTOR_LEVEL_COUNT = 7
_MAX_FACTOR_CORRELATION = 0.1


@dataclass(frozen=True, eq=False)
class ConditionalVariable:
    values: FloatArray  # standardized numeric columns, or one indicator column per category
    category_codes: IntArray | None = None  # set for a categorical feature
    missing_mask: BoolArray | None = None  # set for a numeric feature with missing values


class _Term(NamedTuple):
    values: FloatArray
    source_features: tuple[int, int]  # equal unless the term is a product


def encode_variable(
    table: Table, column_indices: tuple[int, ...], category_code_columns: frozenset[int]
) -> ConditionalVariable:
    """Encode a feature as categorical if it has few distinct values, otherwise as numeric."""
    columns = [table.get_column(index) for index in column_indices]
    numeric_columns = [
        column
        for index, column in zip(column_indices, columns, strict=True)
        if index not in category_code_columns and not is_text_column(column)
    ]
    max_value_count = (
        _MAX_DISCRETE_VALUE_COUNT
        if len(columns) == 1
        else min(_MAX_CATEGORY_COUNT, len(table) // _MIN_ROWS_PER_CATEGORY)
    )
    preview_row_count = _PREVIEW_ROWS_PER_VALUE * max_value_count
    if (
        not numeric_columns
        or numeric_columns[0].iloc[:preview_row_count].nunique() <= max_value_count
    ):
        row_hashes = pd.util.hash_pandas_object(pd.concat(columns, axis=1), index=False)
        codes = pd.factorize(row_hashes)[0]
        if not numeric_columns or codes.max() < max_value_count:
            return _encode_categorical(codes)
    return _encode_numeric(np.column_stack([_to_numeric(column) for column in numeric_columns]))


def build_term_library(
    variables: list[ConditionalVariable], weights: FloatArray | None
) -> TermLibrary:
    """Build linear terms first, then missing-value, nonlinear and product terms within budgets."""
    terms = [
        _Term(column, (index, index))
        for index, variable in enumerate(variables)
        for column in variable.values.T
    ]
    terms += [
        _Term(variable.missing_mask, (index, index))
        for index, variable in enumerate(variables)
        if variable.missing_mask is not None
    ]
    numeric_columns = {
        index: variable.values[:, 0]
        for index, variable in enumerate(variables)
        if variable.category_codes is None
    }
    terms += _generate_nonlinear_terms(numeric_columns, _MAX_TERM_COUNT - len(terms))
    terms += _build_product_terms(variables, numeric_columns)
    return TermLibrary(
        np.array([term.values for term in terms], np.float64),
        np.array([term.source_features for term in terms]),
        weights,
    )


def flag_orthogonal_factors(table: Table, features: FeatureSet) -> BoolArray:
    """Flag the features with few levels that are mutually uncorrelated, as in a factorial design.

    Squares of the other factors may predict such a factor, but that is not a dependence that
    should be reported.
    """
    values = np.nan_to_num(table.to_float_matrix())
    factor_mask = np.array(
        [2 <= len(np.unique(column)) <= _MAX_FACTOR_LEVEL_COUNT for column in values.T]
    )
    factor_count = factor_mask.sum()
    standardized = _standardize_columns(values[:, factor_mask])
    correlations = standardized.T @ standardized / len(table) - np.eye(factor_count)
    max_correlations = np.abs(correlations).max(axis=0, initial=0)
    factor_mask[factor_mask] = (max_correlations < _MAX_FACTOR_CORRELATION) & (factor_count > 1)
    return np.array([len(columns) == 1 and factor_mask[columns[0]] for columns in features.columns])


def _encode_categorical(codes: IntArray) -> ConditionalVariable:
    """Recode categories by descending frequency, pooling the rarest into the last code."""
    counts = np.bincount(codes)
    # The indicators of rare categories of two independent features match by chance.
    min_count = _MIN_ROWS_PER_CATEGORY if len(counts) > _MAX_CATEGORY_COUNT else 2
    frequent_count = min(int((counts >= min_count).sum()), _MAX_CATEGORY_COUNT - 1)
    frequency_ranks = np.argsort(np.argsort(-counts, kind="stable"))
    codes = np.minimum(frequency_ranks[codes], frequent_count)
    return ConditionalVariable(np.eye(codes.max() + 1)[codes], codes)


def _encode_numeric(values: FloatArray) -> ConditionalVariable:
    """Impute means, standardize, and reduce many columns to their principal components."""
    non_finite_mask = ~np.isfinite(values)
    if non_finite_mask.any():
        means = np.ma.array(values, mask=non_finite_mask).mean(axis=0).filled(0)
        values = np.where(non_finite_mask, means, values)
    values = _standardize_columns(values)
    if values.shape[1] > _PRINCIPAL_COMPONENT_COUNT:
        eigenvectors = np.linalg.eigh(values.T @ values).eigenvectors
        values = values @ eigenvectors[:, ::-1][:, :_PRINCIPAL_COMPONENT_COUNT]
        values /= values[:, 0].std() or 1.0
    missing_mask = np.asarray(non_finite_mask.all(axis=1))
    is_partly_missing = missing_mask.any() and not missing_mask.all()
    return ConditionalVariable(values, missing_mask=missing_mask if is_partly_missing else None)


def _to_numeric(column: pd.Series) -> FloatArray:
    if is_datetime_column(column):
        column = (column - column.min()).dt.total_seconds()
    return to_float_array(column)


def _standardize_columns(values: FloatArray) -> FloatArray:
    centered = values - values.mean(axis=0)
    stds = centered.std(axis=0)
    return np.asarray(centered / np.where(stds > 0, stds, 1))


def _generate_nonlinear_terms(
    numeric_columns: dict[int, FloatArray], term_budget: int
) -> Iterator[_Term]:
    """Yield the square, the cube and hinge functions at quantiles of each column."""
    term_count = min(term_budget // max(len(numeric_columns), 1), _MAX_NONLINEAR_TERMS_PER_FEATURE)
    if term_count <= 0:
        return
    knot_quantiles = np.linspace(0, 1, max(term_count, 2))[1:-1]
    for index, column in numeric_columns.items():
        knots = np.quantile(column[:_KNOT_SAMPLE_ROW_COUNT], knot_quantiles)
        basis = [column * column, column * column * column, *np.maximum(column - knots[:, None], 0)]
        for values in basis[:term_count]:
            yield _Term(values, (index, index))


def _build_product_terms(
    variables: list[ConditionalVariable], numeric_columns: dict[int, FloatArray]
) -> list[_Term]:
    """Multiply pairs of features and, if the budget allows, of their absolute values too."""
    linear_factors = [
        (index, variable.values[:, 0] - variable.values[:, 0].mean())
        for index, variable in enumerate(variables)
    ]
    absolute_factors = [
        (index, np.abs(column) - np.abs(column).mean()) for index, column in numeric_columns.items()
    ]
    for factors in (linear_factors + absolute_factors, linear_factors):
        if len(factors) * (len(factors) - 1) // 2 <= _MAX_PRODUCT_TERM_COUNT:
            return [
                _Term(first * second, (i, j))
                for (i, first), (j, second) in combinations(factors, 2)
                if i != j
            ]
    return []
