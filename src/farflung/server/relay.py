"""An event loop that a slow request cannot hold up, and that costs a quick one no hand-over between threads.

Nothing tells beforehand how long a row will take. So the thread that drives the loop lays it down to do a job itself,
and takes it up again afterwards. If the job drags on, a new thread has taken the loop meanwhile.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

MOST_AT_ONCE = 64

_PATIENCE_SECONDS = 0.02


def _attempt(job: Callable[[], Any], future: asyncio.Future[Any]) -> Callable[[], None]:
    """Do a job, and return what tells the loop of its outcome."""
    try:
        settle = partial(future.set_result, job())
    except BaseException as error:  # a panic in polars is no Exception
        settle = partial(future.set_exception, error)
    return lambda: None if future.cancelled() else settle()


class Relay:
    def __init__(self) -> None:
        self._loop, self._baton = asyncio.new_event_loop(), threading.Lock()
        self._waiting: deque[tuple[Callable[[], Any], asyncio.Future[Any]]] = deque()
        self._begun = 0
        self._places = asyncio.Semaphore(MOST_AT_ONCE)
        self._pool = ThreadPoolExecutor(MOST_AT_ONCE, thread_name_prefix="farflung-request")

    async def do[Result](self, job: Callable[[], Result], is_small: bool) -> Result:
        """A job that is known to be large goes to another thread at once, as does one from another server's loop."""
        async with self._places:
            if (loop := asyncio.get_running_loop()) is not self._loop or not is_small:
                return await loop.run_in_executor(self._pool, job)
            future: asyncio.Future[Result] = self._loop.create_future()
            self._waiting.append((job, future))
            self._loop.stop()
            return await future

    def _drive(self) -> None:
        """Called with the baton held."""
        while True:
            if self._waiting:
                self._loop.stop()  # after one round
            self._loop.run_forever()
            job, self._begun = self._waiting.popleft(), self._begun + 1
            self._baton.release()
            settle = _attempt(*job)
            if not self._baton.acquire(blocking=False):
                self._loop.call_soon_threadsafe(settle)
                return
            settle()

    def run(self, main: Coroutine[Any, Any, None]) -> None:
        """Until `main` ends. The calling thread only keeps watch, so it is free to hear signals."""
        task, seen = self._loop.create_task(main), self._begun
        while not task.done():
            if seen == self._begun and self._baton.acquire(blocking=False):
                threading.Thread(target=self._drive, name="farflung-loop", daemon=True).start()
            seen = self._begun
            time.sleep(_PATIENCE_SECONDS)
        task.result()
