"""A counting sort on all cores."""

import numpy as np

from farflung._util.arrays import Array
from farflung._util.jit import kernel
from farflung._util.threads import in_chunks
from farflung.search.kernels.simd import unsigned

_NO_VALUES = np.empty(0, np.uint32)


def group_by(keys: Array, kinds: int, threads: int, values: Array = _NO_VALUES) -> tuple[Array, Array]:
    """`values` (or 0, 1, 2, ...) in the stable order of `keys`, which are below `kinds`, and where each key starts."""
    pieces = max(1, min(threads, len(keys) // max(kinds, 1 << 16)))
    cuts = [len(keys) * piece // pieces for piece in range(pieces + 1)]
    places = np.zeros((pieces, kinds), np.int64)
    order = np.empty(len(keys), np.uint32)

    def deal(into: Array) -> None:
        in_chunks(lambda a, _: _deal(keys, values, cuts[a], cuts[a + 1], places[a], into), pieces, threads, 1, 1)

    deal(order[:0])
    edges = np.zeros(kinds + 1, np.int64)
    np.cumsum(places.sum(axis=0), out=edges[1:])
    places[:] = places.cumsum(axis=0) - places + edges[:-1]
    deal(order)
    return order, edges


@kernel
def _deal(keys: Array, values: Array, start: int, stop: int, places: Array, order: Array) -> None:
    """Count the keys, and if there is an order to fill, put each at its key's next place."""
    for slot in range(unsigned(start), unsigned(stop)):
        if len(order):
            order[places[keys[slot]]] = values[slot] if len(values) else slot
        places[keys[slot]] += 1
