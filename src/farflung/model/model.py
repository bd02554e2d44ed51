"""A fitted model: the one place where rows are scored and judged, for every front."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from farflung._util.arrays import Array, take_rows
from farflung._util.checks import column_names, warn
from farflung._util.errors import InputError, RowError, rows_from
from farflung._util.forks import require_threads
from farflung._util.sparse import SparseRows, as_rows
from farflung.encoding.plan import Plan
from farflung.encoding.profile import Profile, Tally, watched
from farflung.io.cells import Spelling, generated_name
from farflung.io.frames import as_frame
from farflung.methods.base import Learned, Method, Scorer
from farflung.methods.cut import Cut
from farflung.model.drift import Drift, drifts
from farflung.model.reasons import NAMED_NEIGHBORS, Reason, explain, row_names
from farflung.model.sparse_reasons import explain_sparse
from farflung.search import FromTable, KnnScore, Metric, Searcher, thread_count, use_kernels
from farflung.search.route import is_compiled


class Verdicts(NamedTuple):
    rows: Array  # as numbers
    scores: Array
    flags: Array
    p_values: Array
    p_is_bound: Array
    spelling: Spelling | None  # how the cells were read
    tally: Tally | None  # for drift, if the model has a profile


def numbers_like(table: Any, columns: list[str] | None, width: int, owner: str, metric: object = None) -> Array:
    """More rows of plain numbers. Columns are matched by name where both sides have names."""
    if columns and (names := column_names(table)) and names != columns:
        if missing := [name for name in columns if name not in names]:
            raise InputError(f"the model needs the column {missing[0]!r}, and the table has {names}")
        table = table[columns]
    rows = as_rows(table, metric, fewest_rows=0)
    if rows.shape[1] != width:
        raise InputError(
            f"X has {rows.shape[1]} features, but {owner} is expecting {width} "
            "features as input: it was fitted on that many columns"
        )
    return rows


@dataclass
class Model:
    method: Method
    metric: Metric
    rows: Array  # the kept rows
    learned: Learned
    n_trained: int
    columns: list[str] | None = None
    plan: Plan | None = None  # how a user's table becomes numbers, if it is not taken as it is
    ids: pl.Series | None = None  # of the kept rows
    fitted_profile: Profile | None = None  # where the kept rows do not tell it
    texts: pl.Series | None = None  # how their texts start, if the plan has a vector
    sample: Array | None = None  # of the training rows, for a profile that is made when it is first needed

    @staticmethod
    def fit(method: Method, table: Any) -> Model:
        """On numbers, taken as they are."""
        rows = as_rows(table, method.metric, fewest_rows=2, threads=thread_count(method.n_jobs))
        # The caller may change their array later. A read-only mapped file may be too large to copy.
        is_mapped = isinstance(table, np.memmap) and not table.flags.writeable
        is_ours = isinstance(table, np.ndarray) and not np.may_share_memory(rows, table)
        model = Model.trained(method, rows, column_names(table), copy=not (is_mapped or is_ours))
        if model.learned.support is not None and not isinstance(rows, SparseRows):
            model.sample = Profile.sample_of(rows)
        return model

    @staticmethod
    def trained(method: Method, rows: Array, columns: list[str] | None = None, copy: bool = False) -> Model:
        """On rows that are known to be finite floats."""
        index = method.index(rows)
        learned = method.learn(index)
        if learned.support is not None:
            kept = take_rows(rows, learned.support, index.threads)
            return Model(method, index.metric, kept, learned, len(rows), columns)
        model = Model(method, index.metric, index.own_rows() if copy else rows, learned, len(rows), columns)
        model.index = index
        return model

    def __getstate__(self) -> dict[str, Any]:
        """The index is quicker to build than to store."""
        return vars(replace(self, fitted_profile=self.stored_profile, sample=None))

    @property
    def stored_profile(self) -> Profile | None:
        return self.fitted_profile if self.sample is None else self.profile

    @cached_property
    def _threads(self) -> int:
        return thread_count(self.method.n_jobs)

    @cached_property
    def index(self) -> Searcher:
        return self.method.index(self.rows, self.metric)

    @cached_property
    def _scorer(self) -> Scorer:
        index = self.index.for_novel_queries() if self.method.novelty else self.index
        return self.method.scorer(index, self.learned)

    def with_cut(self, method: Method, cut: Cut | None = None) -> Model:
        """With a given cut, or the one that `method` asks for. It shares the rows and their index."""
        model = replace(self, method=method, learned=method.with_cut(self.index, self.learned, self.n_trained, cut))
        model.index = self.index
        return model

    @property
    def width(self) -> int:
        """The number of columns that new rows must have."""
        return len(self.plan.names) if self.plan else self.rows.shape[1]

    def numbers(self, table: Any) -> Array:
        """New rows as the model sees them."""
        if self.plan:
            return self.plan.encode(as_frame(table), threads=self._threads)
        rows = numbers_like(table, self.columns, self.width, type(self.method).__name__, self.method.metric)
        if isinstance(rows, SparseRows) and not isinstance(self.rows, SparseRows):
            if self.metric.is_precomputed:
                raise InputError("this model was fitted on all distances, and needs all of a new row's, in an array")
            return rows.dense()
        return rows

    def scores(self, table: Any, exact: bool = True) -> Array:
        """Each row's score. Unless `exact`, an inlier's may be any larger number that is not flagged either."""
        return self._scores(self.numbers(table), exact)

    def _scores(self, rows: Array, exact: bool = True) -> Array:
        scores = self._scorer(rows, 0.0 if exact else self.learned.cut.lowest_flagged) if len(rows) else np.empty(0)
        if np.isnan(scores).any():  # such a row would pass as ordinary
            raise RowError(int(np.isnan(scores).argmax()), "gets no score, so the model is faulty; fit it again")
        return scores

    def flags(self, scores: Array) -> Array:
        return scores >= self.learned.cut.lowest_flagged

    @cached_property
    def _known_scores(self) -> Array:
        learned = self.learned
        if learned.scores is not None or learned.support is None:
            return np.sort(np.empty(0) if learned.scores is None else learned.scores)
        outliers = self.rows[np.isin(learned.support, learned.outliers)]
        return np.sort(self.method.scorer(self.index, learned)(outliers, 0.0)) if len(outliers) else np.empty(0)

    def p_values(self, scores: Array) -> tuple[Array, Array]:
        """The chance that a normal row scores as high, and where that is only an upper bound.

        A solving set knows no score below its threshold, so there its p-value is 1, which is never too low.
        """
        as_high = len(self._known_scores) - self._known_scores.searchsorted(scores)
        is_bound = ~self.flags(scores) & (self.learned.scores is None)
        return np.where(is_bound, 1.0, (1 + as_high) / (1 + self.n_trained)), is_bound

    @property
    def expected_alarm_rate(self) -> float:
        return len(self.learned.outliers) / self.n_trained + self.learned.facts.get("extra_alarm_rate", 0)

    @cached_property
    def table_plan(self) -> Plan:
        """The plan for a file or a request. A model of plain numbers takes its columns as they are."""
        return self.plan or Plan.as_they_are(self.columns or [generated_name(place) for place in range(self.width)])

    def judge(
        self, cells: pl.DataFrame, spelling: Spelling | None = None, first_row: int = 0, strict: bool = False
    ) -> Verdicts:
        """Score a batch of a file, a stream or a request."""
        read: list[tuple[Array, pl.Series]] = []
        rows = self.table_plan.encode(cells, spelling, first_row, strict, self._threads, read.extend)
        if len(cells) >= 1000 and not strict:
            for column in self.table_plan.select(cells):
                if column.null_count() == len(column) and column.name not in self.table_plan.loose:
                    warn(f"column {column.name!r} is empty for a thousand rows or more, and counts as missing")
        with rows_from(first_row):
            scores = self._scores(rows)
        return Verdicts(rows, scores, self.flags(scores), *self.p_values(scores), spelling, self.tally(read))

    @cached_property
    def profile(self) -> Profile | None:
        """Of the training table's columns. A file of format version 1 has none, unless it has that table itself."""
        if self.sample is not None:
            return Profile.of_numbers(self.sample)
        has_table = self.plan is None and self.learned.support is None and not isinstance(self.rows, SparseRows)
        return Profile.of_numbers(self.rows) if has_table else self.fitted_profile

    def tally(self, read: Iterable[tuple[Array, pl.Series]]) -> Tally | None:
        """Of a batch, as the plan has read it."""
        columns = zip(self.table_plan.compared, read, strict=True)
        return self.profile.tally([watched(column, *own) for column, own in columns]) if self.profile else None

    def drifts(self, tally: Tally | None) -> list[Drift]:
        return drifts(self.table_plan.compared, self.profile, tally) if self.profile and tally else []

    def columns_of(self, verdicts: Verdicts) -> dict[str, Array]:
        """What every front reports of a row."""
        columns = {"score": verdicts.scores, "outlier": verdicts.flags, "p_value": verdicts.p_values}
        return columns | {"p_is_bound": verdicts.p_is_bound} if self.learned.scores is None else columns

    def reasons(
        self, cells: pl.DataFrame, rows: Array, chosen: Array, spelling: Spelling | None = None, private: bool = False
    ) -> list[Reason]:
        """Why some rows of a batch, given as cells and as numbers, stand out. If `private`, no training row shows."""
        if not len(chosen):
            return []
        require_threads()
        peers = self.method.peers(self.index, self.learned, rows[chosen])
        names = None if private else self.row_names
        if self.metric.is_precomputed:
            return [Reason([], names(some[:NAMED_NEIGHBORS]) if names else []) for some in peers]
        if isinstance(self.rows, SparseRows):
            some = rows[chosen]
            return explain_sparse(
                some if isinstance(some, SparseRows) else SparseRows.of(some), self.rows, peers, names
            )
        return explain(self.table_plan, cells[chosen], rows[chosen], self.rows, peers, names, spelling)

    def warm_up(self) -> None:
        """Build the index and load the kernels, so that the first real row is answered as quickly as any."""
        if is_compiled():  # or else a few rows are not worth the wait
            use_kernels()
        if self.metric.is_precomputed or isinstance(self.rows, SparseRows):  # no cells are made for so many columns
            self.index.knn_scores(FromTable(self.rows[:1]), KnnScore(1))
            if not self.metric.is_precomputed:
                self.p_values(self._scores(self.rows[:1]))
            return
        rows = np.repeat(self.rows[:1], 300 if self.rows.size < 1 << 22 else 1, axis=0).astype(np.float64)
        cells = pl.DataFrame(
            {name: [None] for name in self.table_plan.names}, dict.fromkeys(self.table_plan.names, pl.String)
        )
        scores = self._scores(rows)
        self.p_values(scores)
        self.drifts(self.tally(self.table_plan.read(cells)))
        self.reasons(cells, rows, np.arange(1))
        if not np.isfinite(scores).all() or (self.plan and not np.isfinite(self.plan.encode(cells)).all()):
            raise InputError("it does not give a number for every row")

    def row_names(self, kept: Array) -> list[str]:
        numbers = kept if self.learned.support is None else self.learned.support[kept]
        ids, texts = (None if cells is None else cells[kept] for cells in (self.ids, self.texts))
        return row_names(numbers + (self.plan is not None), ids, "training row", texts)

    def description(self) -> dict[str, Any]:
        """What the model is, without any training row."""
        hidden = ("n_neighbors", "n_outliers", "contamination", "metric_params", "n_jobs", "device")
        options = {name: value for name, value in vars(self.method).items() if name not in hidden and value is not None}
        return {
            "method": self.method.name,
            "n_neighbors": self.learned.k,
            **options,
            "threshold": self.learned.cut.threshold,
            "training_rows": self.n_trained,
            "training_outliers": len(self.learned.outliers),
            "rows_kept": len(self.rows),
            **self.learned.facts,
            "columns": self.columns or self.width,
        }
