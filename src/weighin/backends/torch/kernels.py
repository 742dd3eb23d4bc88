"""Triton kernels, which propagate the difference that a replacement makes, and sum its effect.

Baseline pre-activations are cached in float32. Only the differences from them are stored and
multiplied in float16, so the rounding error is relative to each feature's own effect.
"""

import triton
import triton.language as tl


@triton.jit
def write_one(flag):
    tl.store(flag, 1.0)


@triton.jit
def _activate(z, slope, ACTIVATION: tl.constexpr):
    if ACTIVATION == "relu":
        h = tl.maximum(z, 0.0)
    elif ACTIVATION == "leaky_relu":
        h = tl.where(z > 0, z, slope * z)
    elif ACTIVATION == "elu":
        h = tl.where(z > 0, z, slope * (tl.exp(z) - 1))
    elif ACTIVATION == "selu":
        h = 1.0507009873554805 * tl.where(z > 0, z, 1.6732632423543772 * (tl.exp(z) - 1))
    elif ACTIVATION == "sigmoid":
        h = tl.sigmoid(z)
    elif ACTIVATION == "tanh":
        h = 2 * tl.sigmoid(2 * z) - 1
    elif ACTIVATION == "silu":
        h = z * tl.sigmoid(z)
    elif ACTIVATION == "gelu":
        h = z * (0.5 + 0.5 * tl.erf(z * 0.7071067811865476))
    elif ACTIVATION == "gelu_tanh":
        h = z * tl.sigmoid(1.5957691216057308 * z * (1 + 0.044715 * z * z))
    elif ACTIVATION == "softplus":
        h = tl.maximum(z, 0.0) + tl.log(1 + tl.exp(-tl.abs(z)))
    elif ACTIVATION == "mish":
        exp_z = tl.exp(tl.minimum(z, 20.0))
        h = z * exp_z * (exp_z + 2) / (exp_z * (exp_z + 2) + 2)
    else:
        h = z
    return h


@triton.jit
def _normalize_rows(z, is_unit, unit_count, epsilon):
    centered = tl.where(is_unit, z - tl.sum(z, axis=1)[:, None] / unit_count, 0.0)
    return centered * tl.rsqrt(tl.sum(centered * centered, axis=1)[:, None] / unit_count + epsilon)


@triton.jit
def _activate_difference(z, delta, slope, ACTIVATION: tl.constexpr):
    if ACTIVATION == "identity":
        result = delta
    else:
        # A compiler may round the two calls differently, but no change must give exactly 0.
        result = _activate(z + delta, slope, ACTIVATION) - _activate(z, slope, ACTIVATION)
        if ACTIVATION != "relu":
            result = tl.where(delta == 0, 0.0, result)
    return result


@triton.jit
def _load_input_difference(
    terms, units, WIDTH: tl.constexpr, column, value_deltas, rows, donors, IS_TABLE: tl.constexpr
):
    """`terms` has the weights of each column or, as a table, the feature's term in each row."""
    if IS_TABLE:
        donor_terms = tl.load(terms + donors[:, None].to(tl.int64) * WIDTH + units[None, :])
        delta = donor_terms - tl.load(terms + rows[:, None].to(tl.int64) * WIDTH + units[None, :])
    else:
        delta = value_deltas[:, None] * tl.load(terms + column * WIDTH + units)[None, :]
    return delta


