"""Sets of positions, 64 to a word. Neighbours have close positions, so a few words hold a whole neighbourhood."""

from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array
from farflung._util.jit import inline, kernel
from farflung._util.threads import in_chunks
from farflung.search.kernels.simd import first_bit, signed, unsigned, without_first_bit


class BitSets(NamedTuple):
    """Set i is the words from `starts[i]` to `stops[i]`."""

    starts: Array
    stops: Array
    places: Array  # each word's first position, over 64
    words: Array


def bit_sets(positions: Array, offsets: Array, threads: int) -> BitSets:
    """From lists of positions, end to end, which are overwritten."""
    sets = BitSets(offsets[:-1].copy(), offsets[1:].copy(), positions, np.empty(len(positions), np.int64))
    in_chunks(lambda start, stop: _pack(sets, start, stop), len(sets.starts), threads, 1 << 12)
    return sets


@kernel
def _pack(sets: BitSets, start: int, stop: int) -> None:
    end = unsigned(sets.starts[start])
    for number in range(start, stop):
        first, last = unsigned(sets.starts[number]), unsigned(sets.stops[number])
        sets.starts[number], place, word = end, -1, 0
        for slot in range(first, last):
            position = signed(sets.places[slot])
            is_new = position >> 6 != place
            end += unsigned(is_new)
            place, word = position >> 6, (0 if is_new else word) | 1 << (position & 63)
            sets.places[end - unsigned(1)], sets.words[end - unsigned(1)] = place, word
        sets.stops[number] = end


class Union(NamedTuple):
    """A set that is being gathered. The kernels pass around how many of its words are in use."""

    words: Array  # by place
    used: Array  # the places of the words that are not 0


def empty_union(positions: int) -> Union:
    return Union(np.zeros(positions // 64 + 1, np.int64), np.empty(positions // 64 + 2, np.uint32))


@inline
def _add_word(union: Union, size: int, place: int, word: int) -> int:
    union.used[size] = place
    size += unsigned(union.words[place] == 0)
    union.words[place] |= word
    return size


@inline
def add_position(union: Union, size: int, position: int) -> int:
    return _add_word(union, size, unsigned(position >> 6), 1 << (position & 63))


@inline
def add_set(union: Union, size: int, sets: BitSets, number: int) -> int:
    for slot in range(unsigned(sets.starts[number]), unsigned(sets.stops[number])):
        size = _add_word(union, size, sets.places[slot], sets.words[slot])
    return size


@inline
def drain(union: Union, size: int, listed: Array, end: int) -> int:
    """Empty the set into `listed` from `end` on, and return the new end."""
    for place in union.used[:size]:
        word, union.words[place] = union.words[place], 0
        while word:
            listed[end], word = 64 * signed(place) + first_bit(word), without_first_bit(word)
            end += unsigned(1)
    return end
