"""Results: a readable table on a terminal, CSV in a pipe, or a file."""

import sys
from pathlib import Path

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from farflung.cli.terminal import harmless
from farflung.files import replacing


def emit(result: pl.DataFrame, output: Path | None) -> None:
    if output is not None:
        with replacing(output) as stream:
            result.write_csv(stream)
    elif sys.stdout.isatty():
        table = Table(box=box.SIMPLE_HEAD)
        for name in result.columns:
            table.add_column(Text(harmless(name)))
        for row in result.iter_rows():
            table.add_row(*(Text(f"{cell:.4g}" if isinstance(cell, float) else harmless(str(cell))) for cell in row))
        Console().print(table)
    else:
        sys.stdout.write(result.write_csv())
