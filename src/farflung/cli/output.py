"""Results: a readable table on a terminal, CSV in a pipe, or a file."""

import sys
from collections.abc import Iterable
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

_MOST_SHOWN = 1000


def _cell(name: str, value: object) -> Text:
    text = "" if value is None else show_number(float(f"{value:.4g}")) if isinstance(value, float) else str(value)
    text = text.lower() if isinstance(value, bool) else text
    return Text("\n".join(map(harmless, text.split(" | ") if name == "why" else [text])))


def show(result: pl.DataFrame) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for name, dtype in result.schema.items():
        table.add_column(Text(harmless(name)), justify="right" if dtype.is_numeric() else "left", overflow="fold")
    for row in result.head(_MOST_SHOWN).iter_rows():
        table.add_row(*map(_cell, result.columns, row))
    Console().print(table)


def emit(
    batches: Iterable[pl.DataFrame], output: Path | None, on_screen: list[str] | None = None, live: bool = False
) -> None:
    """`on_screen` are the columns that a terminal has room for. If `live`, each batch is shown as it comes."""
    if output is not None:
        write_table(batches, output)
    elif sys.stdout.isatty() and not live:
        shown, rows = [], 0
        for batch in batches:
            shown += [batch[on_screen or batch.columns]] if rows < _MOST_SHOWN else []
            rows += len(batch)
        show(pl.concat(shown, how="vertical_relaxed"))
        if rows > _MOST_SHOWN:
            say(f"{rows - _MOST_SHOWN:,} more rows are not shown; write them all with -o.")
    else:
        for number, batch in enumerate(batches):
            if sys.stdout.isatty():
                batch = batch.with_columns(pl.col(pl.String).map_elements(harmless, pl.String))
                batch.columns = list(map(harmless, batch.columns))
            sys.stdout.buffer.write(csv_bytes(batch, header=number == 0))
            sys.stdout.buffer.flush()
