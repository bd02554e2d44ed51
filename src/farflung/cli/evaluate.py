import re
import sys
from typing import Annotated

import polars as pl
from cyclopts import Parameter

from farflung._util.errors import InputError
from farflung.cli.options import Data, Output, Report, TableOptions, Tuning, check_outputs, split_commas
from farflung.cli.output import emit
from farflung.cli.terminal import about, command_line, long_running, say
from farflung.io.places import title_of
from farflung.jobs.evaluate import DEFAULT_KS, DEFAULT_METHODS, evaluate_source
from farflung.model.reasons import Explained
lazy from farflung.report import write_evaluation

_MOST_KS = 1000


def _ks(given: list[str]) -> list[int]:
    ks: list[int] = []
    for text in given:
        if not (match := re.fullmatch(r"(\d{1,9})(?:[:-](\d{1,9})(?::([1-9]\d{0,8}))?)?", text)):
            raise InputError(f"-k takes numbers such as 5,20 or a range such as 5:100:5; got {text!r}")
        ks += range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))[: _MOST_KS + 1]
    if not 0 < len(ks) <= _MOST_KS:
        raise InputError(f"-k takes from 1 to {_MOST_KS:,} values")
    return ks


@long_running
def evaluate(
    data: Data,
    /,
    *,
    label: str,
    outlier_value: list[str] | None = None,
    method: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    k: Annotated[list[str] | None, Parameter(name=["-k", "--neighbors"], consume_multiple=True)] = None,
    output: Output = None,
    report: Report = None,
    table: TableOptions | None = None,
    tuning: Tuning | None = None,
) -> None:
    """
    Parameters
    ----------
    label
        The column that says which rows are outliers.
    outlier_value
        The label, or labels, that mean outlier. The default is the rarer of two.
    method
        The methods, as in `lof,ddpos`. The default is all that give a ranking of their own.
    k
        The numbers of neighbours, as in `5,20` or `5:100:5`. The default is 5,10,20,50.
    """
    table = table or TableOptions()
    check_outputs(output, report, data, *table.inputs)
    options = (tuning or Tuning()).given()
    methods, ks = split_commas(method) or DEFAULT_METHODS, _ks(split_commas(k) or list(map(str, DEFAULT_KS)))
    with about(data):
        found = evaluate_source(
            table.source(data), label, methods, ks, split_commas(outlier_value), table.choices(), options
        )
    say(
        f"{found.n_rows:,} rows, of which {found.n_outliers:,} are outliers",
        *(f"  {line}" for line in found.plan_lines),
    )
    if report is not None:
        write_evaluation(found, report, title_of(data), command_line())
    parts = [part for part in (found.table, found.solving_sets) if part is not None]
    for part in parts if output is None and sys.stdout.isatty() else [pl.concat(parts, how="diagonal_relaxed")]:
        emit([Explained(part, {})], output)
