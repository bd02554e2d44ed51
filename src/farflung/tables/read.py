"""Reading a CSV file with a header."""

from pathlib import Path

import polars as pl

from farflung.errors import InputError


def read_table(path: Path) -> pl.DataFrame:
    """Every cell as text, exactly as written."""
    try:
        return pl.read_csv(path.read_bytes(), infer_schema=False)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"cannot be read as CSV: {str(error).splitlines()[0]}") from None
