"""A Numba type that holds `LANE_COUNT` float32 lanes, so that kernels are vectorized by construction.

LLVM splits a vector over the available registers, which gives the processor independent dependency chains to overlap.
Unlike with `fastmath`, no operation is reordered: two kernels that add in the same order give bit-identical results.

Inside a kernel, `+ - * /`, `abs` and the functions of this module apply to each lane, and scalars are broadcast.
A *short* vector has half as many lanes. One operation cannot mix the two lengths.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from somstream.core.jit import compile_kernel, compile_subroutine

# Searches keep two vectors in registers, and are far slower if they spill. Numba's cache key includes these CPU
# features, so a cached kernel has the same lane count.
_CPU_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2]
LANE_COUNT = 64 if "+avx512f" in _CPU_FEATURES else 32
SHORT_LANE_COUNT = LANE_COUNT // 2
_LANE_INDEX_BITS = LANE_COUNT.bit_length() - 1

_CACHE_LINE_BYTES = 64
_FLOAT32_BYTES = 4
_FLOAT32_MANTISSA_BITS = 23

# For annotations only: a vector exists only inside compiled code.
Vector = Any

# Decorator for kernels that Python calls.
compile_entry_kernel = compile_kernel(nogil=True)
# The same for kernels that allocate nothing, which compile faster without reference counting.
compile_in_place_entry_kernel = compile_kernel(nogil=True, _nrt=False)
# Decorator for functions that are inlined into kernels. They must not allocate, since reference counting is disabled.
compile_inline_kernel = compile_subroutine(forceinline=True)

_LLVM_INT32 = ir.IntType(32)


class _SimdVectorType(types.Type):
    """The Numba type of a vector."""

    def __init__(self, lane_count: int) -> None:
        super().__init__(f"SimdVector{lane_count}")
        self.lane_count = lane_count


_VECTOR_TYPE = _SimdVectorType(LANE_COUNT)
_SHORT_VECTOR_TYPE = _SimdVectorType(SHORT_LANE_COUNT)


@register_model(_SimdVectorType)
class _SimdVectorModel(models.PrimitiveModel):
    """Represents a vector as a native LLVM vector."""

    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, ir.VectorType(ir.FloatType(), numba_type.lane_count))


def allocate_blocks(lane_count: int, row_count: int, block_width: int = LANE_COUNT) -> np.ndarray:
    """Return float32 zeros of shape (n_blocks, row_count, block_width), with at least `lane_count` lanes in total.

    The array is aligned to a cache line. Otherwise every vector load would cross a cache line boundary.
    """
    block_count = (lane_count + block_width - 1) // block_width
    size = block_count * row_count * block_width
    buffer = np.zeros(size + _CACHE_LINE_BYTES // _FLOAT32_BYTES, np.float32)
    padding_bytes = -buffer.ctypes.data % _CACHE_LINE_BYTES
    start = padding_bytes // _FLOAT32_BYTES
    return buffer[start : start + size].reshape(block_count, row_count, block_width)


def _find_vector_type(operand_types: Any, default: Any = None) -> Any:
    return next((operand for operand in operand_types if isinstance(operand, _SimdVectorType)), default)


def _get_integer_type(vector: Any) -> Any:
    """Return the LLVM type with one 32-bit integer for each lane of `vector`."""
    return ir.VectorType(_LLVM_INT32, vector.type.count)


def _cast_to_vector(context: Any, builder: Any, value: Any, numba_type: Any, vector_type: Any) -> Any:
    if numba_type == vector_type:
        return value
    scalar = context.cast(builder, value, numba_type, types.float32)
    vector = builder.insert_element(context.get_value_type(vector_type)(None), scalar, _LLVM_INT32(0))
    return builder.shuffle_vector(vector, vector, _get_integer_type(vector)(None))


def _create_lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Return a Numba lowering function that broadcasts scalar arguments and calls `emit(builder, *vectors)`."""

    def emit_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type = _find_vector_type([*signature.args, signature.return_type])
        vectors = [
            _cast_to_vector(context, builder, value, numba_type, vector_type)
            for value, numba_type in zip(arguments, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    return emit_call


def _register_operator(function: Callable[..., Any], emit: Callable[..., Any]) -> None:
    """Overload the Python operator `function` for calls in which at least one operand is a vector."""

    def infer_type(left: Any, right: Any = None) -> Any:
        return _find_vector_type([left, right])

    type_callable(function)(lambda context: infer_type)
    lowering = _create_lowering(emit)
    for operand_types in [(_SimdVectorType,), (_SimdVectorType, types.Any), (types.Number, _SimdVectorType)]:
        lower_builtin(function, *operand_types)(lowering)


def _define_function(emit: Callable[..., Any], result_type: Any = None) -> Any:
    """Return a function of up to four vectors or scalars, callable in kernels, whose instructions `emit` generates.

    By default, the result has the type of the vector arguments, or is a full vector if all arguments are scalars.
    """

    def call_in_kernel(*arguments: Any) -> Any:
        return NotImplemented

    def infer_type(first: Any, second: Any = None, third: Any = None, fourth: Any = None) -> Any:
        return _find_vector_type([first, second, third, fourth], _VECTOR_TYPE) if result_type is None else result_type

    type_callable(call_in_kernel)(lambda context: infer_type)
    lower_builtin(call_in_kernel, types.VarArg(types.Any))(_create_lowering(emit))
    return call_in_kernel


def _emit_llvm_call(builder: Any, name: str, result_type: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, arguments)


def _create_math_emitter(name: str) -> Callable[..., Any]:
    """Return an emitter for the vector form of the LLVM intrinsic `llvm.<name>`."""

    def emit_call(builder: Any, *vectors: Any) -> Any:
        vector_type = vectors[0].type
        return _emit_llvm_call(builder, f"llvm.{name}.v{vector_type.count}f32", vector_type, *vectors)

    return emit_call


def _emit_lane_indices(builder: Any, start: Any) -> Any:
    return builder.fadd(start, start.type([float(lane) for lane in range(start.type.count)]))


def _emit_select_if_less(builder: Any, left: Any, right: Any, if_true: Any, if_false: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), if_true, if_false)


def _emit_minimum(builder: Any, left: Any, right: Any) -> Any:
    return _emit_select_if_less(builder, left, right, left, right)


def _emit_maximum(builder: Any, left: Any, right: Any) -> Any:
    return _emit_select_if_less(builder, right, left, left, right)


def _emit_reduce_min(builder: Any, vector: Any) -> Any:
    # Non-negative floats sort in the same order as their bit patterns, and integer reduction is faster.
    bit_patterns = builder.bitcast(vector, _get_integer_type(vector))
    intrinsic_name = f"llvm.vector.reduce.umin.v{vector.type.count}i32"
    min_bit_pattern = _emit_llvm_call(builder, intrinsic_name, _LLVM_INT32, bit_patterns)
    return builder.bitcast(min_bit_pattern, ir.FloatType())


def _emit_reduce_min_where(builder: Any, values: Any, keys: Any, key: Any) -> Any:
    # Nearly always exactly one lane matches. Extracting that lane is faster than a reduction.
    lane_count = values.type.count
    mask_type = ir.IntType(lane_count)
    is_match = builder.fcmp_ordered("==", keys, key)
    match_mask = builder.bitcast(is_match, mask_type)
    first_match = builder.and_(builder.cttz(match_mask, cgutils.false_bit), mask_type(lane_count - 1))
    result_pointer = cgutils.alloca_once(builder, ir.FloatType())
    builder.store(builder.extract_element(values, first_match), result_pointer)
    has_several_matches = builder.icmp_unsigned(">", builder.ctpop(match_mask), mask_type(1))
    with builder.if_then(has_several_matches, likely=False):
        matching_values = builder.select(is_match, values, values.type([np.inf] * lane_count))
        builder.store(_emit_reduce_min(builder, matching_values), result_pointer)
    return builder.load(result_pointer)


def _define_reduction(emit_operation: Callable[..., Any]) -> Any:
    """Return a function that combines all lanes of a vector pairwise, with `emit_operation(builder, left, right)`."""

    def emit_reduction(builder: Any, vector: Any) -> Any:
        stride = vector.type.count // 2
        while stride:
            paired_lanes = _get_integer_type(vector)([lane ^ stride for lane in range(vector.type.count)])
            vector = emit_operation(builder, vector, builder.shuffle_vector(vector, vector, paired_lanes))
            stride //= 2
        return builder.extract_element(vector, _LLVM_INT32(0))

    return _define_function(emit_reduction, types.float32)


def _emit_mask_less_equal(builder: Any, left: Any, right: Any) -> Any:
    mask = builder.bitcast(builder.fcmp_ordered("<=", left, right), ir.IntType(left.type.count))
    return builder.zext(mask, ir.IntType(64))


def _emit_subtract_from_exponent(builder: Any, vector: Any, amount: Any) -> Any:
    integer_type = _get_integer_type(vector)
    shift = integer_type([_FLOAT32_MANTISSA_BITS] * integer_type.count)
    exponent_bits = builder.shl(builder.fptosi(amount, integer_type), shift)
    result_bits = builder.sub(builder.bitcast(vector, integer_type), exponent_bits)
    return builder.bitcast(result_bits, vector.type)


_register_operator(operator.add, ir.IRBuilder.fadd)
_register_operator(operator.sub, ir.IRBuilder.fsub)
_register_operator(operator.mul, ir.IRBuilder.fmul)
_register_operator(operator.truediv, ir.IRBuilder.fdiv)
_register_operator(abs, _create_math_emitter("fabs"))

# broadcast(scalar): `scalar` in every lane.
broadcast = _define_function(lambda builder, vector: vector)
broadcast_short = _define_function(lambda builder, vector: vector, _SHORT_VECTOR_TYPE)
# enumerate_lanes(start): start, start + 1, start + 2, ...
enumerate_lanes = _define_function(_emit_lane_indices)
# multiply_add(a, b, c): a × b + c, fused if the processor supports it.
multiply_add = _define_function(_create_math_emitter("fmuladd"))
sqrt = _define_function(_create_math_emitter("sqrt"))
floor = _define_function(_create_math_emitter("floor"))
# select_if_less(left, right, if_true, if_false): `if_true` where left < right, and `if_false` elsewhere.
select_if_less = _define_function(_emit_select_if_less)
minimum = _define_function(_emit_minimum)
maximum = _define_function(_emit_maximum)
# reduce_min(vector): the minimum over the lanes, which must be non-negative. NaN sorts last.
reduce_min = _define_function(_emit_reduce_min, types.float32)
# reduce_min_where(values, keys, key): the minimum of `values` over the lanes in which `keys` equals `key`.
reduce_min_where = _define_function(_emit_reduce_min_where, types.float32)
reduce_sum = _define_reduction(ir.IRBuilder.fadd)
reduce_max = _define_reduction(_emit_maximum)
# mask_less_equal(left, right): an integer in which bit i is set if left <= right in lane i.
mask_less_equal = _define_function(_emit_mask_less_equal, types.int64)
# _subtract_from_exponent(vector, amount): vector / 2**amount, for an integer-valued `amount`.
_subtract_from_exponent = _define_function(_emit_subtract_from_exponent)

# Hides the `typing_context` parameter from mypy, since callers do not pass it.
_define_intrinsic: Callable[[Any], Any] = intrinsic


def _emit_vector_address(context: Any, builder: Any, signature: Any, arguments: Any, llvm_type: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    block = context.cast(builder, arguments[1], signature.args[1], types.intp)
    row = context.cast(builder, arguments[2], signature.args[2], types.intp)
    row_count = builder.extract_value(array.shape, 1)
    vector_index = builder.add(builder.mul(block, row_count), row)
    return builder.gep(builder.bitcast(array.data, llvm_type.as_pointer()), [vector_index])


def _define_load(vector_type: Any) -> Any:
    """Return a function for `array[block, row, :]` of a C-ordered float32 array whose last axis is one vector."""

    def emit_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        llvm_type = context.get_value_type(vector_type)
        address = _emit_vector_address(context, builder, signature, arguments, llvm_type)
        return builder.load(address, align=_FLOAT32_BYTES, typ=llvm_type)

    def infer_signature(typing_context: Any, array: Any, block: Any, row: Any) -> Any:
        return vector_type(array, block, row), emit_load

    return _define_intrinsic(infer_signature)


# load_vector(array, block, row): `array[block, row, :]`. Indices are neither checked nor wrapped.
load_vector = _define_load(_VECTOR_TYPE)
load_short_vector = _define_load(_SHORT_VECTOR_TYPE)


@_define_intrinsic
def store_vector(typing_context: Any, array: Any, block: Any, row: Any, vector: Any) -> Any:
    """Set `array[block, row, :]` of a C-ordered float32 array. Indices are neither checked nor wrapped."""

    def emit_store(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _emit_vector_address(context, builder, signature, arguments, arguments[3].type)
        builder.store(arguments[3], address, align=_FLOAT32_BYTES)

    return types.void(array, block, row, vector), emit_store


@compile_inline_kernel
def get_block_and_lane(neuron: int) -> tuple[int, int]:
    return neuron >> _LANE_INDEX_BITS, neuron & (LANE_COUNT - 1)


@compile_inline_kernel
def find_first_lane(mask: int) -> int:
    """Return the lowest lane that is set in a result of `mask_less_equal`."""
    return trailing_zeros(mask)  # type: ignore[call-arg]


@compile_inline_kernel
def compute_exp2_negative(exponent: Vector) -> Vector:
    """Return 2**-exponent for `exponent` in [0, 100], with a relative error of at most 2e-7."""
    integer_part = floor(exponent)
    fraction = exponent - integer_part
    fraction_squared = fraction * fraction
    # A fifth-degree polynomial approximation of 2**-fraction, evaluated two terms at a time.
    high_terms = multiply_add(fraction, -0.000943445843, 0.00920202791)
    middle_terms = multiply_add(fraction, -0.0552939249, 0.240178867)
    low_terms = multiply_add(fraction, -0.693143564, 1)
    polynomial = multiply_add(high_terms, fraction_squared, middle_terms)
    polynomial = multiply_add(polynomial, fraction_squared, low_terms)
    return _subtract_from_exponent(polynomial, integer_part)
