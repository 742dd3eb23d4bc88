"""Olden's method: the signed product of the connection weights from a feature to an output."""

from collections.abc import Sequence

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.core.seeding import RandomState
from weighin.core.target_types import TargetType
from weighin.methods.weights.feature_weights import FeatureWeights
from weighin.methods.weights.importance import build_weight_importance, select_output_columns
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
def olden(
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
    """Compute Olden's signed product of the weight matrices.

    Parameters
    ----------
    X : array or frame, optional
        With data, each input weight is multiplied by the standard deviation of its input, so the
        result does not depend on the units of measurement.

    Returns
    -------
    Importance
        Signed values, ranked by magnitude. With several outputs, the signs are in `by_output`.

    Examples
    --------
    >>> import weighin as wi
    >>> model = wi.Network.from_weights([[[3.0, 1.0], [-1.0, 1.0]], [1.0, 3.0]])
    >>> wi.olden(model).values.tolist()
    [6.0, 2.0]
    """
    return estimate_olden(prepare_weights_context(model, X, Options.from_arguments(locals())))


def estimate_olden(context: AnalysisContext) -> Importance:
    return build_weight_importance(context, "olden", _compute_weight_products)


def _compute_weight_products(weights: FeatureWeights) -> FloatArray:
    jacobians: list[FloatArray] = []  # (column_count, unit_count) per layer, ignoring activations
    for incoming in weights.layers_by_column:
        terms = [
            jacobians[source - 1] @ matrix if source else matrix
            for source, matrix in incoming.items()
        ]
        jacobians.append(np.sum(terms, axis=0))
    spec, products = weights.output_spec, jacobians[-1]
    if spec.target_type.has_exclusive_classes and products.shape[1] > 1:
        # Softmax is invariant to a term that all classes share.
        products = products - products.mean(axis=1, keepdims=True)
    if spec.target_type == TargetType.BINARY:
        products = products[:, -1:] * (-1 if spec.selected_index == 0 else 1)
    return select_output_columns(weights.aggregate_by_feature(products), spec)
