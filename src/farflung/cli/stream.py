"""Scoring CSV or JSON Lines from a pipe: whatever lines have arrived form a batch, and none waits for more."""

import codecs
import contextlib
import io
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import polars as pl

from farflung._util.errors import InputError, RowError
from farflung.cli.terminal import complain
from farflung.io.cells import Spelling, find_name, name_key
from farflung.io.delimited import LONGEST_LINE, Dialect, find_dialect
from farflung.io.formats import Reading, encoding_of, json_record, shows_encoding
from farflung.io.frames import complete_records
from farflung.io.layout import HEAD_ROWS
from farflung.jobs.predict import Results
from farflung.model.reasons import Explained

_MOST_BYTES = 1 << 20
_TOO_LONG = "\0"


def _arrivals(pipe: Any, encoding: str | None) -> Iterator[str]:
    """The whole lines that have arrived. One that is too long is replaced by a mark."""
    with contextlib.suppress(ImportError, AttributeError, OSError):  # a larger pipe gives larger batches, on Linux
        import fcntl

        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _MOST_BYTES)
    decoder, newlines, unfinished = None, io.IncrementalNewlineDecoder(None, True), ""
    while arrived := pipe.read1(_MOST_BYTES):
        if decoder is None and (encoding or shows_encoding(arrived)):
            try:
                whole_lines = arrived[: arrived.rfind(b"\n") + 1]
                decoder = codecs.getincrementaldecoder(encoding or encoding_of(whole_lines))("replace")
            except LookupError:
                raise InputError(f"there is no encoding {encoding!r}") from None
        text = newlines.decode(decoder.decode(arrived) if decoder else arrived.decode())
        if unfinished == _TOO_LONG:
            text = text[text.find("\n") :] if "\n" in text else ""
        end = text.rfind("\n") + 1
        if end:
            yield unfinished + text[:end]
        unfinished = text[end:] if end else unfinished + text
        unfinished = _TOO_LONG if len(unfinished) > LONGEST_LINE else unfinished
    if unfinished:
        yield unfinished + "\n"


class Stream:
    def __init__(self, results: Results, reading: Reading, spelling: Spelling) -> None:
        self.output, self.reading, self.spelling = results, reading, spelling
        self.plan = results.model.table_plan
        self.dialect: Dialect | None = None
        self.is_json = False
        self.lines = self.rows = self.bad_lines = 0

    def results(self, pipe: Any) -> Iterator[tuple[int, Explained]]:
        nothing = pl.DataFrame(schema=dict.fromkeys(self.plan.names, pl.String))
        header = self.output.of(nothing, self.output.model.judge(nothing), np.arange(0))
        is_first = True
        for block in _arrivals(pipe, self.reading.encoding):
            while block and not (self.dialect or self.is_json):
                block = self._after_header(block)
            for result in self._batches(block) if block else ():
                is_first = False
                yield result
        if is_first:
            yield 0, header

    def _after_header(self, block: str) -> str:
        """Learn the format from the first line, unless that is empty or a title."""
        line, _, rest = block.partition("\n")
        if line.lstrip().startswith("{"):
            self.is_json = True
            return block
        if line.startswith("# ") and all(name_key(name) in name_key(line) for name in self.plan.names):
            line = line[2:]  # a header as NumPy writes it
        if line.strip(" \t,;") and not line.startswith(("# ", "//")):
            dialect, skipped = find_dialect([line + "\n"], self.reading.separator, self.reading.header, self.plan.names)
            is_named = any(find_name(name, dialect.names) for name in self.plan.names)
            if (
                is_named
                or len(dialect.names) >= len(self.plan.names)
                or self.lines > HEAD_ROWS
                or not line[0].isalpha()
            ):
                self.plan.select(dialect.frame([]))
                self.dialect = dialect
                if not skipped:
                    return block
        self.lines += 1
        return rest

    def _complain(self, line: int, problem: str) -> None:
        self.bad_lines += 1
        complain(f"line {line} {problem}")

    def _batches(self, block: str) -> Iterator[tuple[int, Explained]]:
        count = block.count("\n")
        frame = self.dialect.quickly(block) if self.dialect and count > 20 else None
        if frame is not None and len(frame) == count and frame.to_series().null_count() == 0:
            places = np.arange(1, count + 1)[:, None] + [self.lines, self.rows]
            self.lines, self.rows = self.lines + count, self.rows + count
            yield from self._judged(lambda some: frame[some], places, slice(0, count))
            return
        records, numbers = [], []
        for line in block[:-1].split("\n"):
            self.lines += 1
            try:
                record = self._record(line)
            except InputError as error:
                self.rows += 1
                self._complain(self.lines, str(error))
                continue
            if record is not None:
                self.rows += 1
                records.append(record)
                numbers.append((self.lines, self.rows))
        if records:
            yield from self._judged(lambda some: self._frame(records[some]), np.array(numbers), slice(0, len(records)))

    def _record(self, line: str) -> Any:
        if line == _TOO_LONG:
            raise InputError(f"is longer than {LONGEST_LINE:,} characters")
        if self.dialect is None:
            return json_record(line) if line.strip() else None
        _, cells = next(self.dialect.split([line + "\n"]))
        if not any(cell.strip() for cell in cells) or cells == self.dialect.names:  # files joined by `cat`
            return None
        if problem := "opens a quote that it does not close" * cells[-1].endswith("\n") or self.dialect.problem(cells):
            raise InputError(problem)
        return cells

    def _frame(self, records: list[Any]) -> pl.DataFrame:
        if self.dialect:
            return self.dialect.frame(records)
        return complete_records(records, self.plan.names, self.plan.loose, self.plan.id)

    def _judged(
        self, cells: Callable[[slice], pl.DataFrame], places: np.ndarray, some: slice
    ) -> Iterator[tuple[int, Explained]]:
        """`places` has each record's line and row. A batch with a bad row is halved until that row is alone."""
        try:
            frame = cells(some)
            verdicts = self.output.model.judge(frame, self.spelling, strict=True)
        except RowError as error:
            if some.stop - some.start == 1:
                self._complain(places[some.start, 0], error.problem)
                return
        else:
            yield len(frame), self.output.of(frame, verdicts, places[some, 1])
            return
        middle = (some.start + some.stop) // 2
        yield from self._judged(cells, places, slice(some.start, middle))
        yield from self._judged(cells, places, slice(middle, some.stop))
