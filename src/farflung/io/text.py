"""Bytes as blocks of whole lines, from a file or from a pipe."""

import codecs
import contextlib
import io
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO

import numpy as np
lazy import chardet

from farflung._util.errors import InputError

LONGEST_LINE = 1 << 24

_BLOCK = 1 << 22
_ARRIVAL = 1 << 20
_COUNTED_AT_ONCE = 1 << 16  # a larger mask would be fresh memory each time, which costs more than the counting
_DETECTED_BYTES = 1 << 24
# A table has too little prose to tell legacy code pages apart, so only the commonest is on the list.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
# Half of a surrogate pair is no text, so it can mark a line that is unusable. Bytes that do not decode become such too.
_TOO_LONG = "\udbff\udbff"
_UNDECODED = "\udcff"
_MARK = re.compile("[\ud800-\udfff]")


def encoding_of(stream: BinaryIO) -> str:
    guess = chardet.detect(stream.read(_DETECTED_BYTES + 1), max_bytes=_DETECTED_BYTES, include_encodings=_ENCODINGS)
    stream.seek(0)
    if guess["encoding"] is None:
        raise InputError("it is neither text nor a Parquet, Arrow, Excel, NumPy, zip, SQLite or DuckDB file")
    return guess["encoding"].lower().replace("ascii", "utf-8")


def is_spoilt(text: str) -> bool:
    return not text.isascii() and bool(_MARK.search(text))


def occurrences(text: bytes, character: str) -> int:
    """Of an ASCII character in UTF-8. NumPy counts several times as fast as Python."""
    codes = np.frombuffer(text, np.uint8)
    starts = range(0, len(codes), _COUNTED_AT_ONCE)
    return int(sum(np.count_nonzero(codes[start : start + _COUNTED_AT_ONCE] == ord(character)) for start in starts))


def line_count(block: str) -> int:
    is_short = len(block) < _COUNTED_AT_ONCE
    return block.count("\n") if is_short else occurrences(block.encode(errors="surrogatepass"), "\n")


def check_line(line: str) -> str:
    """The error's text follows the words "line N"."""
    if line == _TOO_LONG:
        raise InputError(f"is longer than {LONGEST_LINE:,} characters")
    if is_spoilt(line):
        raise InputError("does not decode; name the text's encoding with `encoding`")
    return line


def file_blocks(stream: BinaryIO, encoding: str) -> Iterator[str]:
    is_json = stream.read(64).lstrip().startswith((b"[", b"{"))  # a whole document is often one line
    stream.seek(0)
    return _blocks(partial(stream.read, _BLOCK), encoding, 1 << 62 if is_json else LONGEST_LINE)


def live_blocks(pipe: Any, encoding: str, start: bytes = b"") -> Iterator[str]:
    """Whatever whole lines have arrived, without waiting for more. `start` has been read already."""
    with contextlib.suppress(ImportError, AttributeError, OSError):  # a larger pipe gives larger batches, on Linux
        import fcntl

        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _ARRIVAL)
    waiting = [start] if start else []
    return _blocks(lambda: waiting.pop() if waiting else pipe.read1(_ARRIVAL), encoding, LONGEST_LINE)


def _decoded(read: Callable[[], bytes], encoding: str) -> Iterator[str]:
    try:
        "".encode(encoding)  # refuses codecs that are not for text
        errors = "surrogatepass" if re.match("utf-(16|32)", codecs.lookup(encoding).name) else "surrogateescape"
    except LookupError, ValueError:
        raise InputError(f"there is no encoding {encoding!r}") from None
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), translate=True)
    try:
        yield from map(decoder.decode, iter(read, b""))
    except UnicodeError:
        raise InputError(f"it does not decode as {encoding}; name its encoding with `encoding`") from None
    try:
        yield decoder.decode(b"", final=True)
    except UnicodeError:  # it ends in the middle of a character
        yield _UNDECODED


def _blocks(read: Callable[[], bytes], encoding: str, longest: int) -> Iterator[str]:
    unfinished = ""
    for text in _decoded(read, encoding):
        rest_of_line = text.find("\n") % (len(text) + 1) if unfinished else 0  # all of it, if it has no end
        if unfinished == _TOO_LONG or len(unfinished) + rest_of_line > longest:
            unfinished, text = _TOO_LONG, text[rest_of_line:]
        if end := text.rfind("\n") + 1:
            yield _without_marks(unfinished + text[:end])
        unfinished = text[end:] if end else unfinished + text
    if unfinished:
        yield _without_marks(unfinished + "\n")


def _without_marks(block: str) -> str:
    """Files that were joined have a byte-order mark each."""
    return block.removeprefix("\ufeff").replace("\n\ufeff", "\n")
