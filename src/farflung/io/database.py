"""A query's rows, from an SQLite or DuckDB file or from a server. The database itself is told to allow only reading."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import unquote
lazy import sqlite3

import polars as pl
lazy import duckdb
lazy import sqlalchemy

from farflung._util.errors import InputError, needs_extra
from farflung._util.safe_text import without_password
from farflung.io.batch import Batch, Reading
from farflung.io.cells import chosen_sheet, shorten, unique_names
from farflung.io.frames import series_of
lazy from farflung.io.arrow import in_batches

_CELLS_A_FETCH = 1 << 19  # each is a Python object for a while
_SQLITE, _DUCKDB = b"SQLite format 3\0", b"DUCK"
_ONLY_READING = "`query` must be one statement that only reads, such as a SELECT"
# By the URL's scheme: the driver, and how a session is kept from writing. Other servers have no such switch.
_SERVERS = {
    "postgresql": ("postgresql+psycopg", "SET TRANSACTION READ ONLY"),
    "postgres": ("postgresql+psycopg", "SET TRANSACTION READ ONLY"),
    "mysql": ("mysql+pymysql", "SET SESSION TRANSACTION READ ONLY"),
    "mariadb": ("mysql+pymysql", "SET SESSION TRANSACTION READ ONLY"),
}


def kind_of_database(start: bytes) -> str | None:
    """From a file's first 16 bytes."""
    return "sqlite" if start.startswith(_SQLITE) else "duckdb" if start[8:12] == _DUCKDB and b"\0" in start else None


@dataclass(frozen=True)
class Query:
    """Its rows may differ from one run to the next, so whoever needs them twice must keep them."""

    place: Path | str = field(repr=False)  # a file, or a URL that may hold a password
    kind: str
    reading: Reading
    name: str = ""

    def batches(self) -> Iterator[Batch]:
        if self.kind == "sqlite":
            return self._sqlite()
        with needs_extra("sql"):
            if self.kind == "duckdb":
                import_module("duckdb")
                return self._duckdb()
            import_module("sqlalchemy")
        return self._server()

    def _text(self, tables: Callable[[], list[str]], quoted: Callable[[str], str]) -> str:
        """With no query, the table that `sheet` names, or the only one."""
        if self.reading.query is not None:
            return self.reading.query
        names = sorted(tables())
        if self.reading.sheet:
            names = [chosen_sheet("table", names, self.reading.sheet)]
        if len(names) != 1:
            listed = f"the tables {shorten(', '.join(map(repr, names)), 1000)}" if names else "no table"
            raise InputError(f"it has {listed}; say what to read with `query`")
        return f"SELECT * FROM {quoted(names[0])}"

    def _sqlite(self) -> Iterator[Batch]:
        reads = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
        listing = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
        address = f"{Path(self.place).resolve().as_uri()}?mode=ro"
        try:
            with contextlib.closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as database:
                # Even a read-only connection could write other files, by ATTACH or VACUUM INTO.
                database.set_authorizer(lambda action, name, *_: _verdict(sqlite3, action in reads, action, name))
                cursor = database.execute(self._text(lambda: [name for (name,) in database.execute(listing)], _quoted))
                yield from _fetched([column[0] for column in cursor.description or ()], cursor.fetchmany)
        except (sqlite3.Error, UnicodeError) as error:
            is_write = re.search("not authorized|authorization denied|one statement|readonly", str(error))
            raise InputError(_ONLY_READING if is_write else f"the database says: {shorten(error, 300)}") from None

    def _duckdb(self) -> Iterator[Batch]:
        # With no access to other files, a query can neither write one nor fetch an extension.
        config: Any = {"enable_external_access": False, "arrow_lossless_conversion": False}
        try:
            with duckdb.connect(str(self.place), read_only=True, config=config) as database:
                text = self._text(lambda: [name for (name,) in database.execute("SHOW TABLES").fetchall()], _quoted)
                if [statement.type for statement in database.extract_statements(text)] != [duckdb.StatementType.SELECT]:
                    raise InputError(_ONLY_READING)
                reader = database.sql(text).to_arrow_reader(1 << 14)  # `execute` would hold the whole result
                yield from in_batches(reader.schema, reader)
        except (duckdb.Error, OSError, UnicodeError) as error:
            raise InputError(f"the database says: {_first_line(error)}") from None

    def _server(self) -> Iterator[Batch]:
        if self.kind not in _SERVERS:
            raise InputError(f"a URL can start with s3, sqlite, duckdb, {', '.join(_SERVERS)}; got {self.kind!r}")
        driver, read_only = _SERVERS[self.kind]
        try:
            url = sqlalchemy.make_url(str(self.place)).set(drivername=driver)
        except sqlalchemy.exc.ArgumentError, ValueError:
            url = None
        if url is None or "@" in f"{url.host}{url.database}":  # part of a password would be sent out as a name
            raise InputError("the URL cannot be read; in a password, write @ as %40")
        try:
            with needs_extra("sql"):
                engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
            with engine.connect() as database:  # it rolls back at the end
                database.exec_driver_sql(read_only)
                inspector, quoted = sqlalchemy.inspect(database), engine.dialect.identifier_preparer.quote
                text = self._text(lambda: inspector.get_table_names() + inspector.get_view_names(), quoted)
                if not re.match(r"(?is)(?:\s|\(|--[^\n]*\n|/\*[^!M].*?\*/)*+(select|with|table|values)\b", text):
                    raise InputError(_ONLY_READING)
                # Both drivers refuse a second statement here, which could end the read-only transaction.
                result = database.execution_options(stream_results=True, no_parameters=True).exec_driver_sql(text)
                yield from _fetched(list(result.keys()), result.fetchmany)
        except (sqlalchemy.exc.SQLAlchemyError, TypeError, UnicodeError) as error:
            said = without_password(_first_line(getattr(error, "orig", None) or error))
            for secret in filter(None, [url.password, *url.normalized_query.get("password", ())]):
                said = re.sub(rf"(?<!\w){re.escape(unquote(str(secret)))}(?!\w)", "***", said)
            raise InputError(f"the database says: {said}") from None


def _verdict(sqlite3: Any, is_read: bool, action: int, name: str | None) -> int:
    """Opening a virtual table, such as json_each, counts as an update of the schema, which stays read-only."""
    is_opening = (action, name) in ((sqlite3.SQLITE_UPDATE, "sqlite_master"), (sqlite3.SQLITE_PRAGMA, "data_version"))
    return int(sqlite3.SQLITE_OK if is_read or is_opening else sqlite3.SQLITE_DENY)


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def _first_line(error: object) -> str:
    return shorten(str(error).strip().partition("\n")[0], 300)


def _column(name: str, cells: Sequence[Any]) -> pl.Series:
    """An exact number stays text if it is too long for a float, as some identifiers are."""
    if Decimal in map(type, cells):
        cells = [_number(cell) if type(cell) is Decimal else cell for cell in cells]
    return series_of(name, cells)


def _number(cell: Decimal) -> int | float:
    return int(cell) if cell.as_tuple().exponent == 0 else float(cell)


def _fetched(names: list[str], fetch: Callable[[int], Sequence[Any]]) -> Iterator[Batch]:
    if not names:
        raise InputError(_ONLY_READING)
    names, step = unique_names(names), 1 + _CELLS_A_FETCH // len(names)
    while True:
        rows = fetch(step)
        columns = zip(*rows, strict=True) if rows else [()] * len(names)
        yield Batch(pl.DataFrame([_column(name, cells) for name, cells in zip(names, columns, strict=True)]))
        if len(rows) < step:
            return
