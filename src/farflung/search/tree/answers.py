"""What the search kernels are given and what they give back, and the step from a query's candidates to its answer."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array
from farflung._util.jit import inline
from farflung.search.kernels.rows import COSINE, KernelRows, are_copies
from farflung.search.neighborhoods import Neighborhoods, add_nearest
from farflung.search.queries import SearchSpec
from farflung.search.tree.rounding import Quantizer
from farflung.search.tree.tiles import Tiles

UNFINISHED = -1
OUT_OF_SCALE = -2  # the filter's units do not suit the query, and its score is a bound on its k-th distance
NO_REACHES = np.empty(0)


class IndexedTable(NamedTuple):
    rows: KernelRows
    first: Array
    counts: Array  # readable for a vector past its end
    nodes: Array
    boxes: Array
    tiles: Tiles


class LocatedQueries(NamedTuple):
    rows: KernelRows
    chosen: Array  # which rows to search for, in the order of their leaves
    leaves: Array
    reaches: Array = NO_REACHES  # bounds on the k-th distances; only with them may a query end OUT_OF_SCALE

    def only(self, which: Array | slice) -> LocatedQueries:
        return LocatedQueries(self.rows, self.chosen[which], self.leaves[which])


class Answers(NamedTuple):
    scores: Array
    sizes: Array  # of each query's list; below 0 if the query has to be searched again
    positions: Array  # the lists, end to end; empty if only the scores are wanted
    distances: Array
    copies: Array

    @staticmethod
    def space(queries: int, edges: int) -> Answers:
        lists = np.empty(edges, np.int32), np.empty(edges), np.empty(edges, np.int32)
        return Answers(np.empty(queries), np.empty(queries, np.int64), *lists)

    def lists(self, numbers: Array) -> Neighborhoods:
        """The finished queries' lists."""
        done = self.sizes >= 0
        offsets = np.zeros(np.count_nonzero(done) + 1, np.int64)
        np.cumsum(self.sizes[done], out=offsets[1:])
        numbers = numbers.astype(np.int64, copy=False)  # or the kernels that take lists would be compiled twice
        return Neighborhoods(numbers[done], offsets, *(values[: offsets[-1]] for values in self[2:]))


class Bulk(NamedTuple):
    """A quicker way to search for every row of a table than one by one. It may leave any of them unfinished."""

    edges: Array  # cut the rows into pieces
    grain: int  # the fewest pieces that are worth a call
    answer: Callable[[int, int, Answers], Array]  # for a range of pieces; gives the position of each answer


@inline
def give_answer(
    quantizer: Quantizer,
    table: IndexedTable,
    spec: SearchSpec,
    rows: KernelRows,
    row: int,
    distances: Array,
    positions: Array,
    copies: Array,
    answers: Answers,
    number: int,
    written: int,
) -> int:
    """Answer query `number` from its measured candidates, nearest first. Return where the lists now end."""
    if 0 < len(answers.positions) < written + len(distances):
        answers.sizes[number] = UNFINISHED
        return written
    if spec.skip_copy:
        for entry in range(len(distances)):
            if distances[entry] > 0:
                break
            if quantizer.metric != COSINE or are_copies(rows, row, table.rows, table.first[positions[entry]]):
                copies[entry] -= 1
                break
    answers.scores[number], members = add_nearest(distances, copies, 0, len(distances), spec.k, spec.kth, spec.ties)
    end = np.uint64(written)
    for entry in range(members if len(answers.positions) else 0):
        answers.positions[end], answers.distances[end] = positions[entry], distances[entry]
        answers.copies[end] = copies[entry]
        end += np.uint64(copies[entry] > 0)
    answers.sizes[number] = np.int64(end) - written
    return written + answers.sizes[number]
