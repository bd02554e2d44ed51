"""Upper bounds on scores, a whole leaf at a time.

Any k rows bound a row's score, and the k nearest to one row of a leaf do it well for the leaf's other rows. So each
tile meets just those k, with nothing to select or sort.
"""

import numpy as np

from farflung._util.arrays import Array
from farflung._util.jit import kernel
from farflung.search.kernels.rows import KernelRows
from farflung.search.kernels.simd import FLOATS, higher_of, load, repeat, store
from farflung.search.neighborhoods import Neighborhoods
from farflung.search.queries import KnnScore
from farflung.search.tree.rounding import Quantizer, as_distances, round_row
from farflung.search.tree.tiles import TILE, Probe, Tiles, bounds_in_tile, meet_tile, probe_space


def screen_space(width: int, leaf_rows: int) -> tuple[Probe, Array, Array]:
    return probe_space(TILE, width), np.empty(TILE, np.float32), np.empty(leaf_rows + TILE, np.float32)


@kernel
def screen_leaves(
    quantizer: Quantizer,
    tiles: Tiles,
    edges: Array,
    lists: Neighborhoods,
    rows: KernelRows,
    first: Array,
    knn: KnnScore,
    limit: float,
    probe: Probe,
    copies: Array,
    bounds: Array,
    is_below: Array,
) -> None:
    """Mark the rows of each leaf in `lists.queries` whose score against its list among `rows` is below `limit`."""
    for number, leaf in enumerate(lists.queries):
        missing, size = knn.k, edges[leaf + 1] - edges[leaf]
        for place in range(0, size, TILE):
            store(bounds, (place,), repeat(np.float32(0), TILE))
        for begin in range(lists.offsets[number], lists.offsets[number + 1], TILE):
            count = min(TILE, lists.offsets[number + 1] - begin)
            for slot in range(count):
                row = first[lists.positions[begin + slot]]
                round_row(quantizer, rows, row, tiles.frames, leaf, probe.rounded, slot)
                probe.active[slot] = slot
                copies[slot] = min(lists.copies[begin + slot], missing)
                missing -= min(lists.copies[begin + slot], missing)
            for tile_number in range(tiles.starts[leaf], tiles.starts[leaf + 1]):
                tile, place = tiles.words[tile_number], (tile_number - tiles.starts[leaf]) * TILE
                meet_tile(quantizer, tile, probe, count)
                for offset in range(0, min(TILE, size - place), FLOATS):
                    so_far = load(bounds, (place + offset,), FLOATS)
                    for slot in range(count):
                        lengths = as_distances(quantizer, bounds_in_tile(quantizer, tile, probe, slot, offset)[1])
                        so_far = higher_of(lengths, so_far) if knn.kth else so_far + lengths * copies[slot]
                    store(bounds, (place + offset,), so_far)
        own = is_below[edges[leaf] : edges[leaf + 1]]
        for place in range(len(own)):
            own[place] = bounds[place] < limit
