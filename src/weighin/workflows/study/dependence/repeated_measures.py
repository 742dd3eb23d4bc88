"""Detection of repeated measures: several rows for one subject, such as a patient or a plot."""

import re
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from weighin.core.arrays import BoolArray, FloatArray, IntArray
from weighin.data.conversion import is_text_column
from weighin.stats.serial_dependence import MAX_DISCRETE_VALUE_COUNT, compute_autocorrelations
from weighin.workflows.study.dependence.ranked_data import RankedData
from weighin.workflows.study.dependence.temporal import (
    find_panel_column,
    is_calendar_name,
)
from weighin.workflows.study.residuals import compute_linear_residuals

_SUBJECT_NAME_PATTERN = re.compile(
    r"(?i:(^|[\W_])(id|patient|subject|participant|person|individual|animal|plot|household|school"
    r"|farm|site|cluster|batch)([\W_]?(id|no|nr|number|code|name))?)$|[a-z](Id|ID)$"
)
# A column whose name denotes a subject needs less evidence than any other column.
_MIN_NAMED_SUBJECT_COUNT = 5
_MIN_SUBJECT_COUNT = 8
_MAX_NAMED_P_VALUE = 0.2
_MAX_P_VALUE = 0.001
_MAX_PAIRED_COLUMN_COUNT = 7
_MAX_SMALL_GROUP_SIZE = 30
_MAX_MEAN_AUTOCORRELATION = 0.6
_UNIFORM_VARIANCE = 1 / 12


class _GroupAnova(NamedTuple):
    """A one-way analysis of variance of each column."""

    intraclass_correlations: FloatArray
    p_values: FloatArray
    mean_autocorrelations: FloatArray  # of the group means, in the order of the group codes

    def flag_clustered_columns(self, min_correlation: float) -> BoolArray:
        is_correlated = self.intraclass_correlations > min_correlation
        return np.asarray(is_correlated & (self.p_values < _MAX_P_VALUE))


def find_subject_columns(frame: pd.DataFrame, data: RankedData) -> tuple[str, ...] | None:
    """Return the one or two columns that identify a subject. `data` has the first rows only."""
    codes_by_name = {
        name: codes
        for name, column in frame.items()
        if (codes := _encode_repeated_values(column)) is not None
    }
    if not codes_by_name:
        return None
    residuals = data.compute_residuals(MAX_DISCRETE_VALUE_COUNT, nonlinear=True)
    scorer = _SubjectScorer(data, residuals, find_panel_column(frame))
    scores: dict[tuple[str, ...], float] = {
        (str(name),): scorer.score_column(frame[name], codes[: len(residuals)])
        for name, codes in codes_by_name.items()
    }
    if not any(scores.values()):
        scores = _score_column_pairs(codes_by_name, scorer)
    detected = [names for names, score in scores.items() if score]
    return max(detected, key=scores.__getitem__, default=None)


def is_subject_identifier(column: pd.Series) -> bool:
    """Return whether a subject column is only an identifier, as opposed to a measurement."""
    return is_text_column(column) or _SUBJECT_NAME_PATTERN.search(str(column.name)) is not None


def encode_subjects(frame: pd.DataFrame) -> IntArray:
    """Return a code for each distinct row of `frame`. A row with a missing value gets its own."""
    codes = frame.groupby(list(frame), observed=True).ngroup().fillna(-1).to_numpy(int)
    return np.asarray(pd.factorize(np.where(codes < 0, -1 - np.arange(len(codes)), codes))[0])


