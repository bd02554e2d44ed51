"""The model file: an uncompressed `.npz` with a JSON header, sealed by a checksum. Nothing in it is code.

docs/model-file.md describes the format.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from farflung._util.arrays import Array
from farflung._util.checks import as_numbers, check_count
from farflung._util.errors import InputError, ModelFileError
from farflung._util.files import PathLike, replacing
from farflung._util.forks import ForkedError
from farflung._util.sparse import SparseRows
from farflung.encoding.plan import Plan
from farflung.encoding.profile import Profile
from farflung.methods.base import Learned
from farflung.methods.cut import Cut
from farflung.model.migrations import migrate, saved_method, saved_name
from farflung.model.model import Model
from farflung.search import MetricLike, thread_count

FORMAT_VERSION = 2

_SEAL = b"farflung sha256 "
_DIGEST_LENGTH = 64
_ZIP_START = b"PK\x03\x04"
_HEADER = "farflung"
_ENCRYPTED = 1
_FROM_WRONG_VALUES = (
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError, AssertionError, RecursionError),
    *(NotImplementedError, zipfile.BadZipFile, pl.exceptions.PolarsError),
)


def save_model(model: Model, path: PathLike) -> None:
    learned, profile = model.learned, model.stored_profile
    options = {field.name: getattr(model.method, field.name) for field in dataclasses.fields(model.method)}
    options["metric"] = None if callable(model.method.metric) else model.method.metric
    options["n_jobs"] = None  # it belongs to the machine, not to the model
    del options["device"]  # and so does this
    if isinstance(options.get("random_state"), np.random.RandomState | np.random.Generator):
        options["random_state"] = None
    header = {
        "format_version": FORMAT_VERSION,
        "method": saved_name(model.method),
        "options": options,
        "metric_params": model.metric.params,
        "k": learned.k,
        "threshold": learned.cut.threshold,
        "strict": learned.cut.strict,
        "facts": learned.facts,
        "n_trained": model.n_trained,
        "columns": model.columns,
        "plan": model.plan.to_json() if model.plan else None,
    }
    arrays = {
        _HEADER: np.frombuffer(json.dumps(header, default=_plain).encode(), np.uint8),
        **(model.rows.arrays() if isinstance(model.rows, SparseRows) else {"rows": model.rows}),
        "outliers": learned.outliers,
        "scores": learned.scores,
        "support": learned.support,
        **{f"by_column/{name}": values for name, values in learned.by_column.items()},
        **{
            name: np.frombuffer(json.dumps(cells.to_list()).encode(), np.uint8)
            for name, cells in (("ids", model.ids), ("texts", model.texts))
            if cells is not None
        },
        **{f"plan/{name}": values for name, values in (model.plan.arrays() if model.plan else {}).items()},
        **{f"profile/{name}": values for name, values in (profile.arrays() if profile else {}).items()},
        **{f"by_row/{name}": values for name, values in learned.by_row.items()},
    }
    with replacing(path) as stream:
        if not stream.readable():
            raise InputError(f"{path}: a model can be saved only to an ordinary file")
        with zipfile.ZipFile(stream, "w") as archive:
            archive.comment = _SEAL + b"0" * _DIGEST_LENGTH
            for name, array in arrays.items():
                if array is not None:
                    with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
        stream.write(_digest(stream))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise InputError(f"{value!r} cannot go into a model file, which holds only numbers and text")


def _digest(stream: BinaryIO) -> bytes:
    """The checksum of all but the file's last bytes, where it is kept. The stream is left in front of them."""
    digest, left = hashlib.sha256(), stream.seek(0, os.SEEK_END) - _DIGEST_LENGTH
    stream.seek(0)
    while left > 0 and (block := stream.read(min(left, 1 << 20))):
        digest.update(block)
        left -= len(block)
    return digest.hexdigest().encode()


def load_model(
    path: PathLike,
    metric: MetricLike | None = None,
    n_jobs: int | None = None,
    ready: bool = True,
    device: str | None = None,
) -> Model:
    """If `ready`, the model is also tried on a row, so that a fault in it shows now and not in use."""
    if n_jobs is not None:
        thread_count(n_jobs)  # a wrong one is the caller's
    with open(path, "rb") as stream:
        start = stream.read(30 + len(_HEADER))
        if start != _ZIP_START + start[4:30] + _HEADER.encode():
            raise ModelFileError(f"{path} is {'not a farflung model file' if start else 'empty, and not a model'}")
        if _digest(stream) != stream.read():
            raise ModelFileError(f"{path} is damaged: it was truncated or altered after it was saved")
        stream.seek(0)
        with _blaming(path):
            header, arrays = _read(stream, path, metric)
            header["options"]["n_jobs"] = n_jobs
            model = _assemble(header, arrays)
    model.method = dataclasses.replace(model.method, device=device)
    if ready and device is not None:
        _ = model.index  # a device that does not suit the model is not the file's fault
    if ready:
        with contextlib.nullcontext() if callable(model.method.metric) else _blaming(path):  # or it may be the function
            model.warm_up()
    return model


