"""A model that follows its file."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from farflung.model.file import load_model

_SECONDS_BETWEEN_LOOKS = 0.25


class LiveModel:
    """`model` is always loaded and warm. A request takes it once, so a switch never shows in the middle of one."""

    def __init__(self, path: Path, n_jobs: int | None, log: Callable[[str], None], device: str | None = None) -> None:
        self.path, self.n_jobs, self.log, self.device = path, n_jobs, log, device
        self.switches = self.failures = 0
        self._seen = self._fingerprint()
        self.model = load_model(self.path, n_jobs=self.n_jobs, device=self.device)

    def _fingerprint(self) -> tuple[int, ...]:
        try:
            status = self.path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def follow(self) -> None:
        threading.Thread(target=self._watch, name="farflung-watch", daemon=True).start()

    def _watch(self) -> None:
        while True:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            if (fingerprint := self._fingerprint()) != self._seen:
                self._seen = fingerprint
                try:
                    self.model = load_model(self.path, n_jobs=self.n_jobs, device=self.device)
                except Exception as error:  # whatever is wrong with the new file, the service goes on
                    self.failures += 1
                    self.log(f"Keeping the old model: {'out of memory. ' * isinstance(error, MemoryError)}{error}")
                else:
                    self.switches += 1
                    self.log(f"Switched to the new {self.path}.")
