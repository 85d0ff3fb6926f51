"""Helpers that emit LLVM IR for vectors: shuffles, loads, stores and type conversions."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from llvmlite import ir
from llvmlite.binding import llvm_version_info
from numba.core import cgutils

from resamp.kernels.compiler.datatypes import F32, I16, I32, is_real, storage_type

Builder: TypeAlias = ir.IRBuilder
Value: TypeAlias = ir.Value


def vector_like(value: Value, element: ir.Type) -> ir.VectorType:
    """The vector type with as many lanes as ``value``, but of another element."""
    return ir.VectorType(element, value.type.count)


def vector_of(element: str, lanes: int) -> ir.VectorType:
    return ir.VectorType(storage_type(element), lanes)


def constant(value: Value, number: float) -> Value:
    """A constant vector of the same type as ``value``, with ``number`` in every lane."""
    return ir.Constant(value.type, [number] * value.type.count)


def call(builder: Builder, name: str, result: ir.Type, *args: Value) -> Value:
    """Call an LLVM intrinsic by its name, declaring it first if need be."""
    function_type = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), args)


def intrinsic_suffix(vector_type: ir.VectorType) -> str:
    """A vector type as the names of LLVM's intrinsics spell it, such as "v8f32"."""
    return f"v{vector_type.count}{vector_type.element.intrinsic_name}"


def lanewise(builder: Builder, name: str, *args: Value) -> Value:
    """Call an LLVM intrinsic, such as "fabs", whose result has the type of its first argument."""
    return call(builder, f"llvm.{name}.{intrinsic_suffix(args[0].type)}", args[0].type, *args)


def shuffle(builder: Builder, first: Value, second: Value, indices: Iterable[int]) -> Value:
    """Select lanes by constant indices, which count through ``first`` and then ``second``."""
    indices = list(indices)
    return builder.shuffle_vector(
        first, second, ir.Constant(ir.VectorType(I32, len(indices)), indices)
    )


def join(builder: Builder, parts: Sequence[Value]) -> Value:
    """Concatenate vectors of one type. Their number must be a power of two."""
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    first, second = join(builder, parts[:half]), join(builder, parts[half:])
    return shuffle(builder, first, second, range(2 * first.type.count))


def broadcast(builder: Builder, scalar: Value, lanes: int) -> Value:
    """Make a vector with the scalar in every lane."""
    vector = ir.Constant(ir.VectorType(scalar.type, lanes), None)
    vector = builder.insert_element(vector, scalar, I32(0))
    return shuffle(builder, vector, vector, [0] * lanes)


def read(builder: Builder, pointer: Value, value_type: ir.Type) -> Value:
    """Load a value of this type from an address, which need not be aligned."""
    return builder.load(builder.bitcast(pointer, value_type.as_pointer()), align=1)


def write(builder: Builder, pointer: Value, value: Value, align: int = 1) -> Value:
    """Store a value at an address, and return the store instruction."""
    return builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=align)


def interleave_indices(lanes: int, block: int, run: int, upper: bool) -> list[int]:
    """The shuffle indices that interleave two vectors within each block of ``block`` lanes.

    They take ``run`` lanes from each vector in turn, from the block's lower or ``upper`` half. With
    blocks of 4 and runs of 1, the lower halves of a b c d and e f g h give a e b f. With blocks of
    128 bits this is a single cheap instruction on x86 and on Arm.
    """
    return [
        start + upper * block // 2 + offset + source * lanes + k
        for start in range(0, lanes, block)
        for offset in range(0, block // 2, run)
        for source in (0, 1)
        for k in range(run)
    ]


def convert(builder: Builder, value: Value, source: str, target: str) -> Value:
    """Convert a vector from the element type ``source`` to ``target``.

    A finite real becomes an integer by rounding half to even and saturating. An integer that is
    narrowed keeps its low bits.
    """
    if source == target:
        return value
    vector_type = vector_like(value, storage_type(target))
    if is_real(source) and is_real(target):
        return (builder.fpext if target == "float64" else builder.fptrunc)(value, vector_type)
    if source in _WIDEN:
        return convert(builder, _WIDEN[source](builder, value), "float32", target)
    if target in _NARROW:
        return _NARROW[target](builder, convert(builder, value, source, "float32"))
    if is_real(source):
        return _round_to_integer(builder, value, source, target)
    extend = builder.sext if source.startswith("int") else builder.zext
    if not is_real(target):
        narrows = vector_type.element.width < value.type.element.width
        return (builder.trunc if narrows else extend)(value, vector_type)
    if value.type.element.width < 32:
        return builder.sitofp(extend(value, vector_like(value, I32)), vector_type)
    return (builder.sitofp if source.startswith("int") else builder.uitofp)(value, vector_type)


def clamp(builder: Builder, value: Value, low: int, high: int) -> Value:
    """Clamp a vector of signed integers to the range from ``low`` to ``high``."""
    value = lanewise(builder, "smax", value, constant(value, low))
    return lanewise(builder, "smin", value, constant(value, high))


def round_to_int32(builder: Builder, value: Value) -> Value:
    """Round float32 to int32, half to even. The values must be within the range of int32."""
    words = vector_like(value, I32)
    if llvm_version_info[0] < 20:  # which has no lrint of vectors
        return builder.fptosi(lanewise(builder, "rint", value), words)
    # The fence keeps LLVM from folding a load into SSE's conversion, which needs it aligned.
    value = lanewise(builder, "arithmetic.fence", value)
    return call(
        builder,
        f"llvm.lrint.{intrinsic_suffix(words)}.{intrinsic_suffix(value.type)}",
        words,
        value,
    )


def _round_to_integer(builder: Builder, value: Value, source: str, target: str) -> Value:
    """Round reals to the integer type ``target``, half to even, and saturate them."""
    vector_type = vector_like(value, storage_type(target))
    bits, signed = vector_type.element.width, target.startswith("int")
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)
    if source == "float32" and bits < 32:
        # Saturating after the conversion becomes the CPU's packing instructions.
        return builder.trunc(clamp(builder, round_to_int32(builder, value), low, high), vector_type)
    value = lanewise(builder, "rint", value)
    if bits == 64:
        instruction = "fptosi" if signed else "fptoui"
        to_suffix, from_suffix = intrinsic_suffix(vector_type), intrinsic_suffix(value.type)
        name = f"llvm.{instruction}.sat.{to_suffix}.{from_suffix}"
        return call(builder, name, vector_type, value)
    for comparison, limit in ((">", constant(value, low)), ("<", constant(value, high))):
        value = builder.select(builder.fcmp_ordered(comparison, value, limit), value, limit)
    return (builder.fptosi if signed else builder.fptoui)(value, vector_type)


