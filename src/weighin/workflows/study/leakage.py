"""The check for target leakage on a study's table, before probes and lags are added."""

import numpy as np
import pandas as pd

from weighin.core.notes import Note
from weighin.core.option_names import format_option
from weighin.core.seeding import create_rng
from weighin.data.table_builder import to_table
from weighin.stats.leakage import LeakageCheck


def detect_target_leakage(X: pd.DataFrame, y: pd.Series, is_classification: bool) -> list[Note]:
    row_indices = create_rng(0, "leakage").permutation(len(X))
    targets = pd.factorize(y)[0] if is_classification else y.to_numpy(np.float64)
    return LeakageCheck(
        table=to_table(X),
        column_names=list(map(str, X.columns)),
        row_indices=row_indices,
        targets=targets[row_indices],
        is_classification=is_classification,
        target_name=str(y.name),
        remedy=f"exclude it with {format_option('drop=')}",
    ).create_warnings()
