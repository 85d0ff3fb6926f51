"""Between pixels, whose channels lie side by side, and vectors that hold a channel at a time."""

from typing import Any

from llvmlite import ir
from numba import types

from resamp.kernels import emit
from resamp.kernels.datatypes import I32, I64, PointerType, VectorType, storage, storage_size
from resamp.kernels.memory import _assembled, _at_offsets, _move
from resamp.kernels.vector import Typed, operation


def _halves(builder: Any, base: Any, table: Any, lanes: int) -> list[Any]:
    """Of the eight bytes at each offset, the first four and the last four."""
    loaded = _at_offsets(builder, base, table, range(lanes), ir.DoubleType())
    # They are dealt two by two into two registers, so that no shuffle crosses a 128-bit block.
    order = [k for half in (0, 2) for start in range(half, lanes, 4) for k in (start, start + 1)]
    both = _assembled(builder, [loaded[k] for k in order])
    both = builder.bitcast(both, ir.VectorType(I32, 2 * lanes))
    picks = [[2 * order.index(lane) + side for lane in range(lanes)] for side in (0, 1)]
    return [emit.shuffle(builder, both, both, pick) for pick in picks]


def _field(builder: Any, words: Any, at: int, element: str) -> Any:
    """The element at this byte of each word, as a float32."""
    bits, reals = 8 * storage_size(element), emit.like(words, ir.FloatType())
    if element == "float32":
        return builder.bitcast(words, reals)
    top = builder.shl(words, emit.constant(words, 32 - bits - 8 * at))
    shift = builder.ashr if element.startswith("int") else builder.lshr
    return builder.sitofp(shift(top, emit.constant(words, 32 - bits)), reals)


def _joined(builder: Any, vectors: list[Any]) -> Any:
    spare = (1 << (len(vectors) - 1).bit_length()) - len(vectors)
    whole = emit.join(builder, vectors + vectors[:spare])
    return emit.shuffle(builder, whole, whole, range(len(vectors) * vectors[0].type.count))


def gather_runs(lanes: int, backwards: bool) -> Any:
    @operation
    def gather(pointer: PointerType, offsets: PointerType, like: VectorType) -> Typed:
        """The element at each offset, then the next of each, and so on until ``like`` is full.

        A run of under eight bytes is read with what follows it, or ``backwards`` what precedes it.
        """
        size = storage_size(pointer.element)
        length = size * like.lanes // lanes

        def emitter(builder: Any, base: Any, table: Any, _: Any) -> Any:
            loaded, fields = {}, []
            for at in range(0, length, size):
                start = 0 if length < 8 and not backwards else min(at - at % 8, length - 8)
                if start not in loaded:
                    loaded[start] = _halves(builder, _move(builder, base, I64(start)), table, lanes)
                half, within = divmod(at - start, 4)
                fields.append(_field(builder, loaded[start][half], within, pointer.element))
            return _joined(builder, fields)

        return like, emitter

    return gather


@operation
def store_pixels(pointer: PointerType, vector: VectorType, like: VectorType) -> Typed:
    """Store the vector's parts, each a channel as long as ``like``, pixel by pixel."""
    lanes, channels = like.lanes, vector.lanes // like.lanes

    def emitter(builder: Any, address: Any, value: Any, _: Any) -> None:
        if channels > 1 and pointer.element == "uint8":
            # Bytes move slowly between registers, so a pixel is put together in a word.
            words = ir.Constant(ir.VectorType(I32, lanes), None)
            for k in range(channels):
                part = emit.shuffle(builder, value, value, range(k * lanes, (k + 1) * lanes))
                name = f"llvm.lrint.{emit.suffix(words.type)}.{emit.suffix(part.type)}"
                part = emit.call(builder, name, words.type, part)
                for limit, bound in (("smax", 0), ("smin", 255)):
                    part = emit.lanewise(builder, limit, part, emit.constant(part, bound))
                words = builder.or_(words, builder.shl(part, emit.constant(part, 8 * k)))
            value = builder.bitcast(words, ir.VectorType(storage("uint8"), 4 * lanes))
            picks = [4 * lane + k for lane in range(lanes) for k in range(channels)]
        else:
            value = emit.convert(builder, value, vector.element, pointer.element)
            picks = [k * lanes + lane for lane in range(lanes) for k in range(channels)]
        emit.write(builder, address, emit.shuffle(builder, value, value, picks))

    return types.none, emitter


@operation
def narrowed(vector: VectorType, like: VectorType) -> Typed:
    """The low bits of each integer, as the other's elements."""
    result = VectorType(like.element, vector.lanes)
    return result, lambda builder, value, _: builder.trunc(value, result.llvm)
