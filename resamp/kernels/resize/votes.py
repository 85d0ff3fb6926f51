"""Finding the label with the most weight, at a cost that does not grow with the number of labels.

Labels are raw bits. Their weights are summed in a small hash table in scratch memory. It has three
parts, each with a word for every slot:

    how many slots are in use, then which | each slot's label | its weight, 0 while it is free
"""

from resamp.kernels.compiler.build import inline_function
from resamp.kernels.compiler.datatypes import Pointer, Zeros
from resamp.kernels.compiler.memory import cast_pointer
from resamp.kernels.compiler.records import Votes
from resamp.kernels.values.stage_records import MIN_VALID_WEIGHT

FLOAT64 = Zeros("float64", 1)
TIE_TOLERANCE = 1e-12  # sums that are mathematically equal can differ by their rounding
# With no more of the weight than this, the no-data value loses to any label that has some.
MAX_NODATA_WEIGHT = 1 - MIN_VALID_WEIGHT
OUTVOTED_WEIGHT = -0.5  # what it then counts as: less than any label, but more than no label at all
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D
WORDS_PER_SLOT = 3  # in the table: a place in the list of slots in use, a label and a weight


@inline_function
def hash_table_slots(taps: int, size: int) -> int:
    """Size the table for ``taps`` labels of ``size`` bytes, so that it is under half full."""
    slots = 4
    while slots <= 2 * min(taps, 1 << min(8 * size, 60)):
        slots *= 2
    return slots


@inline_function
def clear_votes(votes: Votes, table: Pointer) -> None:
    weights = cast_pointer(table + 2 * votes.slots, FLOAT64)
    for slot in range(votes.slots):
        weights[slot] = 0.0
    table[0] = 0


@inline_function
def add_vote(votes: Votes, table: Pointer, label: int, weight: float) -> None:
    """Add a weight, which must be above 0, to a label's total."""
    if votes.is_float and label == votes.sign_bit:
        label = 0  # −0.0 is the label 0.0
    if votes.has_missing and votes.is_float and label & (votes.sign_bit - 1) > votes.infinity:
        label = votes.missing_label
    labels, weights = table + votes.slots, cast_pointer(table + 2 * votes.slots, FLOAT64)
    slot = ((label ^ (label >> 32)) * _HASH_MULTIPLIER >> 32) & (votes.slots - 1)
    while weights[slot] != 0 and labels[slot] != label:
        slot = (slot + 1) & (votes.slots - 1)
    if weights[slot] == 0:
        labels[slot] = label
        table[0] += 1
        table[table[0]] = slot
    weights[slot] += weight


@inline_function
def sort_key(votes: Votes, label: int) -> int:
    """Map a label's bits to an int64 that sorts as the label's value does."""
    if label & votes.sign_bit:
        magnitude = label & (votes.sign_bit - 1)
        return ~magnitude if votes.is_float else magnitude - votes.sign_bit
    return label if votes.sign_bit else label ^ (-1 << 63)


@inline_function
def take_winner(votes: Votes, table: Pointer) -> int:
    """Return the label with the most weight, or the smallest on a tie, and empty the table."""
    labels, weights = table + votes.slots, cast_pointer(table + 2 * votes.slots, FLOAT64)
    best, best_weight = 0, -1.0
    for k in range(1, table[0] + 1):
        label, weight = labels[table[k]], weights[table[k]]
        weights[table[k]] = 0.0
        if votes.has_missing and label == votes.missing_label and weight <= MAX_NODATA_WEIGHT:
            weight = OUTVOTED_WEIGHT
        if weight > best_weight + TIE_TOLERANCE or (
            weight >= best_weight - TIE_TOLERANCE and sort_key(votes, label) < sort_key(votes, best)
        ):
            best, best_weight = label, weight
    table[0] = 0
    return best
