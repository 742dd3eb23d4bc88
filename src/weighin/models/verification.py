"""Check, before any method runs, that weighin evaluates the same function as the caller's model."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from weighin.core.errors import WeighinError
from weighin.core.option_names import format_option
from weighin.core.prediction_meter import charge_predictions
from weighin.core.process_settings import limit_blas_threads
from weighin.data.columns import check_column_count
from weighin.data.features import FeatureSet
from weighin.data.row_selection import select_evenly_spaced_rows
from weighin.data.table import Table
from weighin.models.binding import bind_model
from weighin.models.bound_model import PROBE_ROW_COUNT, VERIFICATION_ROW_COUNT, BoundModel
from weighin.models.capabilities import ModelOutputs, SupportsActivationCount, SupportsTracing
from weighin.models.configuration import ConfiguredModel
from weighin.models.introspection import is_instance_of
from weighin.models.network_verification import copy_table, verify_network
from weighin.models.padding import Padding

_POWERS_OF_TWO = tuple(2**exponent for exponent in range(10, -1, -1))
_COMMON_BATCH_SIZES = (*_POWERS_OF_TWO, 1000, 500, 200, 100, 50, 25, 20, 10)


class ProbeResult(NamedTuple):
    model: BoundModel  # with a batch size that the model accepts
    outputs: ModelOutputs
    row_count: int


def probe_model(model: BoundModel, table: Table) -> ProbeResult:
    """Call the model on a few rows. If that fails, search for a fixed batch size that works."""
    row_indices = np.resize(select_evenly_spaced_rows(len(table), PROBE_ROW_COUNT), PROBE_ROW_COUNT)
    sample = model.encode(table, row_indices)
    # A tracer only infers an undeclared input width, and the model may accept other widths.
    if model.adapter.inputs.row_shape or not _can_trace(model):
        _check_input_shape(model, sample)
    errors = []
    for candidate in _iter_batch_size_candidates(model):
        batch = next(candidate.iter_chunks(copy_table(sample))).table
        try:
            outputs = candidate.call_model(batch)
        except WeighinError as error:
            errors.append(error)
        else:
            is_jax = is_instance_of(outputs, "jax", "Array")  # whose operations are all compiled
            return ProbeResult(
                _use_buckets(candidate) if is_jax else candidate, outputs, len(batch)
            )
    _check_input_shape(_retrace(model, None), sample)
    model.check_finite(np.asarray(pd.isna(sample.values)))
    first_error = errors[0]
    if not model.adapter.is_neural:
        raise first_error
    raise WeighinError(
        f"{first_error}. If the model requires a fixed batch size, pass "
        f"{format_option('batch_size=')}.",
        code=first_error.code,
    ) from first_error.__cause__


def bind_verified_model(
    model: ConfiguredModel,
    table: Table,
    features: FeatureSet,
    padding: Padding | None = None,
    verified_row_count: int = 0,
    n_jobs: int | None = 1,
) -> BoundModel:
    """Bind `model`, as a black box unless its network reproduces its predictions on `table`.

    The network has already been compared on the first `verified_row_count` rows.
    """
    with limit_blas_threads():
        # Padding is only identifiable in the raw table, so it rules out precomputed steps.
        bound = bind_model(model, table, features, precompute=padding is None, padding=padding)
        return _verify_model(bound, table, verified_row_count, n_jobs)


def _verify_model(
    model: BoundModel, table: Table, verified_row_count: int, n_jobs: int | None
) -> BoundModel:
    sample = model.encode(table, select_evenly_spaced_rows(len(table), VERIFICATION_ROW_COUNT))
    input_shapes = tuple(spec.shape for spec in sample.inputs)
    is_trace_outdated = model.settings.heads or input_shapes != model.structure.input_shapes
    if is_trace_outdated and not model.remaining_steps:
        model = _retrace(model, sample)
    _check_input_shape(model, sample)
    if model.network is not None:
        model = verify_network(model, model.network, sample, table, verified_row_count, n_jobs)
    if model.network is None:
        _check_row_independence(model, sample)
        model = replace(model, activations_per_row=_count_activations_per_row(model, sample))
    return model


def _can_trace(model: BoundModel) -> bool:
    return model.adapter.get_capability(SupportsTracing) is not None


def _retrace(model: BoundModel, sample: Table | None) -> BoundModel:
    if not _can_trace(model):
        return model
    return replace(model, structure=model.adapter.trace_structure(sample, model.settings.heads))


def _use_buckets(model: BoundModel) -> BoundModel:
    return replace(model, settings=replace(model.settings, uses_buckets=True))


def _iter_batch_size_candidates(model: BoundModel) -> Iterator[BoundModel]:
    yield _use_buckets(model) if model.adapter.batching.compiles_per_shape else model
    declared_size = model.settings.batch_size or model.adapter.batching.declared_size
    for batch_size in _COMMON_BATCH_SIZES if declared_size is None else [declared_size]:
        settings = replace(model.settings, batch_size=batch_size, is_batch_size_fixed=True)
        yield replace(model, settings=settings)


def _count_activations_per_row(model: BoundModel, sample: Table) -> int:
    """A batch whose tensors exceed the CPU cache takes up to three times as long per row."""
    counter = model.adapter.get_capability(SupportsActivationCount)
    if (
        counter is None
        or model.remaining_steps
        or model.settings.batch_size
        or model.settings.uses_buckets
    ):
        return 0
    charge_predictions(len(sample))
    with suppress(Exception):  # the count only affects speed
        return counter.count_max_activations(copy_table(sample).to_model_input()) // len(sample)
    return 0


def _check_row_independence(model: BoundModel, sample: Table) -> None:
    predict = partial(model.predict, check_batch_size=False)  # this check names the cause better
    expected = np.array(predict(copy_table(sample)))
    # The rows with the lowest outputs, reversed, have different batch statistics and neighbors.
    order = np.argsort(expected.reshape(len(expected), -1)[:, 0])
    subset = order[: max(len(expected) // 2, 2)][::-1]
    if model.are_outputs_close(predict(sample.take(subset)), expected[subset], expected):
        return
    if not model.are_outputs_close(predict(copy_table(sample)), expected, expected):
        raise WeighinError(
            "The model returns different predictions for the same rows, so a change cannot be "
            "attributed to a feature. Disable its dropout (eval mode, training=False), and keep "
            "no state between calls.",
            code="nondeterministic_model",
        )
    raise WeighinError(
        "The prediction for a row depends on the other rows in its batch, so a change cannot be "
        "attributed to a feature. Typical causes are a recurrent layer without batch_first=True, "
        "batch statistics and dropout. If the model is designed for one row at a time, pass "
        f"{format_option('batch_size=1')}.",
        code="batch_dependent_model",
    )


def _check_input_shape(model: BoundModel, sample: Table) -> None:
    if model.remaining_steps or len(sample.inputs) > 1:
        return
    adapter, network = model.adapter, model.structure.network
    actual, expected = sample.inputs[0].shape, adapter.inputs.row_shape
    if network is not None and not expected and not model.structure.input_mapping:
        expected = network.widths[:1] if len(actual) == 1 else None
    if expected is None or actual == expected:
        return
    if len(expected) == len(actual) == 1:
        expected_names = adapter.preprocessing.encoded_names or adapter.inputs.column_names
        actual_names = None if model.precomputed_steps else model.features.names
        check_column_count(actual[0], expected[0], expected_names, actual_names)
    raise WeighinError(
        f"The model expects rows of shape {expected}, but the rows of X have shape {actual}.",
        code="input_shape_mismatch",
    )
