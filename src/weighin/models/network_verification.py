"""Check that a traced network reproduces the predictions of its model, on every row."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from weighin.core.arrays import Array, IntArray
from weighin.core.errors import WeighinError
from weighin.core.notes import Note
from weighin.core.parallel import open_thread_pool, resolve_thread_count
from weighin.core.prediction_meter import get_meter
from weighin.data.table import Table
from weighin.data.table_builder import to_table
from weighin.models.base import NetworkAdapter, NetworkStructure
from weighin.models.bound_model import BoundModel, DeferredVerification
from weighin.models.capabilities import SupportsDropoutControl
from weighin.models.comparison import matches_reference
from weighin.models.configuration import CallSettings
from weighin.models.preprocessing import EncodingPlan
from weighin.models.verification_rows import (
    MIN_PERTURBED_ROW_COUNT,
    append_extreme_rows,
    create_perturbed_rows,
    iter_row_chunks,
)
from weighin.models.wrappers import DropoutFreeAdapter, get_metadata
from weighin.network.graph import Network
from weighin.network.input_mapping import InputMapping

MISMATCH_REASON = "its traced layers do not reproduce its predictions"
_MAX_ACTIVATION_COUNT = 2**21  # of one chunk, over all layers
_CACHED_ACTIVATION_COUNT = 2**18  # fits into the CPU cache
_MIN_CHUNK_ROW_COUNT = 128
# The row counts that repay the overhead of a call to scikit-learn, and to another framework.
_MIN_ESTIMATOR_ROW_COUNT, _MIN_FRAMEWORK_ROW_COUNT = 1024, 4096
_MIN_THREADED_ACTIVATION_COUNT = 2**20


class _PredictedRows(NamedTuple):
    network_inputs: Array | None  # `None` if only the traced lookups reject the rows
    model_outputs: Array


def verify_network(
    model: BoundModel,
    network: Network,
    sample: Table,
    table: Table,
    verified_row_count: int = 0,
    n_jobs: int | None = 1,
) -> BoundModel:
    """Return `model`, as a black box unless `network` matches it on `table` and on perturbed rows.

    `sample` holds encoded rows of `table`. The first `verified_row_count` rows are skipped.
    A call with a budget or timeout may evaluate few rows, so it verifies them when it does.
    With a device, the back end verifies the rows there.
    """
    mapping = model.structure.input_mapping
    if sample.column_count != (mapping.column_count if mapping else network.widths[0]):
        reason = "its dense layers are applied to each step of a sequence"
        return replace(model, structure=model.structure.to_black_box(reason))
    meter = get_meter()
    max_row_count = MIN_PERTURBED_ROW_COUNT if meter.has_budget else _count_max_rows(network)
    if model.settings.device:  # the host would take longer for them than the device for all pairs
        max_row_count = min(max_row_count, 2 * MIN_PERTURBED_ROW_COUNT)
    perturbed = rows = create_perturbed_rows(model, table, max_row_count)
    if not mapping or (sample.is_numeric and not sample.is_frame):
        rows = append_extreme_rows(model, table, perturbed)
    if isinstance(model.adapter, NetworkAdapter) and not mapping:  # it is its own reference
        return replace(model, verification_rows=rows)
    for candidate in _iter_candidates(model):
        matched_rows = _find_matching_rows(candidate, network, (rows, perturbed, sample))
        if matched_rows is None:
            continue
        if (meter.has_limits or model.settings.device) and model.padding is None:
            predicted = _predict_with_model(candidate, sample)
            if not _matches_network(candidate, network, predicted):
                continue
            deferred = DeferredVerification(candidate, predicted.model_outputs)
            candidate = replace(candidate, deferred_verification=deferred)
        elif not _matches_all_rows(candidate, network, table, verified_row_count, n_jobs):
            continue
        if mapping:
            network_inputs = to_table(mapping.transform(matched_rows))
            return _precompute_input_mapping(candidate, mapping, sample, network_inputs)
        return replace(candidate, verification_rows=matched_rows)
    return reject_network(model)


def reject_network(model: BoundModel) -> BoundModel:
    note = Note(
        f"The model is evaluated as a black box: {MISMATCH_REASON}.", code="network_mismatch"
    )
    structure = model.structure.to_black_box(MISMATCH_REASON)
    return replace(model, structure=structure, notes=(*model.notes, note))


def matches_model(model: BoundModel, network: Network, encoded: Table) -> bool:
    """Compare `network` with the model's own predictions. Raise if the model rejects the rows."""
    return _matches_network(model, network, _predict_with_model(model, encoded))


