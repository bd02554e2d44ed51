"""From a table to the numbers that methods work on. Every job starts here, on one machine and on a cluster."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import polars as pl

from farflung._util.arrays import Array
from farflung._util.checks import require_two_rows
from farflung._util.errors import InputError, within
from farflung._util.threads import thread_count
from farflung.encoding.choices import Choices
from farflung.encoding.columns import Category
from farflung.encoding.features import feature_values, kinds_of, space_for
from farflung.encoding.plan import Plan, as_names
from farflung.encoding.profile import Profile
from farflung.encoding.reading import read_columns, threads_for
from farflung.encoding.whole_roles import numbered_run
from farflung.encoding.wholes import Vector
from farflung.io.cells import Spelling, find_name
from farflung.io.frames import as_text, without_lists
from farflung.io.source import Encode, Sample, Source
from farflung.jobs.accept import pardons_for, reviewed_rows
from farflung.jobs.census import census, counted
from farflung.methods import METHODS, method_named
from farflung.methods.base import Method
from farflung.methods.knn import KNN

_OF_UNSCALED_ROWS = ("cosine", "haversine", "precomputed")


class Table[Numbers](Protocol):
    """A `Source`, whose numbers are one array, or files on a cluster, whose numbers stay there in blocks."""

    def sample(self) -> Sample: ...

    def numbers(self, encode: Encode, width: int) -> Numbers: ...

    def map(self, job: Callable[[pl.DataFrame, int], Any], loose: list[str]) -> Iterator[Any]: ...

    def take(self, rows: Array, names: list[str] | None = None) -> pl.DataFrame:
        """The cells of some rows, given in rising order, in all columns or the named ones."""


def chosen_method(name: str, **settings: Any) -> Method:
    kind = method_named(name)
    if foreign := settings.keys() - kind.options():
        if unknown := foreign.difference(*(other.options() for other in METHODS.values())):
            raise InputError(f"this function has no option `{min(unknown)}`")
        raise InputError(f'`{min(foreign)}` does not apply to `method="{kind.name}"`')
    return kind(**settings)


def _values(plan: Plan, cells: pl.DataFrame, spelling: Spelling, threads: int) -> list[Array]:
    """With zeros for a column that the cells lack."""
    pairs = [(one, as_text(cells[one.name])) for one in plan.compared if one.name in cells and kinds_of(one)]
    read = read_columns(pairs, spelling, threads_for(len(cells), threads))
    values = {column.name: own.values for (column, _), own in zip(pairs, read, strict=True)}
    return [values[name] if name in values else np.zeros(len(cells)) for name in plan.names]


def _knowing(plan: Plan, cells: pl.DataFrame) -> Plan:
    """The plan, with the levels of some more rows among its categories'."""
    columns = [
        column.with_levels(cells[column.name]) if isinstance(column, Category) and column.name in cells else column
        for column in plan.columns
    ]
    return replace(plan, columns=columns)


def _with_space(plan: Plan, table: Table[object], sample: Sample, choices: Choices, method: Method) -> Plan:
    keys, spelling, members = [c.name for c in plan.columns if c.role == "group"], choices.spelling, None
    accepted = pl.DataFrame() if choices.accept is None else without_lists(reviewed_rows(choices.accept, plan))
    plan, threads = _knowing(plan, accepted), thread_count(method.n_jobs)
    if keys and len(sample.cells) < sample.n_rows:
        counts = census(table.map(partial(counted, plan.compared, spelling), plan.names), keys)
        plan = _knowing(plan, counts[keys])
        members = feature_values(plan.compared, _values(plan, counts, spelling, threads))
        del counts
    values = _values(plan, sample.cells, spelling, threads)
    plan.space = space_for(plan.compared, values, plan.weights, threads, members)
    if len(accepted):
        with within("`accept`"):
            own = [own for own, _ in plan.read(accepted, spelling)]
        for place, column in enumerate(plan.compared):
            if isinstance(column, Vector):
                values[place] = column.read(sample.cells[column.name], spelling).values
        plan.pardons = pardons_for(plan, plan.space, own, values, method.for_plan(True))
        plan.accepted = accepted.cast(pl.String).fill_null("").to_dict(as_series=False)
    return plan


def plan_for(table: Table[object], sample: Sample, choices: Choices, method: Method, profiled: bool = False) -> Plan:
    """`method` has the threads, and a say in where accepted rows go."""
    require_two_rows(sample.n_rows)
    metric = str(method.metric).lower()
    is_unscaled = metric in _OF_UNSCALED_ROWS and choices.scale is choices.by is choices.accept is None
    named = [
        *as_names(choices.columns),
        *as_names(choices.categories),
        *as_names(choices.numbers),
        *(choices.weights or ()),
    ]
    labels = [name for name in sample.traits.labels if name not in named and name in sample.cells]
    choices = replace(choices, ignore=[*as_names(choices.ignore), *labels])
    if is_unscaled and (run := numbered_run(sample.cells)):
        run = [name for name in run if name not in as_names(choices.categories)]
        columns = run if choices.columns is None else choices.columns
        choices = replace(choices, scale="none", columns=columns, numbers=[*as_names(choices.numbers), *run])
    choices = replace(choices, categories=[*as_names(choices.categories), *sample.traits.categories])
    plan = Plan.make(
        sample.cells, choices, sample.n_rows, sample.traits.comma_separated, metric, thread_count(method.n_jobs)
    )
    if sample.traits.may_lack_columns:
        plan.loose = [name for name in plan.names if _is_loose(sample.cells[name])]
    vectors = [column.name for column in plan.compared if isinstance(column, Vector)]
    plan.loose += [name for name in vectors if name not in plan.loose]
    if not plan.owners and choices.accept is not None:
        raise InputError("`accept` needs a compared column that is not a vector")
    plan = _with_space(plan, table, sample, choices, method) if plan.scale == "learned" and plan.owners else plan
    if profiled:
        plan.profile = Profile.of_cells(plan.compared, plan.select(sample.cells), choices.spelling)
    return plan


def _is_loose(cells: pl.Series) -> bool:
    return cells.has_nulls() or (cells.dtype == pl.String and cells.str.starts_with("[").any())


def _encode(plan: Plan, spelling: Spelling, threads: int, short: bool, cells: pl.DataFrame, start: int) -> Array:
    return plan.encode(cells, spelling, start, threads=threads, short=short)


def _may_compare(choices: Choices, name: str) -> bool:
    chosen, ignored = (find_name(name, list(map(str, as_names(some)))) for some in (choices.columns, choices.ignore))
    return not ignored and (choices.columns is None or bool(chosen))


def prepare[Numbers](
    table: Table[Numbers], choices: Choices, *methods: Method, profiled: bool = False
) -> tuple[Plan, Numbers, list[Method]]:
    """The table's plan, its rows as numbers, and the methods as they should run on those."""
    first = methods[0] if methods else KNN()
    sample = table.sample(partial(_may_compare, choices)) if isinstance(table, Source) else table.sample()
    plan = plan_for(table, sample, choices, first, profiled)
    del sample
    is_local = isinstance(table, Source)
    threads = thread_count(first.n_jobs) if is_local else 1  # a cluster runs a task on each core
    encode = partial(_encode, plan, choices.spelling, threads, is_local)
    numbers = (
        table.numbers(encode, plan.width, threads) if isinstance(table, Source) else table.numbers(encode, plan.width)
    )
    is_final = bool(plan.weights or plan.wholes) or plan.space is not None
    return plan, numbers, [method.for_plan(is_final) for method in methods]
