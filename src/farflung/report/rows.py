"""The listed rows, each beside its neighbours, for as many as a page can hold."""

import numpy as np

from farflung.jobs.detect import Findings
from farflung.report.figures import Json
from farflung.report.page import size_on_page
from farflung.report.text import score_text, shown

_MOST_ROWS = 500
_MOST_BYTES = 3_500_000  # plotly.js takes nearly 5 MB of the 10
_MOST_NEIGHBORS = 8
_MOST_COLUMNS = 30


def _described(findings: Findings, rank: int, columns: list[str]) -> Json:
    top, reason = findings.top, findings.reasons[rank]
    places = findings.places(np.append(top.indices[rank], findings.peers[rank]))
    marked = {clause.column: clause.share for clause in reason.clauses}
    chosen = list(dict.fromkeys([*marked, *columns]))[:_MOST_COLUMNS]
    places = np.append(places[0], places[places != places[0]][:_MOST_NEIGHBORS])
    names = list(map(shown, findings.names(places)))
    cells = findings.cells[chosen][places]
    return {
        "name": names[0],
        "row": int(top.indices[rank]) + 1,
        "score": score_text(top.scores[rank]),
        "why": [shown(line, 300) for line in reason.lines()],
        "columns": list(map(shown, chosen)),
        "shares": [f"{share:.0%}" for share in marked.values()],  # of the first columns
        "cells": [[name, *map(shown, row)] for name, row in zip(names, cells.iter_rows(), strict=True)],
        "n_peers": int(np.count_nonzero(findings.peers[rank] != top.indices[rank])),
    }


def listed_rows(findings: Findings) -> list[Json]:
    plan = findings.plan
    columns = list(dict.fromkeys([*plan.names, *(column.name for column in plan.columns if column.name != plan.id)]))
    rows, size = [], 0
    for rank in range(min(len(findings.peers), _MOST_ROWS)):
        row = _described(findings, rank, columns)
        size += size_on_page(row) + 3 * size_on_page(row["name"])  # the name is in the list and in both figures
        if size > _MOST_BYTES:
            break
        rows.append(row | {"n_hidden": len(columns) - len(row["columns"])})
    return rows
