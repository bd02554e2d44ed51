"""Reaching a Dask scheduler, or starting a cluster on this machine that leaves nothing behind."""

import contextlib
import logging
import multiprocessing.util
from collections.abc import Iterator
from pathlib import Path

import dask
from distributed import Client, Nanny, Status
from distributed.comm import get_address_host_port

from farflung._util.errors import InputError
from farflung._util.files import if_cut_short, scratch_folder
from farflung._util.safe_text import without_password
from farflung.search import thread_count

_CONNECT_SECONDS = 10


def remote_cluster(address: str) -> Client:
    shown = without_password(address)
    try:
        if not address.startswith("inproc://") and not 0 < get_address_host_port(address, strict=False)[1] < 1 << 16:
            raise ValueError("no such port")
    except ValueError, NotImplementedError:
        raise InputError(
            f"`cluster` must be 'local' or the address of a Dask scheduler, such as tcp://host:8786; got {shown!r}"
        ) from None
    try:
        return Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, TypeError) as error:  # the latter for TLS without certificates
        raise InputError(f"cannot reach a Dask scheduler at {shown}: {str(error).replace(address, shown)}") from None


def _end_workers(nannies: list[Nanny]) -> None:
    """Before their folder is removed, so that none writes to it again."""
    logging.disable()  # Dask would tell of each death
    for nanny in nannies:
        nanny.status = Status.closing  # or it would start another
    for worker in multiprocessing.active_children():
        worker.kill()
        worker.join()
    multiprocessing.util._run_finalizers(0)  # type: ignore[attr-defined]  # as at exit, or Python warns of their locks


@contextlib.contextmanager
def local_cluster(n_jobs: int | None) -> Iterator[Path]:
    """Yield a folder that its workers can see."""
    nannies: list[Nanny] = []
    with scratch_folder() as scratch, if_cut_short(lambda: _end_workers(nannies)):
        settings: dict[str, object] = {
            "distributed.scheduler.http.routes": [],
            "distributed.worker.http.routes": [],
            "temporary-directory": dask.config.get("temporary-directory", None) or str(scratch),  # for spilled rows
        }
        options = {
            "threads_per_worker": 1,
            "dashboard_address": "127.0.0.1:0",
            "scheduler_kwargs": {"dashboard": False},
            "silence_logs": logging.CRITICAL,
        }
        with dask.config.set(settings), Client(n_workers=thread_count(n_jobs), host="127.0.0.1", **options) as client:
            nannies += client.cluster.workers.values()
            yield scratch
