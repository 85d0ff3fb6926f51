"""Sharing one kernel call among threads, without Python in between.

The board is an array of words: the call, then a seat for each thread, the caller's first.

    call    entry, job, source, out, extra, scratch, scratch size, threads, grain
    seat    state, next unit, end of its units

Each thread starts on its own run of units, so it touches its own pages, and then helps with the
others'. A helper is offered the call, and the offer is withdrawn if it has not woken by the end:
the caller never waits for a thread that has nothing to add.
"""

from numba import types

from resamp.kernels.compiler.build import Entry, entry, step
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import I64, Pointer
from resamp.kernels.compiler.emit import Builder, Value
from resamp.kernels.compiler.memory import invoke
from resamp.kernels.compiler.records import THREAD_SLOT_WORDS
from resamp.kernels.compiler.vector import Typed, operation

ENTRY, JOB, SOURCE, OUT, EXTRA, SCRATCH, SCRATCH_SIZE, THREADS, GRAIN = range(9)
STATE, NEXT, END = range(3)
IDLE, OFFERED, BUSY = range(3)


@operation
def fetch_and_add(pointer: types.Type, amount: types.Type) -> Typed:
    return types.int64, lambda builder, word, n: builder.atomic_rmw("add", word, n, "seq_cst")


@operation
def load_atomic(pointer: types.Type) -> Typed:
    return types.int64, lambda builder, word: builder.load_atomic(word, "acquire", 8, typ=I64)


@operation
def compare_and_swap(pointer: types.Type, old: types.Type, new: types.Type) -> Typed:
    """Replace the word if it is ``old``, and say whether it was."""

    def emitter(builder: Builder, word: Value, expected: Value, value: Value) -> Value:
        return builder.extract_value(builder.cmpxchg(word, expected, value, "seq_cst"), 1)

    return types.boolean, emitter


@step
def thread_slot(control: Pointer, thread: int) -> Pointer:
    return control + (thread + 1) * THREAD_SLOT_WORDS


@step
def run_units(control: Pointer, thread: int) -> None:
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
    """Thread 0 leads the call on the board over the units from ``first`` to ``last``. Any other
    serves offers until it has looked ``last`` times in vain. ``pause`` lets other threads run."""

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
