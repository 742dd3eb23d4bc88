"""The back ends that keep rows, predictions and sums on a PyTorch device."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module

import numpy as np
import torch
from torch import Tensor

from weighin.backends.base import BatchPredictor, SingleModelBackend
from weighin.backends.black_box.backend import BlackBoxBackend
from weighin.backends.lazy_property import lazy_property
from weighin.backends.numba.backend import NumbaBackend
from weighin.backends.torch.devices import (
    ResidentTable,
    can_run_kernels,
    count_free_bytes,
    to_tensor,
)
from weighin.backends.torch.network import DeviceNetwork
from weighin.backends.torch.predictor import ChunkTooLargeError, DeviceFunction, DevicePredictor
from weighin.core.arrays import FloatArray, IntArray, to_host
from weighin.core.errors import WeighinError, wrap_errors
from weighin.core.prediction_meter import get_meter, suspend_meter
from weighin.data.row_batch import RowBatch
from weighin.data.table import Table
from weighin.evaluation.backend import DeviceLimits
from weighin.evaluation.perturbations import IntegrationPath
from weighin.metrics.links import OutputLink
from weighin.models.bound_model import MAX_SIZE_CHECK_PREDICTION_COUNT, BoundModel
from weighin.models.capabilities import SupportsDevice
from weighin.models.comparison import matches_reference
from weighin.models.outputs import select_heads
from weighin.network.graph import Network

_VERIFICATION_ROW_COUNT = 64
_MAX_BATCH_ROW_COUNT = 2**20
_MAX_PORTABLE_CHUNK_SIZE = 2**15  # some CUDA kernels, such as attention, fail on larger batches
_MAX_TASK_PREDICTION_COUNT = 2**26
_TASK_BYTES_PER_PREDICTION = 200  # a few float64 arrays, and a margin
_MAX_CHUNK_BYTES = 2**32
_MEMORY_FRACTION = 0.1  # of the free memory, for each of a batch and a chunk
_LIVE_TENSOR_COUNT = 4  # of the size of a black box's largest tensor
# Smaller batches take less time in float32 than compiling the kernels does.
_MIN_FUSED_ELEMENT_COUNT = 2**17


class _DeviceBackend(SingleModelBackend):
    """Sizes batches to the free memory, and loads their rows."""

    default_prediction_budget = 500_000_000

    def _open_device(self, elements_per_row: int) -> None:
        self._device = torch.device(self.model.settings.device or "cpu")
        free_bytes = count_free_bytes(self._device)
        self._resident = ResidentTable(self._device, free_bytes)
        self._chunk_bytes = int(min(_MEMORY_FRACTION * free_bytes, _MAX_CHUNK_BYTES))
        self._chunk_size = max(
            min(self._chunk_bytes // (4 * elements_per_row), _MAX_BATCH_ROW_COUNT), 1
        )
        row_bytes = 8 * (elements_per_row + self.model.encoded_column_count)
        self.multiplications_per_prediction = None  # threads would only queue for the device
        self.device_limits = DeviceLimits(
            min(int(_MEMORY_FRACTION * free_bytes) // row_bytes, _MAX_BATCH_ROW_COUNT),
            min(free_bytes // _TASK_BYTES_PER_PREDICTION, _MAX_TASK_PREDICTION_COUNT),
        )

    def _load_rows(self, table: Table, row_indices: IntArray) -> Tensor:
        """Return the encoded rows."""
        if not self.model.precomputed_steps:
            return self._resident.take_rows(table, row_indices)
        return to_tensor(self.model.encode(table, row_indices).to_numeric_array(), self._device)

    def _check_finite_rows(self, rows: Tensor) -> None:
        self.model.check_finite(to_host(~rows.isfinite().all(dim=0, keepdim=True)))

    def _load_batch_rows(self, batch: RowBatch) -> tuple[Tensor, Tensor | None]:
        """Return the encoded rows, and the raw ones if they are the same."""
        rows = self._load_rows(batch.table, batch.row_indices)
        if rows.numel() >= _MIN_FUSED_ELEMENT_COUNT and can_run_kernels(self._device):
            import_module("weighin.backends.torch.fused_sums")
        return rows, None if self.model.precomputed_steps else rows


class DeviceBlackBoxBackend(_DeviceBackend, BlackBoxBackend):
    """Runs a PyTorch module that cannot be traced."""

    default_prediction_budget = BlackBoxBackend.default_prediction_budget
    check_prediction_count = MAX_SIZE_CHECK_PREDICTION_COUNT + _VERIFICATION_ROW_COUNT

    def __init__(self, model: BoundModel) -> None:
        super().__init__(model)
        self._open_device(
            _LIVE_TENSOR_COUNT * max(model.activations_per_row, model.encoded_column_count)
        )
        self._function: DeviceFunction | None = None
        self._matches_host: bool | None = None

    def create_predictor(self, batch: RowBatch, link: OutputLink) -> BatchPredictor:
        sample = self.model.encode(batch.table, batch.row_indices[:_VERIFICATION_ROW_COUNT])
        if self._matches_host is False or not _is_numeric_array(sample) or batch.table.is_sparse:
            return super().create_predictor(batch, link)
        self._function = self._function or _create_module_function(
            self.model, sample, self._chunk_size
        )
        rows, raw_rows = self._load_batch_rows(batch)
        try:
            predictor = DevicePredictor(self.model, self._function, rows, raw_rows, link)
        except WeighinError:
            self._check_finite_rows(rows)  # which names the cause better
            raise
        if self._matches_host is None:  # a large batch, or a wrapper of `predict`, may differ
            get_meter().release_reserve(len(sample))
            expected = self.model.predict(sample).reshape(len(sample), -1)
            actual = to_host(predictor.baseline_outputs[: len(sample)]).astype(expected.dtype)
            self._matches_host = self.model.are_outputs_close(actual, expected, expected)
        return predictor if self._matches_host else super().create_predictor(batch, link)


class DeviceNetworkBackend(_DeviceBackend, NumbaBackend):
    """Runs a traced network. Sparse rows and the small checks of preparation stay on the host."""

    def __init__(self, model: BoundModel, network: Network) -> None:
        super().__init__(model, network)
        self._open_device(2 * sum(network.widths))
        self._device_network = DeviceNetwork(network, self._device)
        epsilon = float(np.finfo(network.dtype).eps)
        self._function = DeviceFunction(
            predict_rows=self._predict_rows, chunk_size=self._chunk_size, epsilon=epsilon
        )

    def verify_all_rows(self, table: Table) -> SingleModelBackend:
        """Run the deferred verification now, and return the back end to use."""
        chunk_count = -(-len(table) // self._chunk_size)
        for start in range(chunk_count):  # interleaved, so that each has the outputs' whole scale
            if black_box := self._find_mismatch(table, np.arange(start, len(table), chunk_count)):
                return black_box
        self.model = replace(self.model, deferred_verification=None)
        return self

    def _create_black_box(self, model: BoundModel) -> BlackBoxBackend:
        return (DeviceBlackBoxBackend if model.can_run_on_device else BlackBoxBackend)(model)

    def _matches_rows(self, table: Table, row_indices: IntArray) -> bool:
        assert self.model.deferred_verification is not None
        reference, typical_outputs = self.model.deferred_verification
        sample = reference.encode(table, row_indices[:2])
        if not (reference.can_run_on_device and _is_numeric_array(sample)) or table.is_sparse:
            return super()._matches_rows(table, row_indices)
        rows = model_rows = self._load_rows(table, row_indices)
        if reference.structure.input_mapping is not None:
            encoded = reference.encode(table, row_indices).to_numeric_array()
            model_rows = to_tensor(encoded, self._device)
        self._check_finite_rows(rows)
        with suspend_meter():
            actual = self._function.predict_chunks(len(rows), rows.__getitem__)
        function = _create_module_function(reference, sample, self._chunk_size)
        expected = function.predict_chunks(len(rows), model_rows.__getitem__)
        typical = typical_outputs.reshape(len(typical_outputs), -1)
        actual, expected = (np.concatenate([to_host(part), typical]) for part in (actual, expected))
        return matches_reference(actual, expected, reference.epsilon)

    def _create_network_predictor(self, batch: RowBatch, link: OutputLink) -> BatchPredictor:
        if batch.table.is_sparse:
            return super()._create_network_predictor(batch, link)
        rows, raw_rows = self._load_batch_rows(batch)
        self._check_finite_rows(rows)
        create_predictor: Callable[..., DevicePredictor] = DevicePredictor
        if len(rows) * len(self.model.features) >= _MIN_FUSED_ELEMENT_COUNT:
            create_predictor = self._create_fused_predictor or create_predictor
        return create_predictor(self.model, self._function, rows, raw_rows, link)

    def _compute_path_gradients(self, link: OutputLink, path: IntegrationPath) -> FloatArray:
        if self.model.adapter.output_transform is not None:  # a NumPy function
            return super()._compute_path_gradients(link, path)
        start, end, nodes, weights = (
            to_tensor(values, self._device) for values in vars(path).values()
        )
        row_count = max(self._chunk_size // (2 * len(nodes)), 1)
        chunks = zip(start.split(row_count), end.split(row_count), strict=True)
        with torch.inference_mode(False), torch.enable_grad():
            parts = [self._average_gradients(link, a, b, nodes, weights) for a, b in chunks]
        return to_host(torch.cat(parts))

    def _average_gradients(
        self, link: OutputLink, start: Tensor, end: Tensor, nodes: Tensor, weights: Tensor
    ) -> Tensor:
        points = (start + nodes[:, None, None] * (end - start)).requires_grad_()
        predictions = link(self._device_network.predict(points.flatten(0, 1)))
        if not predictions.requires_grad:  # a threshold
            return points.new_zeros((len(start), predictions.shape[1], start.shape[1])).detach()
        gradients = (
            torch.autograd.grad(total, points, retain_graph=True)[0] for total in predictions.sum(0)
        )
        return torch.stack([torch.tensordot(weights, g.double(), 1) for g in gradients], dim=1)

    @lazy_property
    def _create_fused_predictor(self) -> Callable[..., DevicePredictor] | None:
        if not can_run_kernels(self._device):
            return None
        from weighin.backends.torch.fused_network import FusedNetwork
        from weighin.backends.torch.fused_predictor import FusedPredictor

        if not FusedNetwork.is_supported(self._device_network):
            return None
        return partial(
            FusedPredictor,
            network=self._device_network,
            fused=FusedNetwork(self._device_network),
            transform_outputs=self._transform_outputs,
            buffer_bytes=self._chunk_bytes,
        )

    def _predict_rows(self, rows: Tensor) -> Tensor:
        return self._transform_outputs(self._device_network.predict(rows))

    def _transform_outputs(self, outputs: Tensor) -> Tensor:
        if self.model.adapter.output_transform is None:
            return outputs
        return to_tensor(self.model.transform_outputs(to_host(outputs)), self._device)


def _is_numeric_array(encoded: Table) -> bool:
    return not encoded.is_frame and encoded.is_numeric


def _create_module_function(model: BoundModel, sample: Table, chunk_size: int) -> DeviceFunction:
    device_model = model.adapter.get_capability(SupportsDevice)
    assert device_model is not None
    call_module = device_model.create_device_function(sample.to_model_input())

    def predict_rows(rows: Tensor) -> Tensor:
        try:
            heads = select_heads(model.settings.heads, call_module(rows))
            columns = [head.detach().reshape(len(rows), -1) for head in heads]
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            if len(rows) > _MAX_PORTABLE_CHUNK_SIZE:
                raise ChunkTooLargeError from error
            with wrap_errors("The model failed to predict these rows", code="prediction_failed"):
                raise
        return (columns[0] if len(columns) == 1 else torch.hstack(columns)).to(rows.device)

    return DeviceFunction(predict_rows=predict_rows, chunk_size=chunk_size)
