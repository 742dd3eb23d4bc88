"""Backward elimination by conditional importance, for `Selector`."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from weighin.core.arrays import BoolArray, FloatArray, IntArray
from weighin.data.columns import get_column_names
from weighin.data.features import FeatureSet, create_column_features
from weighin.data.row_selection import select_evenly_spaced_rows
from weighin.data.table import Table
from weighin.methods.retraining import replace_with_constants
from weighin.preparation.argument_types import FeatureGroups, InputData
from weighin.results.types.importance import Importance
from weighin.stats.conditional_sampler import ConditionalSampler
from weighin.stats.intervals import apply_benjamini_hochberg

type ImportanceEstimator = Callable[[InputData, FeatureGroups], Importance]  # it retrains

_MAX_SINGLE_REMOVAL_FEATURE_COUNT = 20  # with more features, a step removes up to half of them
_MAX_DEPENDENCE_ROW_COUNT = 2000


class EliminationStep(NamedTuple):
    importance: Importance
    support: BoolArray  # the features that remain

    def flag_necessary_features(self) -> BoolArray:
        """Removed features still count as tests, or the best null feature would finally pass."""
        p_values = cast(FloatArray, self.importance.p_values)
        is_significant = apply_benjamini_hochberg(np.where(self.support, p_values, 1))
        return np.asarray(self.support & (np.isnan(p_values) | is_significant))


def iter_elimination_steps(
    step: EliminationStep,
    table: Table,
    features: FeatureSet,
    estimate_importance: ImportanceEstimator,
) -> Iterator[EliminationStep]:
    """Yield `step`, then retrain without the least important features until one remains."""
    column_names = create_column_features(get_column_names(table.values), table.column_count).names
    feature_groups = {
        name: [column_names[column] for column in columns]
        for name, columns in zip(features.names, features.columns, strict=True)
        if len(columns) > 1
    }
    yield step
    while step.support.sum() > 1:
        support = step.support.copy()
        removed_indices = _select_removed_features(step, table, features)
        support[removed_indices] = False
        table = replace_with_constants(table, [features.columns[j] for j in removed_indices])
        step = EliminationStep(estimate_importance(table.to_model_input(), feature_groups), support)
        yield step


def select_largest_necessary_set(steps: Sequence[EliminationStep]) -> EliminationStep:
    """Return the first step in which every remaining feature is necessary."""
    for step in steps:
        if (step.flag_necessary_features() == step.support).all():
            return step
    return EliminationStep(steps[-1].importance, steps[-1].flag_necessary_features())


def build_score_curve(steps: Sequence[EliminationStep]) -> pd.DataFrame:
    rows = [
        (importance.baseline, tuple(np.array(importance.features)[support].tolist()))
        for importance, support in steps
    ]
    sizes = pd.Index([step.support.sum() for step in steps], name="size")
    return pd.DataFrame(rows, sizes, ["score", "features"])


def _select_removed_features(
    step: EliminationStep, table: Table, features: FeatureSet
) -> list[int]:
    remaining, is_necessary = np.flatnonzero(step.support), step.flag_necessary_features()
    order = remaining[np.lexsort((step.importance.values[remaining], is_necessary[remaining]))]
    max_count = min(
        len(order) // 2,
        len(order) - _MAX_SINGLE_REMOVAL_FEATURE_COUNT,
        np.count_nonzero(~is_necessary[order]) or len(order),
    )
    if max_count < 2:
        return [int(order[0])]
    return _exclude_substitutes(order[:max_count], table, features)


def _exclude_substitutes(candidates: IntArray, table: Table, features: FeatureSet) -> list[int]:
    """Skip each candidate that predicts an earlier one, so that one of two copies remains."""
    rows = select_evenly_spaced_rows(len(table), _MAX_DEPENDENCE_ROW_COUNT)
    sampler = ConditionalSampler(table.take(rows), features)
    removed_indices: list[int] = []
    substitute_indices: set[int] = set()
    for index in candidates.tolist():
        if index not in substitute_indices:
            removed_indices.append(index)
            terms = sampler.fit_feature(index).fit.terms
            substitute_indices.update(map(sampler.term_library.get_source_feature, terms))
    return removed_indices