@dataclass(frozen=True, eq=False)
class _SubjectScorer:
    """Scores candidate subject identifiers. A score of 0 means an ordinary feature."""

    data: RankedData
    residuals: FloatArray
    panel_column: str | None

    def score_column(self, column: pd.Series, codes: IntArray) -> float:
        name, group_count = str(column.name), len(np.unique(codes))
        is_named = name == self.panel_column or _SUBJECT_NAME_PATTERN.search(name) is not None
        max_p_value = _MAX_NAMED_P_VALUE if is_named else _MAX_P_VALUE
        min_group_count = _MIN_NAMED_SUBJECT_COUNT if is_named else _MIN_SUBJECT_COUNT
        anova = _compute_group_anova(self.residuals, codes)
        if (
            anova.p_values.min() * len(anova.p_values) > max_p_value
            or group_count < min_group_count
        ):
            return 0.0
        if is_named:
            is_subject = self._is_named_subject(name, codes, group_count)
        elif is_text_column(column):
            is_subject = self._is_text_subject(column, codes, group_count)
        else:
            is_subject = self._is_numeric_subject(name, codes, anova)
        correlation = max(anova.intraclass_correlations.max(), 1e-3)
        return float(is_subject * (is_named + is_text_column(column) + correlation))

    def score_column_pair(self, names: tuple[str, ...], codes: IntArray) -> float:
        """Rounded attributes, such as age and height, identify a subject only in combination.

        The evidence is a third, unrelated feature that the combination then determines.
        """
        anova = _compute_group_anova(self.residuals, codes)
        correlation = anova.intraclass_correlations.max()
        if anova.p_values.min() > _MAX_P_VALUE or correlation < 0.1:
            return 0.0
        ranks, is_high_cardinality = self.data.feature_ranks, self.data.is_high_cardinality
        is_in_pair = self.data.numeric_features.columns.isin(names)
        cubic_terms = np.hstack([ranks[:, is_in_pair] ** power for power in (1, 2, 3)])
        others = compute_linear_residuals(ranks[:, ~is_in_pair & is_high_cardinality], cubic_terms)
        is_unrelated = others.var(axis=0) > 0.3 * _UNIFORM_VARIANCE
        if not is_high_cardinality[is_in_pair].all():
            return 0.0
        is_clustered = _compute_group_anova(others, codes).intraclass_correlations > 0.6
        return float((is_unrelated & is_clustered).any() * correlation)

    def _is_named_subject(self, name: str, codes: IntArray, group_count: int) -> bool:
        is_clustered, is_constant = self._flag_group_level_features(name, codes)
        has_constant_feature = is_constant.any() or any(
            column.groupby(codes).nunique().max() == 1
            for other_name, column in self.data.X.items()
            if other_name != name and is_text_column(column)
        )
        return bool(
            has_constant_feature or (is_clustered.any() and group_count >= _MIN_SUBJECT_COUNT)
        )

    def _is_text_subject(self, column: pd.Series, codes: IntArray, group_count: int) -> bool:
        """A category such as a town has group-level attributes too, but is a feature."""
        is_clustered, is_constant = self._flag_group_level_features(str(column.name), codes)
        has_small_groups = len(codes) <= _MAX_SMALL_GROUP_SIZE * group_count
        constant_count = (is_constant & self.data.is_high_cardinality).sum()
        if constant_count >= (1 if has_small_groups else 2):
            return True
        has_numbered_labels = column.astype(str).str.contains(r"\d").all()
        has_clustered_feature = (is_clustered & self.data.is_high_cardinality).any()
        return bool(has_numbered_labels and has_small_groups and has_clustered_feature)

    def _is_numeric_subject(self, name: str, codes: IntArray, residual_anova: _GroupAnova) -> bool:
        """Variation that is smooth in a month or a dose is its effect, and not a subject's."""
        anova = _compute_group_anova(self.data.feature_ranks, codes)
        is_subject_attribute = (
            self.data.is_high_cardinality
            & (self.data.numeric_features.columns != name)
            & anova.flag_clustered_columns(0.75)
            & (anova.mean_autocorrelations < _MAX_MEAN_AUTOCORRELATION)
        )
        autocorrelation = residual_anova.mean_autocorrelations[residual_anova.p_values.argmin()]
        return bool(
            is_subject_attribute.any()
            and autocorrelation < _MAX_MEAN_AUTOCORRELATION
            and not is_calendar_name(name)
        )

    def _flag_group_level_features(self, name: str, codes: IntArray) -> tuple[BoolArray, BoolArray]:
        """Flag the other numeric features that are clustered, and constant, within groups."""
        anova = _compute_group_anova(self.data.feature_ranks, codes)
        is_other = self.data.numeric_features.columns != name
        is_constant = anova.intraclass_correlations > 0.99
        return is_other & anova.flag_clustered_columns(0.2), is_other & is_constant


def _score_column_pairs(
    codes_by_name: dict[str, IntArray], scorer: _SubjectScorer
) -> dict[tuple[str, ...], float]:
    names = [name for name in codes_by_name if name in scorer.data.numeric_features]
    names.sort(key=lambda name: -codes_by_name[name].max())
    scores: dict[tuple[str, ...], float] = {}
    for pair in combinations(names[:_MAX_PAIRED_COLUMN_COUNT], 2):
        first_codes, second_codes = (codes_by_name[name] for name in pair)
        codes = _encode_repeated_values(pd.Series(first_codes * len(first_codes) + second_codes))
        if codes is not None:
            scores[pair] = scorer.score_column_pair(pair, codes[: len(scorer.residuals)])
    return scores


def _encode_repeated_values(column: pd.Series) -> IntArray | None:
    """Return codes in the order of the values, if most rows have a value that is not unique."""
    if column.dtype.kind in "bM" or column.isna().mean() > 0.05:
        return None
    codes = pd.factorize(column, sort=not is_text_column(column), use_na_sentinel=False)[0]
    sizes = np.bincount(codes)
    is_repeated = sizes.mean() >= 1.9 and sizes[sizes > 1].sum() >= 0.8 * len(codes)
    has_enough_groups = len(sizes) >= _MIN_NAMED_SUBJECT_COUNT and sizes.max() < len(codes) / 2
    return np.asarray(codes) if is_repeated and has_enough_groups else None


def _compute_group_anova(values: FloatArray, codes: IntArray) -> _GroupAnova:
    codes = np.unique(codes, return_inverse=True)[1]
    sizes = np.bincount(codes)
    centered = values - values.mean(axis=0)
    sums = np.array([np.bincount(codes, column) for column in centered.T]).reshape(-1, len(sizes))
    means = sums.T / sizes[:, None]
    between_dof = max(len(sizes) - 1, 1)
    within_dof = max(len(codes) - len(sizes), 1)
    between_variance = sizes @ means**2 / between_dof
    within_variance = ((centered - means[codes]) ** 2).sum(axis=0) / within_dof + 1e-12
    total_variance = between_variance + (sizes.mean() - 1) * within_variance
    return _GroupAnova(
        intraclass_correlations=(between_variance - within_variance) / total_variance,
        p_values=fdtrc(between_dof, within_dof, between_variance / within_variance),
        mean_autocorrelations=compute_autocorrelations(means),
    )
