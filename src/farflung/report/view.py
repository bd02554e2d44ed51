"""What the findings page shows. This is the only file of the report that knows `Findings`."""

from dataclasses import dataclass, field

import polars as pl

from farflung._util.arrays import Array
from farflung.encoding.plan import Plan
from farflung.jobs.detect import Findings
from farflung.model.reasons import Reason


@dataclass(kw_only=True)
class Peers:
    """The rows that the listed ones were compared with. They have either `names`, or `rows` and `cells`."""

    of: list[Array]  # for each listed row, places among these rows, nearest first
    names: list[str] | None = None
    rows: Array | None = None  # their numbers in the table, from 0
    cells: pl.DataFrame | None = None  # with the columns of the listed rows


@dataclass(kw_only=True)
class View:
    plan: Plan
    method: str  # in words, for the small print
    n_rows: int
    rows: Array  # the listed rows' numbers in the table, from 0, highest score first; there may be none
    scores: Array
    cells: pl.DataFrame  # as they were read
    points: Array  # as coordinates
    reasons: list[Reason]
    peers: Peers
    standing_out: int  # how many of the first rows really stand out
    sample_points: Array  # some ordinary rows, as the background of the plots
    sample_scores: Array
    sample_cells: pl.DataFrame | None = None  # without them, an odd cell is drawn among the listed rows
    n_flagged: int | None = None  # how many rows stand out, listed or not, where that is known
    n_tied: int = 0  # rows that are not listed, and tie with the last one
    stands_for: Array | None = None  # for each listed row, how many more rows it stands for
    lead: list[str] = field(default_factory=list)  # sentences to follow the finding
    notes: list[str] = field(default_factory=list)  # on how the table was read


def view_of(findings: Findings) -> View:
    top = findings.top
    places = findings.places(top.indices)
    others = [findings.places(some[some != own]) for own, some in zip(top.indices, findings.peers, strict=True)]
    return View(
        plan=findings.plan,
        method=f"{findings.method.name} with k = {findings.k}",
        n_rows=findings.n_rows,
        rows=top.indices,
        scores=top.scores,
        cells=findings.cells[places],
        points=findings.numbers[places],
        reasons=findings.reasons,
        peers=Peers(of=others, rows=findings.involved, cells=findings.cells),
        standing_out=findings.standing_out,
        sample_points=findings.sample,
        sample_scores=findings.sample_scores,
        sample_cells=findings.sample_cells,
        n_tied=top.n_tied,
        stands_for=findings.stands_for,
        notes=findings.notes,
    )
