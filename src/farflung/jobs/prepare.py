"""From a table to the numbers that methods work on. Every job starts here, on one machine and on a cluster."""

from dataclasses import replace
from functools import partial
from typing import Any, Protocol, TypeVar

import polars as pl

from farflung._util.arrays import Array
from farflung._util.checks import require_two_rows
from farflung._util.errors import InputError
from farflung._util.threads import thread_count
from farflung.encoding.choices import Choices
from farflung.encoding.plan import Plan, as_names
from farflung.io.cells import Spelling
from farflung.io.source import Encode, Sample, Source
from farflung.methods import method_named
from farflung.methods.base import Method

Numbers = TypeVar("Numbers", covariant=True)


class Table(Protocol[Numbers]):
    """A `Source`, whose numbers are one array, or files on a cluster, whose numbers stay there in blocks."""

    def sample(self) -> Sample: ...

    def numbers(self, encode: Encode, width: int) -> Numbers: ...

    def take(self, rows: Array, names: list[str] | None = None) -> pl.DataFrame:
        """The cells of some rows, given in rising order, in all columns or the named ones."""


def chosen_method(name: str, **settings: Any) -> Method:
    kind = method_named(name)
    if foreign := settings.keys() - kind.options():
        raise InputError(f'`{min(foreign)}` does not apply to `method="{kind.name}"`')
    return kind(**settings)


def plan_for(sample: Sample, choices: Choices, threads: int) -> Plan:
    require_two_rows(sample.n_rows)
    choices = replace(choices, categories=[*as_names(choices.categories), *sample.traits.categories])
    plan = Plan.make(sample.cells, choices, sample.n_rows, sample.traits.comma_separated, threads)
    if sample.traits.may_lack_columns:
        plan.loose = [name for name in plan.names if _is_loose(sample.cells[name])]
    return plan


def _is_loose(cells: pl.Series) -> bool:
    return cells.has_nulls() or (cells.dtype == pl.String and cells.str.starts_with("[").any())


def _encode(plan: Plan, spelling: Spelling, threads: int, cells: pl.DataFrame, start: int) -> Array:
    return plan.encode(cells, spelling, start, threads=threads)


def prepare(table: Table[Numbers], choices: Choices, *methods: Method) -> tuple[Plan, Numbers, list[Method]]:
    """The table's plan, its rows as numbers, and the methods as they should run on those."""
    threads = thread_count(methods[0].n_jobs if methods else None)
    plan = plan_for(table.sample(), choices, threads)
    threads = threads if isinstance(table, Source) else 1  # a cluster runs a task on each core
    numbers = table.numbers(partial(_encode, plan, choices.spelling, threads), plan.width)
    return plan, numbers, [method.for_plan(bool(plan.weights) or plan.space is not None) for method in methods]
