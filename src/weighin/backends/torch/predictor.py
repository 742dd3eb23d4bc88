"""Perturbed predictions from any function of a matrix of rows, without leaving the device."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from weighin.backends.base import BatchPredictor
from weighin.backends.lazy_property import lazy_property
from weighin.backends.torch.devices import to_tensor
from weighin.core.prediction_meter import charge_predictions
from weighin.evaluation.perturbations import (
    FeatureReplacement,
    SeparateReplacements,
    SequentialReplacement,
)
from weighin.metrics.links import OutputLink
from weighin.models.bound_model import BoundModel
from weighin.models.outputs import check_finite_outputs

_ROUNDING_MULTIPLE = 8  # of the model's machine epsilon


class ChunkTooLargeError(Exception):
    """The model failed on a chunk that is larger than some of its operations may accept."""


@dataclass(eq=False, kw_only=True)
class DeviceFunction:
    """Maps encoded rows to raw outputs, in chunks that halve when memory runs out."""

    predict_rows: Callable[[Tensor], Tensor]  # may overwrite its argument
    chunk_size: int
    epsilon: float = 0.0  # if it exceeds that of the outputs' dtype

    def predict_chunks(self, row_count: int, build_rows: Callable[[slice], Tensor]) -> Tensor:
        """`build_rows` returns the encoded rows for a range of the `row_count` predictions."""
        outputs, start = [], 0
        while start < row_count:
            stop = min(start + self.chunk_size, row_count)
            charge_predictions(stop - start)
            try:
                chunk_outputs = self.predict_rows(build_rows(slice(start, stop)))
            except (torch.OutOfMemoryError, ChunkTooLargeError):
                if stop - start == 1:
                    raise
                self.chunk_size = (stop - start) // 2
                continue
            if chunk_outputs.is_floating_point():
                self.epsilon = max(self.epsilon, torch.finfo(chunk_outputs.dtype).eps)
            # A model may reuse its output buffer, or return a view of its input.
            outputs.append(chunk_outputs.to(torch.float64, copy=True))
            start = stop
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


class DevicePredictor(BatchPredictor):
    def __init__(
        self,
        model: BoundModel,
        function: DeviceFunction,
        rows: Tensor,
        raw_rows: Tensor | None,
        link: OutputLink,
    ) -> None:
        self._model, self._function, self._rows, self._link = model, function, rows, link
        self.raw_rows = raw_rows
        self.baseline_outputs = self._predict_baseline()
        self.baseline_predictions = self._apply_link(self.baseline_outputs)

    def predict_perturbed(self, perturbation: FeatureReplacement) -> Tensor:
        rows, donors = (self._to_indices(indices) for indices in perturbation.pairs.flattened)
        columns = self._to_indices(self._model.get_columns(perturbation.features))
        predictions = self._apply_link(self._predict_pairs(rows, donors, columns))
        return self._suppress_rounding_noise(predictions, self.baseline_predictions[rows])

    def predict_separately(self, perturbation: SeparateReplacements) -> Tensor:
        donors = to_tensor(perturbation.donors, self._rows.device)
        with torch.inference_mode(False):  # so that copies of the rows have a version counter
            by_feature = list(map(self._predict_feature, perturbation.feature_indices, donors))
        outputs = torch.cat(by_feature)
        predictions = self._apply_link(outputs).reshape(*donors.shape, -1)
        predictions = self._suppress_rounding_noise(
            predictions, self.baseline_predictions[:, None], axes=(1, 2, 3)
        )
        return predictions.flatten(0, 2)

    def predict_sequence(self, perturbation: SequentialReplacement) -> Iterator[Tensor]:
        steps = self.predict_steps(perturbation, perturbation.feature_orders.shape[1])
        yield from steps.permute(1, 2, 0)

    def predict_steps(self, perturbation: SequentialReplacement, step_count: int) -> Tensor:
        """Predict all steps in large chunks, because a step alone would not fill the device."""
        pairs = perturbation.pairs
        rows, donors = (self._to_indices(indices) for indices in pairs.flattened)
        feature_steps = self._to_indices(perturbation.feature_orders).argsort(dim=1)
        column_steps = feature_steps[:, self._to_indices(self._model.column_to_feature)]

        def build_rows(chunk: slice) -> Tensor:
            indices = torch.arange(chunk.start, chunk.stop, device=rows.device)
            steps, pair_indices = indices // len(rows), indices % len(rows)
            is_replaced = column_steps[pair_indices // pairs.repeat_count] <= steps[:, None]
            donor_values = self._rows[donors[pair_indices]]
            return torch.where(is_replaced, donor_values, self._rows[rows[pair_indices]])

        outputs = self._function.predict_chunks(step_count * len(rows), build_rows)
        predictions = self._apply_link(outputs).reshape(step_count, len(rows), -1)
        baseline = self.baseline_predictions[rows][None]
        # A step that changes a prediction only by rounding keeps the previous step's value.
        is_change = predictions.diff(dim=0, prepend=baseline).abs() > self._rounding_error
        step_numbers = torch.arange(1, step_count + 1, device=rows.device)[:, None, None]
        last_changes = (is_change * step_numbers).cummax(dim=0).values
        return torch.cat([baseline, predictions]).gather(0, last_changes).permute(2, 0, 1)

    def _predict_baseline(self) -> Tensor:
        return self._function.predict_chunks(len(self._rows), lambda rows: self._rows[rows].clone())

    def _predict_pairs(self, rows: Tensor, donors: Tensor, columns: Tensor) -> Tensor:
        values = self._rows[:, columns]

        def build_rows(chunk: slice) -> Tensor:
            return self._rows[rows[chunk]].index_copy_(1, columns, values[donors[chunk]])

        return self._function.predict_chunks(len(rows), build_rows)

    def _predict_feature(self, feature_index: int, donors: Tensor) -> Tensor:
        """Return the raw outputs for every row with each of its `donors`."""
        columns, (row_count, repeat_count) = self._feature_columns[feature_index], donors.shape
        if donors.numel() <= self._function.chunk_size:
            rows = torch.arange(donors.numel(), device=donors.device) // repeat_count
            return self._predict_pairs(rows, donors.ravel(), columns)
        # One copy of the rows serves all repeats, unless the model writes to it.
        inputs, values = self._rows.clone(), self._rows[:, columns]
        outputs = []
        for repeat_donors in donors.T:
            version = inputs.index_copy_(1, columns, values[repeat_donors])._version
            outputs.append(self._function.predict_chunks(row_count, inputs.__getitem__))
            if inputs._version != version:
                inputs = self._rows.clone()
        return torch.stack(outputs, dim=1).flatten(0, 1)

    def _apply_link(self, outputs: Tensor) -> Tensor:
        check_finite_outputs(bool(outputs.isfinite().all()))
        return self._link(outputs)

    def _suppress_rounding_noise(
        self, predictions: Tensor, baseline: Tensor, axes: tuple[int, ...] = (0, 1)
    ) -> Tensor:
        """A device rounds differently in each batch, but an unused feature must score 0."""
        is_changed = ((predictions - baseline).abs() > self._rounding_error).any(axes, keepdim=True)
        return torch.where(is_changed, predictions, baseline)

    def _to_indices(self, indices: np.ndarray) -> Tensor:
        return to_tensor(indices, self._rows.device).long()

    @lazy_property
    def _rounding_error(self) -> Tensor:
        magnitudes = self.baseline_predictions.abs().amax(dim=0)
        return _ROUNDING_MULTIPLE * self._function.epsilon * magnitudes

    @lazy_property
    def _feature_columns(self) -> tuple[Tensor, ...]:
        columns = self._model.feature_columns
        return tuple(self._to_indices(np.concatenate(columns)).split(list(map(len, columns))))
