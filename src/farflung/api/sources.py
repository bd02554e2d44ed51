"""Opening what a user passes as a table, and choosing where a job runs. The commands come through here too."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from farflung._util.checks import is_on_dask, noted
from farflung._util.errors import InputError, needs_extra
from farflung.encoding.choices import Choices
from farflung.encoding.plan import Plan
from farflung.io.batch import Reading
from farflung.io.places import parts_at
from farflung.io.source import Source
from farflung.jobs.detect import Findings, find
from farflung.jobs.fit import fit_table
from farflung.jobs.newest import newest_rows
from farflung.methods.base import Method
from farflung.model.model import Model
lazy from farflung.cluster.files import PartitionedFiles


def is_path(table: Any) -> bool:
    return isinstance(table, str | os.PathLike)


def in_memory(table: Any, choices: Choices) -> tuple[Source, Choices]:
    """A pandas index that has a name becomes the identifier column."""
    name = table.index.name if hasattr(table, "iloc") and table.ndim == 2 and not is_on_dask(table) else None
    if isinstance(name, str) and name not in table.columns and choices.id in (None, name):
        table, choices = table.reset_index(), replace(choices, id=name)
    return Source.in_memory(table), choices


def opened(table: Any, choices: Choices, plan: Plan | None = None, /, **reading: Any) -> tuple[Source, Choices]:
    """From a path, or from a table in memory. `reading` has the options of a `Reading`; `plan` is a model's."""
    if is_path(table):
        return Source(parts_at(table, Reading(**reading, **(plan.needs() if plan else {})))), choices
    if given := [name for name, value in reading.items() if value is not None]:
        raise InputError(f"`{given[0]}` says how to read a file, and this table is in memory")
    return in_memory(table, choices)


@contextlib.contextmanager
def spread(source: Source, cluster: str, n_jobs: int | None) -> Iterator[PartitionedFiles]:
    if not isinstance(cluster, str):
        raise InputError(f"`cluster` must be 'local' or the address of a Dask scheduler; got {cluster!r}")
    if not source.parts:
        raise InputError("`cluster` needs a path that the workers can read, and this table is in memory")
    with needs_extra("cluster"):
        from farflung.cluster.files import connected
    with connected(cluster, n_jobs) as scratch:
        yield PartitionedFiles(source.parts, scratch)


def find_in(
    source: Source, choices: Choices, method: Method, cluster: str | None, max_per: str | None = None
) -> Findings:
    with noted() as notes:
        if cluster is None:
            findings = find(source, choices, method, max_per)
        else:
            with spread(source, cluster, method.n_jobs) as files:
                findings = files.find(choices, method, max_per)
    findings.notes = notes
    return findings


def fit_on(
    source: Source, choices: Choices, method: Method, cluster: str | None, last: Any = None, last_by: str | None = None
) -> Model:
    if last is None and last_by is not None:
        raise InputError("`last_by` needs `last`")
    if last is not None and cluster is not None:
        raise InputError("`last` fits on one machine; for a cluster, name the newest files, or use `query`")
    with noted():
        if last is not None:
            source = newest_rows(source, last, last_by, choices.spelling)
        if cluster is None:
            return fit_table(source, choices, method)
        with spread(source, cluster, method.n_jobs) as files:
            return files.fit(choices, method)
