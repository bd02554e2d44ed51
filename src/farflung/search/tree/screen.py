"""Upper bounds on scores, a whole leaf at a time.

Any k rows bound a row's score, and the k nearest to one row of a leaf do it well for the leaf's other rows. So each
tile meets just those k, with nothing to select or sort.
"""

from farflung._util.arrays import Array
from farflung._util.jit import kernel
from farflung.search.kernels.rows import KernelRows
from farflung.search.kernels.simd import FLOATS, higher_of, load, store
from farflung.search.neighborhoods import Neighborhoods
from farflung.search.queries import KnnScore
from farflung.search.tree.rounding import Quantizer, as_distances, round_row
from farflung.search.tree.tiles import TILE, Probe, Tiles, bounds_in_tile, meet_tile


@kernel
def bound_leaves(
    quantizer: Quantizer,
    tiles: Tiles,
    lists: Neighborhoods,
    rows: KernelRows,
    first: Array,
    knn: KnnScore,
    probe: Probe,
    copies: Array,
    bounds: Array,
) -> None:
    """Add up, into `bounds[tile]`, the distances from each leaf in `lists.queries` to its list among `rows`."""
    for number, leaf in enumerate(lists.queries):
        missing = knn.k
        for begin in range(lists.offsets[number], lists.offsets[number + 1], TILE):
            count = min(TILE, lists.offsets[number + 1] - begin)
            for slot in range(count):
                row = first[lists.positions[begin + slot]]
                round_row(quantizer, rows, row, tiles.frames, leaf, probe.rounded, slot)
                probe.active[slot] = slot
                copies[slot] = min(lists.copies[begin + slot], missing)
                missing -= min(lists.copies[begin + slot], missing)
            for tile_number in range(tiles.starts[leaf], tiles.starts[leaf + 1]):
                tile = tiles.words[tile_number]
                meet_tile(quantizer, tile, probe, count)
                for offset in range(0, TILE, FLOATS):
                    so_far = load(bounds, (tile_number, offset), FLOATS)
                    for slot in range(count):
                        lengths = as_distances(quantizer, bounds_in_tile(quantizer, tile, probe, slot, offset)[1])
                        so_far = higher_of(lengths, so_far) if knn.kth else so_far + lengths * copies[slot]
                    store(bounds, (tile_number, offset), so_far)
