"""One thread pool for all kernels. It is safe to call from several threads at once and after a fork."""

import functools
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from numbers import Integral

lazy from joblib import cpu_count  # it honours CPU affinity and container quotas

from farflung._util import progress
from farflung._util.errors import InputError

# Short enough for Ctrl-C and a progress bar, long enough to make the time spent holding the GIL negligible.
_SECONDS_A_CALL = 0.02
_CLOCK_TICK = 1e-9  # seconds; a call may take too little time to measure
_MOST_THREADS = 1024


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="farflung")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


@functools.cache
def _cores() -> int:
    return int(cpu_count())


def thread_count(n_jobs: int | None) -> int:
    """Threads for `n_jobs`: None and -1 mean all cores, -2 all but one, and so on."""
    if n_jobs is None:
        return _cores()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(f"`n_jobs` must be a whole number other than 0, or None for all cores; got {n_jobs!r}")
    return min(int(n_jobs), _MOST_THREADS) if n_jobs > 0 else max(1, _cores() + 1 + int(n_jobs))


def for_each_thread[Result](make: Callable[[], Result]) -> Callable[[], Result]:
    """A function that gives each thread what `make` made on that thread's first call."""
    made = functools.cache(lambda _: make())
    return lambda: made(threading.get_ident())


def in_chunks[Result](
    job: Callable[[int, int], Result],
    total: int,
    threads: int,
    grain: int,
    most: int = 1 << 62,
    step: str = "",
) -> list[Result]:
    """Call `job(start, stop)` over `range(total)`, and return the results in order.

    Chunks are multiples of `grain`, up to `most`, and adapt to how long they take.
    """
    if total <= grain:
        return [job(0, total)]
    results: dict[int, Result] = {}
    lock = threading.Lock()
    report = progress.listener.get() if step else None
    claimed, unstarted = 0, min(threads, -(-total // grain)) - 1
    helpers: list[Future[None]] = []

    def work(again: Callable[..., None]) -> None:
        """It is given itself, since a closure that named it would keep every result until a garbage collection."""
        nonlocal claimed, unstarted
        size = grain
        try:
            # Each thread wakes two more while there is work left, so a short job does not pay for waking them all.
            with lock:
                waking = min(2, unstarted) if claimed < total else 0
                unstarted -= waking
            helpers.extend(_pool().submit(again, again) for _ in range(waking))
            while True:
                with lock:
                    start = claimed
                    share = (total - start) // (2 * threads - 1)
                    claimed = stop = min(total, start + max(1, min(size, share, most) // grain) * grain)
                if start == total:
                    return
                began = time.perf_counter()
                results[start] = job(start, stop)
                speedup = _SECONDS_A_CALL / (time.perf_counter() - began + _CLOCK_TICK)
                size = int((stop - start) * min(speedup, 8))
                if report:
                    report(step, start, total)
        finally:
            with lock:
                claimed = total  # an error or Ctrl-C in one thread stops the others

    work(work)
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    if report:
        report(step, total, total)
    return [results[start] for start in sorted(results)]
