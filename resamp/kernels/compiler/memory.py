"""Primitives that move vectors to and from memory.

``load``, ``store`` and the gathers convert between the pointer's element type and the vector's. An
argument named ``like`` is a vector that only supplies a type.

Functions marked ``@primitive`` are called from kernels. Those that take a ``builder`` emit LLVM IR
for them.
"""

from llvmlite import ir
from numba import types

from resamp.kernels.compiler import emit
from resamp.kernels.compiler.datatypes import I8, I32, I64, PointerType, VectorType, storage_type
from resamp.kernels.compiler.emit import Builder, Value
from resamp.kernels.compiler.requests import FIXED_POINT, FIXED_POINT_BITS
from resamp.kernels.compiler.vector import TypedEmitter, primitive

# The "locality" argument of llvm.prefetch: the nearest level of cache to bring a line into.
_INTO_L1, _INTO_L2 = 3, 2


def _stored_vector_type(pointer: PointerType, lanes: int) -> ir.VectorType:
    return ir.VectorType(storage_type(pointer.element), lanes)


def emit_add_bytes(builder: Builder, address: Value, count: Value) -> Value:
    """Emit the address that lies ``count`` bytes further on."""
    return builder.bitcast(
        builder.gep(builder.bitcast(address, I8.as_pointer()), [count]), address.type
    )


@primitive
def add_bytes(pointer: PointerType, count: types.Type) -> TypedEmitter:
    """Move a pointer on by ``count`` bytes, whereas ``+`` moves it by elements."""
    return pointer, emit_add_bytes


@primitive
def cast_pointer(pointer: PointerType, like: VectorType) -> TypedEmitter:
    """Cast a pointer to one that points to the elements of ``like``."""
    result = PointerType(like.element)
    return result, lambda builder, address, _: builder.bitcast(address, result.llvm)


@primitive
def load(pointer: PointerType, like: VectorType) -> TypedEmitter:
    """Load consecutive elements into a vector of the type of ``like``."""

    def emitter(builder: Builder, address: Value, _: Value) -> Value:
        value = emit.read(builder, address, _stored_vector_type(pointer, like.lanes))
        return emit.convert(builder, value, pointer.element, like.element)

    return like, emitter


@primitive
def store(pointer: PointerType, vector: VectorType) -> TypedEmitter:
    """Store a vector as consecutive elements of the pointer's type.

    Fixed-point sums are first rounded half up and saturated to bytes.
    """

    def emitter(builder: Builder, address: Value, value: Value) -> None:
        if vector.element == FIXED_POINT:
            value = builder.add(value, emit.constant(value, 1 << (FIXED_POINT_BITS - 1)))
            value = emit.clamp(
                builder, builder.ashr(value, emit.constant(value, FIXED_POINT_BITS)), 0, 255
            )
        emit.write(builder, address, emit.convert(builder, value, vector.element, pointer.element))

    return types.none, emitter


def _mask_arguments(
    builder: Builder, address: Value, count: Value, vector_type: ir.VectorType
) -> tuple[Value, ...]:
    """The address, alignment and mask with which LLVM moves only the first ``count`` lanes."""
    lane_numbers = ir.Constant(
        ir.VectorType(I32, vector_type.count), list(range(vector_type.count))
    )
    counts = emit.broadcast(builder, builder.trunc(count, I32), vector_type.count)
    mask = builder.icmp_signed("<", lane_numbers, counts)
    return builder.bitcast(address, vector_type.as_pointer()), I32(1), mask


@primitive
def load_first(pointer: PointerType, count: types.Type, like: VectorType) -> TypedEmitter:
    """Load at most ``count`` elements, with no conversion. The other lanes come from ``like``.

    Memory past those elements is not touched.
    """

    def emitter(builder: Builder, address: Value, n: Value, fallback: Value) -> Value:
        arguments = _mask_arguments(builder, address, n, like.llvm)
        name = f"llvm.masked.load.{emit.intrinsic_suffix(like.llvm)}"
        return emit.call(builder, name, like.llvm, *arguments, fallback)

    return like, emitter


@primitive
def store_first(pointer: PointerType, count: types.Type, vector: VectorType) -> TypedEmitter:
    """Store at most the first ``count`` lanes, with no conversion."""

    def emitter(builder: Builder, address: Value, n: Value, value: Value) -> None:
        arguments = _mask_arguments(builder, address, n, value.type)
        name = f"llvm.masked.store.{emit.intrinsic_suffix(value.type)}"
        emit.call(builder, name, ir.VoidType(), value, *arguments)

    return types.none, emitter


