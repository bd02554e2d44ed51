"""NumPy's .npy and .npz files, and SciPy's sparse matrices in the latter."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import polars as pl
lazy from scipy import sparse

from farflung._util.errors import InputError
from farflung._util.sparse import checked
from farflung.io.batch import CELLS_A_BATCH, Batch, Traits, require_width
from farflung.io.cells import chosen_sheet, generated_name, shorten
from farflung.io.frames import as_frame, from_numpy, named

_LABELS = ("y", "label", "labels", "target", "targets")


def _load(stream: BinaryIO) -> dict[str, Any]:
    loaded = np.load(stream, allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return {"": loaded}
    if not {"format", "shape", "data"} <= set(loaded):
        return dict(loaded)
    stream.seek(0)
    matrix = sparse.load_npz(stream)
    require_width(matrix.shape[-1])
    return {"": checked(matrix).tocsr()}


def read_numpy(stream: BinaryIO, wanted: str | None) -> Iterator[Batch]:
    try:
        arrays = _load(stream)
    except InputError:
        raise
    except Exception as error:  # NumPy's header parser raises many kinds
        raise InputError(f"it cannot be read as a NumPy file ({shorten(error, 120)})") from None
    tables = [name for name, array in arrays.items() if array.ndim > 1 and array.shape[1:] != (1,)]
    if wanted or len(tables) > 1:
        tables = [chosen_sheet("array", tables, wanted)]
    sizes = {name: int(np.prod(array.shape)) for name, array in arrays.items()}
    rows = arrays[tables[0]].shape[0] if tables else max(sizes.values(), default=0)
    beside = [name for name in arrays if sizes[name] == rows and name not in tables]
    labels = tuple(name for name in beside if tables and name.lower().partition("_")[0] in _LABELS)
    step = 1 + CELLS_A_BATCH * rows // max(1, sum(sizes.values()))

    def part(name: str, start: int) -> Any:
        some = np.atleast_1d(arrays[name]) if isinstance(arrays[name], np.ndarray) else arrays[name]
        some = (some.ravel() if name in beside and isinstance(some, np.ndarray) else some)[start : start + step]
        return some if isinstance(some, np.ndarray) else some.toarray()

    for start in range(0, max(rows, 1), step):
        columns: list[pl.Series] = [column for name in tables for column in as_frame(part(name, start))]
        for name in beside:
            some = part(name, start).ravel()
            columns.extend(as_frame(some) if some.dtype.names else from_numpy(name or generated_name(0), some))
        yield Batch(named(columns) if beside else pl.DataFrame(columns), Traits(labels=labels), expected_rows=rows)
