import numpy as np
import pytest
from sklearn.model_selection import GroupKFold, KFold, PredefinedSplit, ShuffleSplit
from support import raises_code

from weighin.training.folds import assign_folds

GROUPS = np.repeat(np.arange(20), 5)


def test_folds_are_stratified_by_class():
    classes = np.arange(100) < 10
    folds = assign_folds(5, 100, 0, classes)
    assert np.bincount(folds).tolist() == [20] * 5
    assert np.bincount(folds[classes]).tolist() == [2] * 5


class ModuloSplitter:
    def split(self, X, y, groups):
        return PredefinedSplit(groups % 4).split()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cv", [4, GroupKFold(4), KFold(4), ModuloSplitter()])
def test_folds_never_split_a_group(cv):
    folds = assign_folds(cv, 100, 0, groups=GROUPS)
    assert not np.ptp(folds.reshape(20, 5), axis=1).any()
    assert np.bincount(folds).tolist() == [25] * 4


def test_contiguous_folds_preserve_group_order():
    folds = assign_folds(4, 100, 0, groups=GROUPS, contiguous=True)
    np.testing.assert_array_equal(folds, np.arange(100) // 25)


def test_a_splitter_may_split_time_blocks():
    folds = assign_folds(KFold(3), 100, 0, groups=GROUPS, contiguous=True)
    assert np.bincount(folds).tolist() == [34, 33, 33]


@pytest.mark.parametrize(
    ("cv", "code"),
    [
        ("5", "invalid_integer"),
        (21, "too_many_folds"),
        (KFold(3), "cv_splits_groups"),
        (KFold(101), "cv_split_failed"),
        (ShuffleSplit(3, random_state=0), "cv_not_a_partition"),
    ],
)
def test_invalid_cv_raises(cv, code):
    with raises_code(code):
        assign_folds(cv, 100, 0, groups=GROUPS)