@primitive
def store_uncached(pointer: PointerType, vector: VectorType) -> TypedEmitter:
    """Store whole, aligned cache lines, bypassing the cache. Call ``fence`` after the last."""

    def emitter(builder: Builder, address: Value, value: Value) -> None:
        instruction = emit.write(builder, address, value, align=64)
        instruction.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))

    return types.none, emitter


@primitive
def fence(pointer: PointerType) -> TypedEmitter:
    """Make the earlier stores through this pointer visible to other threads."""
    return types.none, lambda builder, _: builder.fence("seq_cst")


def read_at_offsets(
    builder: Builder, base: Value, offsets: Value, lanes: range, value_type: ir.Type
) -> list[Value]:
    """Emit a load from ``base + offsets[lane]``, in bytes, for each of these lanes.

    Separate loads measure faster than the CPUs' own gather instructions.
    """
    distances = [builder.load(builder.gep(offsets, [I64(lane)])) for lane in lanes]
    return [
        emit.read(builder, emit_add_bytes(builder, base, distance), value_type)
        for distance in distances
    ]


def build_vector(builder: Builder, scalars: list[Value]) -> Value:
    """Emit a vector whose lanes are these scalars."""
    vector = ir.Constant(ir.VectorType(scalars[0].type, len(scalars)), None)
    for lane, scalar in enumerate(scalars):
        vector = builder.insert_element(vector, scalar, I32(lane))
    return vector


@primitive
def gather(pointer: PointerType, offsets: PointerType, like: VectorType) -> TypedEmitter:
    """Load a vector whose lane k is the element ``offsets[k]`` bytes from the pointer."""

    def emitter(builder: Builder, base: Value, table: Value, _: Value) -> Value:
        scalars = read_at_offsets(
            builder, base, table, range(like.lanes), storage_type(pointer.element)
        )
        return emit.convert(builder, build_vector(builder, scalars), pointer.element, like.element)

    return like, emitter


@primitive
def gather_pairs(pointer: PointerType, offsets: PointerType, like: VectorType) -> TypedEmitter:
    """Load two adjacent elements at each byte offset, with one load for each pair.

    The vector's first half has the first element of each pair, and its second half the second.
    """
    lanes = like.lanes // 2
    element = storage_type(pointer.element)
    bits = 32 if pointer.element == "float32" else element.width
    pair = ir.DoubleType() if bits == 32 else ir.IntType(2 * bits)
    # Pairs go two by two into alternate registers, so that no shuffle crosses a 128-bit block.
    order = [k for half in (0, 2) for start in range(half, lanes, 4) for k in (start, start + 1)]
    indices = [2 * order.index(lane) + side for side in (0, 1) for lane in range(lanes)]

    def emitter(builder: Builder, base: Value, table: Value, _: Value) -> Value:
        pairs = read_at_offsets(builder, base, table, range(lanes), pair)
        both = build_vector(builder, [pairs[k] for k in order])
        both = builder.bitcast(both, ir.VectorType(element, like.lanes))
        both = emit.convert(builder, both, pointer.element, like.element)
        return emit.shuffle(builder, both, both, indices)

    return like, emitter


@primitive
def gather_quads(pointer: PointerType, offsets: PointerType, like: VectorType) -> TypedEmitter:
    """Load four adjacent elements at each of ``offsets[0]``, ``offsets[4]`` and so on, in bytes."""

    def emitter(builder: Builder, base: Value, table: Value, _: Value) -> Value:
        quads = read_at_offsets(
            builder, base, table, range(0, like.lanes, 4), _stored_vector_type(pointer, 4)
        )
        return emit.convert(builder, emit.join(builder, quads), pointer.element, like.element)

    return like, emitter


def _emit_prefetch(builder: Builder, address: Value, locality: int) -> None:
    address = builder.bitcast(address, I8.as_pointer())
    emit.call(builder, "llvm.prefetch", ir.VoidType(), address, I32(0), I32(locality), I32(1))


@primitive
def prefetch(pointer: PointerType) -> TypedEmitter:
    """Hint that this address will soon be used. It need not be a valid address."""
    return types.none, lambda builder, address: _emit_prefetch(builder, address, _INTO_L1)


@primitive
def prefetch_l2(pointer: PointerType) -> TypedEmitter:
    """Prefetch into the L2 cache, which can wait for many more lines at a time than L1 can."""
    return types.none, lambda builder, address: _emit_prefetch(builder, address, _INTO_L2)


