"""How much more memory this process may take: the least of what the machine, its containers and `ulimit` allow."""

import contextlib
import ctypes
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import psutil

from farflung._util.errors import TooLargeError

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, which version 2 leaves blank: the file with the limit, and the counts of what cannot be given back.
_VERSIONS = {"": ("memory.max", ("anon", "shmem")), "memory": ("memory.limit_in_bytes", ("total_rss", "total_shmem"))}
_M_ARENA_MAX = -8
_FOR_LIBRARIES = 0.35e9  # the address space that threads and compiled code take, in the smallest job
_FOR_IMPORTS = 0.45e9  # at the least; more cores take more


def _left_in_groups() -> Iterator[int]:
    """Any group above ours may have the limit. In a container only the topmost folder exists, and is ours."""
    with contextlib.suppress(OSError):
        for _, controllers, group in (line.split(":", 2) for line in _OWN_GROUPS.read_text().splitlines()):
            for controller in _VERSIONS.keys() & controllers.split(","):
                (limit, held), own = _VERSIONS[controller], Path(group.lstrip("/"))
                for folder in (_GROUPS / controller / one for one in (own, *own.parents)):
                    with contextlib.suppress(OSError, ValueError):  # the latter for "max"
                        most = int((folder / limit).read_text())
                        counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                        yield most - sum(int(counts.get(name, 0)) for name in held)


def _left_under_ulimit() -> Iterator[int]:
    if sys.platform == "linux":  # the others do not enforce these
        process = psutil.Process()
        used = process.memory_info()
        for kind, size in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (most := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield most - size


def make_do_under_ulimit(before_imports: bool = False) -> None:
    """For a command, before its threads start. polars and LLVM end the process when they are denied memory."""
    if (left := min(_left_under_ulimit(), default=None)) is None:
        return
    if left < (needed := _FOR_LIBRARIES + before_imports * _FOR_IMPORTS):
        raise TooLargeError(f"ulimit leaves {left / 1e9:.2f} GB of memory, and any job needs {needed / 1e9} GB")
    with contextlib.suppress(AttributeError):  # glibc would set aside 64 MiB of it for each thread
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    import_module("llvmlite.binding")  # now, or a table might take the room that it needs


def free_memory() -> int:
    return max(0, min([psutil.virtual_memory().available, *_left_in_groups(), *_left_under_ulimit()]))
