"""Assignment of rows to cross-validation folds, so that each row is held out exactly once."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import pandas as pd

from weighin.core.arrays import Array, IntArray
from weighin.core.errors import WeighinError, wrap_errors
from weighin.core.option_names import format_option
from weighin.core.process_settings import suppress_warnings
from weighin.core.seeding import create_rng
from weighin.core.validation import check_integer

_MAX_FOLD_COUNT = 50


def assign_folds(
    cv: Any,
    row_count: int,
    seed: int,
    classes: Array | None = None,
    groups: IntArray | None = None,
    contiguous: bool = False,
) -> IntArray:
    """Return each row's fold index. `cv` is a fold count or a scikit-learn splitter.

    A fold count gives folds that are stratified by `classes` and that never split a group. With
    `contiguous`, the groups are time blocks, and each fold is instead a range of them. A splitter
    may split time blocks, whose boundaries are arbitrary, but no other groups.
    """
    if _is_splitter(cv):
        folds = _assign_folds_with_splitter(cv, row_count, classes, groups)
        if groups is not None and not contiguous:
            _check_groups_are_not_split(folds, groups)
        return folds
    fold_count = check_integer("cv", cv, minimum=2, maximum=_MAX_FOLD_COUNT)
    group_indices = (
        np.arange(row_count) if groups is None else np.unique(groups, return_inverse=True)[1]
    )
    group_sizes = np.bincount(group_indices)
    group_count = len(group_sizes)
    if group_count < fold_count:
        unit_name = "rows" if groups is None else "groups"
        raise WeighinError(
            f"{fold_count} folds require at least {fold_count} {unit_name}, but there are "
            f"{group_count}. Decrease {format_option('cv')}.",
            code="too_many_folds",
        )
    if contiguous:
        return np.asarray(group_indices * fold_count // group_count)
    strata = np.zeros(group_count)
    if classes is not None and classes.size == row_count:
        strata[group_indices] = pd.factorize(classes.ravel())[0]
    # Round-robin assignment by class and then by descending group size balances the folds.
    tie_breakers = create_rng(seed, "folds").permutation(group_count)
    order = np.lexsort((tie_breakers, -group_sizes, strata))
    return np.asarray((np.argsort(order) % fold_count)[group_indices])


def keep_duplicates_together(
    cv: Any, duplicate_groups: IntArray, seed: int, classes: Array | None
) -> Any:
    """Adapt a splitter, so that all copies of a row are in the fold of a random one of them."""
    if not _is_splitter(cv):
        return cv
    from sklearn.model_selection import PredefinedSplit

    folds = _assign_folds_with_splitter(cv, len(duplicate_groups), classes, None)
    order = create_rng(seed, "folds").permutation(len(folds))
    representatives = order[np.unique(duplicate_groups[order], return_index=True)[1]]
    return PredefinedSplit(folds[representatives][duplicate_groups])


def _is_splitter(cv: Any) -> bool:
    return hasattr(cv, "split") and not isinstance(cv, str)


def _assign_folds_with_splitter(
    splitter: Any, row_count: int, classes: Array | None, groups: IntArray | None
) -> IntArray:
    # A splitter that ignores `groups` warns about it, but the caller checks the folds themselves.
    warning_filter = nullcontext() if groups is None else suppress_warnings()
    with wrap_errors("cv failed to split the rows", code="cv_split_failed"), warning_filter:
        splits = splitter.split(np.zeros((row_count, 1)), classes, groups)
        test_sets = [test_indices for _, test_indices in splits]
    if len(test_sets) < 2 or not np.array_equal(
        np.sort(np.concatenate(test_sets)), np.arange(row_count)
    ):
        raise WeighinError(
            "cv must hold out every row exactly once, as KFold does.", code="cv_not_a_partition"
        )
    folds = np.empty(row_count, int)
    for fold_index, test_indices in enumerate(test_sets):
        folds[test_indices] = fold_index
    return folds


def _check_groups_are_not_split(folds: IntArray, groups: IntArray) -> None:
    fold_counts = pd.Series(folds).groupby(groups).nunique()
    if split_count := np.count_nonzero(fold_counts > 1):
        raise WeighinError(
            f"cv splits {split_count:,} of the {len(fold_counts):,} groups of dependent rows "
            "between folds, so held-out rows would not be independent of the training rows. Pass "
            "a fold count, or a splitter such as GroupKFold.",
            code="cv_splits_groups",
        )
