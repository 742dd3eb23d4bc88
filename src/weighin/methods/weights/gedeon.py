"""Gedeon's measure: each feature's fraction of the absolute connection weights."""

from collections.abc import Sequence
from functools import partial

from weighin.core.seeding import RandomState
from weighin.methods.weights.importance import build_weight_importance
from weighin.methods.weights.path_fractions import compute_path_fractions
from weighin.preparation.argument_types import (
    ColumnSelection,
    Device,
    FeatureGroups,
    InputData,
    ModelLike,
    Preprocessor,
    RowValues,
)
from weighin.preparation.context import AnalysisContext
from weighin.preparation.options import Options
from weighin.preparation.prepare import prepare_weights_context
from weighin.preparation.public import public_api
from weighin.results.types.importance import Importance


@public_api
def gedeon(
    model: ModelLike,
    X: InputData | None = None,
    *,
    sample_weight: RowValues | None = None,
    feature_names: Sequence[str] | None = None,
    feature_groups: FeatureGroups | None = None,
    feature_axis: int | None = None,
    lags: bool = False,
    padding: float | bool | None = None,
    categorical: ColumnSelection = None,
    preprocess: Preprocessor | None = None,
    probes: ColumnSelection = None,
    output: int | str | None = None,
    output_kind: str | None = None,
    batch_size: int | None = None,
    device: Device | None = None,
    random_state: RandomState = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Importance:
    """Compute Gedeon's importance, which extends Garson's by the output weights.

    Parameters
    ----------
    X : array or frame, optional
        With data, each input weight is multiplied by the standard deviation of its input, so the
        result does not depend on the units of measurement.

    Returns
    -------
    Importance
        Fractions that sum to 1 over the features that are not probes.

    Examples
    --------
    >>> import weighin as wi
    >>> model = wi.Network.from_weights([[[3.0, 1.0], [-1.0, 1.0]], [1.0, 3.0]])
    >>> wi.gedeon(model).values.tolist()
    [0.5625, 0.4375]
    """
    return estimate_gedeon(prepare_weights_context(model, X, Options.from_arguments(locals())))


def estimate_gedeon(context: AnalysisContext) -> Importance:
    compute_values = partial(compute_path_fractions, equalize_output_weights=False)
    return build_weight_importance(context, "gedeon", compute_values)
