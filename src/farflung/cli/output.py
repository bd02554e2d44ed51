"""Results: a readable table on a terminal, CSV in a pipe, or a file."""

import contextlib
import errno
import io
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from farflung._util.safe_text import harmless
from farflung.cli.terminal import say
from farflung.io.numbers import show_number
from farflung.io.write import csv_bytes, write_table
from farflung.model.reasons import Explained, Reason

_MOST_SHOWN = 1000


@contextlib.contextmanager
def printing() -> Iterator[None]:
    """Around writes to standard output, whose encoding may lack a character, and whose reader may have left."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors != "backslashreplace":
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        raise (BrokenPipeError() if error.errno == errno.EINVAL else error) from None  # as Windows says it


def _cell(value: object) -> Text:
    if isinstance(value, Reason):
        return Text("\n".join(map(harmless, value.lines())))
    text = "" if value is None else show_number(float(f"{value:.4g}")) if isinstance(value, float) else str(value)
    return Text(harmless(text.lower() if isinstance(value, bool) else text))


def _show(batches: Iterable[Explained], on_screen: list[str] | None) -> None:
    table, rows = Table(box=box.SIMPLE_HEAD, show_edge=False), 0
    for batch, reasons in batches:
        shown = batch[on_screen or batch.columns].head(max(0, _MOST_SHOWN - rows))
        for name, dtype in () if table.columns else shown.schema.items():
            table.add_column(Text(harmless(name)), justify="right" if dtype.is_numeric() else "left", overflow="fold")
        for place, row in enumerate(shown.iter_rows(named=True)):
            table.add_row(*map(_cell, (row | {"why": reasons[place]} if place in reasons else row).values()))
        rows += len(batch)
    with printing():
        Console().print(table)
    if rows > _MOST_SHOWN:
        say(f"{rows - _MOST_SHOWN:,} more rows are not shown; write them all with -o.")


def emit(
    batches: Iterable[Explained], output: Path | None, on_screen: list[str] | None = None, live: bool = False
) -> None:
    """`on_screen` are the columns that a terminal has room for. If `live`, each batch is shown as it comes."""
    if output is not None:
        write_table((batch.table for batch in batches), output)
    elif sys.stdout.isatty() and not live:
        _show(batches, on_screen)
    else:
        for number, (batch, _) in enumerate(batches):
            if sys.stdout.isatty():
                batch = batch[on_screen or batch.columns].with_columns(
                    pl.col(pl.String).map_elements(harmless, pl.String)
                )
                batch.columns = list(map(harmless, batch.columns))
            text = csv_bytes(batch, header=number == 0)
            with printing():
                sys.stdout.buffer.write(text)
