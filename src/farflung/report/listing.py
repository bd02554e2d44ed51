"""The listed rows with all their cells, and their neighbours."""

import numpy as np
import polars as pl

from farflung._util.arrays import Array
from farflung.encoding.columns import Column, Date, Number
from farflung.report.cells import as_read, as_shown, columns_of, id_place, values_of
from farflung.report.figures import Json, points
from farflung.report.odd_cells import drawing_of
from farflung.report.text import prose, score_text, short_ids, shown
from farflung.report.view import View

_MOST_NEIGHBORS = 8
_MOST_NEIGHBOR_BYTES = 2_000_000  # past these, the later rows' neighbours have only their names


def _affordable(nearest: list[Array], cells: pl.DataFrame) -> Array:
    """The neighbours whose cells go into the page, the first row's first."""
    wanted = np.array(list(dict.fromkeys(place for some in nearest for place in some.tolist())), np.int64)
    sizes = np.zeros(len(wanted))
    for column in cells[wanted]:
        sizes += np.minimum(as_read(column).str.len_bytes().to_numpy(), 200) + 3
    return wanted[sizes.cumsum() <= _MOST_NEIGHBOR_BYTES]


def _column(column: Column, cells: pl.Series, neighbors: pl.Series | None) -> Json:
    """To keep the page small, a cell's text and value are left out where they are what was read."""
    text = as_read(cells)
    read = text.to_list()
    sortable = isinstance(column, Number | Date) or cells.dtype.is_numeric()
    values = values_of(column if column.width else Number(column.name, "number"), cells) if sortable else None
    is_plain = values is not None and np.array_equal(values, text.cast(pl.Float64, strict=False).to_numpy(), True)
    return {
        "name": shown(cells.name, 200),
        "is_number": isinstance(column, Number) or cells.dtype.is_numeric(),
        "read": read,
        "shown": {place: new for place, new in enumerate(as_shown(column, cells)) if new != read[place]},
        "has_values": sortable,
        "values": None if values is None or is_plain else points(values, 15),
        "neighbors": [] if neighbors is None else as_shown(column, neighbors),
    }


def listing(view: View) -> Json:
    peers, columns, id = view.peers, columns_of(view.plan, view.cells), id_place(view.plan, view.cells)
    nearest = [some[:_MOST_NEIGHBORS] for some in peers.of]
    with_cells = np.array([], np.int64) if peers.cells is None else _affordable(nearest, peers.cells)
    order = list(dict.fromkeys([*with_cells.tolist(), *(place for some in nearest for place in some.tolist())]))
    moved = {place: new for new, place in enumerate(order)}

    ids = [""] * len(view.rows) if id is None else as_read(view.cells.to_series(id)).to_list()
    if peers.names is not None:
        ids += [peers.names[place] for place in order]
    elif peers.cells is not None and id is not None:
        ids += as_read(peers.cells.to_series(id).gather(order)).to_list()
    else:
        ids += [""] * len(order)
    ids = short_ids(ids)

    places = {column.name: place for place, column in enumerate(columns) if column.width}
    rows = [
        {
            "row": int(view.rows[rank]) + 1,
            "id": ids[rank],
            "score": score_text(view.scores[rank]),
            "why": [
                {"text": prose(clause), "column": places[clause.column], **drawing_of(clause, columns, places)}
                for clause in reason.clauses
            ],
            "neighbors": [moved[place] for place in nearest[rank].tolist()],
            "n_peers": len(peers.of[rank]),
            "stands_for": 0 if view.stands_for is None else int(view.stands_for[rank]),
        }
        for rank, reason in enumerate(view.reasons)
    ]
    theirs = None if peers.cells is None else peers.cells[with_cells]
    return {
        "rows": rows,
        "id": id,
        "standing_out": view.standing_out,
        "columns": [
            _column(column, cells, None if theirs is None else theirs[cells.name])
            for column, cells in zip(columns, view.cells, strict=True)
        ],
        "neighbors": {
            "ids": ids[len(rows) :],
            "rows": None if peers.rows is None else (peers.rows[order] + 1).tolist(),
            "with_cells": len(with_cells),
        },
    }
