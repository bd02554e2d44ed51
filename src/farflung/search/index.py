"""What every index answers, whichever way it searches."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from farflung._util.arrays import Array
from farflung.search.members import Members
from farflung.search.metrics import Metric
from farflung.search.neighborhoods import Neighborhoods
from farflung.search.question import ANY, EVERY_ROW, MARKED_HIGHER, WITHIN_MARK, Question, Weight
from farflung.search.simd import FLOATS
from farflung.search.threads import in_chunks


class Index(ABC):
    """The distinct rows of a table, each at a *position*, with its number of copies.

    Queries are either a table of new rows, or a 1-D array of this index's own positions, in rising order.
    """

    def __init__(self, rows: Array, metric: Metric, threads: int, counts: Array | None = None) -> None:
        """Index `rows`, which are not copied. With `counts`, they are distinct and each stands for that many."""
        self.rows, self.metric, self.threads = rows, metric, threads
        self.first, self._tally = self._arrange()  # for each position, the first row of the table that has it
        self.counts = self._ones()
        if counts is not None:
            self.counts[:] = counts[self.first]
        elif len(self) < len(rows):
            self.counts += self._tally.take(self.first)

    def _ones(self) -> Array:
        return np.ones(len(self) + FLOATS, np.int32)[: len(self)]  # kernels load whole vectors of counts

    @abstractmethod
    def _arrange(self) -> tuple[Array, Array]:
        """Choose the positions. Return each one's first row, and the tally that `drop_copies` describes."""

    def own_rows(self) -> Array:
        """Go on with a private copy of the rows, and return it."""
        self.rows = self.rows.copy()
        return self.rows

    def __len__(self) -> int:
        return len(self.first)

    @cached_property
    def position(self) -> Array:
        """The position of each row of the table."""
        position = np.empty(len(self.rows), np.int32)
        in_chunks(
            lambda a, b: position.put(self.first[a:b], np.arange(a, b, dtype=np.int32)),
            len(self),
            self.threads,
            1 << 15,
        )
        if len(self) < len(self.rows):
            later = np.flatnonzero(self._tally < 0)
            position[later] = position[-1 - self._tally[later]]
        return position

    def by_row(self, values: Array) -> Array:
        """From a value for each position to one for each row of the table."""
        spread, position = np.empty(len(self.rows), values.dtype), self.position
        in_chunks(
            lambda a, b: values.take(position[a:b], out=spread[a:b], mode="clip"), len(spread), self.threads, 1 << 15
        )
        return spread

    def rows_at(self, positions: Array, most: Array | None = None) -> tuple[Array, Array]:
        """The rows of the table at some distinct positions (the first `most` of each), rising, and whose each is."""
        wanted = self.counts[positions] if most is None else most
        if (wanted == 1).all():
            owners: Array = np.argsort(self.first[positions])
            return self.first[positions[owners]].astype(np.int64), owners
        owner_at = np.full(len(self), -1, np.int32)
        owner_at[positions] = np.arange(len(positions))
        rows = np.flatnonzero(owner_at[self.position] >= 0)
        owners = owner_at[self.position[rows]]
        if most is not None:
            grouped = np.argsort(owners, kind="stable")
            counts = self.counts[positions]
            kept = np.sort(grouped[np.arange(len(rows)) < np.repeat(counts.cumsum() - counts + most, counts)])
            rows, owners = rows[kept], owners[kept]
        return rows, owners

    def weights(self, queries: Array, weight: Weight, cut: float = 0.0) -> Array:
        """Each query's KNN score. A score below `cut` may be replaced by a larger number that is still below it."""
        return self._scores(queries, None, Question(weight.k, weight.kth, not weight.count_self, cut=float(cut)))

    def weights_of(self, other: "Index", positions: Array, weight: Weight, cut: float) -> Array:
        """`weights` for the rows at some positions of another index, which are not copied."""
        question = Question(weight.k, weight.kth, not weight.count_self, cut=float(cut))
        return self._scores(other.rows, other.first[positions], question)

    def rough_weights(self, positions: Array, weight: Weight, cut: float) -> Array:
        """Upper bounds on KNN scores, from a look at a few rows each."""
        question = Question(weight.k, weight.kth, not weight.count_self, cut=max(cut, 5e-324), effort=weight.k + 8)
        return self._scores(positions, None, question)

    def nearest(
        self,
        queries: Array,
        k: int,
        *,
        ties: bool = True,
        count_self: bool = False,
        chosen: Array | None = None,
    ) -> list[Neighborhoods]:
        """Each query's k nearest rows, and with `ties` all that tie with the k-th, in several parts."""
        return self._lists(queries, chosen, Question(k, True, not count_self, True, ties, ANY))

    def nearest_higher(self, queries: Array, k: int, marks: Array, query_marks: Array) -> list[Neighborhoods]:
        """Each query's k nearest among the rows whose mark is above its own. `marks` is by position."""
        return self._lists(queries, None, Question(k, True, False, True, False, MARKED_HIGHER), marks, query_marks)

    def reaching(self, queries: Array, radii: Array) -> list[Neighborhoods]:
        """The rows that have each query within their own radius: its reverse neighbours."""
        return self._lists(queries, None, Question(EVERY_ROW, True, True, True, False, WITHIN_MARK), radii)

    def stretches(self, weight: Weight) -> tuple[Array, Array]:
        """Edges that cut the positions into stretches, and for each a free upper bound on its rows' KNN scores."""
        return np.array([0, len(self)]), np.array([np.inf])

    def surely_below(self, other: "Index", weight: Weight, cut: float) -> Array:
        """Which positions a quick look puts below `cut` against another index, if their own rows are not in it."""
        return np.zeros(len(self), bool)

    def over(self, positions: Array, counts: Array) -> "Index":
        """A new index of `counts` copies of the rows at some positions. Its row i is `positions[i]`."""
        return type(self)(self.rows.take(self.first[positions], axis=0), self.metric, self.threads, counts)

    def without_copies(self) -> "Index":
        """The same positions, with each distinct row counted once."""
        once = copy.copy(self)
        once.counts = self._ones()
        return once

    @abstractmethod
    def measure(self, table: Array, offsets: Array, positions: Array) -> tuple[Array, Array]:
        """The distances and copies of given edges from a table's rows. A row's own copy is left out of the count."""

    @abstractmethod
    def members(self, lists: Neighborhoods) -> Iterator[tuple[Members, int, int]]:
        """What a kernel needs to measure within the neighbourhoods, for each of some stretches of the queries."""

    @abstractmethod
    def _scores(self, queries: Array, chosen: Array | None, question: Question) -> Array: ...

    @abstractmethod
    def _lists(
        self,
        queries: Array,
        chosen: Array | None,
        question: Question,
        marks: Array | None = None,
        query_marks: Array | None = None,
    ) -> list[Neighborhoods]: ...