# The 16-bit floats go through integer arithmetic: on a CPU without instructions for them, LLVM
# would call a support library that the process may not have.

# Bit patterns.
_FLOAT16_SIGN, _FLOAT16_MAGNITUDE = 0x8000, 0x7FFF
_FLOAT16_MIN_NORMAL, _FLOAT16_INFINITY, _FLOAT16_NAN = 0x0400, 0x7C00, 0x7E00
_FLOAT32_ONE_HALF, _FLOAT32_INFINITY = 0x3F000000, 0x7F800000
_BFLOAT16_NAN = 0x7FC0
# float32 has this many more fraction bits than float16.
_EXTRA_FRACTION_BITS = 13
# The difference between their exponent biases, shifted into float32's exponent field.
_BIAS_DIFFERENCE = (127 - 15) << 23


def _from_float16(builder: Builder, halves: Value) -> Value:
    """Widen the bits of float16 values to float32."""
    bits = builder.zext(halves, vector_like(halves, I32))
    sign = builder.shl(builder.and_(bits, constant(bits, _FLOAT16_SIGN)), constant(bits, 16))
    magnitude = builder.and_(bits, constant(bits, _FLOAT16_MAGNITUDE))
    widened = builder.shl(magnitude, constant(bits, _EXTRA_FRACTION_BITS))
    normal = builder.add(widened, constant(bits, _BIAS_DIFFERENCE))
    non_finite = builder.or_(widened, constant(bits, _FLOAT32_INFINITY))
    as_real = builder.sitofp(magnitude, vector_like(bits, F32))
    subnormal = builder.bitcast(builder.fmul(as_real, constant(as_real, 2.0**-24)), bits.type)
    result = builder.select(
        builder.icmp_signed("<", magnitude, constant(bits, _FLOAT16_MIN_NORMAL)), subnormal, normal
    )
    result = builder.select(
        builder.icmp_signed("<", magnitude, constant(bits, _FLOAT16_INFINITY)), result, non_finite
    )
    return builder.bitcast(builder.or_(result, sign), as_real.type)


def _shift_right_rounding(builder: Builder, bits: Value, count: int) -> Value:
    """Shift right by ``count`` bits, rounding half to even."""
    odd = builder.and_(builder.lshr(bits, constant(bits, count)), constant(bits, 1))
    biased = builder.add(builder.add(bits, odd), constant(bits, (1 << (count - 1)) - 1))
    return builder.lshr(biased, constant(bits, count))


def _to_float16(builder: Builder, value: Value) -> Value:
    """Round float32 values to float16, half to even, and return their bits."""
    bits = builder.bitcast(value, vector_like(value, I32))
    sign = builder.and_(builder.lshr(bits, constant(bits, 16)), constant(bits, _FLOAT16_SIGN))
    magnitude = lanewise(builder, "fabs", value)
    magnitude_bits = builder.bitcast(magnitude, bits.type)
    normal = _shift_right_rounding(
        builder, builder.sub(magnitude_bits, constant(bits, _BIAS_DIFFERENCE)), _EXTRA_FRACTION_BITS
    )
    normal = lanewise(builder, "umin", normal, constant(bits, _FLOAT16_INFINITY))
    # Above 0.5, float32 values are 2**-24 apart, as subnormal float16s are. So adding 0.5 rounds.
    subnormal = builder.bitcast(builder.fadd(magnitude, constant(value, 0.5)), bits.type)
    subnormal = builder.sub(subnormal, constant(bits, _FLOAT32_ONE_HALF))
    is_subnormal = builder.fcmp_ordered("<", magnitude, constant(value, 2.0**-14))
    result = builder.select(is_subnormal, subnormal, normal)
    is_nan = builder.fcmp_unordered("uno", value, value)
    result = builder.select(is_nan, constant(bits, _FLOAT16_NAN), result)
    return builder.trunc(builder.or_(result, sign), vector_like(value, I16))


def _from_bfloat16(builder: Builder, halves: Value) -> Value:
    """Widen the bits of bfloat16 values to float32."""
    bits = builder.zext(halves, vector_like(halves, I32))
    return builder.bitcast(builder.shl(bits, constant(bits, 16)), vector_like(bits, F32))


def _to_bfloat16(builder: Builder, value: Value) -> Value:
    """Round float32 values to bfloat16, half to even, and return their bits."""
    result = _shift_right_rounding(builder, builder.bitcast(value, vector_like(value, I32)), 16)
    is_nan = builder.fcmp_unordered("uno", value, value)
    return builder.trunc(
        builder.select(is_nan, constant(result, _BFLOAT16_NAN), result), vector_like(value, I16)
    )


_WIDEN = {"float16": _from_float16, "bfloat16": _from_bfloat16}
_NARROW = {"float16": _to_float16, "bfloat16": _to_bfloat16}
