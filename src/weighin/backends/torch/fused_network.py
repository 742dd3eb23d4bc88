"""Translate a network to launches of `propagate_layer`, and run them on a batch."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from weighin.backends.torch.kernels import propagate_layer
from weighin.backends.torch.network import DeviceNetwork, ForwardPass

_MIN_WIDTH, _BLOCK_WIDTH = 32, 128
_MAX_NORMALIZED_WIDTH = 256  # of a tile that also has a matrix product
_TILE_ELEMENT_COUNT = 2**14
_PREVIEW_ROW_COUNT = 1024


class _DenseTerm(NamedTuple):
    source: int
    weights: Tensor  # float16, with a largest magnitude of 1 in each column
    column_scales: Tensor


@dataclass(frozen=True, kw_only=True)
class _Launch:
    """Adds terms to layer `target`. Layers are numbered as sources, so the first is 1."""

    target: int
    dense: _DenseTerm | None = None
    skip_source: int = 0  # 0 for none, or `target` to continue the sum of the previous launch
    skip_factors: Tensor | None = None
    reads_inputs: bool = False
    is_final: bool = False  # it applies the activation


class BatchCache(NamedTuple):
    """Lists are indexed by layer number. Their first element is unused."""

    columns: Tensor  # the scaled inputs, as (column, row)
    preactivations: list[Tensor]  # padded
    activation_scales: list[Tensor]  # scalars: the typical variation between rows
    preactivation_scales: list[Tensor]


class FeatureBlock(NamedTuple):
    """Several features of one column each, or one feature whose terms are tabulated by row."""

    columns: Tensor
    donors: Tensor  # (feature, row, repeat)
    is_table: bool


class FusedNetwork:
    def __init__(self, network: DeviceNetwork) -> None:
        self._layers = dict(enumerate(network.layers, 1))
        self._widths = {
            number: _pad_width(len(layer.bias), layer.activation == "layer_norm")
            for number, layer in self._layers.items()
        }
        self._input_weights = {
            number: self._pad_units(layer.weights[0], number)
            for number, layer in self._layers.items()
            if 0 in layer.weights
        }
        self._slopes = {
            number: self._pad_units(torch.zeros_like(layer.bias) + layer.slope, number)
            for number, layer in self._layers.items()
        }
        self._last = len(self._layers)
        self._head_weights = self._find_head_weights()
        if self._head_weights is not None:
            self._last -= 1
        readers = Counter(source for layer in network.layers for source in layer.weights)
        launches = [launch for number in range(self._last) for launch in self._plan(number + 1)]
        # These layers are recomputed in registers, which is cheaper than a round trip to memory.
        self._generated = {
            launch.dense.source
            for launch in launches
            if launch.dense and readers[launch.dense.source] == 1 and self._can_generate(launch)
        }
        self._launches = [launch for launch in launches if launch.target not in self._generated]

    @staticmethod
    def is_supported(network: DeviceNetwork) -> bool:
        has_products = any(layer.product_sources for layer in network.layers)
        return network.dtype == torch.float32 and not has_products

    @property
    def buffer_bytes_per_pair(self) -> int:
        hidden = {launch.target for launch in self._launches} - {self._last}
        output_width = self._widths[self._last] if self._head_weights is None else _MIN_WIDTH
        return 2 * sum(self._widths[number] for number in hidden) + 4 * output_width

    def create_cache(self, forward: ForwardPass) -> BatchCache:
        def measure_scale(values: Tensor) -> Tensor:
            scale = values[:_PREVIEW_ROW_COUNT].std(dim=0, correction=0).mean()
            return torch.where(scale > 0, scale, 1.0)

        inputs, preactivations = forward.activations[0], forward.preactivations
        return BatchCache(
            inputs.T.contiguous(),
            [inputs, *map(self._pad_units, preactivations, self._layers)],
            [inputs, *map(measure_scale, forward.activations[1:])],
            [inputs, *map(measure_scale, preactivations)],
        )

    def propagate(self, cache: BatchCache, block: FeatureBlock, max_pair_count: int) -> Tensor:
        """Return the changes in the last pre-activations, as (feature, pair, output)."""
        input_terms = self._input_weights
        if block.is_table:
            values = cache.columns[block.columns].T
            input_terms = {n: values @ weights[block.columns] for n, weights in input_terms.items()}
        scales = self._measure_feature_scales(cache, block, input_terms)
        pair_count, chunk_size = block.donors[0].numel(), max(max_pair_count // len(scales), 1)
        chunks = [
            self._run_launches(
                cache, block, input_terms, scales, range(start, min(start + chunk_size, pair_count))
            )
            for start in range(0, pair_count, chunk_size)
        ]
        return chunks[0] if len(chunks) == 1 else torch.cat(chunks, dim=1)

    def _measure_feature_scales(
        self, cache: BatchCache, block: FeatureBlock, input_terms: dict[int, Tensor]
    ) -> Tensor:
        """Return each feature's effect on the first layers, relative to their whole variation."""
        if block.is_table:
            effects = {
                n: terms.std(dim=0, correction=0).mean()[None] for n, terms in input_terms.items()
            }
        else:
            stds = cache.columns[block.columns].std(dim=1, correction=0)
            effects = {n: stds * w[block.columns].abs().mean(dim=1) for n, w in input_terms.items()}
        total = sum(effect / cache.preactivation_scales[n] for n, effect in effects.items())
        return torch.where(total > 0, total, 1.0)

    def _run_launches(
        self,
        cache: BatchCache,
        block: FeatureBlock,
        input_terms: dict[int, Tensor],
        feature_scales: Tensor,
        pairs: range,
    ) -> Tensor:
        feature_count, row_count, repeat_count = block.donors.shape
        buffers: dict[int, Tensor] = {}
        for launch in self._launches:
            number, dense, width = launch.target, launch.dense, self._widths[launch.target]
            is_output = launch.is_final and number == self._last
            head_weights = self._head_weights if is_output else None
            is_linear = not launch.is_final or number == len(self._layers)
            activation = "identity" if is_linear else self._layers[number].activation
            block_height, block_width = _choose_block_shape(width, activation == "layer_norm")
            shape = (
                feature_count,
                len(pairs),
                width if head_weights is None else width // block_width,
            )
            target = feature_scales.new_empty(shape, dtype=None if is_output else torch.float16)
            scales = cache.activation_scales if launch.is_final else cache.preactivation_scales
            source = dense.source if dense else 0
            is_generated = source in self._generated
            grid = (width // block_width * feature_count * -(-len(pairs) // block_height),)
            propagate_layer[grid](
                cache.columns, block.columns, feature_scales, block.donors,
                pairs.start, len(pairs), row_count, feature_count, repeat_count,
                (input_terms if is_generated else buffers).get(source),
                cache.preactivations[source] if is_generated else None,
                self._slopes.get(source),
                dense and cache.activation_scales[dense.source],
                dense and dense.weights, dense and dense.column_scales,
                buffers.get(launch.skip_source), self._scale_skip_factors(launch, cache),
                input_terms[number] if launch.reads_inputs else None,
                cache.preactivations[number], self._slopes[number],
                None if is_output else scales[number], len(self._layers[number].bias),
                head_weights, target,
                K=self._widths.get(source, 0), N=width,
                SOURCE_ACTIVATION=self._layers[source].activation if is_generated else "identity",
                ACTIVATION=activation, IS_TABLE=block.is_table,
                BLOCK_M=block_height, BLOCK_N=block_width,
                BLOCK_K=32 if is_generated else min(self._widths.get(source, 0), 64),
                num_warps=8 if block_height * block_width >= _TILE_ELEMENT_COUNT else 4,
            )  # fmt: skip
            buffers[number] = target
        if self._head_weights is None:
            return target[..., : len(self._layers[self._last].bias)].contiguous()
        return target if target.shape[2] == 1 else target.sum(dim=2, keepdim=True)

    def _scale_skip_factors(self, launch: _Launch, cache: BatchCache) -> Tensor | None:
        """Include the scale by which the source's float16 buffer was divided."""
        if launch.skip_source == launch.target:
            return cache.preactivation_scales[launch.target].repeat(self._widths[launch.target])
        if launch.skip_factors is None:
            return None
        return launch.skip_factors * cache.activation_scales[launch.skip_source]

    def _plan(self, number: int) -> list[_Launch]:
        """The first launch has the inputs and a skip connection, and each has one dense term."""
        weights, launch = dict(self._layers[number].weights), _Launch(target=number)
        if weights.pop(0, None) is not None:
            launch = replace(launch, reads_inputs=True)
        for source, factors in weights.items():
            if factors.ndim == 1 and self._widths[source] == self._widths[number]:
                factors = self._pad_units(weights.pop(source), number)
                launch = replace(launch, skip_source=source, skip_factors=factors)
                break
        launches, continuation = [], _Launch(target=number, skip_source=number)
        for source, matrix in weights.items():
            launches.append(replace(launch, dense=self._convert_weights(source, matrix, number)))
            launch = continuation
        is_normalized = self._layers[number].activation == "layer_norm"
        if not launches or (is_normalized and self._widths[number] > _MAX_NORMALIZED_WIDTH):
            launches.append(launch)
        return [*launches[:-1], replace(launches[-1], is_final=True)]

    def _convert_weights(self, source: int, matrix: Tensor, number: int) -> _DenseTerm:
        matrix = self._pad_units(matrix.diag() if matrix.ndim == 1 else matrix, number)
        matrix = pad(matrix, (0, 0, 0, self._widths[source] - len(matrix)))
        scales = matrix.abs().amax(dim=0).clamp(min=1e-30)
        return _DenseTerm(source, (matrix / scales).half(), scales)

    def _find_head_weights(self) -> Tensor | None:
        """Return the weights of a single output that reads only the last hidden layer."""
        weights, source = self._layers[self._last].weights, self._last - 1
        if not source or list(weights) != [source] or len(self._layers[self._last].bias) > 1:
            return None
        return self._pad_units(weights[source].ravel(), source)

    def _can_generate(self, launch: _Launch) -> bool:
        """A wide target would recompute its source for every block of units."""
        assert launch.dense is not None
        layer = self._layers[launch.dense.source]
        is_narrow = self._widths[launch.target] <= 2 * _BLOCK_WIDTH
        return is_narrow and list(layer.weights) == [0] and layer.activation != "layer_norm"

    def _pad_units(self, values: Tensor, number: int) -> Tensor:
        padding = self._widths[number] - values.shape[-1]
        return (pad(values, (0, padding)) if padding else values).contiguous()


def _choose_block_shape(width: int, is_normalized: bool) -> tuple[int, int]:
    """Return (height, width). LayerNorm needs all units of a row in one block."""
    block_width = width if is_normalized else min(width, _BLOCK_WIDTH)
    block_height = min(_TILE_ELEMENT_COUNT // block_width, 128) // (2 if is_normalized else 1)
    return max(block_height, 1), block_width


def _pad_width(width: int, is_single_block: bool) -> int:
    if is_single_block or width <= _BLOCK_WIDTH:
        return max(1 << (width - 1).bit_length(), _MIN_WIDTH)
    return -(-width // _BLOCK_WIDTH) * _BLOCK_WIDTH
