"""Objects in S3, or in a store that speaks its protocol. Each process finds its own credentials, so none is sent."""

import contextlib
import functools
import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from pyarrow import fs

from farflung._util.errors import InputError
from farflung.io.cells import shorten

_SETTINGS = (
    *("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_REGION", "AWS_DEFAULT_REGION"),
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
)


@functools.lru_cache(8)
def _connect(bucket: str, *settings: str | None) -> Any:
    own_endpoint, endpoint, region, default_region, key, secret, token = settings
    endpoint = own_endpoint or endpoint
    region = region or default_region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket))
    keys = {"access_key": key, "secret_key": secret, "session_token": token} if key and secret else {}
    return fs.S3FileSystem(endpoint_override=endpoint, region=region, **keys)


@contextlib.contextmanager
def _store(path: str) -> Iterator[Any]:
    try:
        yield _connect(path.partition("/")[0], *(os.environ.get(name) or None for name in _SETTINGS))
    except (OSError, ValueError) as error:
        raise InputError(f"S3 says: {shorten(' '.join(str(error).split()), 300)}") from None


@dataclass(frozen=True)
class S3Object:
    path: str  # the bucket and the key

    def open(self) -> Any:
        with _store(self.path) as store:
            return store.open_input_file(self.path)


def _pattern(text: str) -> re.Pattern[str]:
    """As on a disk, `*` stays within a folder and `**/` is any number of folders."""
    signs = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = re.findall(r"\*\*/?|\[!?\w[\w-]*\]|.", text)
    return re.compile("".join(signs.get(p) or (p.replace("!", "^") if len(p) > 1 else re.escape(p)) for p in parts))


def objects_at(path: str) -> tuple[PurePosixPath | None, list[PurePosixPath]]:
    """The folder that was searched, or None if `path` is an object, and the objects in it that are not empty."""
    path = path.rstrip("/")
    if "@" in path.partition("/")[0]:
        raise InputError("give S3's keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and not in the URL")
    with _store(path) as store:
        if store.get_file_info(path).type == fs.FileType.File:
            return None, [PurePosixPath(path)]
        folder = re.split(r"/[^/]*[*?[]", path)[0]
        found = store.get_file_info(fs.FileSelector(folder, allow_not_found=True, recursive=True))
    pattern = _pattern(path if glob.has_magic(path) else f"{path}/**")
    return PurePosixPath(folder), [PurePosixPath(one.path) for one in found if one.size and pattern.fullmatch(one.path)]
