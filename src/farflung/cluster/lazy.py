"""Scoring a Dask array or data frame, partition by partition, when it is computed."""

from typing import Any

import dask.array
import numpy as np
from dask.delayed import delayed

from farflung._util.arrays import Array
from farflung._util.errors import within
from farflung.cluster.table import blocks_of
from farflung.model.model import Model


def _scores(model: Model, block: Any, exact: bool, number: int) -> Array:
    with within(f"partition {number}"):
        return model.scores(block, exact)


def lazy_scores(model: Model, table: Any, exact: bool) -> Any:
    blocks, shared = blocks_of(table), delayed(model, traverse=False)
    lengths = [np.nan] * len(blocks) if hasattr(table, "columns") else table.chunks[0]
    scored = (delayed(_scores)(shared, block, exact, number) for number, block in enumerate(blocks))
    pieces = [
        dask.array.from_delayed(part, (length,), np.float64) for part, length in zip(scored, lengths, strict=True)
    ]
    return dask.array.concatenate(pieces)


def lazy_p_values(model: Model, scores: Any) -> tuple[Any, Any]:
    shared = delayed(model, traverse=False)
    return (
        dask.array.map_blocks(lambda some, model: model.p_values(some)[0], scores, shared, meta=np.empty(0)),
        dask.array.map_blocks(lambda some, model: model.p_values(some)[1], scores, shared, meta=np.empty(0, bool)),
    )
