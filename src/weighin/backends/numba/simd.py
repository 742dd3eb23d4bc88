"""Explicit SIMD vectors for Numba.

A `Vector` spans one or more machine registers. LLVM splits it over the registers that the processor
has, so the kernels are written once for AVX-512, AVX2 and NEON.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    overload,
    register_jitable,
    register_model,
    type_callable,
)

from weighin.core.arrays import FloatArray
from weighin.network import activations
from weighin.network.activations import exp, maximum, minimum

# Numba and llvmlite have no type annotations.
type NumbaType = Any
type Context = Any
type Builder = Any
type LLVMValue = Any

_LOG_2 = math.log(2)
_LOG2_E = math.log2(math.e)


class _RegisterFile(NamedTuple):
    register_bytes: int
    panel_registers: int  # the width at which five rows of accumulators still fit in registers


def _detect_register_file() -> _RegisterFile:
    cpu_features = config.CPU_FEATURES
    if cpu_features is None:
        cpu_features = binding.get_host_cpu_features().flatten()
    if "+avx512f" in cpu_features:
        return _RegisterFile(64, 4)
    if "+avx" in cpu_features:
        return _RegisterFile(32, 2)
    is_arm = binding.get_process_triple().startswith(("aarch64", "arm64"))
    return _RegisterFile(16, 4 if is_arm else 2)


REGISTER_BYTES, PANEL_REGISTERS = _detect_register_file()


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: NumbaType, lane_count: int) -> None:
        self.dtype = dtype
        self.lane_count = lane_count
        super().__init__(f"Vector({dtype} x {lane_count})")

    @property
    def float_info(self) -> np.finfo[Any]:
        return np.finfo(str(self.dtype))

    @property
    def is_float32(self) -> bool:
        return bool(self.dtype.bitwidth == 32)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element_type = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element_type, vector.lane_count))


def _compute_lane_count(array_type: NumbaType) -> int:
    return int(REGISTER_BYTES * 8 // array_type.dtype.bitwidth)


def _emit_pointer(
    context: Context,
    builder: Builder,
    array_type: NumbaType,
    args: Sequence[LLVMValue],
    pointee_type: NumbaType,
) -> LLVMValue:
    """Emit a pointer to element `args[1]` of the flattened array `args[0]`."""
    data = context.make_array(array_type)(context, builder, args[0]).data
    pointer_type = context.get_value_type(pointee_type).as_pointer()
    return builder.bitcast(builder.gep(data, [args[1]]), pointer_type)


def _emit_llvm_call(
    builder: Builder, name: str, vector: Vector, return_type: Any, *args: LLVMValue, **flags: Any
) -> LLVMValue:
    function_type = ir.FunctionType(return_type, [arg.type for arg in args])
    full_name = f"llvm.{name}.v{vector.lane_count}f{vector.dtype.bitwidth}"
    function = cgutils.get_or_insert_function(builder.module, function_type, full_name)
    return builder.call(function, args, **flags)


def _emit_broadcast(
    context: Context, builder: Builder, value: LLVMValue, value_type: NumbaType, vector: Vector
) -> LLVMValue:
    """Copy a scalar to every lane. A vector is returned unchanged."""
    if isinstance(value_type, Vector):
        return value
    undefined = ir.Constant(context.get_value_type(vector), ir.Undefined)
    scalar = context.cast(builder, value, value_type, vector.dtype)
    first_lane = builder.insert_element(undefined, scalar, ir.IntType(32)(0))
    zero_mask = ir.VectorType(ir.IntType(32), vector.lane_count)(None)
    return builder.shuffle_vector(first_lane, undefined, zero_mask)


def _register_binary(function: Callable[..., Any], emit: Callable[..., LLVMValue]) -> None:
    """Implement `function` for two vectors, and for a vector and a scalar."""

    @type_callable(function)
    def create_typer(context: Context) -> Callable[..., Vector | None]:
        return lambda a, b: a if isinstance(a, Vector) else b if isinstance(b, Vector) else None

    def emit_code(context: Context, builder: Builder, signature: Any, args: Any) -> LLVMValue:
        operands = (
            _emit_broadcast(context, builder, value, value_type, signature.return_type)
            for value, value_type in zip(args, signature.args, strict=True)
        )
        return emit(builder, *operands)

    for operand_types in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *operand_types)(emit_code)


# "contract" permits fused multiply-add, and changes nothing else about the arithmetic.
_register_binary(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_register_binary(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_register_binary(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_register_binary(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_register_binary(
    maximum, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b)
)
_register_binary(
    minimum, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b)
)


@intrinsic
def count_lanes(typing_context: Context, array: NumbaType) -> Any:
    """Return the number of elements of `array` that fit in one register."""

    def emit_code(context: Context, builder: Builder, signature: Any, args: Any) -> LLVMValue:
        return context.get_constant(types.intp, _compute_lane_count(array))

    return types.intp(array), emit_code


@intrinsic
def load_scalar(typing_context: Context, array: NumbaType, index: NumbaType) -> Any:
    """Return `array.flat[index]`, without the check for a negative index that slows inner loops."""

    def emit_code(context: Context, builder: Builder, signature: Any, args: Any) -> LLVMValue:
        return builder.load(_emit_pointer(context, builder, array, args, array.dtype))

    return array.dtype(array, types.intp), emit_code


@intrinsic(prefer_literal=True)
def load_vector(
    typing_context: Context, array: NumbaType, index: NumbaType, register_count: NumbaType
) -> Any:
    """Load `register_count` registers, a compile-time constant, from `array.flat[index:]`."""
    if not isinstance(register_count, types.IntegerLiteral):
        return None
    vector = Vector(array.dtype, _compute_lane_count(array) * register_count.literal_value)

    def emit_code(context: Context, builder: Builder, signature: Any, args: Any) -> LLVMValue:
        return builder.load(_emit_pointer(context, builder, array, args, vector), align=1)

    return vector(array, types.intp, register_count), emit_code


@intrinsic
def store_vector(
    typing_context: Context, array: NumbaType, index: NumbaType, vector: Vector
) -> Any:
    def emit_code(context: Context, builder: Builder, signature: Any, args: Any) -> None:
        builder.store(args[2], _emit_pointer(context, builder, array, args, vector), align=1)

    return types.void(array, types.intp, vector), emit_code


@intrinsic
def sum_lanes(typing_context: Context, vector: Vector) -> Any:
    def emit_code(context: Context, builder: Builder, signature: Any, args: Any) -> LLVMValue:
        zero = context.get_constant(vector.dtype, -0.0)
        return _emit_llvm_call(
            builder, "vector.reduce.fadd", vector, zero.type, zero, args[0], fastmath=["reassoc"]
        )

    return vector.dtype(vector), emit_code


@intrinsic
def compute_nonzero_mask(typing_context: Context, vector: Vector) -> Any:
    """Return an integer with one bit per lane, which is set if the lane is not 0."""

    def emit_code(context: Context, builder: Builder, signature: Any, args: Any) -> LLVMValue:
        flags = builder.fcmp_unordered("!=", args[0], args[0].type(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(vector.lane_count)), ir.IntType(64))

    return types.int64(vector), emit_code


@intrinsic
def count_trailing_zeros(typing_context: Context, bits: NumbaType) -> Any:
    def emit_code(context: Context, builder: Builder, signature: Any, args: Any) -> LLVMValue:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), emit_code


@intrinsic
def _shift_into_exponent(typing_context: Context, vector: Vector) -> Any:
    """Move the low mantissa bits of each lane into its exponent field."""

    def emit_code(context: Context, builder: Builder, signature: Any, args: Any) -> LLVMValue:
        integer_type = ir.VectorType(ir.IntType(vector.dtype.bitwidth), vector.lane_count)
        shift = integer_type([int(vector.float_info.nmant)] * vector.lane_count)
        shifted = builder.shl(builder.bitcast(args[0], integer_type), shift)
        return builder.bitcast(shifted, args[0].type)

    return vector(vector), emit_code


@intrinsic
def _copy_sign(typing_context: Context, magnitude: Vector, sign: Vector) -> Any:
    def emit_code(context: Context, builder: Builder, signature: Any, args: Any) -> LLVMValue:
        return _emit_llvm_call(builder, "copysign", magnitude, args[0].type, *args)

    return magnitude(magnitude, sign), emit_code


def _compile_polynomial(coefficients: Sequence[float]) -> Any:
    """Unroll Horner's rule for `coefficients`, which start at the constant term."""

    @intrinsic
    def evaluate_polynomial(typing_context: Context, x: Vector) -> Any:
        def emit_code(context: Context, builder: Builder, signature: Any, args: Any) -> LLVMValue:
            result, *constants = (
                args[0].type([float(coefficient)] * x.lane_count)
                for coefficient in reversed(coefficients)
            )
            for constant in constants:
                result = _emit_llvm_call(
                    builder, "fmuladd", x, result.type, result, args[0], constant
                )
            return result

        return x(x), emit_code

    return evaluate_polynomial


