"""Scoring a Dask array or data frame, partition by partition, when it is computed."""

from typing import Any

import dask.array
import numpy as np
from dask.delayed import delayed

from farflung.cluster.table import blocks_of
from farflung.model.model import Model


def lazy_scores(model: Model, table: Any, exact: bool) -> Any:
    blocks, shared = blocks_of(table), delayed(model, traverse=False)
    lengths = [np.nan] * len(blocks) if hasattr(table, "columns") else table.chunks[0]
    scored = (delayed(Model.scores)(shared, block, exact) for block in blocks)
    pieces = [
        dask.array.from_delayed(part, (length,), np.float64) for part, length in zip(scored, lengths, strict=True)
    ]
    return dask.array.concatenate(pieces)
