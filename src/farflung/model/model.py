"""A fitted model: the one place where rows are scored and judged, for every front."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from farflung.arrays import Array
from farflung.checks import as_numbers, column_names
from farflung.errors import InputError
from farflung.methods.method import Learned, Method, Scorer
from farflung.search import Index, Metric, build_index, thread_count
from farflung.tables.plan import Plan


@dataclass
class Model:
    method: Method
    metric: Metric
    rows: Array  # the kept rows
    learned: Learned
    n_trained: int
    columns: list[str] | None = None
    plan: Plan | None = None  # how a user's table becomes numbers, if it is not taken as it is

    @staticmethod
    def fit(method: Method, table: Any, plan: Plan | None = None) -> "Model":
        rows = as_numbers(plan.encode(table) if plan else table, fewest_rows=2)
        index = method.index(rows)
        learned = method.learn(index)
        if learned.support is not None:
            kept = rows[learned.support]
        else:
            # The caller may change their array later. A read-only mapped file may be too large to copy.
            is_mapped = isinstance(table, np.memmap) and not table.flags.writeable
            is_ours = plan is not None or (isinstance(table, np.ndarray) and not np.may_share_memory(rows, table))
            kept = rows if is_mapped or is_ours else index.own_rows()
        columns = plan.names if plan else column_names(table)
        model = Model(method, index.metric, kept, learned, len(rows), columns, plan)
        if learned.support is None:
            model.index = index
        return model

    def __getstate__(self) -> dict[str, Any]:
        return vars(replace(self))  # the index is quicker to build than to store

    @cached_property
    def index(self) -> Index:
        return build_index(self.rows, self.metric, thread_count(self.method.n_jobs))

    @cached_property
    def _scorer(self) -> Scorer:
        return self.method.scorer(self.index, self.learned)

    @property
    def width(self) -> int:
        """The number of columns that new rows must have."""
        return len(self.plan.names) if self.plan else self.rows.shape[1]

    def numbers(self, table: Any) -> Array:
        """New rows as the model sees them. Columns are matched by name where both sides have names."""
        if self.plan:
            return self.plan.encode(table)
        if self.columns and (names := column_names(table)) and names != self.columns:
            if missing := [name for name in self.columns if name not in names]:
                raise InputError(f"the model needs the column {missing[0]!r}, and the table has {names}")
            table = table[self.columns]
        rows = as_numbers(table, fewest_rows=0)
        if rows.shape[1] != self.width:
            raise InputError(
                f"X has {rows.shape[1]} features, but {type(self.method).__name__} is expecting {self.width} "
                "features as input: it was fitted on that many columns"
            )
        return rows

    def scores(self, table: Any, exact: bool = True) -> Array:
        """Each row's score. Unless `exact`, an inlier's may be any larger number that is not flagged either."""
        rows = self.numbers(table)
        return self._scorer(rows, 0.0 if exact else self.learned.cut.lowest_flagged) if len(rows) else np.empty(0)

    def flags(self, scores: Array) -> Array:
        return scores >= self.learned.cut.lowest_flagged

    def description(self) -> dict[str, Any]:
        """What the model is, without any training row."""
        hidden = ("n_neighbors", "n_outliers", "contamination", "metric_params", "n_jobs")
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