@primitive
def address_of(pointer: PointerType) -> TypedEmitter:
    """Convert a pointer to an integer."""
    return types.int64, lambda builder, address: builder.ptrtoint(address, I64)


@primitive
def words_of(record: types.Type) -> TypedEmitter:
    """Cast a record to a pointer to its 64-bit words, and to any that follow them."""
    return PointerType("int64"), lambda builder, words: words


@primitive
def pointer_to(address: types.Type, like: PointerType) -> TypedEmitter:
    """Convert an integer to a pointer of the type of ``like``."""
    return like, lambda builder, number, _: builder.inttoptr(number, like.llvm)


@primitive
def invoke(function: types.Type, *arg_types: types.Type) -> TypedEmitter:
    """Call another kernel's entry, or a C function, by its address. Any result is ignored."""

    def emitter(builder: Builder, address: Value, *args: Value) -> None:
        function_type = ir.FunctionType(ir.VoidType(), [arg.type for arg in args])
        builder.call(builder.inttoptr(address, function_type.as_pointer()), args)

    return types.none, emitter


@primitive
def transpose(
    out: types.Type,
    out_stride: types.Type,
    source: types.Type,
    stride: types.Type,
    like: VectorType,
) -> TypedEmitter:
    """Copy a square of lanes × lanes elements, transposed. The row strides are in elements.

    Shuffles across 128-bit blocks are slow, so the loads do that part: each register takes one
    block from each of several rows, and only shuffles within blocks remain.
    """
    lanes = like.lanes
    block = min(lanes, 2 if like.element == "float64" else 4)
    piece = ir.VectorType(like.llvm.element, block)

    def emitter(
        builder: Builder, target: Value, target_step: Value, start: Value, step: Value, _: Value
    ) -> None:
        rows = [builder.gep(start, [builder.mul(step, I64(row))]) for row in range(lanes)]
        for column in range(0, lanes, block):
            pieces = [emit.read(builder, builder.gep(row, [I64(column)]), piece) for row in rows]
            vectors = [emit.join(builder, pieces[k::block]) for k in range(block)]
            for k, vector in enumerate(transpose_blocks(builder, vectors)):
                offset = builder.mul(target_step, I64(column + k))
                emit.write(builder, builder.gep(target, [offset]), vector)

    return types.none, emitter


@primitive
def transpose_bytes(
    out: types.Type, source: types.Type, offsets: types.Type, like: VectorType
) -> TypedEmitter:
    """Read 16 bytes at each of ``lanes`` byte offsets, and store them transposed and widened.

    That makes 16 vectors of 32-bit integers. Vector k has byte k from every offset.
    """
    lanes, words = like.lanes, ir.VectorType(I32, 4)

    def emitter(builder: Builder, target: Value, start: Value, table: Value, _: Value) -> None:
        pieces = read_at_offsets(builder, start, table, range(lanes), words)
        quads = transpose_blocks(builder, [emit.join(builder, pieces[k::4]) for k in range(4)])
        for k in range(16):
            moved = builder.lshr(quads[k // 4], emit.constant(quads[0], k % 4 * 8))
            byte = builder.and_(moved, emit.constant(moved, 255))
            emit.write(builder, builder.gep(target, [I64(k * lanes)]), byte)

    return types.none, emitter


@primitive
def load_transposed_quads(pointer: PointerType, like: VectorType) -> TypedEmitter:
    """Load four consecutive vectors, and transpose each square of 4 × 4 lanes among them."""

    def emitter(builder: Builder, start: Value, _: Value) -> Value:
        rows = [builder.gep(start, [I64(k * like.lanes)]) for k in range(4)]
        return transpose_blocks(builder, [emit.read(builder, row, like.llvm) for row in rows])

    return types.UniTuple(like, 4), emitter


def transpose_blocks(builder: Builder, vectors: list[Value]) -> list[Value]:
    """Cut n vectors into blocks of n lanes, and transpose each n × n square. n is 2 or 4."""
    block, lanes = len(vectors), vectors[0].type.count

    def interleave(first: Value, second: Value, run: int) -> list[Value]:
        indices = (emit.interleave_indices(lanes, block, run, upper) for upper in (False, True))
        return [emit.shuffle(builder, first, second, order) for order in indices]

    if block == 2:
        return interleave(vectors[0], vectors[1], 1)
    top, bottom = interleave(vectors[0], vectors[1], 1), interleave(vectors[2], vectors[3], 1)
    return interleave(top[0], bottom[0], 2) + interleave(top[1], bottom[1], 2)