def verify_deferred_rows(
    deferred: DeferredVerification, table: Table, row_indices: IntArray
) -> bool:
    """Return whether the network matches the model on rows of an unencoded table."""
    model, typical_outputs = deferred
    network = model.network
    assert network is not None
    chunk_count = -(-len(row_indices) // _choose_chunk_size(model, network))
    return all(
        _matches_network(model, network, _predict_table_rows(model, table, rows), typical_outputs)
        for rows in np.array_split(row_indices, chunk_count)
    )


def copy_table(table: Table) -> Table:
    """Return a copy that a model may overwrite."""
    return table.take(np.arange(len(table)))


def _choose_chunk_size(model: BoundModel, network: Network) -> int:
    min_size = _MIN_FRAMEWORK_ROW_COUNT if model.adapter.is_neural else _MIN_ESTIMATOR_ROW_COUNT
    size = max(_CACHED_ACTIVATION_COUNT // sum(network.widths), min_size)
    return min(size, _count_max_rows(network))


def _count_max_rows(network: Network) -> int:
    return max(_MAX_ACTIVATION_COUNT // sum(network.widths), _MIN_CHUNK_ROW_COUNT)


def _matches_all_rows(
    model: BoundModel, network: Network, table: Table, start: int, n_jobs: int | None
) -> bool:
    chunks = iter_row_chunks(start, len(table), _choose_chunk_size(model, network))
    is_large = (len(table) - start) * sum(network.widths) >= _MIN_THREADED_ACTIVATION_COUNT
    predict = partial(_predict_table_rows, model, table)
    compare = partial(_matches_network, model, network)
    thread_count = resolve_thread_count(n_jobs) if is_large else 1
    with open_thread_pool(thread_count, single_threaded_blas=True) as pool:
        if model.adapter.is_thread_safe:
            return all(pool.map(lambda rows: compare(predict(rows)), chunks))
        # The model runs on this thread, while the pool runs the network on earlier chunks.
        return all(pool.map(compare, map(predict, chunks)))


def _predict_table_rows(model: BoundModel, table: Table, row_indices: IntArray) -> _PredictedRows:
    return _predict_with_model(model, model.encode(table, row_indices))


def _predict_with_model(model: BoundModel, encoded: Table) -> _PredictedRows:
    mapping = model.structure.input_mapping
    try:
        inputs = mapping.transform(encoded) if mapping else encoded.to_numeric_array()
    except WeighinError:
        with suppress(WeighinError):
            return _PredictedRows(None, model.predict(copy_table(encoded)))
        raise
    # The comparison itself detects a different code path for large batches. The outputs are
    # copied, because a model may reuse its output buffer.
    outputs = model.predict(copy_table(encoded), check_batch_size=False)
    return _PredictedRows(inputs, np.array(outputs))


def _matches_network(
    model: BoundModel, network: Network, rows: _PredictedRows, typical_outputs: Array | None = None
) -> bool:
    if rows.network_inputs is None:
        return False
    actual = model.transform_outputs(network.predict(rows.network_inputs))
    expected = rows.model_outputs
    if typical_outputs is not None:
        actual, expected = (np.concatenate([part, typical_outputs]) for part in (actual, expected))
    return matches_reference(actual, expected, model.epsilon)


def _find_matching_rows(
    model: BoundModel, network: Network, alternatives: tuple[Table, ...]
) -> Table | None:
    """Return the first of `alternatives` that the model accepts, or `None` if `network` differs.

    A model may overflow on synthetic rows. Only an error for the last alternative propagates.
    """
    for rows in alternatives[:-1]:
        with suppress(WeighinError):
            return rows if matches_model(model, network, rows) else None
    return alternatives[-1] if matches_model(model, network, alternatives[-1]) else None


def _iter_candidates(model: BoundModel) -> Iterator[BoundModel]:
    """Yield the model, and then the model with dropout disabled, as it is in a traced network."""
    yield model
    dropout_control = model.adapter.get_capability(SupportsDropoutControl)
    if dropout_control is not None:
        adapter = DropoutFreeAdapter(
            inner=model.adapter, dropout_control=dropout_control, **get_metadata(model.adapter)
        )
        note = Note(
            "The model applies dropout at prediction time; weighin disabled it.",
            code="dropout_disabled",
        )
        yield replace(model, adapter=adapter, notes=(*model.notes, note))


def _precompute_input_mapping(
    model: BoundModel, mapping: InputMapping, sample: Table, verification_rows: Table
) -> BoundModel:
    """Replace the model by its verified network, with `mapping` as the last preprocessing step."""
    preprocessing = model.adapter.preprocessing
    structure = NetworkStructure(network=model.network)
    metadata = get_metadata(
        model.adapter,
        structure=structure,
        inputs=replace(model.adapter.inputs, accepts_frames=False, row_shape=None),
        preprocessing=replace(
            preprocessing, steps=(*preprocessing.steps, mapping.transform), source_columns=None
        ),
    )
    column_to_feature = model.column_to_feature[mapping.find_source_columns(sample)]
    embedded_features = set(column_to_feature[len(mapping.numeric_columns) :].tolist()) - {-1}
    code_columns = model.features.category_code_columns.union(
        *(model.features.columns[index] for index in embedded_features)
    )
    return BoundModel(
        adapter=NetworkAdapter(**metadata),
        features=replace(model.features, category_code_columns=code_columns),
        settings=CallSettings(
            is_batch_size_fixed=model.settings.is_batch_size_fixed, device=model.settings.device
        ),
        encoding=EncodingPlan(
            precomputed_steps=(*model.precomputed_steps, mapping.transform),
            column_to_feature=column_to_feature,
        ),
        structure=structure,
        padding=model.padding,
        notes=model.notes,
        verification_rows=verification_rows,
        deferred_verification=model.deferred_verification,
        lookups=mapping.lookups,
        replaced_model=model.to_portable(),
    )
