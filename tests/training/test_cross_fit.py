from dataclasses import replace

import numpy as np
from support import sample_normal

from weighin.core.target_types import TargetType
from weighin.data.row_batch import RowBatch
from weighin.data.table_builder import to_table
from weighin.training.config import LINEAR_CONFIG
from weighin.training.cross_fit import CrossFit
from weighin.training.learners import create_learner

X = sample_normal(12, 2)
ROWS = np.arange(12)
BATCH = RowBatch(to_table(X), ROWS, ROWS, X[:, 0], folds=ROWS // 4)


def get_training_rows(batch, seed):
    return batch.row_indices.tolist()


def test_training_excludes_the_fold_and_its_purged_time_steps():
    cross_fit = CrossFit(get_training_rows, BATCH, (0, 1, 2), n_jobs=2, progress=False)
    assert cross_fit.models[1] == [0, 1, 2, 3, 8, 9, 10, 11]
    purged = replace(cross_fit, time_steps=ROWS, purge_step_count=2)
    assert purged.models[1] == [0, 1, 10, 11]


def test_held_out_predictions_are_in_table_order():
    learner = create_learner(None, BATCH.y_true, TargetType.REGRESSION, LINEAR_CONFIG)
    batch = replace(BATCH, folds=ROWS % 3)
    cross_fit = CrossFit(learner, batch, (0, 1, 2), n_jobs=1, progress=False)
    expected = [cross_fit.models[row % 3].predict(X[[row]]) for row in ROWS]
    np.testing.assert_allclose(cross_fit.predict_held_out(), expected, atol=1e-6)