# Numba requires an overload and its implementation to have identical signatures, annotations too.


@overload(activations.exp)
def _overload_exp(z):  # type: ignore[no-untyped-def]
    """Compute 2^k exp(r), with k = round(z / log 2) and a Taylor series for the remainder r."""
    float_info = z.float_info
    max_argument = 0.6 * float_info.maxexp  # avoids overflow, and slow subnormal numbers
    # Adding this rounds to an integer, and leaves its biased exponent in the low bits.
    rounding_offset = 1.5 * 2.0**float_info.nmant + float_info.maxexp - 1
    term_count = 7 if z.is_float32 else 13
    evaluate_series = _compile_polynomial([1 / math.factorial(i) for i in range(term_count)])

    def compute_exp(z):  # type: ignore[no-untyped-def]
        clipped = minimum(maximum(z, -max_argument), max_argument)
        rounded = clipped * _LOG2_E + rounding_offset
        remainder = clipped - (rounded - rounding_offset) * _LOG_2
        return evaluate_series(remainder) * _shift_into_exponent(rounded)

    return compute_exp


@overload(activations.log1p)
def _overload_log1p(t):  # type: ignore[no-untyped-def]
    """Compute 2 atanh(t / (2 + t)) from its series."""
    term_count = 7 if t.is_float32 else 16
    evaluate_series = _compile_polynomial([2 / (2 * i + 1) for i in range(term_count)])

    def compute_log1p(t):  # type: ignore[no-untyped-def]
        ratio = t / (2.0 + t)
        return ratio * evaluate_series(ratio * ratio)

    return compute_log1p


@overload(activations.normal_cdf)
def _overload_normal_cdf(z):  # type: ignore[no-untyped-def]
    """Compute the tail as exp(-z^2 / 2) times a polynomial in (4 - z) / (4 + z)."""

    def compute_tail_factor(t: FloatArray) -> FloatArray:
        return np.array([math.erfc(x / 2**0.5) * math.exp(x * x / 2) / 2 for x in 8 / (1 + t) - 4])

    degree = 8 if z.is_float32 else 18
    fit = np.polynomial.Chebyshev.interpolate(compute_tail_factor, degree, [-5 / 13, 1])
    evaluate_series = _compile_polynomial(fit.convert(kind=np.polynomial.Polynomial).coef.tolist())

    def compute_normal_cdf(z):  # type: ignore[no-untyped-def]
        magnitude = minimum(maximum(z, -1.0 * z), 9.0)
        tail = exp(-0.5 * magnitude * magnitude) * evaluate_series(8.0 / (4.0 + magnitude) - 1.0)
        return 0.5 + _copy_sign(0.5 - tail, z)

    return compute_normal_cdf


for _activation in activations.ELEMENTWISE_ACTIVATIONS.values():
    register_jitable(no_cfunc_wrapper=True)(_activation)
