"""Clusters of related features, which are tested jointly."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from weighin.core.arrays import IntArray
from weighin.data.conversion import has_numeric_dtype
from weighin.data.row_selection import select_evenly_spaced_rows
from weighin.workflows.study.dataset import StudyDataset

type Clusters = dict[str, list[int]]  # from a display name to feature indices

_MIN_CORRELATION = 0.7
_MIN_WIDE_CORRELATION = 0.9
_WIDE_COLUMN_COUNT = 50
_MAX_ROW_COUNT = 2000
_MAX_LISTED_NAME_COUNT = 3


def find_clusters(
    dataset: StudyDataset, feature_names: Sequence[str], tested_indices: Sequence[int]
) -> Clusters:
    """Cluster the lags of each column; or else the numeric columns, by rank correlation."""
    if dataset.lag_columns:
        clusters = {
            f"{name}, all lags": [feature_names.index(c) for c in columns if c in feature_names]
            for name, columns in dataset.lag_columns.items()
        }
        return {name: members for name, members in clusters.items() if len(members) > 1}
    X = dataset.X
    indices = [
        index
        for index in tested_indices
        if feature_names[index] in X and has_numeric_dtype(X[feature_names[index]])
    ]
    if len(indices) < 2:
        return {}
    labels = _cluster_columns(X[[feature_names[index] for index in indices]])
    partition = (np.array(indices)[labels == label].tolist() for label in np.unique(labels))
    return {
        _format_cluster_name(feature_names, members): members
        for members in partition
        if len(members) > 1
    }


def _cluster_columns(frame: pd.DataFrame) -> IntArray:
    """Use complete linkage, so that every two columns of a cluster are strongly correlated."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    rows = select_evenly_spaced_rows(len(frame), _MAX_ROW_COUNT)
    ranks = frame.iloc[rows].astype(float).rank(pct=True)
    centered = (ranks - ranks.mean()).fillna(0).to_numpy()
    normalized = centered / (np.linalg.norm(centered, axis=0) + 1e-12)
    distances = squareform(np.maximum(1 - np.abs(normalized.T @ normalized), 0), checks=False)
    is_wide = frame.shape[1] > _WIDE_COLUMN_COUNT
    min_correlation = _MIN_WIDE_CORRELATION if is_wide else _MIN_CORRELATION
    return np.asarray(fcluster(linkage(distances, "complete"), 1 - min_correlation, "distance"))


def _format_cluster_name(feature_names: Sequence[str], members: list[int]) -> str:
    """Abbreviate runs of adjacent columns, such as the bands of a spectrum."""
    runs = np.split(np.array(members), np.flatnonzero(np.diff(members) > 1) + 1)
    parts = [
        f"{feature_names[run[0]]} to {feature_names[run[-1]]}"
        if len(run) > _MAX_LISTED_NAME_COUNT
        else " + ".join(feature_names[index] for index in run)
        for run in runs
    ]
    suffix = " + …" if len(parts) > _MAX_LISTED_NAME_COUNT else ""
    return " + ".join(parts[:_MAX_LISTED_NAME_COUNT]) + suffix
