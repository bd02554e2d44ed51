"""From any table to its ranked outliers, with a reason for each."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from farflung._util.arrays import Array
from farflung.encoding.choices import Choices
from farflung.encoding.columns import Date, Number
from farflung.encoding.plan import Plan
from farflung.io.cells import Spelling, unique_names
from farflung.io.dates import DAY, zone_offsets
from farflung.io.frames import in_calendar
from farflung.io.numbers import BOUND, read_numbers
from farflung.io.source import Source
from farflung.jobs.prepare import Table, prepare
from farflung.jobs.thinning import STANDS_FOR, keys_of, listed_of, thinning_column
from farflung.methods.base import Method, Ranking, TopOutliers
from farflung.methods.knn import KNN
from farflung.model.reasons import Reason, explain, row_names
from farflung.search import Searcher

SAMPLE_ROWS = 3000

OWN_COLUMNS = ["rank", "row", "score", "why"]


@dataclass
class Findings:
    method: Method
    plan: Plan
    n_rows: int
    top: TopOutliers
    highest: Array  # the listed rows' scores, and the next few
    k: int
    peers: list[Array]  # for each listed row, the rows that it was compared with, nearest first
    involved: Array  # the numbers of the listed rows and of their peers, rising
    cells: pl.DataFrame  # those rows, as they were read
    numbers: Array  # and as coordinates
    sample: Array  # the coordinates of some rows from all over the table, for a map
    sample_scores: Array
    sample_cells: pl.DataFrame
    spelling: Spelling
    notes: list[str] = field(default_factory=list)  # what the user was warned of
    stands_for: Array | None = None  # under `max_per`, how many more rows of its value score as high as the last

    @property
    def own_columns(self) -> list[str]:
        return OWN_COLUMNS + [STANDS_FOR] * (self.stands_for is not None)

    @property
    def standing_out(self) -> int:
        """How many of the listed rows the automatic cut would flag."""
        cut = self.method.automatic_cut(self.sample_scores, self.highest, self.n_rows)
        return int(np.count_nonzero(self.top.scores >= cut.lowest_flagged))

    def places(self, rows: Array) -> Array:
        """Where some rows of the table are in `cells` and `numbers`."""
        return np.searchsorted(self.involved, rows)

    def names(self, places: Array) -> list[str]:
        ids, texts = (None if name is None else self.cells[name][places] for name in (self.plan.id, self.plan.text))
        return row_names(self.involved[places] + 1, ids, texts=texts)

    @cached_property
    def reasons(self) -> list[Reason]:
        places, peers = self.places(self.top.indices), list(map(self.places, self.peers))
        return explain(
            self.plan, self.cells[places], self.numbers[places], self.numbers, peers, self.names, self.spelling
        )

    @cached_property
    def table(self) -> pl.DataFrame:
        """The rank, row, score and reason of each listed row, and then its own cells."""
        top = self.top
        places = self.places(top.indices)
        cells, why = self.cells[places], list(map(str, self.reasons))
        own = pl.DataFrame([np.arange(len(places)) + 1, top.indices + 1, top.scores, why], OWN_COLUMNS, orient="col")
        if self.stands_for is not None:
            own = own.with_columns(pl.Series(STANDS_FOR, self.stands_for))
        names = [column.name for column in self.plan.columns]
        return own.hstack(
            [cells[name].alias(new) for name, new in zip(names, unique_names(names, own.columns), strict=True)]
        )

    def typed_table(self, dates: bool = False) -> pl.DataFrame:
        """`table`, with numbers and maybe `dates` that were read as text turned into such, where no cell is lost."""
        columns = self.table.get_columns()
        for place, column in enumerate(self.plan.columns, len(self.own_columns)):
            if isinstance(column, Number) and columns[place].dtype == pl.String:
                readings = read_numbers(columns[place], column.unit)
                if not readings.is_stray.any() and not columns[place].str.contains(BOUND).any():
                    values = pl.Series(columns[place].name, readings.under(column.decimal), nan_to_null=True)
                    is_whole = columns[place].str.contains(r"^-?[0-9]{1,15}$").all()
                    columns[place] = values.cast(pl.Int64) if is_whole else values
            elif dates and isinstance(column, Date) and columns[place].dtype == pl.String:
                columns[place] = as_dates(column, columns[place], self.spelling)
        return pl.DataFrame(columns)


def as_dates(column: Date, cells: pl.Series, spelling: Spelling) -> pl.Series:
    seconds, unreadable = column.read(cells, spelling)
    if (unreadable is not None and unreadable.any()) or not np.isnan(zone_offsets(cells)).all():
        return cells
    moments = pl.Series(cells.name, (seconds * 1000).round(), nan_to_null=True).cast(pl.Int64).cast(pl.Datetime("ms"))
    if not ((seconds < 0) | (seconds >= DAY)).any():
        return moments.dt.time()
    return in_calendar(moments if (seconds % DAY > 0).any() else moments.dt.date())


def _with_other_copies(index: Searcher, listed: Array, peers: list[Array]) -> list[Array]:
    """Copies go by the first one's number, so that one gets the second's, and is not its own neighbour."""
    places = [place for place, (row, some) in enumerate(zip(listed, peers, strict=True)) if row in some]
    if places:
        rows, owners = index.distinct.rows_at(index.distinct.position[listed[places]], np.full(len(places), 2))
        for row, owner in zip(rows, owners, strict=True):
            if row != (own := listed[places[owner]]):
                peers[places[owner]] = np.where(peers[places[owner]] == own, row, peers[places[owner]])
    return peers


def key_reader(
    table: Table[object], plan: Plan, spelling: Spelling, max_per: str | None
) -> Callable[[Array], pl.Series] | None:
    """What gives some rows' values in the column `max_per`, if there is one."""
    if max_per is None:
        return None
    name = thinning_column(max_per, [column.name for column in plan.columns])
    return lambda rows: keys_of(table.take(rows, [name]).to_series(), plan, spelling)


