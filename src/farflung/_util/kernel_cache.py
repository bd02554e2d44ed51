"""Where machine code is kept between runs.

Numba's own cache misses an edit to a function that a kernel calls, and runs a damaged file. Here a folder is named
after all the source that its kernels may call, and each file starts with its checksum.
"""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).parents[1]

# The folders that hold kernels, and those whose source each one's kernels may call.
_CALLED = {"search": ["search"], "methods": ["search", "methods"], "encoding/learned": ["encoding/learned"]}

failed_writes: list[OSError] = []  # a job goes on without them


def kernel_sources(source: Path) -> list[Path]:
    """Every file that may hold a function or a constant that is compiled into the kernels of one."""
    (group,) = (called for folder, called in _CALLED.items() if source.is_relative_to(_PACKAGE / folder))
    called = sorted(other for folder in group for other in (_PACKAGE / folder).rglob("*.py"))
    return [_PACKAGE / "_util/jit.py", _PACKAGE / "_util/compiler.py", *called]


def _current_digests() -> dict[str, str]:
    sources = {folder: b"".join(map(Path.read_bytes, kernel_sources(_PACKAGE / folder))) for folder in _CALLED}
    return {folder: hashlib.sha256(source).hexdigest()[:16] for folder, source in sources.items()}


_DIGESTS = _current_digests()  # on import, since an upgrade may replace the files under a running process


def _digest(package: str) -> str:
    return next(digest for folder, digest in _DIGESTS.items() if f"farflung/{folder}" in package.replace(".", "/"))


def usual_root() -> Path:
    return Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("farflung"))


def writable_root() -> Path | None:
    for root in (usual_root(), _PACKAGE / "__pycache__"):
        with contextlib.suppress(OSError):
            root.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=root).close()
            return root
    return None


def _folders(package: str) -> list[Path]:
    """The usual one is read even if it cannot be written, as in an image."""
    return [root / _digest(package) for root in dict.fromkeys([usual_root(), writable_root()]) if root]


def has_kernels(package: str) -> bool:
    """Whether any of a package's kernels have been kept."""
    with contextlib.suppress(OSError):
        return any(any(folder.glob(f"{package}.*")) for folder in _folders(package))
    return False


def read(package: str, name: str) -> bytes | None:
    """What was written under a name, unless it is missing or damaged."""
    for folder in _folders(package):
        with contextlib.suppress(OSError):
            content = (folder / name).read_bytes()
            if content[:32] == hashlib.sha256(content[32:]).digest():
                return content[32:]
    return None


def write(package: str, name: str, content: bytes) -> None:
    """A file that is half written fails its checksum, so neither a crash nor another writer can do harm."""
    folder = (writable_root() or usual_root()) / _digest(package)
    try:
        if _current_digests() == _DIGESTS:  # or the kernel may be a mixture of two versions
            folder.mkdir(exist_ok=True)
            (folder / name).write_bytes(hashlib.sha256(content).digest() + content)
    except OSError as error:
        failed_writes.append(error)
