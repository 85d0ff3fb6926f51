"""Sharing one kernel call among threads, with no Python in between.

The threads share a control block, an array of 64-bit words. It holds the call, and then a slot for
each thread, of which the calling thread's is the first:

    call    entry, job, source, out, extra, scratch, scratch size, threads, grain
    slot    state, next unit, end of its units

Each thread starts on its own range of units, so that it touches its own pages, and then steals from
the others' ranges, ``grain`` units at a time. A helper thread is offered the call, and the offer is
withdrawn if it has not woken by the end. So the caller never waits for a thread that has nothing to
add.
"""

from numba import types

from resamp.kernels.compiler.build import Entry, entry, inline_function
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import I64, Pointer
from resamp.kernels.compiler.emit import Builder, Value
from resamp.kernels.compiler.memory import invoke
from resamp.kernels.compiler.records import THREAD_SLOT_WORDS
from resamp.kernels.compiler.vector import TypedEmitter, primitive

# The words of the call.
ENTRY, JOB, SOURCE, OUT, EXTRA, SCRATCH, SCRATCH_SIZE, THREADS, GRAIN = range(9)
# The words of a thread's slot.
STATE, NEXT, END = range(3)
# The values of STATE.
IDLE, OFFERED, BUSY = range(3)


@primitive
def fetch_and_add(pointer: types.Type, amount: types.Type) -> TypedEmitter:
    """Atomically add to a word, and return its previous value."""
    return types.int64, lambda builder, word, n: builder.atomic_rmw("add", word, n, "seq_cst")


@primitive
def load_atomic(pointer: types.Type) -> TypedEmitter:
    """Read a word that other threads write, with acquire ordering."""
    return types.int64, lambda builder, word: builder.load_atomic(word, "acquire", 8, typ=I64)


@primitive
def compare_and_swap(pointer: types.Type, old: types.Type, new: types.Type) -> TypedEmitter:
    """Atomically replace a word with ``new`` if it equals ``old``. Return whether it did."""

    def emitter(builder: Builder, word: Value, expected: Value, value: Value) -> Value:
        return builder.extract_value(builder.cmpxchg(word, expected, value, "seq_cst"), 1)

    return types.boolean, emitter


@inline_function
def thread_slot(control: Pointer, thread: int) -> Pointer:
    """The address of a thread's slot in the control block."""
    return control + (thread + 1) * THREAD_SLOT_WORDS


@inline_function
def run_units(control: Pointer, thread: int) -> None:
    """Run the call on this thread's own units, and then on any that the others have left."""
    scratch = control[SCRATCH] + thread * control[SCRATCH_SIZE]
    for turn in range(control[THREADS]):
        slot = thread_slot(control, (thread + turn) % control[THREADS])
        while True:
            first = fetch_and_add(slot + NEXT, control[GRAIN])
            if first >= slot[END]:
                break
            last = min(first + control[GRAIN], slot[END])
            invoke(
                control[ENTRY],
                control[JOB],
                control[SOURCE],
                control[OUT],
                control[EXTRA],
                scratch,
                first,
                last,
            )


def member(target: Target) -> Entry:
    """Make the function that every thread of the pool runs.

    Thread 0 is the caller. It shares out the units from ``first`` to ``last``, and returns when all
    are done. Any other thread takes up offers, and returns once it has polled ``last`` times in a
    row without finding one. ``yield_cpu`` is the address of a C function that lets other threads
    run.
    """

    @entry("int64", int, int, int, int)
    def run(control: Pointer, thread: int, yield_cpu: int, first: int, last: int) -> None:
        if thread:
            state = thread_slot(control, thread) + STATE
            polls_left = last
            while polls_left:
                if load_atomic(state) == OFFERED and compare_and_swap(state, OFFERED, BUSY):
                    run_units(control, thread)
                    compare_and_swap(state, BUSY, IDLE)
                    polls_left = last
                invoke(yield_cpu)
                polls_left -= 1
            return
        threads = control[THREADS]
        for other in range(threads):
            slot = thread_slot(control, other)
            slot[NEXT] = first + (last - first) * other // threads
            slot[END] = first + (last - first) * (other + 1) // threads
        for other in range(1, threads):
            compare_and_swap(thread_slot(control, other) + STATE, IDLE, OFFERED)
        run_units(control, 0)
        for other in range(1, threads):
            state = thread_slot(control, other) + STATE
            compare_and_swap(state, OFFERED, IDLE)
            while load_atomic(state) != IDLE:
                invoke(yield_cpu)

    return run