class _Ranker:
    """KNN searches for as many rows as are asked for. The other methods score every row, so once is enough."""

    def __init__(self, method: Method, index: Searcher) -> None:
        self._method, self._index = method, index
        self.rankings: list[Ranking] = []

    def top(self, n: int) -> TopOutliers:
        if not self.rankings or isinstance(self._method, KNN):
            self.rankings = [replace(self._method, n_outliers=n).ranking(self._index)]
            return self.rankings[0].top
        return TopOutliers.among(self.rankings[0].score_rows(np.arange(len(self._index.rows))), n)


def find(source: Source, choices: Choices, method: Method, max_per: str | None = None) -> Findings:
    plan, rows, (method,) = prepare(source, choices, method)
    keys, index = key_reader(source, plan, choices.spelling, max_per), method.index(rows)
    ranker = _Ranker(method, index)
    top, _, highest, stands_for = listed_of(ranker.top, method.outliers_for(len(rows)), len(rows), keys)
    ranking = ranker.rankings[-1]
    peers = _with_other_copies(index, top.indices, ranking.peers(rows[top.indices]))
    involved = np.unique(np.concatenate([top.indices, *peers]))
    sample = np.sort(np.random.default_rng(0).choice(len(rows), min(len(rows), SAMPLE_ROWS), replace=False))
    k, sample_scores = ranking.k, ranking.score_rows(sample)
    numbers, sampled = rows[involved], rows[sample]
    del rows, index, ranking, ranker  # reading the cells again takes memory too
    taken = source.take(wanted := np.union1d(involved, sample))
    cells, sample_cells = (taken[np.searchsorted(wanted, some)] for some in (involved, sample))
    return Findings(
        method,
        plan,
        len(source),
        top,
        highest,
        k,
        peers,
        involved,
        cells,
        numbers,
        sampled,
        sample_scores,
        sample_cells,
        choices.spelling,
        stands_for=stands_for,
    )
