"""Type aliases for the arguments of the public functions.

Those that accept objects from optional frameworks are `Any`, because no static type covers them.
Those that lower layers also use are defined there, and re-exported here.
"""

from typing import Any

from weighin.data.features import ColumnSelection as ColumnSelection
from weighin.data.features import FeatureGroups as FeatureGroups
from weighin.metrics.scoring import Scoring as Scoring

type ModelLike = Any  # a fitted model of any framework, a function of X, or a list of those
type InputData = Any  # an array, frame, tensor, dataset or Dask collection, or a list or dict
type RowValues = Any  # an array-like with one element per row, or a column name
type Preprocessor = Any  # a fitted transformer, or a function of X
type Device = Any  # a `torch.device`, or its name
