"""The operations that a framework's tracer can record."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import cast

import numpy as np

from weighin.core.arrays import FloatArray
from weighin.core.errors import WeighinError
from weighin.network.activations import (
    ACTIVATION_ALIASES,
    DEFAULT_SLOPES,
    ELEMENTWISE_ACTIVATIONS,
)
from weighin.network.input_mapping import Category, Lookup
from weighin.network.tracing.errors import (
    LAYER_SHAPE_REASON,
    ShapeMismatchError,
    UnsupportedModelError,
)
from weighin.network.tracing.nodes import (
    INPUT_KIND,
    LINEAR_KIND,
    MAX_NODE_WIDTH,
    PROBE_ROW_COUNT,
    UNKNOWN_KIND,
    AffineMap,
    Node,
    NodeGraph,
)
from weighin.network.tracing.symbolic_tensor import (
    Constant,
    SymbolicTensor,
    TensorOrConstant,
    broadcast_tensors,
    concatenate_flattened,
    trace_rearrangement,
)

_MAX_ONE_HOT_LEVEL_COUNT = 2048
# Activations that exporters and users write as a product, and the (input, output) scales to try.
_GATED_ACTIVATIONS = ("silu", "gelu", "gelu_tanh", "mish")
_GATED_SCALES = ((1, 1), (1, 2), (2, 1))
_GATED_RELATIVE_TOLERANCE = 2e-6
# A gate of these kinds is analytic, so it cannot agree on the probe rows and switch elsewhere.
_ANALYTIC_KINDS = (LINEAR_KIND, UNKNOWN_KIND, "sigmoid", "tanh", "softplus", "product")
_INDEX_DTYPES = ("int32", "int64")


class GraphBuilder(NodeGraph):
    """Records operations on symbolic tensors as nodes, starting from `inputs`."""

    is_float64: bool | None = None  # the precision of the first dense layer, once there is one

    def apply_dense(
        self, tensor: SymbolicTensor, weights: FloatArray, bias: Constant | None = None
    ) -> SymbolicTensor:
        """Compute `tensor @ weights + bias`, for `weights` of shape (input_count, unit_count)."""
        if tensor.shape[-1:] != (len(weights),):
            raise ShapeMismatchError(LAYER_SHAPE_REASON, len(weights) - tensor.size)
        if tensor.size != len(weights):
            raise UnsupportedModelError("its dense layers are applied to each time step")
        if not np.isfinite(weights).all():
            raise WeighinError(
                "The model's weights contain NaN or infinity. Retrain the model.",
                code="non_finite_weights",
            )
        if self.is_float64 is None:
            self.is_float64 = weights.dtype == np.float64
        if self.get_source_node(tensor).kind == LINEAR_KIND:
            tensor = self.append_layer("identity", self.build_affine_map(tensor))
        weights_by_node, offsets = self.build_affine_map(tensor, weights.astype(np.float64))
        offsets = offsets + (0.0 if bias is None else np.ravel(bias))
        outputs = self.append_layer(LINEAR_KIND, AffineMap(weights_by_node, offsets))
        return outputs.reshape((*tensor.shape[:-1], -1))

    def apply_activation(
        self, tensor: SymbolicTensor, name: str, slope: Constant | None = None
    ) -> SymbolicTensor:
        name = ACTIVATION_ALIASES.get(name, name)
        if name == "identity":
            return tensor
        if name not in ELEMENTWISE_ACTIVATIONS and tensor.shape[-1:] != (tensor.size,):
            raise UnsupportedModelError(f"its {name} is applied to each time step")
        slope = DEFAULT_SLOPES.get(name, 0.0) if slope is None else slope
        if np.size(slope) not in (1, tensor.size):
            raise UnsupportedModelError(f"the slopes of its {name} are not along the feature axis")
        outputs = self.append_layer(name, self.build_affine_map(tensor), np.ravel(slope))
        return outputs.reshape(tensor.shape)

    def check_last_axis(self, tensor: SymbolicTensor, axis: int | Sequence[int] | None) -> None:
        """Require that `axis`, where 0 is the batch axis, is the last axis of `tensor`."""
        if np.ravel(np.array(axis)).tolist() not in ([-1], [len(tensor.shape)]):
            raise UnsupportedModelError(
                f"its operation {self.operation_name!r} is not applied along the feature axis"
            )

    def apply_cast(self, tensor: SymbolicTensor, dtype_name: str) -> SymbolicTensor:
        """Convert to a floating-point type, or convert category codes to an index type."""
        if "float" in dtype_name or (dtype_name in _INDEX_DTYPES and self._are_codes(tensor)):
            return tensor
        raise UnsupportedModelError(
            f"its operation {self.operation_name!r} converts values to {dtype_name}"
        )

    def apply_unknown_function(
        self, tensor: SymbolicTensor, function: Callable[[FloatArray], FloatArray]
    ) -> SymbolicTensor:
        """Apply an elementwise `function`, which is supported only inside a known activation."""
        outputs = self.append_layer(UNKNOWN_KIND, self.build_affine_map(tensor))
        self.nodes[-1].probe_values = function(self.nodes[-1].probe_values)
        return outputs.reshape(tensor.shape)

    def add(self, first: TensorOrConstant, second: TensorOrConstant) -> SymbolicTensor:
        """Add two operands, at least one of which is symbolic."""
        if not isinstance(first, SymbolicTensor):
            return cast(SymbolicTensor, second).apply_affine(shift=first)
        if not isinstance(second, SymbolicTensor):
            return first.apply_affine(shift=second)
        first, second = broadcast_tensors(first, second)
        if (outputs := self._match_prelu(first, second)) is not None:
            return outputs.reshape(first.shape)
        weights, bias = self.build_affine_map(first)
        second_weights, second_bias = self.build_affine_map(second)
        for source, matrix in second_weights.items():
            weights[source] = weights.get(source, 0) + matrix
        outputs = self.append_layer(LINEAR_KIND, AffineMap(weights, bias + second_bias))
        return outputs.reshape(first.shape)

    def multiply(self, first: TensorOrConstant, second: TensorOrConstant) -> SymbolicTensor:
        """Multiply two operands elementwise, at least one of which is symbolic."""
        if not isinstance(first, SymbolicTensor):
            return cast(SymbolicTensor, second).apply_affine(first)
        if not isinstance(second, SymbolicTensor):
            return first.apply_affine(second)
        first, second = broadcast_tensors(first, second)
        probe_values = self.evaluate_tensor(first) * self.evaluate_tensor(second)
        if (outputs := self._match_gated_activation((first, second), probe_values)) is not None:
            return outputs
        factors = (self.materialize_tensor(first), self.materialize_tensor(second))
        node = Node("product", probe_values, bias=np.zeros(first.size), factors=factors)
        return self.append_node(node).reshape(first.shape)

    def apply_glu(self, tensor: SymbolicTensor, axis: int) -> SymbolicTensor:
        split_halves = partial(np.split, indices_or_sections=2, axis=axis)
        values, gates = trace_rearrangement([tensor], 1, split_halves)
        return self.multiply(values, self.apply_activation(gates, "sigmoid"))

    def apply_lookup(
        self,
        codes: SymbolicTensor,
        table: FloatArray,
        vocabulary: Sequence[Category] | None = None,
        *,
        wraps_negative_codes: bool = False,
        default_row: FloatArray | None = None,
    ) -> SymbolicTensor:
        """Replace each element of `codes` by the corresponding row of `table`.

        With `wraps_negative_codes`, -1 is the last row. Codes without a row get `default_row`.
        """
        elements = codes.flatten()
        if elements.size * table.shape[1] > MAX_NODE_WIDTH:
            raise UnsupportedModelError(
                f"its operation {self.operation_name!r} looks up more than {MAX_NODE_WIDTH} values"
            )
        is_offset_valid = (elements.shift >= 0) & (
            elements.shift < (1 if vocabulary else len(table))
        )
        if not (self._are_codes(elements) and is_offset_valid.all()):
            raise self._build_computed_index_error()
        vectors = []
        for unit, offset in zip(elements.units.tolist(), map(int, elements.shift), strict=True):
            negative_rows = table[:offset]
            if wraps_negative_codes:
                negative_rows = np.vstack([table, negative_rows]) if offset else table
            categories = tuple(vocabulary) if vocabulary else None
            lookup = Lookup(unit, table[offset:], categories, negative_rows, default_row)
            lookup = self._compose_lookups(lookup)
            probe_values = lookup.table[self.rng.integers(len(lookup.table), size=PROBE_ROW_COUNT)]
            vectors.append(self.append_node(Node(INPUT_KIND, probe_values, lookup=lookup)))
        return concatenate_flattened(vectors).reshape((*codes.shape, table.shape[1]))

    def apply_one_hot(
        self,
        codes: SymbolicTensor,
        level_count: int,
        *,
        wraps_negative_codes: bool = False,
        accepts_unknown_codes: bool = False,
    ) -> SymbolicTensor:
        """With `accepts_unknown_codes`, a code without a level is encoded as zeros."""
        if not 0 < level_count <= _MAX_ONE_HOT_LEVEL_COUNT:
            raise UnsupportedModelError(
                f"its operation {self.operation_name!r} has a variable number of levels, or more "
                f"than {_MAX_ONE_HOT_LEVEL_COUNT}"
            )
        return self.apply_lookup(
            codes,
            np.eye(level_count, dtype=np.float32),
            wraps_negative_codes=wraps_negative_codes,
            default_row=np.zeros(level_count, np.float32) if accepts_unknown_codes else None,
        )

    def apply_reduction(
        self, tensor: SymbolicTensor, axes: tuple[int, ...], *, keepdims: bool, is_mean: bool
    ) -> SymbolicTensor:
        """Compute the sum or the mean over `axes`, where axis 0 is the batch axis."""
        axes = tuple(axis % (len(tensor.shape) + 1) for axis in axes)
        if 0 in axes or not axes:
            raise UnsupportedModelError(f"its operation {self.operation_name!r} sums over rows")
        basis = np.eye(tensor.size).reshape(-1, *tensor.shape)
        weights = (np.mean if is_mean else np.sum)(basis, axis=axes)
        if keepdims:
            weights = np.expand_dims(weights, axes)
        affine_map = self.build_affine_map(tensor, weights.reshape(tensor.size, -1))
        return self.append_layer(LINEAR_KIND, affine_map).reshape(weights.shape[1:])

    def _are_codes(self, tensor: SymbolicTensor) -> bool:
        """Return whether each element is an input or a lookup's output, plus an integer."""
        node_indices = np.unique(self.find_node_indices(tensor.units.ravel()))
        are_inputs = all(self.nodes[index].kind == INPUT_KIND for index in node_indices)
        return bool(are_inputs and (tensor.scale == 1).all() and not (tensor.shift % 1).any())

    def _compose_lookups(self, lookup: Lookup) -> Lookup:
        """If the code is the output of a vocabulary lookup, look the tokens up directly."""
        node = self.nodes[int(self.find_node_indices(np.array([lookup.column]))[0])]
        if node.lookup is None:
            return lookup
        if lookup.vocabulary or not node.lookup.vocabulary:
            raise self._build_computed_index_error()
        try:
            table = lookup.take_rows(node.lookup.table[:, lookup.column - node.first_unit])
        except WeighinError:  # some token has no row, which matters only if it occurs
            raise self._build_computed_index_error() from None
        return replace(node.lookup, table=table)

    def _build_computed_index_error(self) -> UnsupportedModelError:
        return UnsupportedModelError(
            f"its operation {self.operation_name!r} looks up a computed index"
        )

    def _is_analytic_in(self, gate: SymbolicTensor, argument: SymbolicTensor) -> bool:
        """Return whether `gate` is computed from the nodes of `argument` by analytic operations."""
        visited = set(self.find_node_indices(argument.units.ravel()).tolist())
        pending = set(self.find_node_indices(gate.units.ravel()).tolist()) - visited
        while pending:
            visited.add(index := pending.pop())
            node = self.nodes[index]
            if node.kind not in _ANALYTIC_KINDS:
                return False
            pending |= {*node.weights, *node.factors} - visited
        return True

    def _match_gated_activation(
        self, factors: Sequence[SymbolicTensor], probe_values: FloatArray
    ) -> SymbolicTensor | None:
        """Recognize a product with `probe_values` as an activation of one of its `factors`."""
        tolerance = _GATED_RELATIVE_TOLERANCE * np.abs(probe_values).max()
        for factor, gate in (factors, factors[::-1]):
            if not self._is_analytic_in(gate, factor):
                continue
            factor_values = self.evaluate_tensor(factor)
            for name, (input_scale, output_scale) in product(_GATED_ACTIVATIONS, _GATED_SCALES):
                activation = ELEMENTWISE_ACTIVATIONS[name]
                expected = output_scale * activation(input_scale * factor_values, 0.0)
                if np.abs(probe_values - expected).max() < tolerance:
                    outputs = self.apply_activation(factor.apply_affine(input_scale), name)
                    return outputs.apply_affine(output_scale)
        return None

    def _match_prelu(self, first: SymbolicTensor, second: SymbolicTensor) -> SymbolicTensor | None:
        """Recognize `relu(z) - slope * relu(-z)`, the form in which Keras exports PReLU."""
        positive, negative = self.get_source_node(first), self.get_source_node(second)
        if not (positive.kind == negative.kind == "relu" and first.is_unscaled):
            return None
        are_complete = all(
            np.array_equal(tensor.units.ravel(), node.units)
            for tensor, node in ((first, positive), (second, negative))
        )
        are_mirrored = positive.weights.keys() == negative.weights.keys() and all(
            np.array_equal(matrix, -negative.weights[source])
            for source, matrix in positive.weights.items()
        )
        if not (are_complete and are_mirrored) or second.shift.any():
            return None
        if not np.array_equal(positive.bias, -negative.bias):
            return None
        affine_map = AffineMap(dict(positive.weights), positive.bias)
        return self.append_layer("leaky_relu", affine_map, -second.scale.ravel())