@triton.jit(do_not_specialize=["first_pair", "pair_count", "row_count", "feature_count"])
def propagate_layer(
    # The pairs: (column, row) inputs, and for each feature its column, scale and donors.
    inputs, columns, feature_scales, all_donors,
    first_pair, pair_count, row_count, feature_count, REPEAT_COUNT: tl.constexpr,
    # A dense term. Its source is a buffer of differences, or is generated from the inputs.
    source, source_cache, source_slopes, source_scale, weights, weight_scales,
    # A buffer that is added with a factor per unit, and a term from the inputs.
    skip, skip_factors, input_terms,
    # The layer itself, and optionally the weights of a single output that follows it.
    cache, slopes, layer_scale, unit_count, head_weights, target,
    K: tl.constexpr, N: tl.constexpr, SOURCE_ACTIVATION: tl.constexpr, ACTIVATION: tl.constexpr,
    IS_TABLE: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Compute one tile of a layer's differences. An argument that is `None` does not apply.

    Buffers have shape (feature, pair, unit), in units of the feature's times the layer's scale.
    Features vary faster than pairs in the grid, so the cached rows stay in the L2 cache.
    """
    unit_block = tl.program_id(0) % (N // BLOCK_N)
    feature = tl.program_id(0) // (N // BLOCK_N) % feature_count
    pairs = tl.program_id(0) // (N // BLOCK_N) // feature_count * BLOCK_M + tl.arange(0, BLOCK_M)
    is_pair = pairs < pair_count
    pairs = tl.minimum(pairs, pair_count - 1)
    positions = feature.to(tl.int64) * pair_count + pairs
    rows = (first_pair + pairs) // REPEAT_COUNT
    units = unit_block * BLOCK_N + tl.arange(0, BLOCK_N)
    feature_scale = tl.load(feature_scales + feature)
    column = tl.load(columns + feature)
    donors = tl.load(
        all_donors + feature.to(tl.int64) * row_count * REPEAT_COUNT + first_pair + pairs
    )
    values = inputs + column * row_count
    value_deltas = tl.load(values + donors) - tl.load(values + rows)

    delta = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    if weights is not None:
        source_factor = feature_scale * tl.load(source_scale)
        for start in range(0, K, BLOCK_K):
            inner = start + tl.arange(0, BLOCK_K)
            if source_cache is not None:
                z = tl.load(source_cache + rows[:, None] * K + inner[None, :])
                slope = tl.load(source_slopes + inner)[None, :]
                generated = _load_input_difference(
                    source, inner, K, column, value_deltas, rows, donors, IS_TABLE
                )
                generated = _activate_difference(z, generated, slope, SOURCE_ACTIVATION)
                tile = (generated * (1 / source_factor)).to(tl.float16)
            else:
                tile = tl.load(source + positions[:, None] * K + inner[None, :])
            delta = tl.dot(tile, tl.load(weights + inner[:, None] * N + units[None, :]), delta)
        delta *= (source_factor * tl.load(weight_scales + units))[None, :]
    if skip is not None:
        factors = feature_scale * tl.load(skip_factors + units)
        delta += tl.load(skip + positions[:, None] * N + units[None, :]) * factors[None, :]
    if input_terms is not None:
        delta += _load_input_difference(
            input_terms, units, N, column, value_deltas, rows, donors, IS_TABLE
        )

    if ACTIVATION != "identity":
        baseline = tl.load(cache + rows[:, None] * N + units[None, :])
        layer_slopes = tl.load(slopes + units)[None, :]
        if ACTIVATION == "layer_norm":  # the tile has whole rows, and the slope is the epsilon
            is_unit = (units < unit_count)[None, :]
            is_changed = tl.max(tl.abs(delta), axis=1)[:, None] > 0
            epsilon = tl.load(slopes)
            perturbed = _normalize_rows(baseline + delta, is_unit, unit_count, epsilon)
            delta = perturbed - _normalize_rows(baseline, is_unit, unit_count, epsilon)
            delta = tl.where(is_changed, delta, 0.0)
        else:
            delta = _activate_difference(baseline, delta, layer_slopes, ACTIVATION)
    if head_weights is not None:
        sums = tl.sum(delta * tl.load(head_weights + units)[None, :], axis=1)
        tl.store(target + positions * (N // BLOCK_N) + unit_block, sums, is_pair)
    else:
        if layer_scale is not None:
            delta *= 1 / (feature_scale * tl.load(layer_scale))
        pointers = target + positions[:, None] * N + units[None, :]
        tl.store(pointers, delta.to(target.dtype.element_ty), is_pair[:, None])


@triton.jit(do_not_specialize=["row_count"])
def accumulate_pairs(
    terms, baseline, sign, scale, weights, donors, by_row, by_donor, squares,
    row_count, REPEAT_COUNT: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """The equivalent of the Numba kernel in `pair_summation`, for one block of a feature's rows."""
    feature = tl.program_id(1).to(tl.int64)
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    is_row = rows < row_count
    row_sums = tl.zeros((BLOCK,), tl.float64)
    pair_squares = tl.zeros((BLOCK,), tl.float64)
    squared_steps = tl.zeros((BLOCK,), tl.float64)
    previous = tl.zeros((BLOCK,), tl.float64)
    for repeat in range(REPEAT_COUNT):
        pairs = rows * REPEAT_COUNT + repeat
        offsets = feature * row_count * REPEAT_COUNT + pairs
        term = tl.load(terms + offsets, is_row, 0.0)
        if scale is not None:
            term = term / (tl.abs(term) + tl.load(scale))
        if baseline is not None:
            term = sign * (term - tl.load(baseline + pairs, is_row, 0.0))
        if weights is not None:
            term *= tl.load(weights + pairs, is_row, 0.0)
        donor_offsets = feature * row_count + tl.load(donors + offsets, is_row, 0)
        tl.atomic_add(by_donor + donor_offsets, term, is_row, sem="relaxed")
        row_sums += term
        pair_squares += term * term
        squared_steps += tl.where(repeat > 0, (term - previous) * (term - previous), 0.0)
        previous = term
    tl.store(by_row + feature * row_count + rows, row_sums, is_row)
    block_squares = squares + 3 * (feature * tl.num_programs(0) + tl.program_id(0))
    tl.store(block_squares, tl.sum(pair_squares))
    tl.store(block_squares + 1, tl.sum(row_sums * row_sums))
    tl.store(block_squares + 2, tl.sum(squared_steps))