@contextlib.contextmanager
def _blaming(path: PathLike) -> Iterator[None]:
    """For what wrong values cause. A lack of memory or threads, or a broken installation, is not the file's fault."""
    try:
        yield
    except ModelFileError, MemoryError, ForkedError:
        raise
    except _FROM_WRONG_VALUES as error:
        raise ModelFileError(f"{path} is not a valid farflung model: {error!r}") from None


def _read(stream: BinaryIO, path: PathLike, metric: MetricLike | None) -> tuple[dict[str, Any], dict[str, Array]]:
    """In the current format version."""
    with np.load(stream, allow_pickle=False) as archive:
        if any(member.compress_type or member.flag_bits & _ENCRYPTED for member in archive.zip.infolist()):
            raise ValueError("it is compressed or encrypted")
        header = json.loads(archive[_HEADER].tobytes())
        if header["format_version"] > FORMAT_VERSION:
            raise ModelFileError(
                f"{path} has format version {header['format_version']}, from a newer farflung. "
                f"This one reads up to version {FORMAT_VERSION}; upgrade it."
            )
        arrays = dict(archive)
    migrate(header, arrays, FORMAT_VERSION)
    options = header["options"]
    if options["metric"] is None and not callable(metric):
        raise ModelFileError(
            f"{path} was fitted with a metric function, which a model file cannot hold. "
            "Load it in Python with farflung.load(path, metric=that_function)."
        )
    options["metric"] = options["metric"] or metric
    return header, arrays


def _assemble(header: dict[str, Any], arrays: dict[str, Array]) -> Model:
    """Kernels do not check bounds, so nothing that they rely on is taken on trust."""
    method = saved_method(header["method"])(**header["options"])
    rows = as_numbers(arrays["rows"]) if "rows" in arrays else SparseRows.from_arrays(arrays, method.metric)
    by_row, by_column, of_plan, of_profile = (
        {name.removeprefix(folder): array for name, array in arrays.items() if name.startswith(folder)}
        for folder in ("by_row/", "by_column/", "plan/", "profile/")
    )
    cut = Cut(float(header["threshold"]), bool(header["strict"]))
    facts = {name: float(value) for name, value in header["facts"].items()}
    scores, support = map(arrays.get, ("scores", "support"))
    learned = Learned(header["k"], cut, arrays["outliers"], scores, support, by_row, by_column, facts)
    plan = None if header["plan"] is None else Plan.from_json(header["plan"], of_plan)
    check_count("k", learned.k)
    check_count("n_trained", header["n_trained"])
    per_row = [*by_row.values(), *([] if learned.support is None else [learned.support])]
    width = plan.width if plan else len(header["columns"]) if header["columns"] else rows.shape[1]
    vectors = [array for name, array in arrays.items() if name != "rows" and not name.startswith(("plan/", "profile/"))]
    numbers: list[Any] = [cut.threshold, *facts.values(), *vectors]
    if any(vector.ndim != 1 for vector in vectors):
        raise ValueError("it has an array of the wrong shape")
    if not all(np.isrealobj(some) and np.isfinite(some).all() for some in numbers):
        raise ValueError("it has values that are not numbers")
    if (
        learned.k > header["n_trained"]
        or not 0 <= facts.get("extra_alarm_rate", 0) <= 1
        or any(value <= 0 for name, value in facts.items() if name != "extra_alarm_rate")
        or width != rows.shape[1]
        or any(array.shape != rows.shape[:1] for array in per_row)
    ):
        raise ValueError("its parts do not fit together")
    ids, texts = (
        pl.Series(json.loads(arrays[name].tobytes()), dtype=pl.String) if name in arrays else None
        for name in ("ids", "texts")
    )
    if any(cells is not None and len(cells) != len(rows) for cells in (ids, texts)):
        raise ValueError("its identifiers do not fit its rows")
    profile = Profile.from_arrays(of_profile, len(plan.names) if plan else width) if of_profile else None
    metric = method.metric_on(rows, header["metric_params"])
    return Model(method, metric, rows, learned, header["n_trained"], header["columns"], plan, ids, profile, texts)
