"""Perturbed predictions from the fused float16 kernels, checked against float32 at run time."""

from collections.abc import Callable, Sequence
from itertools import groupby

import torch
import triton
from torch import Tensor

from weighin.backends.lazy_property import lazy_property
from weighin.backends.torch.devices import to_tensor
from weighin.backends.torch.fused_network import FeatureBlock, FusedNetwork
from weighin.backends.torch.network import DeviceNetwork
from weighin.backends.torch.predictor import DeviceFunction, DevicePredictor
from weighin.core.prediction_meter import charge_predictions, suspend_meter
from weighin.evaluation.perturbations import SeparateReplacements
from weighin.metrics.links import OutputLink
from weighin.models.bound_model import BoundModel

_CHECKED_ROW_COUNT = 64
_MAX_RELATIVE_ERROR = 0.01  # of a feature's root-mean-square effect
_FLOAT32_ERROR = 2e-6  # of the reference, relative to the outputs
_MAX_CACHE_ERROR = 1e-4  # in a first-layer pre-activation, relative to a typical one


class FusedPredictor(DevicePredictor):
    """Replaces single features with the kernels. Other perturbations use the float32 network."""

    def __init__(
        self,
        model: BoundModel,
        function: DeviceFunction,
        rows: Tensor,
        raw_rows: Tensor | None,
        link: OutputLink,
        *,
        network: DeviceNetwork,
        fused: FusedNetwork,
        transform_outputs: Callable[[Tensor], Tensor],
        buffer_bytes: int,
    ) -> None:
        self._network, self._fused, self._transform_outputs = network, fused, transform_outputs
        self._max_pair_count = buffer_bytes // fused.buffer_bytes_per_pair
        super().__init__(model, function, rows, raw_rows, link)

    def predict_separately(self, perturbation: SeparateReplacements) -> Tensor:
        features = perturbation.feature_indices
        donors = to_tensor(perturbation.donors, self._rows.device).int().contiguous()
        charge_predictions(donors.numel())
        try:
            with torch.cuda.device_of(donors):  # Triton launches on the current device
                deltas = self._propagate(features, donors).unflatten(1, donors.shape[1:])
        except (torch.OutOfMemoryError, triton.TritonError):  # or too little shared memory
            with suspend_meter():
                return super().predict_separately(perturbation)
        is_accurate = self._check_accuracy(features, donors, deltas).tolist()
        outputs = self._compute_outputs((deltas + self._output_cache[:, None]).flatten(0, 2))
        predictions = self._link(outputs)
        for position in (p for p, flag in enumerate(is_accurate) if not flag):
            replacement = SeparateReplacements([features[position]], donors[position, None])
            with suspend_meter():
                by_feature = predictions.unflatten(0, (len(features), -1))
                by_feature[position] = super().predict_separately(replacement)
        return predictions

    def _predict_baseline(self) -> Tensor:
        charge_predictions(len(self._rows))
        forward = self._network.run_forward_pass(self._rows)
        self._cache = self._fused.create_cache(forward)
        self._output_cache = forward.preactivations[-1].double()
        return self._compute_outputs(self._output_cache)

    def _compute_outputs(self, preactivations: Tensor) -> Tensor:
        return self._transform_outputs(self._network.activate_outputs(preactivations))

    def _propagate(self, features: Sequence[int], donors: Tensor) -> Tensor:
        parts = []
        column_counts = [len(self._model.feature_columns[index]) for index in features]
        # A run of single columns is one block, and so is each other feature.
        for _, run in groupby(range(len(features)), lambda p: column_counts[p] == 1 or -p - 1):
            positions = list(run)
            columns = torch.cat([self._feature_columns[features[p]] for p in positions])
            block_donors = donors[positions[0] : positions[-1] + 1]
            if not len(columns):  # preprocessing drops the feature
                shape = (1, block_donors.numel(), self._output_cache.shape[1])
                parts.append(self._cache.columns.new_zeros(shape))
                continue
            block = FeatureBlock(columns, block_donors, column_counts[positions[0]] > 1)
            parts.append(self._fused.propagate(self._cache, block, self._max_pair_count))
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def _check_accuracy(self, features: Sequence[int], donors: Tensor, deltas: Tensor) -> Tensor:
        """Flag the features whose differences are finite, and match float32 on the first rows."""
        rows, first_donors = self._rows[:_CHECKED_ROW_COUNT], donors[:, :_CHECKED_ROW_COUNT, 0]
        indices = torch.tensor(features, device=rows.device)
        is_replaced = self._column_features == indices[:, None]
        perturbed = torch.where(is_replaced[:, None], self._rows[first_donors], rows)
        outputs = self._network.run_forward_pass(perturbed.flatten(0, 1)).preactivations[-1]
        baseline = self._output_cache[:_CHECKED_ROW_COUNT]
        expected = outputs.unflatten(0, (len(features), -1)) - baseline
        errors = (deltas[:, :_CHECKED_ROW_COUNT, 0] - expected).norm(dim=(1, 2))
        tolerances = (
            _MAX_RELATIVE_ERROR * expected.norm(dim=(1, 2)) + _FLOAT32_ERROR * baseline.norm()
        )
        is_finite = deltas.sum(dim=(1, 2, 3)).isfinite()
        is_ill_conditioned = (is_replaced & self._is_ill_conditioned).any(dim=1)
        return is_finite & (errors <= tolerances) & ~is_ill_conditioned

    @lazy_property
    def _column_features(self) -> Tensor:
        return self._to_indices(self._model.column_to_feature)

    @lazy_property
    def _is_ill_conditioned(self) -> Tensor:
        """Flag the columns with a value so large that subtracting it leaves only noise."""
        first_layer = self._network.layers[0]
        preview = self._cache.preactivations[1][:_CHECKED_ROW_COUNT].abs().amax(dim=1).min()
        typical_magnitude = torch.maximum(preview, first_layer.bias.abs().max())
        max_terms = self._cache.columns.abs().amax(dim=1) * first_layer.weights[0].abs().amax(dim=1)
        return max_terms * torch.finfo(torch.float32).eps > _MAX_CACHE_ERROR * typical_magnitude
