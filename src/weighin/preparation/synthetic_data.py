"""Prepare a model without data, for the methods that read its weights."""

from contextlib import suppress
from math import prod

import numpy as np

from weighin.backends.selection import create_backend
from weighin.core.seeding import create_rng
from weighin.data.conversion import infer_array_dtype
from weighin.data.feature_inference import infer_features
from weighin.data.features import FeatureSet, create_column_features
from weighin.data.table import Table
from weighin.data.table_builder import to_table
from weighin.models.base import ModelAdapter
from weighin.models.capabilities import SupportsTracing
from weighin.network.graph import Network
from weighin.network.tracing.errors import require_network
from weighin.preparation.argument_types import InputData
from weighin.preparation.batches import build_row_batch
from weighin.preparation.model_setup import set_up_model
from weighin.preparation.options import Options
from weighin.preparation.output_analysis import analyze_unscored_outputs
from weighin.preparation.prepared_model import PreparedModel
from weighin.preparation.sequences import infer_feature_axis

_SYNTHETIC_ROW_COUNT = 64


def prepare_without_data(adapter: ModelAdapter, options: Options) -> PreparedModel:
    """Substitute synthetic rows for `X`, so that the network is still verified."""
    can_trace = adapter.get_capability(SupportsTracing) is not None
    if adapter.structure.network is None and can_trace and options.output is not None:
        with suppress(KeyError):  # the unsupported operation may belong to another head
            adapter = adapter.with_traced_structure((str(options.output),))
    network = require_network(adapter.structure.network, adapter.structure.black_box_reason)
    table = to_table(_generate_inputs(adapter, network))
    features = _infer_features(adapter, table, options).with_probes(options.probes)
    adapter = adapter.without_preprocessing()
    setup = set_up_model(adapter, None, table, features, None, options)
    backend = create_backend([setup.configuration.apply(adapter)], table, features)
    structure = backend.model.structure
    require_network(structure.network, structure.black_box_reason)
    return PreparedModel(
        backend=backend,
        features=features,
        output_spec=analyze_unscored_outputs(backend, table, setup.selection, options),
        sample=build_row_batch(table, None, Options()),
        options=options,
        notes=backend.model.notes,
        has_data=False,
        model_configuration=setup.configuration,
    )


def _generate_inputs(adapter: ModelAdapter, network: Network) -> InputData:
    """Generate values that are standard normal after the scaler, and valid category codes."""
    values = create_rng(0, "trial").standard_normal((_SYNTHETIC_ROW_COUNT, network.widths[0]))
    if network.scale is not None and network.shift is not None:
        values = (values - network.shift) / network.scale
    mapping = adapter.structure.input_mapping
    if mapping is None:
        return values.reshape(-1, *adapter.inputs.row_shape or network.widths[:1])
    columns = np.zeros((_SYNTHETIC_ROW_COUNT, mapping.column_count), object)
    columns[:, mapping.numeric_columns] = values[:, : len(mapping.numeric_columns)]
    # If lookups share a column, the smallest comes last, so that all of them accept its codes.
    for lookup in sorted(mapping.lookups, key=lambda lookup: -len(lookup.table)):
        categories = np.array(lookup.vocabulary or range(len(lookup.table)), object)
        columns[:, lookup.column] = np.resize(categories, _SYNTHETIC_ROW_COUNT)
    blocks = np.split(columns, np.cumsum([prod(shape) for shape in mapping.shapes])[:-1], axis=1)
    inputs = [
        infer_array_dtype(block).reshape(-1, *shape)
        for block, shape in zip(blocks, mapping.shapes, strict=True)
    ]
    if len(inputs) == 1:
        return inputs[0]
    names = mapping.names or adapter.inputs.argument_names
    return dict(zip(names, inputs, strict=True)) if names else inputs


def _infer_features(adapter: ModelAdapter, table: Table, options: Options) -> FeatureSet:
    names, groups = options.feature_names, options.feature_groups or {}
    if len(table.inputs) > 1 or len(table.inputs[0].shape) > 1:
        feature_axis = infer_feature_axis(adapter, table, names, options)
        return infer_features(table, names, groups, feature_axis, options.lags)
    raw_names, encoded_names = adapter.inputs.column_names, adapter.preprocessing.encoded_names
    has_preprocessing = bool(adapter.preprocessing.steps)
    if names is None and has_preprocessing and raw_names and encoded_names:
        source_names = [_find_source_name(name, raw_names) for name in encoded_names]
        if None not in source_names:
            columns = tuple(
                tuple(index for index, source in enumerate(source_names) if source == name)
                for name in raw_names
            )
            return FeatureSet(raw_names, columns).with_groups(groups)
    if names is None:
        names = encoded_names if has_preprocessing else raw_names or adapter.inputs.display_names
    return create_column_features(names, table.column_count).with_groups(groups)


def _find_source_name(encoded_name: str, raw_names: tuple[str, ...]) -> str | None:
    """Return the longest raw column name that matches a name such as `onehot__color_red`."""
    for suffix in (encoded_name, encoded_name.rpartition("__")[2], encoded_name.partition("__")[2]):
        name = suffix.removeprefix("missingindicator_")
        matches = [raw for raw in raw_names if name == raw or name.startswith(f"{raw}_")]
        if matches:
            return max(matches, key=len)
    return None
