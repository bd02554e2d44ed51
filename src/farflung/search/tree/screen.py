"""Upper bounds on scores, a whole leaf at a time.

Any k rows bound a row's score, and the k nearest to one row of a leaf do it well for the leaf's other rows. So each
tile meets just those k, with nothing to select or sort.
"""

from farflung._util.arrays import Array
from farflung._util.jit import kernel
from farflung.search.kernels.rows import KernelRows
from farflung.search.kernels.simd import higher_of, load, store
from farflung.search.neighborhoods import Neighborhoods
from farflung.search.queries import KnnScore
from farflung.search.tree.tiles import (
    TILE,
    Quantizer,
    Tiles,
    as_distances,
    error_for,
    estimates,
    round_row,
    sum_over_tile,
    upper_bounds,
)
from farflung.search.tree.walk import BLOCK, Scratch


@kernel
def bound_leaves(
    quantizer: Quantizer,
    tiles: Tiles,
    lists: Neighborhoods,
    rows: KernelRows,
    first: Array,
    knn: KnnScore,
    scratch: Scratch,
    bounds: Array,
) -> None:
    """Add up, into `bounds[tile]`, the distances from each leaf in `lists.queries` to its list among `rows`."""
    copies = scratch.thresholds
    for number, leaf in enumerate(lists.queries):
        missing = knn.k
        for begin in range(lists.offsets[number], lists.offsets[number + 1], BLOCK):
            count = min(BLOCK, lists.offsets[number + 1] - begin)
            for slot in range(count):
                row = first[lists.positions[begin + slot]]
                size = round_row(quantizer, rows, row, tiles.centres, leaf, scratch.rounded, slot)
                scratch.errors[slot], scratch.active[slot] = error_for(quantizer, size), slot
                copies[slot] = min(lists.copies[begin + slot], missing)
                missing -= min(lists.copies[begin + slot], missing)
            for tile_number in range(tiles.starts[leaf], tiles.starts[leaf + 1]):
                tile, so_far = tiles.words[tile_number], load(bounds, (tile_number, 0), TILE)
                sum_over_tile(quantizer, tile, scratch.rounded, scratch.active, count, scratch.sums)
                for slot in range(count):
                    values = estimates(quantizer, tile, scratch.rounded, scratch.active[slot], scratch.sums, slot)
                    lengths = as_distances(quantizer, upper_bounds(quantizer, values, scratch.errors[slot]))
                    so_far = higher_of(lengths, so_far) if knn.kth else so_far + lengths * copies[slot]
                store(bounds, (tile_number, 0), so_far)
