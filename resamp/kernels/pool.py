"""Sharing one kernel call among threads, without Python in between.

The board is an array of words: the call, then a seat for each thread, the caller's first.

    call    entry, job, source, out, extra, scratch, scratch size, threads, grain
    seat    state, next unit, end of its units

Each thread starts on its own run of units, so it touches its own pages, and then helps with the
others'. A helper is offered the call, and the offer is withdrawn if it has not woken by the end:
the caller never waits for a thread that has nothing to add.
"""

from typing import Any

from numba import types

from resamp.kernels.compiler.build import Entry, entry, step
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import I64, Pointer
from resamp.kernels.compiler.memory import invoke
from resamp.kernels.compiler.records import SEAT_WORDS
from resamp.kernels.compiler.vector import Typed, operation

ENTRY, JOB, SOURCE, OUT, EXTRA, SCRATCH, SCRATCH_SIZE, THREADS, GRAIN = range(9)
STATE, NEXT, END = range(3)
IDLE, OFFERED, BUSY = range(3)


@operation
def fetch_and_add(pointer: Any, amount: Any) -> Typed:
    return types.int64, lambda builder, word, n: builder.atomic_rmw("add", word, n, "seq_cst")


@operation
def peek(pointer: Any) -> Typed:
    return types.int64, lambda builder, word: builder.load_atomic(word, "acquire", 8, typ=I64)


@operation
def change(pointer: Any, old: Any, new: Any) -> Typed:
    """Replace the word if it is ``old``, and say whether it was."""

    def emitter(builder: Any, word: Any, expected: Any, value: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(word, expected, value, "seq_cst"), 1)

    return types.boolean, emitter


@step
def seat_of(board: Pointer, thread: int) -> Pointer:
    return board + (thread + 1) * SEAT_WORDS


@step
def work(board: Pointer, thread: int) -> None:
    scratch = board[SCRATCH] + thread * board[SCRATCH_SIZE]
    for turn in range(board[THREADS]):
        seat = seat_of(board, (thread + turn) % board[THREADS])
        while True:
            first = fetch_and_add(seat + NEXT, board[GRAIN])
            if first >= seat[END]:
                break
            last = min(first + board[GRAIN], seat[END])
            invoke(
                board[ENTRY],
                board[JOB],
                board[SOURCE],
                board[OUT],
                board[EXTRA],
                scratch,
                first,
                last,
            )


def member(target: Target) -> Entry:
    """Thread 0 leads the call on the board over the units from ``first`` to ``last``. Any other
    serves offers until it has looked ``last`` times in vain. ``pause`` lets other threads run."""

    @entry("int64", int, int, int, int)
    def run(board: Pointer, thread: int, pause: int, first: int, last: int) -> None:
        if thread:
            state = seat_of(board, thread) + STATE
            patience = last
            while patience:
                if peek(state) == OFFERED and change(state, OFFERED, BUSY):
                    work(board, thread)
                    change(state, BUSY, IDLE)
                    patience = last
                invoke(pause)
                patience -= 1
            return
        threads = board[THREADS]
        for other in range(threads):
            seat = seat_of(board, other)
            seat[NEXT] = first + (last - first) * other // threads
            seat[END] = first + (last - first) * (other + 1) // threads
        for other in range(1, threads):
            change(seat_of(board, other) + STATE, IDLE, OFFERED)
        work(board, 0)
        for other in range(1, threads):
            state = seat_of(board, other) + STATE
            change(state, OFFERED, IDLE)
            while peek(state) != IDLE:
                invoke(pause)

    return run
