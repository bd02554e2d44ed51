"""The one reader of text. A live stream is a file whose bad lines are reported and passed over."""

import itertools
from collections import deque
from collections.abc import Iterator

import numpy as np

from farflung._util.errors import InputError
from farflung.io import arff, delimited, json_text, zeek
from farflung.io.batch import CELLS_A_BATCH, BadLine, Batch, Reading, Skips
from farflung.io.layout import HEAD_ROWS
from farflung.io.line_format import Following, LineFormat, NoRow, Remark
from farflung.io.text import check_line, is_spoilt, line_count

_REMARKS = ("%", "#", "//", "```")
_FEWEST_FOR_POLARS = 20
_MOST_CELLS = 2 * CELLS_A_BATCH


class _Lines:
    """Blocks of text, which can also be taken a line at a time, and looked into beforehand."""

    def __init__(self, blocks: Iterator[str]) -> None:
        self._blocks = blocks
        self._ahead: deque[str] = deque()  # blocks
        self.current: deque[str] = deque()  # the lines that are left of a block that is being taken apart
        self.number = 0  # of the last line taken

    def peek(self) -> Iterator[str]:
        """The lines to come. It waits for no more of them than are asked for."""
        yield from self.current
        for place in itertools.count():
            if place == len(self._ahead):
                if (block := next(self._blocks, None)) is None:
                    return
                self._ahead.append(block)
            block, start = self._ahead[place], 0
            while end := block.find("\n", start) + 1:
                yield block[start : end - 1]
                start = end

    def skip(self, count: int) -> None:
        """Pass over some lines that have been looked at."""
        self.number += count
        while count:
            *skipped, rest = self._ahead.popleft().split("\n", count)
            count -= len(skipped)
            if rest:
                self._ahead.appendleft(rest)

    def block(self) -> str:
        return self._ahead.popleft() if self._ahead else next(self._blocks, "")

    def take_apart(self, block: str) -> bool:
        self.current.extend(block.split("\n")[:-1])
        return bool(block)

    def take(self) -> Iterator[str]:
        """The next lines, even past the end of the block."""
        while self.current or self.take_apart(self.block()):
            self.number += 1
            yield check_line(self.current.popleft())


def _is_content(line: str) -> bool:
    return bool(line.strip()) and not line.startswith(_REMARKS)


def _format(lines: _Lines, reading: Reading, live: bool) -> LineFormat | None:
    """None for a JSON document, which cannot be read by lines."""
    if next(lines.peek(), "").startswith("#separator "):
        return zeek.Zeek(lines.peek())
    # A header may start like a remark, and a live stream's first row must not wait for what follows it.
    searched = itertools.islice(lines.peek(), 100 * HEAD_ROWS)
    opening = next((line for line in searched if _is_content(line) or (live and delimited.is_row(line))), "")
    if json_text.is_json(opening):
        contents = filter(_is_content, lines.peek())
        is_alone = live or next(itertools.islice(contents, 1, None), None) is None
        is_whole = json_text.is_document(opening, is_alone, reading.expected, live)
        return None if is_whole else json_text.JsonLines(reading, live)
    if opening.lower().split()[:1] == ["@relation"]:
        return arff.Arff(lines.peek())
    head = list(itertools.islice(delimited.until_data(lines.peek(), reading) if live else lines.peek(), HEAD_ROWS))
    if any("\0" * 3 in line for line in head):
        raise InputError("it is neither text nor a Parquet, Arrow, Excel, NumPy, zip, SQLite or DuckDB file")
    return delimited.Delimited(head, reading, live)


class TextTable:
    def __init__(self, blocks: Iterator[str], reading: Reading, live: bool = False) -> None:
        self._lines, self._reading, self._live = _Lines(blocks), reading, live
        self._format = _format(self._lines, reading, live)
        self._remarks: list[BadLine] = []  # bad lines, unless no row follows them
        self._bad: list[BadLine] = []

    @property
    def may_have_totals(self) -> bool:
        return isinstance(self._format, delimited.Delimited)

    def batches(self) -> Iterator[Batch]:
        """A stream's notes come as they arise, and a file's at its end, so that there is one for each reason."""
        lines, form = self._lines, self._format
        if form is None:
            yield from json_text.read_document("".join(iter(lines.block, "")), self._reading)
            return
        lines.skip(form.first_line)
        skips = form.skips
        while block := lines.block():
            quick = self._quickly(form, block)
            for batch in map(form.tidied, [quick] if quick else self._by_line(form, block, skips)):
                yield self._with_notes(batch, form) if self._live else batch
        skips.add("a remark after the last row", *(number for number, _ in self._remarks))
        yield self._with_notes(Batch(form.frame([]), form.traits, lines=np.arange(0)), form)

    def _with_notes(self, batch: Batch, form: LineFormat) -> Batch:
        notes, form.notes, bad, self._bad = [*form.notes, *form.skips.notes()], [], sorted(self._bad), []
        return batch._replace(notes=notes, bad_lines=bad)

    def _quickly(self, form: LineFormat, block: str) -> Batch | None:
        count = line_count(block)
        if count < _FEWEST_FOR_POLARS or self._remarks:
            return None
        numbers = np.arange(count) + self._lines.number + 1
        if (cells := form.quickly(block)) is not None:
            if len(cells) < count and not self._live:  # some cells have several lines
                lengths = 1 + sum(column.str.count_matches("\n").fill_null(0).to_numpy() for column in cells)
                numbers = numbers[np.cumsum(lengths) - lengths] if np.sum(lengths) == count else numbers
        elif len(form.names) > 1 and (block.startswith("\n") or "\n\n" in block):  # blank lines alone may be odd
            lines = block.split("\n")[:-1]
            numbers = numbers[np.fromiter(map(bool, lines), bool, count)]
            cells = form.quickly("\n".join([*filter(None, lines), ""])) if len(numbers) else None
        if cells is None or len(cells) != len(numbers):
            return None
        self._lines.number += count
        return Batch(cells, form.traits, lines=numbers)

    def _by_line(self, form: LineFormat, block: str, skips: Skips) -> Iterator[Batch]:
        lines, records, numbers, check = self._lines, list[object](), list[int](), is_spoilt(block)
        more = Following() if self._live else lines
        lines.take_apart(block)
        current = lines.current
        while current:
            if len(records) * len(form.names) > _MOST_CELLS and not self._live:  # a short sparse line has many
                yield Batch(form.frame(records), form.traits, lines=np.array(numbers, np.int64))
                records, numbers = [], []
            line = current.popleft()
            lines.number = number = lines.number + 1
            try:
                record = form.record(check_line(line) if check else line, more)
            except NoRow as reason:
                skips.add(str(reason), number)
            except Remark as error:
                self._remarks.append(BadLine(number, str(error)))
                if len(self._remarks) > HEAD_ROWS:
                    self._refuse()
            except InputError as error:
                self._refuse(BadLine(number, str(error)))
            else:
                if record is not None:
                    if self._remarks:
                        self._refuse()
                    records.append(record)
                    numbers.append(number)
            check = check or lines.number > number
        yield Batch(form.frame(records), form.traits, lines=np.array(numbers, np.int64))

    def _refuse(self, *bad: BadLine) -> None:
        self._bad += [*self._remarks, *bad]
        self._remarks = []
        if not self._live:
            raise InputError("line {} {}".format(*self._bad[0]))
