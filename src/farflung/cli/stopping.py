"""Ctrl-C, SIGTERM and a closed terminal: a command leaves nothing half-written, and a stream keeps its results."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from queue import SimpleQueue
from typing import NoReturn

from farflung._util.files import discard_unfinished
from farflung._util.memory import make_do_under_ulimit
from farflung._util.safe_text import harmless

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
_ECHO_SECONDS = 1  # `timeout` and wrappers pass on a signal that the whole process group has had too


class _Stopped(Exception):
    """Not the end of the input, at which half a line would count as a row."""


class StoppablePipe:
    """Input that a signal ends, once some of it has been answered. A thread of its own does the waiting."""

    answering: StoppablePipe | None = None

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._is_stopped = descriptor, False
        self._wanted, self._arrived = SimpleQueue[int](), SimpleQueue[bytes | OSError]()
        threading.Thread(target=self._fetch, name="farflung-input", daemon=True).start()

    def _fetch(self) -> None:
        while True:
            try:
                self._arrived.put(os.read(self._descriptor, self._wanted.get()))
            except OSError as error:
                self._arrived.put(error)

    def fileno(self) -> int:
        return self._descriptor

    def read1(self, size: int) -> bytes:
        self._wanted.put(size)
        arrived = self._arrived.get()
        if self._is_stopped:
            raise _Stopped
        if isinstance(arrived, OSError):
            raise arrived
        return arrived

    def read(self) -> bytes:
        return b"".join(iter(lambda: self.read1(1 << 20), b""))

    def stop(self) -> None:
        self._is_stopped = True
        self._arrived.put(b"")

    def until_stopped[Item](self, results: Iterable[Item]) -> Iterator[Item]:
        with contextlib.suppress(_Stopped):
            for result in results:
                StoppablePipe.answering = self
                yield result


def _end(number: int, error: BaseException | None = None) -> NoReturn:
    discard_unfinished()
    with contextlib.suppress(OSError):  # the terminal may be gone
        if error:
            os.write(2, f"farflung: error: {harmless(str(error))}\n".encode(errors="replace"))
        os.write(2, b"\n\x1b[?25hInterrupted.\n" if os.isatty(2) else b"Interrupted.\n")
    if number != signal.SIGINT:  # a service manager takes an exit status for a failure, but not its own signal
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    os._exit(128 + number)


def run_until_stopped(work: Callable[[], None]) -> None:
    """Work on another thread, so that a signal is heard even while a library is busy. A second one ends it at once."""
    make_do_under_ulimit()
    heard: list[tuple[int, float]] = []

    def hear(number: int, _: object) -> None:
        heard.append((number, time.monotonic()))
        if StoppablePipe.answering:
            StoppablePipe.answering.stop()
        if not StoppablePipe.answering or heard[-1][1] > heard[0][1] + _ECHO_SECONDS:
            for other in usual:
                signal.signal(other, signal.SIG_IGN)
            _end(number)

    # `nohup` and a shell's `&` have asked for some to be ignored.
    usual = {number: handler for number in _SIGNALS if (handler := signal.getsignal(number)) != signal.SIG_IGN}
    try:
        for number in usual:
            signal.signal(number, hear)
        running = ThreadPoolExecutor(1).submit(work)
        while not running.done():
            wait([running], timeout=0.1)  # another thread may have received the signal
        if heard:
            _end(heard[0][0], running.exception())
        running.result()
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
