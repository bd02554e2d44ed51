"""The report of `farflung predict`. The rows that stand out are the flagged ones."""

import numpy as np

from farflung._util.files import PathLike
from farflung.jobs.predict import Totals
from farflung.jobs.review import Review
from farflung.jobs.thinning import STANDS_FOR
from farflung.report.findings import findings_page
from farflung.report.page import write_page
from farflung.report.view import Peers, View


def scored_view(review: Review, totals: Totals, notes: list[str]) -> View:
    """A model has its rows only as coordinates, so the neighbours have names and no cells."""
    model, listed, sample = totals.model, review.board.final(), review.sample()
    fields, points = listed.fields, listed.points
    assert points is not None
    peers = model.method.peers(model.index, model.learned, points) if len(points) else []
    kept = np.unique(np.concatenate([np.empty(0, np.int64), *peers]))
    flagged = int(fields["outlier"].sum())
    return View(
        plan=model.table_plan,
        method=f"{model.method.name} with k = {model.learned.k}",
        n_rows=totals.rows,
        rows=fields["row"].to_numpy() - 1,
        scores=fields["score"].to_numpy(),
        cells=listed.cells,
        points=points,
        reasons=list(listed.reasons.values()),
        peers=Peers(of=[np.searchsorted(kept, some) for some in peers], names=model.row_names(kept)),
        standing_out=flagged,
        sample_points=sample.points,
        sample_scores=sample.scores,
        sample_cells=sample.cells,
        n_flagged=totals.flagged,
        stands_for=fields[STANDS_FOR].to_numpy() if STANDS_FOR in fields else None,
        lead=[totals.rates(), *totals.drift_lines()],
        notes=notes,
    )


def write_scored(review: Review, totals: Totals, notes: list[str], path: PathLike, title: str, made_by: str) -> None:
    write_page(findings_page(scored_view(review, totals, notes), title, made_by), path)
